"""`uavseg evaluate` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from uavseg import api
from uavseg_cli.options import AsJson, Device, Flip, Model, Scales, show, table

Dataset = Annotated[str, typer.Argument(help="A folder written by `uavseg ingest`.")]
Split = Annotated[
    str | None, typer.Option(help="The split to score on. [default: test if there is one, otherwise val]")
]


def evaluate(
    model: Model,
    dataset: Dataset,
    split: Split = None,
    protocol: Annotated[
        str, typer.Option(help="The scoring protocol, which says what pixels and classes count.")
    ] = "standard",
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


def compare(
    model: Model,
    earlier: Annotated[str, typer.Argument(help="The model to compare it with, such as the last round's.")],
    dataset: Dataset,
    split: Split = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score two models on the held-out images that neither has seen, and say whether the first is better."""
    result = api.compare(model, earlier, dataset, split, device=device)
    show(result.model_dump(mode="json"), as_json, table(*result.table()), "", result.summary)


COMMANDS = (evaluate, compare)
