"""From coarse logits to a class per pixel, without ever holding full-size logits."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from uavseg.inference.engines.array_backend import Array, ArrayBackend


@dataclass(frozen=True)
class Taps:
    """For each pixel along one side of a window, the two logit cells that it lies between."""

    cells: range
    before: np.ndarray
    """Counted, like `after`, from the first of `cells`."""
    after: np.ndarray
    fraction: np.ndarray

    @classmethod
    def of(cls, start: int, length: int, cell: float, cell_count: int) -> Self:
        """`cell` is in pixels. Places count from the image's edge, so every window rounds them alike."""
        position = ((np.arange(start, start + length) + 0.5) / cell - 0.5).clip(0, cell_count - 1)
        before, after = np.floor(position).astype(int), np.ceil(position).astype(int)
        cells, fraction = range(before[0], after[-1] + 1), (position - before).astype(np.float32)
        return cls(cells, before - cells.start, after - cells.start, fraction)


def _interpolate(
    arrays: ArrayBackend, logits: Array, before: Array, after: Array, at: Array, axis: int
) -> Array:
    """`at` is None where every pixel lies on a cell."""
    start = arrays.take(logits, before, axis)
    if at is not None:
        rise = arrays.take(logits, after, axis)
        rise -= start
        rise *= at
        start += rise
    return start


def full_size_strips(
    arrays: ArrayBackend, slabs: Iterable[Array], across: Taps, down: Taps, reduce: Callable[[Array], Array]
) -> Iterator[Array]:
    """Yield `reduce` of the logits interpolated bilinearly, a few rows at a time.

    `slabs` are consecutive row ranges of the classes x `down.cells` x `across.cells` grid.
    """
    left, right, upper, lower = map(arrays.put, (across.before, across.after, down.before, down.after))
    sideways, downwards = (arrays.put(t.fraction) if t.fraction.any() else None for t in (across, down))

    def strip(rows: Array, first: int, span: slice) -> Array:
        highest, lowest = int(down.before[span][0]), int(down.after[span][-1])
        wide = _interpolate(arrays, rows[:, highest - first : lowest - first + 1], left, right, sideways, 2)
        at = None if downwards is None else downwards[span, None]
        return reduce(_interpolate(arrays, wide, upper[span] - highest, lower[span] - highest, at, 1))

    done = end = 0
    rows = None
    for slab in slabs:
        # Pixels between two slabs need the last row of the earlier one.
        rows = slab if rows is None else arrays.library.concatenate([rows[:, -1:], slab], axis=1)
        end += slab.shape[1]
        first, ready = end - rows.shape[1], int(np.searchsorted(down.after, end))
        height = max(8, arrays.logits_at_once // (len(rows) * len(left)))
        spans = [np.s_[top : min(top + height, ready)] for top in range(done, ready, height)]
        yield from arrays.each(partial(strip, rows, first), spans)
        done = ready
