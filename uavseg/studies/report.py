"""A study's report: its tables, accuracy against speed, and each variant's masks of the same images."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from uavseg.classes import name_key
from uavseg.data.dataset import Dataset
from uavseg.evaluation.evaluate import REPORT_FILE, default_split
from uavseg.networks.settings import NetworkSettings
from uavseg.registry.study_runs import finish_study
from uavseg.reports.html import figure_uri, render
from uavseg.reports.viewer import View
from uavseg.studies.comparison import Comparison, NetworkCost, ResultRow, ScoredTable
from uavseg.studies.plan import StudyPlan
from uavseg.studies.request import PlannedTable
from uavseg.studies.trial import TrialResult
from uavseg.training import cost
from uavseg.training.hardware import Hardware
from uavseg.training.presets import shape_settings
from uavseg.training.settings import TrainSettings

logger = logging.getLogger(__name__)

MARKERS = "osD^vP*X<>"


def _plot(table: ScoredTable) -> str:
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.subplots()
    for index, line in enumerate(table.lines):
        if line.cost and (miou := line.scores["miou"]):
            axes.errorbar(
                line.cost.images_per_second,
                100 * miou.mean,
                100 * (miou.deviation or 0),
                fmt=MARKERS[index % len(MARKERS)],
                capsize=3,
                label=" " + line.name.replace("$", r"\$"),
            )
    axes.set(xlabel="images per second", ylabel="mIoU, % (mean and standard deviation)", xlim=0)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure_uri(figure)


def _pictures(table: PlannedTable, results: Mapping[str, TrialResult]) -> list[View]:
    """Return each pictured image with the truth and one prediction of each variant as its layers."""
    views: dict[str, View] = {}
    for row in table.rows:
        for view in next((results[key].pictures for key in row.trials if results[key].pictures), ()):
            truth, (_, predicted) = view.layers
            layers = views[view.name].layers if view.name in views else (truth,)
            views[view.name] = view.model_copy(update={"layers": (*layers, (row.name, predicted))})
    return list(views.values())


def _common_settings(table: ScoredTable) -> dict[str, object]:
    first, *others = (line.settings for line in table.lines)
    return {key: value for key, value in first.items() if all(other[key] == value for other in others)}


def study_page(comparison: Comparison, panels: Sequence[Sequence[View]]) -> str:
    """Render the report as HTML. `panels` holds the pictures of each table."""
    return render(
        "study.html",
        comparison=comparison,
        panels=panels,
        plot=_plot,
        common_settings=_common_settings,
        name_key=name_key,
        flop_size=cost.FLOP_SIZE,
        timed_size=cost.TIMED_SIZE,
    )


def write_report(plan_folder: Path, result_folders: Sequence[Path], out: Path) -> Comparison:
    """Time each network, and write the comparison and its HTML report to `out`."""
    plan = StudyPlan.read(plan_folder)
    results = {result.key: result for result in map(TrialResult.read, result_folders)}
    # Timed here, one after the other, since trials share machines or run on different ones.
    hardware = Hardware(plan.tables[0].rows[0].settings)
    costs: dict[tuple[NetworkSettings, int], NetworkCost] = {}

    def cost_of(settings: TrainSettings, classes: int) -> NetworkCost:
        if (key := (shape_settings(settings), classes)) not in costs:
            logger.info(f"Timing {settings.preset} on {settings.backbone}, on {hardware}.")
            costs[key] = NetworkCost(
                parameters=cost.count_parameters(settings, classes),
                gflops=cost.count_gflops(settings, classes),
                images_per_second=cost.images_per_second(settings, classes, hardware),
            )
        return costs[key]

    tables, panels = [], []
    for table in plan.tables:
        dataset = Dataset.open(plan_folder / plan.trials[table.rows[0].trials[0]].dataset)
        classes = dataset.manifest.classes
        for index, protocol in enumerate(table.protocols):
            lines = [
                ResultRow.of(r, results, index, partial(cost_of, r.settings, len(classes)))
                for r in table.rows
            ]
            tables.append(
                ScoredTable(
                    title=table.title,
                    dataset=table.dataset,
                    dataset_digest=dataset.manifest.digest,
                    split=default_split(dataset),
                    protocol=protocol,
                    classes=classes,
                    lines=tuple(lines),
                )
            )
            panels.append([] if index else _pictures(table, results))
    failed = sum(result.error is not None for result in results.values())
    comparison = Comparison(timed_on=str(hardware), failed_trials=failed, tables=tuple(tables))
    for scored in tables:
        if unequal := scored.unequal_auto_settings:
            logger.warning(f"The trials on {scored.dataset} differ in {', '.join(unequal)}; see the report.")
    comparison.write(out, {REPORT_FILE: study_page(comparison, panels)})
    for table in plan.tables:
        complete = not any(results[key].error for row in table.rows for key in row.trials)
        finish_study(table.mlflow_run_id, out / REPORT_FILE, complete)
    return comparison
