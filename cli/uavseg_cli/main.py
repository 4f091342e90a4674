"""The entry point. Commands import the library only when they run, so that `--help` is instant."""

import errno
import functools
import inspect
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from uavseg import __version__
from uavseg.errors import UserError
from uavseg.extras import explain_missing_extras
from uavseg.logging import configure_logging
from uavseg.resources import collect_garbage_rarely
from uavseg_cli import (
    endpoint,
    evaluation,
    exporting,
    ingest,
    labelling,
    pipelines,
    prediction,
    registry,
    survey,
    training,
)

logger = logging.getLogger(__name__)


Quiet = Annotated[bool, typer.Option("--quiet", help="Print no progress, only results, warnings and errors.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Also print S3 transfers and an error's traceback.")]


def _with_log_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with --quiet and --verbose added to the signature that typer reads."""

    def wrapper(*, quiet: Quiet = False, verbose: Verbose = False, **options: Any) -> None:
        configure_logging("DEBUG" if verbose else "WARNING" if quiet else "INFO")
        command(**options)

    *flags, _ = inspect.signature(wrapper).parameters.values()
    functools.update_wrapper(wrapper, command, assigned=("__name__", "__doc__"))
    wrapper.__annotations__ |= command.__annotations__
    wrapper.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), *flags])  # type: ignore[attr-defined]
    return wrapper


app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(_with_log_flags(ingest.ingest))
for module in (training, exporting, evaluation, prediction, survey, labelling, registry, endpoint, pipelines):
    for command in module.COMMANDS:
        app.command()(_with_log_flags(command))


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """From labelled drone imagery to a served segmentation model."""
    if version:
        print(__version__)


def _use_utf8_paths() -> None:
    """Restart in Python's UTF-8 mode under another locale, since GDAL and JSON take only UTF-8 names."""
    if sys.getfilesystemencoding() != "utf-8":
        variables = {"PYTHONUTF8": "1", "PYTHONIOENCODING": sys.stdout.encoding}
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | variables)


def main() -> None:
    """Run the command line. A user's mistake exits with 2 and a message, not with a traceback."""
    _use_utf8_paths()
    collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name that the terminal cannot show is no reason to lose the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with explain_missing_extras():
            app(prog_name="uavseg")
    except (UserError, OSError) as error:
        logger.debug("The error came from here:", exc_info=error)
        full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        remedy = ". Free space on the disk of the output, UAVSEG_HOME or TMPDIR, and run it again."
        print(f"Error: {error}{remedy * full}", file=sys.stderr)
        sys.exit(2)
