"""A mask's regions as a GeoPackage or GeoJSON file."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pyogrio
import shapely
from rasterio import Affine
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.classes import nodata_id
from uavseg.errors import write_error
from uavseg.imaging.grid import metres_per_pixel
from uavseg.imaging.vectors import GDAL_ERRORS, plainly_named
from uavseg.prediction.context import PredictContext
from uavseg.prediction.raster.areas import pixel_areas
from uavseg.prediction.raster.regions import Regions, trace_regions

POINTS_PER_WRITE = 500_000
_FIELDS = ("class_id", "class", "area_m2")


def _batches(found: Iterator[Regions]) -> Iterator[Regions]:
    """Join small batches, since each write opens the file anew. The last may be empty."""
    polygons, values, points = [np.empty(0, object)], [np.empty(0, np.uint8)], 0
    for more_polygons, more_values in found:
        polygons.append(more_polygons)
        values.append(more_values)
        points += shapely.get_num_coordinates(more_polygons).sum()
        if points >= POINTS_PER_WRITE:
            yield np.concatenate(polygons), np.concatenate(values)
            polygons, values, points = polygons[:1], values[:1], 0
    yield np.concatenate(polygons), np.concatenate(values)


def _to_map_wkb(polygons: np.ndarray, grid: Affine) -> np.ndarray:
    """Move polygons from pixels to the map in place, as one can have millions of points."""
    points = shapely.get_coordinates(polygons)
    for part in np.split(points, range(POINTS_PER_WRITE, len(points), POINTS_PER_WRITE)):
        part[:, 0], part[:, 1] = grid @ part.T
    return shapely.to_wkb(shapely.set_coordinates(polygons, points))


def _write_geopackage(path: Path, layer: str, context: PredictContext, mask: DatasetReader) -> None:
    names = np.full(256, "", object)
    names[[label.id for label in context.classes]] = [label.name for label in context.classes]
    found = trace_regions(
        lambda box: mask.read(1, window=Window(*box)),
        mask.width,
        mask.height,
        nodata_id(context.classes),
        context.settings.simplify / (metres_per_pixel(mask) or 1),
        round(context.settings.min_area / pixel_areas(mask, *np.array([mask.shape[::-1]]).T / 2)[0], 6),
    )
    for polygons, values in _batches(found):
        bounds = shapely.bounds(polygons)
        areas = shapely.area(polygons) * pixel_areas(mask, *((bounds[:, :2] + bounds[:, 2:]) / 2).T)
        pyogrio.raw.write(
            path,
            _to_map_wkb(polygons, mask.transform),
            [values.astype(np.int32), names[values], areas.round(6)],
            _FIELDS,
            layer=layer,
            driver="GPKG",
            geometry_type="Polygon",
            crs=mask.crs.to_wkt(),
            append=path.exists(),
            # Older programs warn of the newest version, which has nothing that is needed here.
            dataset_options={"VERSION": "1.2"},
        )


def _convert_to_geojson(package: Path, path: Path, layer: str) -> None:
    with pyogrio.raw.open_arrow(package, batch_size=1000) as (meta, features):
        pyogrio.raw.write_arrow(
            features,
            path,
            layer=layer,
            driver="GeoJSON",
            geometry_name=meta["geometry_name"],
            geometry_type="Polygon",
            crs=meta["crs"],
            # The standard's longitude and latitude, with places enough for millimetre pixels.
            layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "10"},
        )


def _is_complete(path: Path) -> bool:
    """GDAL keeps quiet about writes that fail as it closes a file: the index, or the last lines."""
    if path.suffix == ".gpkg":
        return bool(pyogrio.read_info(path)["capabilities"]["fast_spatial_filter"])
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8))
        return file.read().endswith(b"\n]\n}\n")


def write_polygons(path: Path, stem: str, context: PredictContext, mask: DatasetReader) -> None:
    """Write a mask's regions in the format of the path's suffix. A draft may stay beside it."""
    # GeoPackage reserves the names that start with gpkg, and SQLite those that start with sqlite.
    layer = f"classes_{PurePosixPath(stem).name}"
    with plainly_named({"out": path.parent}) as folder:
        target = folder / "out" / path.name
        try:
            _write_geopackage(package := target.with_suffix(".gpkg"), layer, context, mask)
            if target != package:
                _convert_to_geojson(package, target, layer)
            if not _is_complete(target):
                raise write_error(path)
        except GDAL_ERRORS as error:
            raise write_error(path) from error
