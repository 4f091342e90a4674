"""Threads for the work around the network: reading, writing and what follows its logits."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from uavseg.resources import cpu_budget

T = TypeVar("T")
R = TypeVar("R")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cpu_budget())


# A forked child would wait for threads that it does not have.
os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    return _pool().map(function, items)


def read_ahead(read: Callable[[T], R], items: Iterable[T]) -> Generator[Future[R], None, None]:
    """`read` of each item, started while the caller works on the one before."""
    with ThreadPoolExecutor(1) as reader:
        previous = None
        for item in items:
            current = reader.submit(read, item)
            if previous:
                yield previous
            previous = current
        if previous:
            yield previous


@contextmanager
def write_behind() -> Iterator[Callable[..., None]]:
    """Yield `later(function, *arguments)`. One call runs at a time, and the next one raises its error."""
    pending: list[Future[Any]] = []

    def wait() -> None:
        if pending:
            pending.pop().result()

    def later(function: Callable[..., Any], *arguments: Any) -> None:
        wait()
        pending.append(writer.submit(function, *arguments))

    with ThreadPoolExecutor(1) as writer:
        yield later
        wait()
