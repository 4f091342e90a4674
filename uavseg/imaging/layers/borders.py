"""Black or white borders that a file does not mark as no-data, also after lossy compression.

A border is pure black or pure white in every band, and reaches a corner of the image. A dark lake is never
pure black, and a white roof does not run far enough along the edge.
"""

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
WHITE_SHARE_OF_EDGE = 1 / 3

# Lossy compression keeps a flat area within PURE of its value. Within a block of the imagery, it adds NOISE.
PURE, NOISE, BLOCK = 2, 40, 8
MARGIN = BLOCK + 2
"""How far beyond a window `Border.covers` looks in a lossy file."""


def _distance(planes: Planes, value: int) -> np.ndarray:
    """How far each pixel's furthest band is from black (0) or from white."""
    return np.abs(reduce(np.maximum, planes)) if value == 0 else value - reduce(np.minimum, planes)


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
            return zone & (distance == 0)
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
    (width, height), tolerance = size, PURE * lossy
    if min(size) < 2 * CORNER_RUN:
        return None
    corners = [
        (*read((left, top, CORNER_RUN, CORNER_RUN), None), np.s_[:: -1 if top else 1, :: -1 if left else 1])
        for top in (0, height - CORNER_RUN)
        for left in (0, width - CORNER_RUN)
    ]
    for value in values:
        pure = [
            ((_distance(planes, value) <= tolerance) & (True if valid is None else valid))[from_corner]
            for planes, valid, from_corner in corners
        ]
        if not any(each[0].all() or each[:, 0].all() for each in pure):
            continue
        step = -(-max(size) // OVERVIEW_SIDE)
        overview, _ = read((0, 0, width, height), (-(-height // step), -(-width // step)))
        # The frame joins all that touches the edge, and stands for a border too thin to show in the overview.
        framed = np.pad(_distance(overview, value) <= tolerance, 1, constant_values=True)
        _, regions = cv2.connectedComponents(framed.view(np.uint8), connectivity=4)
        border = regions == regions[0, 0]
        inner = border[1:-1, 1:-1]
        if not shares[0] <= inner.mean() <= shares[1] or (value and not _surrounds(inner, pure)):
            continue
        reach = 1 + lossy * -(-2 * BLOCK // step)
        zone = cv2.dilate(border.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)).view(bool)
        return Border(value, lossy, size, (zone if step > 1 or lossy else border)[1:-1, 1:-1])
    return None


def _surrounds(border: np.ndarray, corners: list[np.ndarray]) -> bool:
    """Overexposure also gives pure white, but hardly in two corners or along much of the edge."""
    edge = np.concatenate([border[0], border[-1], border[:, 0], border[:, -1]])
    return sum(corner[0, 0] for corner in corners) > 1 or edge.mean() >= WHITE_SHARE_OF_EDGE
