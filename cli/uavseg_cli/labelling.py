"""`uavseg pack`."""

from pathlib import Path
from typing import Annotated

import typer

from uavseg_cli.options import AsJson, show


def pack(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="Where an endpoint captures frames, or an output folder of `uavseg predict`.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="The new zip archive for CVAT, or folder for Label Studio.")
    ],
    count: Annotated[int, typer.Option(metavar="N", help="The most frames to pack.")] = 80,
    tool: Annotated[
        str,
        typer.Option(
            "--format", metavar="NAME", help="The annotation tool to pack for: cvat or label-studio."
        ),
    ] = "cvat",
    remove: Annotated[
        bool,
        typer.Option("--remove", help="Delete the packed frames from the capture, to make room for others."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Pack the frames most worth labelling for CVAT or Label Studio."""
    from uavseg import api

    packed = api.pack(source, out, count, tool, remove)
    shown = {"name", "model_version", "uncertainty", "unfamiliarity"}
    result = {
        "out": packed.out,
        "candidates": packed.candidates,
        "frames": [frame.model_dump(include=shown) for frame in packed.frames],
        "skipped": [{"name": name, "reason": reason} for name, reason in packed.skipped.items()],
    }
    show(
        result,
        as_json,
        *(f"Skipped {name}: {reason}" for name, reason in packed.skipped.items()),
        f"Packed {len(packed.frames):,} of {packed.candidates:,} frames into {packed.out}.",
        "The masks are model-labelled drafts. Correct them, then use `uavseg ingest --corrections`.",
    )


COMMANDS = (pack,)
