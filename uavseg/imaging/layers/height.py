"""The ground under a surface model, so that a model sees heights and not a site's altitude."""

from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.imaging.types import Box

WIDEST_OBJECT = 60
"""In metres. What is wider than this in both directions counts as ground."""
CELL = 1
"""In metres, the resolution at which the ground is estimated."""
MOST_CELLS = 2048


def ground_shape(size: tuple[int, int], metres_per_pixel: float) -> tuple[int, int]:
    """Return the rows and columns of the overview from which the ground is estimated."""
    step = max(1, CELL / metres_per_pixel, max(size) / MOST_CELLS)
    return min(size[1], max(8, round(size[1] / step))), min(size[0], max(8, round(size[0] / step)))


def estimate_ground(surface: np.ndarray, metres_per_cell: float) -> np.ndarray:
    """Return the morphological opening of an overview of the surface, in which NaN is no-data.

    The site's overall slope is taken out first, since an opening flattens a slope at the image's edge.
    """
    known = np.isfinite(surface)
    if not known.any():
        return np.zeros(surface.shape, np.float32)
    plane = _lower_plane(surface, known)
    relief = np.where(known, surface - plane, np.inf).astype(np.float32)
    # One pit of a photogrammetric surface would pull down the ground around it.
    median = cv2.medianBlur(relief, 3)
    relief = np.where(np.isfinite(median), np.maximum(relief, median), relief)
    side = 2 * max(1, round(WIDEST_OBJECT / metres_per_cell / 2)) + 1
    window = np.ones((side, side), np.uint8)
    lowest = cv2.erode(relief, window)
    lowest[~known] = -np.inf
    opened = cv2.dilate(lowest, window)
    return (np.where(np.abs(opened) < 1e30, opened, 0) + plane).astype(np.float32)


def _lower_plane(surface: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A plane through the lower half of the surface, which roofs and trees do not tilt."""
    rows, columns = (axis[:: max(1, len(axis) // 2**14)] for axis in np.nonzero(known))
    terms, heights = (
        np.column_stack([rows, columns, np.ones(len(rows))]),
        surface[rows, columns].astype(float),
    )
    lower = np.ones(len(rows), bool)
    for _ in range(8):
        slope = np.linalg.lstsq(terms[lower], heights[lower])[0]
        above = heights - terms @ slope
        lower = above <= np.median(above) + 0.01
    down, across = np.ogrid[: surface.shape[0], : surface.shape[1]]
    return slope[0] * down + slope[1] * across + slope[2]


def ground_under(ground: np.ndarray, size: Sequence[int], box: Box, shape: tuple[int, int]) -> np.ndarray:
    """Interpolate the overview `ground` at the pixels of `box`, alike in any window."""
    for axis, i in ((0, 1), (1, 0)):
        cells = ground.shape[axis]
        at = (box[i] + (np.arange(shape[axis]) + 0.5) * box[i + 2] / shape[axis]) * cells / size[i] - 0.5
        before = np.floor(at).astype(int).clip(0, max(0, cells - 2))
        start, end = ground.take(before, axis), ground.take(before + 1, axis, mode="clip")
        ground = start + (end - start) * np.expand_dims(at - before, 1 - axis).astype(np.float32)
    return ground
