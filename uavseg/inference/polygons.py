"""Masks as GeoJSON polygons that follow the pixels' edges exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from rasterio import Affine, features

from uavseg.classes import LabelClass, nodata_id
from uavseg.imaging.decode import TooLargeError, needs_gdal, read_head
from uavseg.imaging.geojson import encode_features
from uavseg.imaging.grid import is_on_earth
from uavseg.imaging.rasters import open_raster

MAX_POLYGONS = 200_000


@dataclass(frozen=True)
class Place:
    """A mask's reference system, as WKT, and its pixel grid."""

    crs: str
    transform: Affine


def place_of(file: bytes, name: str) -> Place | None:
    """Return where on Earth a GeoTIFF or JPEG 2000 lies."""
    if not needs_gdal(read_head(file, name), name):
        return None
    with open_raster(file, name) as raster:
        return Place(raster.crs.to_wkt(), raster.transform) if is_on_earth(raster) else None


def features_json(ids: np.ndarray, classes: Sequence[LabelClass], place: Place | None) -> str:
    """Return a JSON array with a feature per region, in degrees or, without a place, in pixels."""
    grid = place.transform if place else Affine.identity()
    regions = list(islice(features.shapes(ids, ids != nodata_id(classes), transform=grid), MAX_POLYGONS + 1))
    if len(regions) > MAX_POLYGONS:
        raise TooLargeError(f"The mask has more than {MAX_POLYGONS:,} regions. Ask for it as a PNG.")
    by_id = {label.id: {"id": label.id, "name": label.name} for label in classes}
    geometries, properties = [shape for shape, _ in regions], (by_id[int(value)] for _, value in regions)
    return f"[{','.join(encode_features(geometries, properties, place.crs if place else None))}]"
