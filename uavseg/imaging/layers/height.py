"""Heights in metres above the ground, so that a model sees neither a site's altitude nor a file's unit.

The ground is a terrain model, which must share the surface model's vertical datum. Most files name no datum,
so the two are also compared: somewhere the surface is bare ground, and there they must meet. Without a
terrain model, the ground is a morphological opening of the surface.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from rasterio.crs import CRS

from uavseg.imaging.layers.layer import Layer
from uavseg.imaging.types import Box, Resolution, Shape

WIDEST_OBJECT = 60
"""In metres. What is wider than this in both directions counts as ground."""
CELL = 1
"""In metres, the resolution at which the ground is estimated."""
MOST_CELLS = 2048
SITE_CELLS = 512
"""Along a side, where two models are compared over their whole site."""
USUAL_METRES_PER_PIXEL = 0.05
"""Assumed for finding the ground under a surface model that states no resolution."""
BARE_PERCENTILE = 2
"""The lowest part of a surface stands for bare ground. Lower values may be pits."""
MAX_GROUND_OFFSET = 3
"""In metres, how far bare ground may lie from the terrain model. Datums differ by up to 100."""

# The first pattern that a band's unit matches gives its metres.
_UNITS = {
    r"(us|survey).*(ft|foot|feet)|(ft|foot|feet).*us": 1200 / 3937,
    r"\bft\b|foot|feet": 0.3048,
    r"^mm$|millimet": 0.001,
    r"^cm$|centimet": 0.01,
    r"^dm$|decimet": 0.1,
    r"^m\b|^met": 1,
}


def metres_per_unit(unit: str, crs: CRS | None) -> float:
    """Return the metres in a height of 1, by the band's `unit`, the vertical axis or else the map's unit."""
    for pattern, metres in _UNITS.items():
        if re.search(pattern, unit.strip().casefold()):
            return metres
    if not crs:
        return 1
    axis = re.search(r',up,.*?LENGTHUNIT\["[^"]*",([\d.]+)', crs.to_wkt(version="WKT2_2019"))
    if axis:
        return float(axis[1])
    return crs.linear_units_factor[1] if crs.is_projected else 1


def _vertical_datum(crs: CRS | None) -> str | None:
    text = crs.to_wkt(version="WKT2_2019") if crs else ""
    named = re.search(r'VERTCRS\[.*?(?:VDATUM|ENSEMBLE)\["([^"]+)"', text)
    if named:
        return None if named[1].casefold() == "unknown" else named[1]
    return "the ellipsoid" if "ellipsoidal height" in text.casefold() else None


def datum_fault(surface: Layer, terrain: Layer, heights: np.ndarray) -> str | None:
    """Say why two models' heights cannot be subtracted. `heights` is an overview of their difference."""
    datums = [_vertical_datum(layer.grid.crs) for layer in (surface, terrain)]
    names = [datum or "not stated" for datum in datums]
    stated = f"The vertical datum of {surface.name} is {names[0]}, and that of {terrain.name} is {names[1]}."
    remedy = "Convert one to the other's datum and unit, as gdalwarp does, or leave out the terrain model."
    if all(datums):
        return None if datums[0] == datums[1] else f"{stated} {remedy}"
    remedy += (
        " If they do share a datum, as under a closed forest or a new pit, state the same vertical reference "
        "system in both files."
    )
    known = heights[np.isfinite(heights)]
    if not known.size:
        return None
    lowest, median = np.percentile(known, [BARE_PERCENTILE, 50])
    if median < -MAX_GROUND_OFFSET:
        return f"{stated} Most of the surface lies at least {-median:.0f} m below the terrain. {remedy}"
    if lowest > MAX_GROUND_OFFSET:
        return f"{stated} Even the lowest ground lies {lowest:.0f} m above the terrain. {remedy}"
    return None


class Overview(NamedTuple):
    """The coarse grid on which the ground is looked at."""

    box: Box
    """In the image's pixels. It may reach beyond the image."""
    shape: Shape
    cell: tuple[float, float]
    """The width and height of a cell, in metres."""


def plan_overview(size: tuple[int, int], resolution: Resolution, with_margin: bool) -> Overview:
    """Return the overview of an image of this width and height, with room around it for a whole object."""
    pixel = np.multiply(resolution.stretch, resolution.metres_per_pixel or USUAL_METRES_PER_PIXEL)
    margin = np.round((WIDEST_OBJECT if with_margin else 0) / pixel).astype(int)
    sides = size + 2 * margin
    step = np.maximum(CELL / pixel, max(1, sides.max() / MOST_CELLS))
    cells = np.round(sides / step).astype(int).clip(8, sides)
    left, top = (-margin).tolist()
    width, height = sides.tolist()
    columns, rows = cells.tolist()
    return Overview((left, top, width, height), (rows, columns), tuple(pixel * sides / cells))


def estimate_ground(surface: np.ndarray, cell: tuple[float, float]) -> np.ndarray:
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
    columns, rows = (2 * max(1, round(WIDEST_OBJECT / metres / 2)) + 1 for metres in cell)
    window = np.ones((rows, columns), np.uint8)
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
