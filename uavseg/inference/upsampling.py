"""From coarse logits to a class per pixel, without ever holding full-size logits."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from uavseg.inference.boundaries import Blocks, best_classes, is_worthwhile
from uavseg.inference.engines.array_backend import Array, ArrayBackend

PIXELS_PER_LOGIT = 4
"""A strip that is mostly filled in holds so many pixels for each of a backend's `logits_at_once`."""
PIXELS_AHEAD = 2**25
"""How far the strips may run ahead of their reader. At a small scale, one slab covers ten times as many."""


@dataclass(frozen=True)
class Taps:
    """For each pixel along one side of a window, the two logit cells that it lies between."""

    cells: range
    before: np.ndarray
    """Counted, like `after`, from the first of `cells`."""
    after: np.ndarray
    fraction: np.ndarray
    block: np.ndarray
    """Counts up wherever the pixels pass a cell."""

    @classmethod
    def of(cls, start: int, length: int, cell: float, cell_count: int) -> Self:
        """`cell` is in pixels. Places count from the image's edge, so every window rounds them alike."""
        unclipped = (np.arange(start, start + length) + 0.5) / cell - 0.5
        position = unclipped.clip(0, cell_count - 1)
        before = np.floor(position).astype(int)
        after = np.ceil(position).astype(int)
        cells = range(before[0], after[-1] + 1)
        fraction = (position - before).astype(np.float32)
        block = np.unique(np.floor(unclipped), return_inverse=True)[1]
        return cls(cells, before - cells.start, after - cells.start, fraction, block)

    def blocks(self, arrays: ArrayBackend, span: slice) -> Blocks:
        """Return the blocks of some of the pixels, with cells that count from the first that they need."""
        block = self.block[span] - self.block[span][0]
        lengths = np.bincount(block)
        ends = lengths.cumsum()
        pixels = np.minimum(ends - lengths + np.arange(lengths.max())[:, None], ends - 1)
        cells = np.stack([self.before[span][pixels[0]], self.after[span][pixels[-1]]])
        return Blocks(*map(arrays.put, (block, cells - cells[0, 0], pixels, self.fraction[span][pixels])))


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
    arrays: ArrayBackend,
    slabs: Iterable[Array],
    across: Taps,
    down: Taps,
    confidence: Callable[[Array], Array] | None = None,
) -> Iterator[np.ndarray]:
    """Yield the best class of the logits interpolated bilinearly, as planes x a few rows x columns.

    `slabs` are consecutive row ranges of the classes x `down.cells` x `across.cells` grid. A second plane
    holds the `confidence` of the interpolated logits, which takes every class at every pixel.
    """
    left, right, upper, lower = map(arrays.put, (across.before, across.after, down.before, down.after))
    sideways, downwards = (arrays.put(t.fraction) if t.fraction.any() else None for t in (across, down))
    columns = across.blocks(arrays, np.s_[:])
    block_area = len(columns.pixels) * np.bincount(down.block).max()

    def cells_of(rows: Array, first: int, span: slice) -> Array:
        return rows[:, down.before[span][0] - first : down.after[span][-1] - first + 1]

    def everywhere(rows: Array, first: int, span: slice) -> np.ndarray:
        highest = int(down.before[span][0])
        wide = _interpolate(arrays, cells_of(rows, first, span), left, right, sideways, 2)
        at = None if downwards is None else downwards[span, None]
        logits = _interpolate(arrays, wide, upper[span] - highest, lower[span] - highest, at, 1)
        planes = [arrays.best_class(logits)]
        if confidence:
            planes.append(confidence(logits))
        return arrays.fetch(arrays.library.stack(planes))

    def along_boundaries(rows: Array, first: int, span: slice) -> np.ndarray:
        indices = best_classes(arrays, cells_of(rows, first, span), columns, down.blocks(arrays, span))
        return arrays.fetch(indices[None])

    done = end = 0
    rows = None
    for slab in slabs:
        # Pixels between two slabs need the last row of the earlier one.
        rows = slab if rows is None else arrays.library.concatenate([rows[:, -1:], slab], axis=1)
        end += slab.shape[1]
        first = end - rows.shape[1]
        ready = int(np.searchsorted(down.after, end))
        if confidence or not is_worthwhile(arrays, rows, block_area):
            method = everywhere
            pixels = arrays.logits_at_once // len(rows)
        else:
            method = along_boundaries
            pixels = int(arrays.logits_at_once * min(PIXELS_PER_LOGIT, block_area / len(rows)))
        height = max(8, pixels // len(left))
        spans = [np.s_[top : min(top + height, ready)] for top in range(done, ready, height)]
        at_once = max(1, PIXELS_AHEAD // (height * len(left)))
        for start in range(0, len(spans), at_once):
            yield from arrays.each(partial(method, rows, first), spans[start : start + at_once])
        done = ready
