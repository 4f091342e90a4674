"""Running a pipeline's own definition on this machine, through kfp.local."""

import io
import logging
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO
from unittest import mock

from kfp import dsl, local
from kfp.local import subprocess_task_handler

from uavseg.errors import UserError
from uavseg.inference.engines.engine import resolve_device
from uavseg.logging import PREFIX
from uavseg.parent_watchdog import LIFELINE_VARIABLE, holding
from uavseg.storage.workspace import workspace
from uavseg_components.runtime.step import ERROR_FILE_VARIABLE
from uavseg_pipelines.catalog import PipelineFailedError, build_pipeline, typed_arguments
from uavseg_pipelines.site import Site

# Nothing takes this machine away, so a retry would only repeat a mistake.
THIS_MACHINE = Site(retries=0)


class _StepLog(io.TextIOBase):
    """Keeps all that kfp and the steps print, and shows only uavseg's own lines."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> int:
        if text.startswith(PREFIX):
            sys.stderr.write(text)
        # On a full disk, logging would print a traceback for each line. Closing the file reports it once.
        with suppress(OSError):
            self._file.write(text)
        return len(text)


def _with_this_python(command: list[str]) -> list[str]:
    """kfp's own version also rewrites `python3` inside the users' paths, which come after the launcher."""
    launcher = next(index for index, part in enumerate(command) if "ephemeral_component.py" in part)
    return [
        part.replace("python3", '"$UAVSEG_PYTHON"') if index == launcher else part
        for index, part in enumerate(command)
    ]


def _stoppable(pipeline: Callable[[], Any], lifeline: Path) -> Any:
    """Interrupted in its own thread, kfp.local would still start all that is left of a loop."""
    stopped = threading.Event()

    def next_command(command: list[str], python: str) -> list[str]:
        if stopped.is_set():
            raise InterruptedError
        return _with_this_python(command)

    with (
        mock.patch.object(subprocess_task_handler, "replace_python_executable", next_command),
        ThreadPoolExecutor(1) as pool,
        holding(lifeline),
    ):
        try:
            return pool.submit(pipeline).result()
        finally:
            stopped.set()


def run_locally(name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Run a pipeline to its end, and return its outputs with artifacts as paths."""
    pipeline = build_pipeline(name, THIS_MACHINE)
    arguments = typed_arguments(pipeline, {"gpus": int(resolve_device("auto") == "cuda"), **parameters})
    runs = workspace() / "pipelines"
    runs.mkdir(parents=True, exist_ok=True)
    root = Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-{name}-", dir=runs))
    log, error_file, lifeline = root / "steps.log", root / "error.txt", root / "lifeline"
    variables = {
        ERROR_FILE_VARIABLE: str(error_file),
        LIFELINE_VARIABLE: str(lifeline),
        "UAVSEG_PYTHON": sys.executable,
    }
    with (
        log.open("w", buffering=1, encoding="utf-8") as file,
        redirect_stdout(_StepLog(file)),  # type: ignore[type-var]
        mock.patch.dict(os.environ, variables),
        # kfp.local swaps these for each step, and a loop's threads put back one another's.
        mock.patch("builtins.print", print),
        mock.patch.multiple(logging.root, handlers=[], level=logging.root.level),
        warnings.catch_warnings(action="ignore"),
    ):
        runner, cache = local.SubprocessRunner(use_venv=False), workspace() / "cache" / "steps"
        local.init(runner, pipeline_root=str(root), enable_caching=True, cache_root=str(cache))
        try:
            outputs = _stoppable(lambda: pipeline(**arguments).outputs, lifeline)
        except RuntimeError as error:
            if error_file.exists():
                raise UserError(error_file.read_text("utf-8")) from None
            tail = "\n".join(log.read_text("utf-8").rstrip().splitlines()[-25:])
            raise PipelineFailedError(f"{tail}\nThe pipeline failed. Its whole log is {log}.") from error
    return {key: value.path if isinstance(value, dsl.Artifact) else value for key, value in outputs.items()}
