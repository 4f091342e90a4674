"""Writes a GIS layer of any size as a GeoPackage, a Shapefile or GeoJSON."""

import json
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyogrio
import shapely

from uavseg.errors import write_error
from uavseg.imaging.geojson import encode_features, write_geojson
from uavseg.imaging.shapefile import is_cut_short
from uavseg.imaging.vectors import GDAL_ERRORS, plainly_named

POINTS_PER_WRITE = 500_000
_FEATURES_PER_ENCODING = 1000

Features = tuple[np.ndarray, Mapping[str, np.ndarray]]
"""Shapes, and a column of values for each field. NaN is an empty value."""


def write_layer(
    path: Path, name: str, crs: str | None, geometry_type: str, batches: Iterable[Features]
) -> None:
    """Write a new file in the format of the path's suffix. There must be a batch, which may be empty."""
    try:
        if path.suffix == ".geojson":
            write_geojson(path, name, _encoded(batches, crs))
            return
        with plainly_named({"out": path.parent}) as folder:
            if not _write_with_gdal(folder / "out" / path.name, name, crs, geometry_type, batches):
                raise write_error(path)
    except (*GDAL_ERRORS, OSError) as error:
        raise write_error(path) from error


def _encoded(batches: Iterable[Features], crs: str | None) -> Iterator[str]:
    for shapes, fields in batches:
        for start in range(0, len(shapes), _FEATURES_PER_ENCODING):
            part = np.s_[start : start + _FEATURES_PER_ENCODING]
            columns = [map(_none_for_nan, column[part].tolist()) for column in fields.values()]
            rows = (dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True))
            yield from encode_features(list(map(json.loads, shapely.to_geojson(shapes[part]))), rows, crs)


def _none_for_nan(value: object) -> object:
    return None if isinstance(value, float) and math.isnan(value) else value


def _joined(batches: Iterable[Features]) -> Iterator[Features]:
    """Join small batches, since each write opens the file anew."""
    held, points = list[Features](), 0

    def join() -> Features:
        shapes, fields = zip(*held, strict=True)
        held.clear()
        return np.concatenate(shapes), {key: np.concatenate([f[key] for f in fields]) for key in fields[0]}

    for batch in batches:
        held.append(batch)
        if (points := points + shapely.get_num_coordinates(batch[0]).sum()) >= POINTS_PER_WRITE:
            yield join()
            points = 0
    if held:
        yield join()


def _write_with_gdal(
    path: Path, name: str, crs: str | None, geometry_type: str, batches: Iterable[Features]
) -> bool:
    """Return whether the file is whole. GDAL keeps quiet about writes that fail as it closes one."""
    is_package = path.suffix == ".gpkg"
    for shapes, fields in _joined(batches):
        # GDAL warns of each field name that it shortens to a Shapefile's ten letters.
        with warnings.catch_warnings(action="ignore"):
            pyogrio.raw.write(
                path,
                shapely.to_wkb(shapes),
                list(fields.values()),
                list(fields),
                layer=name if is_package else None,
                geometry_type=geometry_type,
                crs=crs,
                append=path.exists(),
                # Older programs warn of the newest version, which has nothing that is needed here.
                dataset_options={"VERSION": "1.2"} if is_package else {},
            )
    if is_package:
        return bool(pyogrio.read_info(path)["capabilities"]["fast_spatial_filter"])
    return not any(map(is_cut_short, (path, path.with_suffix(".shx"), path.with_suffix(".dbf"))))
