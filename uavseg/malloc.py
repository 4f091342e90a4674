"""Settings of glibc's allocator. With another C library, they do nothing."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
MEBIBYTE = 2**20
# What glibc settles on by itself in a process that frees large blocks.
_USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 * MEBIBYTE, M_TRIM_THRESHOLD: 64 * MEBIBYTE}


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in options.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def release_large_blocks() -> None:
    """Return large blocks when they are freed, or memory creeps up until every thread has held a photo."""
    _set({M_MMAP_THRESHOLD: 4 * MEBIBYTE, M_TRIM_THRESHOLD: 8 * MEBIBYTE})


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Keep freed blocks. Page faults on new ones take a third of a training step on a CPU."""
    _set({M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1})
    try:
        yield
    finally:
        _set(_USUAL)
