"""`uavseg export`."""

from pathlib import Path
from typing import Annotated

import typer

from uavseg_cli.options import AsJson, show


def export(
    run: Annotated[str, typer.Argument(help="A folder written by `uavseg train`.")],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write.")],
    head: Annotated[str, typer.Option(help="A paired dataset's name or number; 0 is the main one.")] = "0",
    dataset: Annotated[
        str | None,
        typer.Option(help="The head's dataset, on which an 8-bit graph is calibrated and checked."),
    ] = None,
    metres_per_pixel: Annotated[
        float | None,
        typer.Option(help="The ground resolution of the training images. With it, RUN may be any model."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Export any head of a run as a model of its own."""
    from uavseg import api

    bundle = api.export(run, out, head, dataset, metres_per_pixel)
    show({"bundle": bundle.folder, "digest": bundle.info.digest}, as_json, f"Bundle: {bundle.folder}")


COMMANDS = (export,)
