"""Progress of long work: a bar on a terminal, and otherwise an occasional line in the log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from types import TracebackType
from typing import Self, TypeVar

from rich import progress as bars
from rich.console import Console

from uavseg.resources import rank

logger = logging.getLogger(__name__)

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 10


class Progress:
    """Counts `total` units of work and shows the time left."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.total = total
        self._title = title
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self.detail = ""
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left {task.fields[detail]}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(title, total=total, completed=done, detail="")
        self._on_terminal = sys.stderr.isatty() and rank() == 0 and logger.isEnabledFor(logging.INFO)

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if self._on_terminal:
            self._bar.stop()

    def advance(self) -> None:
        """Count one more unit as done."""
        self._done += 1
        now = time.monotonic()
        if self._on_terminal:
            self._bar.update(self._task, total=self.total, completed=self._done, detail=self.detail)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            pace = (now - self._started) / (self._done - self._done_at_start)
            left = timedelta(seconds=round(pace * (self.total - self._done)))
            logger.info(f"{self._title} {self._done}/{self.total}, {left} left {self.detail}".rstrip())


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Yield `items`, showing progress as they are consumed."""
    with Progress(title, total) as progress:
        for item in items:
            yield item
            progress.advance()
