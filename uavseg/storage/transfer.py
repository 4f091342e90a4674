"""Uploading or downloading many files in parallel."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from uavseg.progress import track
from uavseg.storage.s3 import CONNECTIONS

T = TypeVar("T")
R = TypeVar("R")


def transfer_all(transfer: Callable[[T], R], items: Collection[T], title: str) -> list[R]:
    """Return `transfer(item)` for each item, with one thread for each S3 connection, showing progress."""
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(track(pool.map(transfer, items), title, len(items)))
