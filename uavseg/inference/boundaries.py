"""The best class of each pixel, with full-size work only along the boundaries between classes.

The pixels that lie between the same four logit cells form a block. Their logits are weighted means of those
corners, so a class that loses to another at all four cannot win anywhere in the block. A block whose corners
agree is filled with their class, and in the others only the contenders are interpolated. A lead counts only
if rounding cannot undo it, so the mask is exactly that of interpolating every class at every pixel.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from uavseg.inference.engines.array_backend import Array, ArrayBackend

ROUNDING = 1e-5
"""More than interpolation can shift a logit by rounding, as a share of the largest."""
SMALLEST_BLOCK = 8
"""With fewer pixels in a block, looking for boundaries takes longer than it saves."""
BLOCK_COST = 32
"""Finding a block's contenders takes about as long as interpolating every class at so many pixels."""
MOST_BOUNDARY = 0.6
"""Where a greater share of the blocks is boundary, as in noise, most classes contend as well."""
_SAMPLED_ROWS = 16


class Blocks(NamedTuple):
    """The blocks along one side of a strip."""

    of_pixel: Array
    cells: Array
    """2 x blocks: the cell before each, and the one after it."""
    pixels: Array
    """Places in a block x blocks. A shorter block repeats its last pixel."""
    fraction: Array
    """How far each of `pixels` lies from the cell before it."""


def is_worthwhile(arrays: ArrayBackend, logits: Array, block_area: int) -> bool:
    """Return whether `best_classes` beats interpolating everything, judged by a sample of the cells."""
    if block_area < SMALLEST_BLOCK:
        return False
    winners = arrays.fetch(arrays.best_class(logits[:, ::_SAMPLED_ROWS]))
    # Boundaries cross about twice as many blocks as they part neighbours in a row.
    share = 2 * np.count_nonzero(np.diff(winners)) / winners.size
    return bool(share <= min(MOST_BOUNDARY, block_area / BLOCK_COST))


def best_classes(arrays: ArrayBackend, logits: Array, across: Blocks, down: Blocks) -> Array:
    """Return the best class of each pixel of a strip, from the classes x rows x columns of its cells."""
    xp = arrays.library
    by_cell = logits.reshape(len(logits), -1)
    corners = [row[:, None] * logits.shape[2] + column for row, column in product(down.cells, across.cells)]
    winners = arrays.best_class(by_cell)
    best = xp.amax(by_cell, 0)
    margin = ROUNDING * max(float(best.max()), -float(by_cell.min()))
    is_close = (by_cell >= best - margin).sum(0, dtype=xp.uint8) != 1
    fill = winners[corners[0]]
    is_boundary = is_close[corners[0]]
    for corner in corners[1:]:
        is_boundary |= is_close[corner] | (winners[corner] != fill)
    rows, columns = xp.where(is_boundary)
    indices = arrays.take(arrays.take(fill, across.of_pixel, 1), down.of_pixel, 0)

    values = xp.stack([arrays.take(by_cell, corner[rows, columns], 1) for corner in corners])
    contends = _contenders(arrays, values, margin)
    counts = contends.sum(0)
    for count in xp.unique(counts).tolist():
        (alike,) = xp.where(counts == count)
        step = max(1, arrays.logits_at_once // (count * len(down.pixels) * len(across.pixels)))
        for start in range(0, len(alike), step):
            blocks = alike[start : start + step]
            # In the order of the classes, so that a tie goes to the first.
            classes = xp.where(contends[:, blocks].T)[1].reshape(-1, count).T
            sideways = arrays.take(across.fraction, columns[blocks], 1)
            downwards = arrays.take(down.fraction, rows[blocks], 1)
            ranks = arrays.best_class(_bilinear(values[:, classes, blocks], sideways, downwards))
            tops = arrays.take(down.pixels, rows[blocks], 1) * indices.shape[1]
            places = tops[:, None] + arrays.take(across.pixels, columns[blocks], 1)
            indices.ravel()[places] = _pick(xp.asarray(classes, dtype=xp.uint8), ranks)
    return indices


def _contenders(arrays: ArrayBackend, values: Array, margin: float) -> Array:
    """From corners x classes x blocks, return which classes may beat each block's best on average."""
    leaders = arrays.library.asarray(arrays.best_class(values.sum(0)), dtype=arrays.library.int64)
    to_beat = values[:, leaders, arrays.put(np.arange(len(leaders)))] - margin
    return (values >= to_beat[:, None]).any(0)


def _bilinear(corners: Array, sideways: Array, downwards: Array) -> Array:
    """From corners x classes x blocks, return classes x rows x columns x blocks.

    It takes the steps of `upsampling` in their order, so that both round alike.
    """
    left = corners[0::2, :, None]
    top, bottom = left + (corners[1::2, :, None] - left) * sideways
    logits = (bottom - top)[:, None] * downwards[:, None]
    logits += top[:, None]
    return logits


def _pick(classes: Array, ranks: Array) -> Array:
    """Return `classes[rank, block]` for each pixel, in whole-array steps, which are faster than indexing."""
    picked = classes[0] * (ranks == 0)
    for rank in range(1, len(classes)):
        picked += classes[rank] * (ranks == rank)
    return picked
