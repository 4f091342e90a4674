"""`uavseg export`."""

from pathlib import Path
from typing import Annotated

import typer

from uavseg_cli.options import AsJson, Model, show


def export(
    run: Model,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="The bundle's folder, or the .onnx file for Deepness.")
    ],
    format: Annotated[
        str,
        typer.Option(metavar="bundle|deepness", help="Write a bundle, or one ONNX file for QGIS and WebODM."),
    ] = "bundle",
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Rename a class. You can give this several times."),
    ] = None,
    colour: Annotated[
        list[str] | None,
        typer.Option(
            "--colour",
            "--color",
            metavar="NAME=#RRGGBB",
            help="Recolour a class. You can give this several times.",
        ),
    ] = None,
    metres_per_pixel: Annotated[
        float | None, typer.Option(help="State the ground resolution of the training images.")
    ] = None,
    head: Annotated[
        str, typer.Option(help="Export this paired dataset of a run, by name or number. 0 is the main one.")
    ] = "0",
    dataset: Annotated[
        str | None,
        typer.Option(
            help="The head's dataset, on which an 8-bit graph is checked and the flag for "
            "unfamiliar imagery is fitted."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Export any head of a run, or copy a model with other class names or colours, or for QGIS and WebODM."""
    from uavseg import api
    from uavseg.inference.bundle import Bundle
    from uavseg.settings import parse_pairs

    names, colours = parse_pairs(rename or []), parse_pairs(colour or [])
    model = api.export(run, out, head, dataset, metres_per_pixel, format, names, colours)
    kind, path = ("bundle", model.folder) if isinstance(model, Bundle) else ("file", model.file)
    classes = [label.model_dump() for label in model.info.classes]
    show({kind: path, "digest": model.info.digest, "classes": classes}, as_json, f"{kind.title()}: {path}")


COMMANDS = (export,)
