"""Printing uavseg's log on stderr. The CLI and the pipeline steps do; a Python caller chooses."""

import logging
import os
import sys
from collections.abc import Callable

from uavseg.resources import rank

PREFIX = "[uavseg] "
LEVEL_VARIABLE = "UAVSEG_LOG_LEVEL"

_PACKAGES = ("uavseg", "uavseg_cli", "uavseg_components", "uavseg_pipelines", "uavseg_serving")
_LABELS = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}


class _StderrHandler(logging.Handler):
    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__()
        self._reword = reword

    def emit(self, record: logging.LogRecord) -> None:
        # All ranks of a training would log the same, but an error may strike only one.
        if rank() == 0 or record.levelno >= logging.ERROR:
            for line in (_LABELS.get(record.levelno, "") + self._reword(self.format(record))).splitlines():
                # sys.stderr is looked up each time, as a progress bar replaces it while it is shown.
                print(PREFIX + line, file=sys.stderr, flush=True)


def configure_logging(level: str | None = None, reword: Callable[[str], str] = str) -> None:
    """Print uavseg's messages from `level` up, in this process and in the steps and workers that it starts.

    `level` is "DEBUG", "INFO" or "WARNING". It defaults to that of the parent process, or to "INFO".
    `reword` is applied to each message.
    """
    os.environ[LEVEL_VARIABLE] = level = level or os.environ.get(LEVEL_VARIABLE, "INFO")
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.setLevel(level)
        # kfp and KServe put handlers on the root logger, which would print each message again.
        logger.handlers = [_StderrHandler(reword)]
        logger.propagate = False
