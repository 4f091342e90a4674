"""A thread pool on all allowed cores, and a limit on the pixels that its threads hold."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from uavseg.errors import UserError
from uavseg.progress import Progress
from uavseg.resources import cpu_budget

T = TypeVar("T")
R = TypeVar("R")

PIXELS_IN_FLIGHT = 100_000_000
"""A pixel takes up to 12 bytes while it is worked on."""


def map_in_threads(work: Callable[[T], R], items: Sequence[T], title: str) -> Iterator[R | UserError]:
    """Yield each item's result, or its UserError, in order. The codecs release the GIL."""

    def attempt(item: T) -> R | UserError:
        try:
            return work(item)
        except UserError as error:
            return type(error)(str(error))  # without the traceback, which holds the pixels

    threads = cpu_budget()
    running: deque[Future[R | UserError]] = deque()
    with Progress(title, len(items)) as progress, ThreadPoolExecutor(threads) as pool:
        for number, item in enumerate(items, 1):
            running.append(pool.submit(attempt, item))
            while len(running) > (4 * threads if number < len(items) else 0):
                yield running.popleft().result()
                progress.advance()


def map_or_raise(work: Callable[[T], R], items: Sequence[T], title: str) -> Iterator[R]:
    """Yield each item's result in order, and raise the first UserError."""
    for result in map_in_threads(work, items, title):
        if isinstance(result, UserError):
            raise result
        yield result


class PixelBudget:
    """Makes threads wait while others hold too many pixels. An image above the budget runs alone."""

    def __init__(self) -> None:
        self._held = 0
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        """Wait until there is room for `pixels`, and count them as held inside the block."""
        with self._changed:
            self._changed.wait_for(lambda: not self._held or self._held + pixels <= PIXELS_IN_FLIGHT)
            self._held += pixels
        try:
            yield
        finally:
            with self._changed:
                self._held -= pixels
                self._changed.notify_all()
