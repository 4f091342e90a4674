"""How a running step reports a mistake or shows a page."""

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kfp.dsl import HTML

from uavseg.errors import UserError
from uavseg.extras import explain_missing_extras
from uavseg.logging import configure_logging
from uavseg.parent_watchdog import end_with_holder
from uavseg.settings import NONE, parse_count
from uavseg_components.runtime.service_checks import check_gpus

logger = logging.getLogger(__name__)

ERROR_FILE_VARIABLE = "UAVSEG_ERROR_FILE"
PIPELINE_RUN_VARIABLE = "UAVSEG_PIPELINE_RUN"


@contextmanager
def step(gpus: int | str = 0) -> Iterator[None]:
    """End the step on a user's mistake with its message and exit code 2, not with a traceback."""
    configure_logging()
    end_with_holder()
    try:
        if count := parse_count("gpus", gpus):
            check_gpus(count)
        else:
            # A GPU that was not requested may be someone else's.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        with explain_missing_extras():
            yield
    except (UserError, OSError) as error:
        if path := os.environ.get(ERROR_FILE_VARIABLE):
            Path(path).write_text(str(error), encoding="utf-8")
        else:
            logger.error(error)
        sys.exit(2)


def require_at_most_one_gpu(gpus: str, user: str) -> None:
    if gpus not in ("0", "1"):
        raise UserError(f"gpus={gpus} is out of range. A {user} uses 1 GPU, or 0.")


def as_words(values: Mapping[str, object]) -> str:
    """A parameter that `parse_pairs` reads."""
    return shlex.join(f"{key}={value}" for key, value in values.items()) or NONE


def show_page(page: Path, output: HTML) -> None:
    # With the suffix, a browser opens the file too.
    output.uri += ".html"
    shutil.copyfile(page, output.path)
