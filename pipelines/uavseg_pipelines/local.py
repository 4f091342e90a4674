"""Running a pipeline's own definition on this machine."""

import json
import logging
import os
import subprocess
import sys
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from uavseg.errors import UserError
from uavseg.logging import PREFIX
from uavseg.parent_watchdog import PARENT_LOCK_VARIABLE, hold_parent_lock
from uavseg.storage.workspace import workspace
from uavseg_pipelines.results import PipelineFailedError

logger = logging.getLogger(__name__)


def run_locally(name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Run a pipeline to its end, and return its outputs with artifacts as paths.

    kfp.local replaces `print` and the root logger's handlers, and cannot be interrupted in a loop, so it gets
    a process of its own. All that it prints is kept in `steps.log`, and uavseg's own lines are also logged.
    """
    root = workspace() / "pipelines" / f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}"
    root.mkdir(parents=True)
    (root / "request.json").write_text(json.dumps([name, dict(parameters)], default=str))
    command = [sys.executable, "-P", "-u", "-m", "uavseg_pipelines.local_runner", str(root)]
    variables = os.environ | {PARENT_LOCK_VARIABLE: str(root / "parent.lock")}
    with (
        (log := root / "steps.log").open("wb", buffering=0) as file,
        hold_parent_lock(root / "parent.lock"),
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables) as runner,
    ):
        try:
            for line in runner.stdout or ():
                file.write(line)
                _log_own_line(line.decode(errors="replace").strip())
        finally:
            runner.kill()
    if (outputs := root / "outputs.json").exists():
        return json.loads(outputs.read_bytes())
    if (error := root / "error.txt").exists():
        raise UserError(error.read_text("utf-8"))
    tail = "\n".join(log.read_text("utf-8", "replace").rstrip().splitlines()[-25:])
    raise PipelineFailedError(f"{tail}\nThe pipeline failed. Its whole log is {log}.")


def _log_own_line(line: str) -> None:
    if line.startswith(warning := f"{PREFIX}Warning: "):
        logger.warning(line.removeprefix(warning))
    elif line.startswith(PREFIX):
        logger.info(line.removeprefix(PREFIX))
