"""Black or white borders that a file does not mark as no-data, also after lossy compression.

A border is pure black or pure white in every band, and reaches a corner of the image, or of what a thin rim
of no-data leaves of it. A white roof does not run far enough along the edge. Compression makes patches of a
dark lake as black as a border, but those fade into the water, where a border ends in a sharp cut.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from uavseg.imaging.types import Box, Shape

Planes = np.ndarray | Sequence[np.ndarray]
PlaneReader = Callable[[Box, Shape | None], tuple[np.ndarray, np.ndarray | None]]
"""Gives bands x rows x columns of a box, thinned out to a shape, and their validity by the file."""

OVERVIEW_SIDE = 1024
CORNER_RUN = 8
"""A border runs at least this many pixels along an edge, from a corner."""
WIDEST_RIM = 32
"""In pixels. Reprojecting a raster adds a rim of no-data around its border."""
WHITE_SHARE_OF_EDGE = 1 / 3
CUT = 4
"""The mean of the block around a sharp cut is brighter than this, even where the cut runs through a sea."""
CUT_SHARE_OF_OUTLINE = 1 / 3
FLAT_SHARE = 0.9
"""A region of which so much is exactly black is a border, however faint its cut."""

# Lossy compression keeps a flat area within PURE of its value. Within a block of the imagery, it adds NOISE.
PURE, NOISE, BLOCK = 2, 40, 8
MARGIN = BLOCK + 2
"""How far beyond a window `Border.covers` looks in a lossy file."""


def _distance(planes: Planes, value: int) -> np.ndarray:
    """How far each pixel's furthest band is from black (0) or from white."""
    return np.abs(reduce(np.maximum, planes)) if value == 0 else value - reduce(np.minimum, planes)


def _tolerance(value: int, lossy: bool) -> int:
    """How far a border's pixels lie from its value. Resampling can round white down, but keeps black."""
    if lossy:
        return PURE
    return 1 if value else 0


@dataclass(frozen=True)
class Border:
    """The colour of an image's border, and roughly where it lies."""

    value: int
    lossy: bool
    size: tuple[int, int]
    zone: np.ndarray
    """An overview of the image, true on the border and next to it."""

    def covers(self, planes: Planes, box: Box) -> np.ndarray | None:
        """Return which pixels of `box` are border, or None if none is. `planes` may be thinned out."""
        columns, rows = (
            ((box[i] + (np.arange(count) + 0.5) * box[i + 2] / count) * cells / self.size[i]).astype(int)
            for i, (count, cells) in enumerate(zip(planes[0].shape[::-1], self.zone.shape[::-1], strict=True))
        )
        if not self.zone[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].any():
            return None
        zone, distance = self.zone[rows][:, columns], _distance(planes, self.value)
        if not self.lossy:
            return zone & (distance <= _tolerance(self.value, self.lossy))
        flat = cv2.erode((distance <= PURE).view(np.uint8), np.ones((3, 3), np.uint8))
        near = cv2.dilate(flat, np.ones((2 * BLOCK + 3,) * 2, np.uint8)).view(bool)
        return zone & near & (distance <= NOISE)


def has_dark_corner(pixels: np.ndarray) -> bool:
    """Return whether a reduced picture leaves open that its photo has a black border."""
    corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]]
    return bool((corners.max(axis=1) <= NOISE).any())


def find_border(
    read: PlaneReader, size: tuple[int, int], values: list[int], lossy: bool, shares: tuple[float, float]
) -> Border | None:
    """Find the border in one of these `values`, if its share of the image lies between these `shares`.

    An image without one costs only a look at its corners.
    """
    width, height = size
    if min(size) < 2 * CORNER_RUN:
        return None
    side = min(WIDEST_RIM, min(size) // 2)
    corners = [
        (*read((left, top, side, side), None), np.s_[:: -1 if top else 1, :: -1 if left else 1])
        for top in (0, height - side)
        for left in (0, width - side)
    ]
    for value in values:
        tolerance = _tolerance(value, lossy)
        reached = sum(
            _starts_in_corner(_distance(planes, value)[turn] <= tolerance, _or_all(valid, planes)[turn])
            for planes, valid, turn in corners
        )
        if not reached:
            continue
        step = -(-max(size) // OVERVIEW_SIDE)
        overview, valid = read((0, 0, width, height), (-(-height // step), -(-width // step)))
        distance = _distance(overview, value)
        valid = _or_all(valid, overview)
        outside = _joined_to_edge((distance <= tolerance) | ~valid)
        border = outside & valid
        lakes = np.zeros_like(border)
        if lossy and not value:
            lakes = _lakes(border, distance, valid, 1 + max(1, BLOCK // step))
        border &= ~lakes
        if lakes.any() and not border.any():
            continue
        # Overexposure also gives pure white, but hardly in two corners or along much of the edge.
        edge = np.concatenate([border[0], border[-1], border[:, 0], border[:, -1]])
        if value and reached < 2 and edge.mean() < WHITE_SHARE_OF_EDGE:
            continue
        if not shares[0] <= border.mean() <= shares[1]:
            continue
        if step == 1 and not lossy:
            return Border(value, lossy, size, border)
        # The frame stands for a border too thin to show in the overview, but would take a lake's edge.
        framed = np.pad(border, 1, constant_values=not lakes.any())
        reach = 1 + math.ceil(2 * BLOCK / step) if lossy else 1
        return Border(value, lossy, size, _grown(framed, reach)[1:-1, 1:-1] > 0)
    return None


def _or_all(valid: np.ndarray | None, planes: np.ndarray) -> np.ndarray:
    return np.ones(planes.shape[1:], bool) if valid is None else valid


def _starts_in_corner(pure: np.ndarray, valid: np.ndarray) -> bool:
    """Whether the first row or column that has data starts with a run of pure pixels."""
    for values, known in ((pure, valid), (pure.T, valid.T)):
        rows = np.flatnonzero(known.sum(axis=1) >= CORNER_RUN)
        if len(rows) and values[rows[0], known[rows[0]]][:CORNER_RUN].all():
            return True
    return False


def _joined_to_edge(mask: np.ndarray) -> np.ndarray:
    framed = np.pad(mask, 1, constant_values=True)
    _, regions = cv2.connectedComponents(framed.view(np.uint8), connectivity=4)
    return (regions == regions[0, 0])[1:-1, 1:-1]


def _grown(values: np.ndarray, reach: int) -> np.ndarray:
    return cv2.dilate(values.astype(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8))


def _lakes(black: np.ndarray, distance: np.ndarray, valid: np.ndarray, reach: int) -> np.ndarray:
    """The regions that are less black than compression leaves black, or that fade into the imagery."""
    count, regions = cv2.connectedComponents(black.view(np.uint8), connectivity=4)
    outline = regions * _grown(valid & ~black, 1)
    # A mean, since a lake's ripples reach as high as the dark sea that a border may cut through.
    window = (2 * reach + 1,) * 2
    is_near_cut = cv2.blur(distance.astype(np.float32), window) > CUT

    def holds(numbers: np.ndarray, where: np.ndarray, share: float) -> np.ndarray:
        pixels = np.bincount(numbers.ravel(), minlength=count)
        return np.bincount(numbers[where], minlength=count) >= share * pixels

    is_border = holds(regions, distance < PURE, 0.5) & holds(outline, is_near_cut, CUT_SHARE_OF_OUTLINE)
    is_border |= holds(regions, distance == 0, FLAT_SHARE)
    return black & ~is_border[regions]
