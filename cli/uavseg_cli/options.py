"""Options and output that the commands share."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from uavseg.errors import UserError

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting. You can give this option several times."
    ),
]
Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A run or bundle, as a folder or an s3:// URI, or a registered version, as "
        "models:/NAME@ALIAS or models:/NAME/N.",
    ),
]
SiteFile = Annotated[Path | None, typer.Option("--site", metavar="FILE", help="The cluster's site file.")]
Flip = Annotated[
    bool, typer.Option("--flip", help="Also segment each tile mirrored, and average the results.")
]
Scales = Annotated[
    str, typer.Option(help="Segment each tile at these scales, such as 0.75,1,1.25, and average the results.")
]
Device = Annotated[
    str, typer.Option(help="The device to run on: cpu, cuda, or auto for a GPU if there is one.")
]


def collect_settings(overrides: list[str] | None, config: Path | None = None, **flags: Any) -> dict[str, Any]:
    """Return a command's settings: the `config` file's, with `--set` and the flags that were given on top.

    A flag that is None or False was not given. A flag that disagrees with `--set` is refused.
    """
    from uavseg.settings import parse_pairs, read_yaml

    pairs = parse_pairs(overrides or [])
    given = {key: value for key, value in flags.items() if value is not None and value is not False}
    for key in sorted(given.keys() & pairs.keys()):
        if str(given[key]).casefold() != pairs[key].casefold():
            raise UserError(
                f"--{key.replace('_', '-')} and --set {key}={pairs[key]} disagree. Leave one out."
            )
    return (read_yaml(config) if config else {}) | pairs | given


def show(result: Any, as_json: bool, *lines: str) -> None:
    """Print the result for a program, or `lines` for a person."""
    print(json.dumps(result, default=str) if as_json else "\n".join(lines), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain text, with the first column to the left and the others to the right."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )
