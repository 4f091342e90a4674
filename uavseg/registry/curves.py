"""A page with a training's curves, as MLflow holds them."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uavseg.inference.bundle import Lineage
from uavseg.registry.client import connect
from uavseg.reports.html import figure_uri, render

LOSSES = {"loss": "training", "val_loss": "validation"}
SCORES = {"train_miou": "training", "val_miou": "validation"}
COLOURS = {"training": "#8a94a3", "validation": "#2563c9"}

Curve = dict[int, float]


def _read_curves(run_id: str) -> dict[str, Curve]:
    curves = {}
    with connect() as client:
        for metric in LOSSES | SCORES:
            points = client.get_metric_history(run_id, metric)
            curves[metric] = dict(sorted((point.step, point.value) for point in points))
    return curves


def _draw(axes: Axes, labels: Mapping[str, str], curves: Mapping[str, Curve], factor: int) -> None:
    for metric, label in labels.items():
        if curve := curves[metric]:
            values = [factor * value for value in curve.values()]
            marker = "" if metric == "loss" else "."
            axes.plot(list(curve), values, marker=marker, color=COLOURS[label], label=label)


def curves_page(lineage: Lineage) -> str:
    """Render the loss and the mIoU over the steps of the training that made a bundle."""
    curves = _read_curves(str(lineage.mlflow_run_id))
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)
    _draw(losses, LOSSES, curves, 1)
    _draw(scores, SCORES, curves, 100)
    for axes, title in ((losses, "loss"), (scores, "mIoU, %")):
        axes.axvline(lineage.step, color="#d99a00", linestyle="--", label="the weights that are kept")
        axes.set(xlabel="step", ylabel=title)
        axes.grid(alpha=0.3)
    figure.legend(*losses.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return render("curves.html", lineage=lineage, picture=figure_uri(figure), scores=curves["val_miou"])
