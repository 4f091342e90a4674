"""Masks as GeoJSON polygons that follow the pixels' edges exactly."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from rasterio import Affine, features, warp

from uavseg.classes import LabelClass, nodata_id
from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError, needs_gdal, read_head
from uavseg.imaging.grid import is_on_earth
from uavseg.imaging.rasters import open_raster

MAX_POLYGONS = 200_000
LONGITUDE_LATITUDE = "EPSG:4326"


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


def _wound(ring: list[Any], anticlockwise: bool) -> list[Any]:
    x, y = (np.array(ring) - ring[0]).T
    return ring if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == anticlockwise else ring[::-1]


def _right_handed(geometry: dict[str, Any]) -> dict[str, Any]:
    """GeoJSON wants outlines anticlockwise and holes clockwise. The antimeridian cuts a polygon in two."""
    single = geometry["type"] == "Polygon"
    polygons = [geometry["coordinates"]] if single else geometry["coordinates"]
    wound = [[_wound(ring, index == 0) for index, ring in enumerate(rings)] for rings in polygons]
    return {"type": geometry["type"], "coordinates": wound[0] if single else wound}


def features_json(ids: np.ndarray, classes: Sequence[LabelClass], place: Place | None) -> str:
    """Return a JSON array with a feature per region, in degrees or, without a place, in pixels."""
    grid = place.transform if place else Affine.identity()
    regions = list(islice(features.shapes(ids, ids != nodata_id(classes), transform=grid), MAX_POLYGONS + 1))
    if len(regions) > MAX_POLYGONS:
        raise TooLargeError(f"The mask has more than {MAX_POLYGONS:,} regions. Ask for it as a PNG.")
    geometries = [geometry for geometry, _ in regions]
    if place and geometries:
        try:
            geometries = warp.transform_geom(place.crs, LONGITUDE_LATITUDE, geometries)
        except Exception as error:  # GDAL's errors have no public base.
            raise UserError(f"The GeoTIFF's place is not on Earth ({error}). Check its CRS.") from error
    properties = {label.id: {"id": label.id, "name": label.name} for label in classes}
    return json.dumps(
        [
            {"type": "Feature", "geometry": _right_handed(geometry), "properties": properties[int(value)]}
            for geometry, (_, value) in zip(geometries, regions, strict=True)
        ],
        separators=(",", ":"),
    )
