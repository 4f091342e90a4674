"""The entry point. Commands import the library only when they run, so that `--help` is instant."""

import errno
import sys
from typing import Annotated

import typer

from uavseg import __version__
from uavseg.errors import UserError
from uavseg.extras import naming_extras
from uavseg_cli import endpoint, ingest, models, pipelines, registry, training

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(ingest.ingest)
for module in (training, models, registry, endpoint, pipelines):
    for command in module.COMMANDS:
        app.command()(command)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """From labelled drone imagery to a served segmentation model."""
    if version:
        print(__version__)


def main() -> None:
    try:
        with naming_extras():
            app(prog_name="uavseg")
    except (UserError, OSError) as error:
        full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        remedy = ". Free some on the disk of the output, of UAVSEG_HOME or of TMPDIR, and run it again."
        print(f"Error: {error}{remedy * full}", file=sys.stderr)
        sys.exit(2)
