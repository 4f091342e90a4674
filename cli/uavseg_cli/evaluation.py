"""`uavseg evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from uavseg_cli.options import AsJson, Device, Flip, Model, Scales, show, table


def evaluate(
    model: Model,
    dataset: Annotated[str, typer.Argument(help="A folder written by `uavseg ingest`.")],
    split: Annotated[str | None, typer.Option(help="[default: test if there is one, else val]")] = None,
    protocol: Annotated[str, typer.Option(help="Which pixels and classes count.")] = "standard",
    flip: Flip = False,
    scales: Scales = "1",
    out: Annotated[Path | None, typer.Option(help="The report's folder. [default: in the workspace]")] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a model at full resolution, and write an HTML report."""
    from uavseg import api
    from uavseg.evaluation.evaluate import REPORT_FILE
    from uavseg.reports.html import percent

    result, folder = api.evaluate(
        model, dataset, split, protocol, out, device=device, flip=flip, scales=scales.split(",")
    )
    report = folder.absolute() / REPORT_FILE
    kappa = "n/a" if result.kappa is None else f"{result.kappa:.3f}"
    show(
        result.model_dump(mode="json") | {"report": report},
        as_json,
        table(
            ("class", "IoU %", "F1 %"), [(c.name, percent(c.iou), percent(c.f1)) for c in result.per_class]
        ),
        f"\nmIoU {percent(result.miou)}%, MPA {percent(result.mpa)}%, "
        f"pixel accuracy {percent(result.pixel_accuracy)}%, kappa {kappa} ({result.conditions})",
        f"Report: {report}",
    )


COMMANDS = (evaluate,)
