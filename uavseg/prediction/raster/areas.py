"""Square metres per class, over a whole mask or within zones."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.classes import LabelClass, nodata_id
from uavseg.imaging.grid import metres_per_pixel, pixel_sides
from uavseg.imaging.overlay import count_class_pixels
from uavseg.imaging.types import Box
from uavseg.prediction.raster.cog import grid_boxes
from uavseg.prediction.tables import shares
from uavseg.progress import track
from uavseg.reports.tables import write_table

if TYPE_CHECKING:
    from uavseg.prediction.zones import Zones

BLOCK = 1024
"""Pixels within a block count as equally large."""
TRUE_TO_SCALE = 0.005
HEADER = ("class_id", "class", "pixels", "area_m2", "share")
UNCHECKED = "mapped, unchecked"
"""The status of an area that counts the model's pixels, and that no check points have corrected."""


def pixel_areas(raster: DatasetReader, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the square metres of the pixels at these places, or NaN if the raster is not on Earth.

    A projection that is true to scale at the raster's centre, such as UTM or a national grid, gives the grid
    areas that surveyors work with. With any other, and with degrees, they are measured on the ellipsoid.
    """
    if not metres_per_pixel(raster):
        return np.full(len(columns), np.nan)
    sides = pixel_sides(raster, np.r_[raster.width / 2, columns], np.r_[raster.height / 2, rows])
    measured = np.linalg.norm(np.cross(*sides), axis=1)
    if raster.crs.is_projected:
        on_grid = abs(raster.transform.determinant) * raster.crs.linear_units_factor[1] ** 2
        if abs(on_grid / measured[0] - 1) < TRUE_TO_SCALE:
            return np.full(len(columns), on_grid)
    return measured[1:]


def area_blocks(mask: DatasetReader, title: str) -> Iterator[tuple[Box, float]]:
    """Yield each block of a mask, with the area of its pixels, and show progress under `title`."""
    blocks = grid_boxes(mask.width, mask.height, BLOCK, BLOCK)
    left, top, width, height = np.transpose(blocks)
    areas = pixel_areas(mask, left + width / 2, top + height / 2)
    return track(zip(blocks, areas, strict=True), title, len(blocks))


def _rows(classes: Sequence[LabelClass], pixels: np.ndarray, areas: np.ndarray) -> Iterator[Sequence[object]]:
    for label, count, area, share in zip(
        classes, pixels.tolist(), areas.tolist(), shares(pixels.tolist()), strict=True
    ):
        yield label.id, label.name, count, None if np.isnan(area) else round(area, 6), share


def write_areas(path: Path, mask: DatasetReader, classes: Sequence[LabelClass]) -> None:
    """Write each class's pixels, area and share of the whole mask."""
    pixels, areas = np.zeros(len(classes), np.int64), np.zeros(len(classes))
    for box, area in area_blocks(mask, "Areas"):
        counts = count_class_pixels(mask.read(1, window=Window(*box)), classes)
        pixels += counts
        areas += counts * area
    write_table(path, (*HEADER, "status"), ((*row, UNCHECKED) for row in _rows(classes, pixels, areas)))


def zone_areas(
    mask: DatasetReader, classes: Sequence[LabelClass], zones: "Zones"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and the square metres, with a row for each zone and a column for each class."""
    shape = len(zones.names), len(classes)
    pixels, areas = np.zeros(shape, np.int64), np.zeros(shape)
    for box, area in area_blocks(mask, "Zones"):
        for zone, part, inside in zones.rasterize(box):
            ids = mask.read(1, window=Window(*part))
            ids[~inside] = nodata_id(classes)
            counts = count_class_pixels(ids, classes)
            pixels[zone] += counts
            areas[zone] += counts * area
    return pixels, areas


def write_zone_areas(path: Path, mask: DatasetReader, classes: Sequence[LabelClass], zones: "Zones") -> None:
    """Write each class's pixels, area and share within each zone."""
    pixels, areas = zone_areas(mask, classes, zones)
    rows = (
        (name, *row, zones.covered_share(zone, int(pixels[zone].sum())), UNCHECKED)
        for zone, name in enumerate(zones.names)
        for row in _rows(classes, pixels[zone], areas[zone])
    )
    write_table(path, ("zone", *HEADER, "zone_covered", "status"), rows)
