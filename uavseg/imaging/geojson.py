"""GeoJSON features as RFC 7946 wants them. This does not need the GIS libraries, which a server lacks."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import warp

from uavseg.errors import UserError

LONGITUDE_LATITUDE = "EPSG:4326"
DECIMALS = 10
"""Enough for pixels of a millimetre."""

Geometry = Mapping[str, Any]


def _ring(ring: Sequence[Any], anticlockwise: bool) -> list[Any]:
    points = np.array(ring).round(DECIMALS)
    x, y = (points - points[0]).T
    return (points if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == anticlockwise else points[::-1]).tolist()


def _right_handed(geometry: Geometry) -> Geometry:
    """Outlines run anticlockwise and holes clockwise. The antimeridian cuts a polygon in two."""
    if geometry["type"] == "Point":
        return geometry
    single = geometry["type"] == "Polygon"
    polygons = [geometry["coordinates"]] if single else geometry["coordinates"]
    wound = [[_ring(ring, index == 0) for index, ring in enumerate(rings)] for rings in polygons]
    return {"type": geometry["type"], "coordinates": wound[0] if single else wound}


def encode_features(
    geometries: Sequence[Geometry], properties: Iterable[Mapping[str, Any]], crs: str | None
) -> Iterator[str]:
    """Yield each feature as JSON, in longitude and latitude. Without a `crs`, its coordinates are kept."""
    if crs and geometries:
        try:
            geometries = warp.transform_geom(crs, LONGITUDE_LATITUDE, geometries)
        except Exception as error:  # GDAL's errors have no public base.
            raise UserError(
                f"The GeoTIFF's place is not on Earth ({error}). Check its reference system."
            ) from error
    for geometry, values in zip(geometries, properties, strict=True):
        feature = {"type": "Feature", "geometry": _right_handed(geometry), "properties": values}
        yield json.dumps(feature, separators=(",", ":"))


def write_geojson(path: Path, name: str, features: Iterable[str]) -> None:
    """Write a collection of encoded features, one a line."""
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","name":{json.dumps(name)},"features":[')
        file.writelines(f"{',' * (number > 0)}\n{feature}" for number, feature in enumerate(features))
        file.write("\n]}\n")
