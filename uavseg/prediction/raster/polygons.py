"""A mask's regions as a GIS layer."""

from pathlib import Path, PurePosixPath

import numpy as np
import shapely
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.classes import nodata_id
from uavseg.imaging.grid import ground_resolution
from uavseg.imaging.layer_writer import Features, write_layer
from uavseg.imaging.vectors import move_to_map
from uavseg.prediction.context import PredictContext
from uavseg.prediction.raster.areas import pixel_areas
from uavseg.prediction.raster.regions import Regions, trace_regions


def in_pixel_counts(square_metres: float, mask: DatasetReader) -> float:
    """Return how many of a mask's central pixels make up an area."""
    return round(square_metres / pixel_areas(mask, *np.array([mask.shape[::-1]]).T / 2)[0], 6)


def describe_regions(regions: Regions, context: PredictContext, mask: DatasetReader) -> dict[str, np.ndarray]:
    """Return the fields `class_id`, `class` and `area_m2` of regions in a mask's pixels."""
    polygons, values = regions
    names = np.full(256, "", object)
    names[[label.id for label in context.classes]] = [label.name for label in context.classes]
    bounds = shapely.bounds(polygons)
    areas = shapely.area(polygons) * pixel_areas(mask, *((bounds[:, :2] + bounds[:, 2:]) / 2).T)
    return {"class_id": values.astype(np.int32), "class": names[values], "area_m2": areas.round(6)}


def write_polygons(path: Path, stem: str, context: PredictContext, mask: DatasetReader) -> None:
    """Write a mask's regions in the format of the path's suffix."""

    def features(regions: Regions) -> Features:
        fields = describe_regions(regions, context, mask)
        return move_to_map(regions[0], mask.transform), fields

    resolution = ground_resolution(mask)
    longer_side = (resolution.metres_per_pixel or 1) * max(resolution.stretch)
    found = trace_regions(
        lambda box: mask.read(1, window=Window(*box)),
        mask.width,
        mask.height,
        nodata_id(context.classes),
        context.settings.simplify / longer_side,
        in_pixel_counts(context.settings.min_area, mask),
    )
    # GeoPackage reserves the names that start with gpkg, and SQLite those that start with sqlite.
    write_layer(
        path, f"classes_{PurePosixPath(stem).name}", mask.crs.to_wkt(), "Polygon", map(features, found)
    )
