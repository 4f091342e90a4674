"""`uavseg evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from uavseg import api
from uavseg_cli.options import AsJson, Device, Flip, Model, Scales, show, table


def evaluate(
    model: Model,
    dataset: Annotated[str, typer.Argument(help="A folder written by `uavseg ingest`.")],
    split: Annotated[str | None, typer.Option(help="[default: test if there is one, else val]")] = None,
    protocol: Annotated[str, typer.Option(help="Which pixels and classes count.")] = "standard",
    flip: Flip = False,
    scales: Scales = "1",
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also score images that overlap the training images.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="The report's folder. [default: in the workspace]")] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a model at full resolution, and write an HTML report."""
    result = api.evaluate(
        model,
        dataset,
        split,
        protocol,
        out,
        device=device,
        flip=flip,
        scales=scales.split(","),
        include_seen=include_seen,
    )
    scores = result.evaluation
    lines = table(*scores.table()), "", scores.summary, *scores.notes, f"Report: {result.report}"
    show(scores.model_dump(mode="json") | {"report": result.report}, as_json, *lines)


COMMANDS = (evaluate,)
