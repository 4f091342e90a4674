"""What every running step does: set up logging and GPUs, read its settings, and report a mistake."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kfp.dsl import HTML

from uavseg.errors import UserError
from uavseg.extras import explain_missing_extras
from uavseg.logging import configure_logging
from uavseg.parent_watchdog import end_with_holder
from uavseg.settings import parse_count
from uavseg_components.runtime.service_checks import check_gpus

logger = logging.getLogger(__name__)

ERROR_FILE_VARIABLE = "UAVSEG_ERROR_FILE"
PIPELINE_RUN_VARIABLE = "UAVSEG_PIPELINE_RUN"


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End the process on a user's mistake with its message and exit code 2, not with a traceback."""
    configure_logging()
    end_with_holder()
    try:
        with explain_missing_extras():
            yield
    except (UserError, OSError) as error:
        if path := os.environ.get(ERROR_FILE_VARIABLE):
            Path(path).write_text(str(error), encoding="utf-8")
        else:
            logger.error(error)
        sys.exit(2)


@contextmanager
def step(gpus: int | str = 0) -> Iterator[logging.Logger]:
    """Run a component's work with the GPUs that were requested for it, and give it a logger."""
    with exit_on_user_error():
        if count := parse_count("gpus", gpus):
            check_gpus(count)
        else:
            # A GPU that was not requested may be someone else's.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        yield logger


def restore_integers(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a dict parameter with whole numbers as integers. Kubeflow delivers every number as a float."""
    return json.loads(
        json.dumps(settings), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x
    )


def require_at_most_one_gpu(gpus: str, task: str) -> None:
    """Refuse more than one GPU for a `task`, such as "shard", that cannot use them."""
    if gpus not in ("0", "1"):
        raise UserError(f"gpus={gpus} is out of range. A {task} uses 1 GPU, or 0.")


def publish_page(page: Path, output: HTML) -> None:
    """Copy an HTML page into a step's output, which the Kubeflow UI shows."""
    # With the suffix, a browser opens the file too.
    output.uri += ".html"
    shutil.copyfile(page, output.path)
