"""Reads GIS layers: labels for ingest, and zones and boundaries for prediction."""

import json
import math
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyogrio
import pyproj
import shapely
from rasterio import Affine

from uavseg.errors import UserError
from uavseg.imaging.kml import Placemark, read_placemarks
from uavseg.imaging.shapefile import SHAPEFILE_PARTS, is_cut_short
from uavseg.imaging.types import Box

MAX_TEXT_BYTES = 200 * 10**6
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".kml", ".kmz", ".gdb", ".fgb")
GDAL_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError)

_CONTENT_ERRORS = (
    *(pyogrio.errors.CRSError, pyogrio.errors.FeatureError, shapely.errors.ShapelyError),
    *(ValueError, SyntaxError, RecursionError, zipfile.BadZipFile, zlib.error),
)
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb"}
_LINKED_CRS = re.compile(r'"crs"\s*:\s*\{[^{}]*(\{[^{}]*\}[^{}]*)?"type"\s*:\s*"(link|url)', re.IGNORECASE)
_STEPS_PER_OUTLINE = 200
_POINTS_PER_MOVE = 500_000
_FARTHEST = 1e12
_STRAIGHT_METRES, _STRAIGHT_DEGREES = 100, 0.001


@dataclass(frozen=True)
class VectorLayer:
    """One layer's features: for each an id, a shape (or None) and a value in each of `fields`."""

    file: str
    """What messages call the file."""
    name: str
    crs: str | None
    ids: np.ndarray
    shapes: np.ndarray
    fields: dict[str, np.ndarray]

    @property
    def is_polygon(self) -> np.ndarray:
        """For each feature, whether it has an area."""
        return (shapely.get_dimensions(self.shapes) == 2) & ~shapely.is_empty(self.shapes)

    def projected(self, crs: str) -> np.ndarray:
        """Return the shapes in another reference system."""
        if not self.crs:
            raise UserError(f"{self.file} has no reference system. Add its .prj file, or export it again.")
        try:
            projection = pyproj.Transformer.from_crs(self.crs, crs, always_xy=True)
            # A long side that is straight in one reference system is curved in another.
            straight = _STRAIGHT_DEGREES if pyproj.CRS(self.crs).is_geographic else _STRAIGHT_METRES
            steps = np.maximum(shapely.length(self.shapes) / _STEPS_PER_OUTLINE, straight)
            moved = shapely.transform(
                shapely.segmentize(_repaired(self.shapes), steps),
                lambda points: np.column_stack(projection.transform(*points.T)),
            )
            if (abs(shapely.get_coordinates(moved)) < _FARTHEST).all():
                return moved
        except (pyproj.exceptions.ProjError, shapely.errors.GEOSException):
            pass
        raise UserError(
            f"The coordinates in {self.file} do not fit its reference system, {self.crs[:40]}, or that does "
            "not convert to the raster's. Assign the right one in your GIS and export it again."
        )


def _repaired(shapes: np.ndarray) -> np.ndarray:
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


def texts(column: np.ndarray) -> list[str]:
    """Return an attribute's values as text, empty where there is none."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        return "" if value is None else str(value).strip()

    return [text(value) for value in column.tolist()]


def in_pixels(shapes: np.ndarray, grid: Affine) -> np.ndarray:
    """Convert shapes from a raster's reference system to its pixels."""
    return _repaired(shapely.transform(shapes, lambda points: np.column_stack(~grid @ points.T)))


def move_to_map(shapes: np.ndarray, grid: Affine) -> np.ndarray:
    """Move shapes from a raster's pixels to its reference system in place, as one can be huge."""
    points = shapely.get_coordinates(shapes)
    for part in np.split(points, range(_POINTS_PER_MOVE, len(points), _POINTS_PER_MOVE)):
        part[:, 0], part[:, 1] = grid @ part.T
    return shapely.set_coordinates(shapes, points)


def parts_within(shape: shapely.Geometry, box: Box) -> list[shapely.Polygon]:
    """Return what a shape covers of `box`, in the box's own pixels."""
    left, top, width, height = box
    parts = shapely.get_parts(shapely.intersection(shape, shapely.box(left, top, left + width, top + height)))
    return list(shapely.transform(parts[shapely.area(parts) > 0], lambda points: points - (left, top)))


@contextmanager
def plainly_named(files: dict[str, Path]) -> Iterator[Path]:
    """Yield a folder of links to `files`, since pyogrio takes a path with `!` or `;` for an address."""
    with TemporaryDirectory(prefix="uavseg-") as folder:
        for name, path in files.items():
            Path(folder, name).symlink_to(path.absolute())
        yield Path(folder)


def read_layers(path: Path, name: str) -> list[VectorLayer]:
    """Read the layers that have shapes from a file, or a geodatabase's folder, that errors call `name`."""
    suffix = ".gdb" if path.is_dir() else path.suffix.lower()
    try:
        if suffix in (".geojson", ".json", ".kml") and path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{name} is larger than {MAX_TEXT_BYTES:,} bytes. Export it as a GeoPackage.")
        return _read_kml(path, name) if suffix in (".kml", ".kmz") else _read_with_gdal(path, name, suffix)
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}. Check its permissions.") from error
    except UnicodeDecodeError as error:
        remedy = f", or name its encoding in {Path(name).stem}.cpg, such as 1252" if suffix == ".shp" else ""
        raise UserError(f"{name} holds text that is not UTF-8. Export it as UTF-8{remedy}.") from error
    except (*GDAL_ERRORS, *_CONTENT_ERRORS) as error:
        cause = re.sub(r"(GeoJSON:)?/\S+/layer\.\w+", lambda _: name, str(error)).rstrip(".")
        raise UserError(f"Cannot read {name} ({cause}). Correct it, or export it again.") from error


def _read_kml(path: Path, name: str) -> list[VectorLayer]:
    """Each folder is a layer."""
    folders: dict[str, dict[int, Placemark]] = defaultdict(dict)
    for number, placemark in enumerate(read_placemarks(path, Path(name).stem, MAX_TEXT_BYTES), 1):
        folders[placemark.folder][number] = placemark
    layers = []
    for folder, placemarks in folders.items():
        _, shapes, attributes = zip(*placemarks.values(), strict=True)
        keys = dict.fromkeys(key for row in attributes for key in row)
        fields = {key: np.array([row.get(key) for row in attributes], object) for key in keys}
        layers.append(
            VectorLayer(name, folder, "EPSG:4326", np.array([*placemarks]), np.array(shapes), fields)
        )
    return layers


def _read_with_gdal(path: Path, name: str, suffix: str) -> list[VectorLayer]:
    """Plain tables, such as QGIS's styles, are no layers."""
    driver, layers = _driver_prefix(path, name, suffix), []
    files = {suffix: path} | (_shapefile_parts(path, name) if suffix == ".shp" else {})
    # Without a .cpg file, GDAL would take a shapefile's text for Latin-1.
    encoding = "UTF-8" if suffix == ".shp" and ".cpg" not in files else None
    with (
        plainly_named({f"layer{end}": file for end, file in files.items()}) as folder,
        warnings.catch_warnings(action="ignore"),
    ):
        address = f"{driver}{folder}/layer{suffix}"
        for layer, geometry_type in pyogrio.list_layers(address):
            if geometry_type:
                meta, ids, wkb, columns = pyogrio.raw.read(
                    address, layer, encoding, force_2d=True, return_fids=True, datetime_as_string=True
                )
                if suffix == ".shp" and not len(meta["fields"]):
                    raise ValueError("its .dbf is damaged")
                title = str(layer) if suffix in (".gpkg", ".gdb") else Path(name).stem
                fields = dict(zip(meta["fields"], columns, strict=True))
                shapes = shapely.from_wkb(wkb, on_invalid="fix")
                if len(broken := ids[shapely.is_missing(shapes) & wkb.astype(bool)]):
                    raise ValueError(f"the feature with the id {broken[0]} is malformed")
                layers.append(VectorLayer(name, title, meta["crs"], ids, shapes, fields))
    return layers


def _shapefile_parts(path: Path, name: str) -> dict[str, Path]:
    found = {
        end: file
        for end in SHAPEFILE_PARTS
        for file in (path.with_suffix(end.upper()), path.with_suffix(end))
        if file.is_file()
    }
    if missing := sorted({".shx", ".dbf"} - found.keys()):
        raise UserError(f"Cannot read {name} without its {' and '.join(missing)}. Copy all its side files.")
    # GDAL reads what it can of a file that is cut short, and gives the rest as features without a shape.
    if is_cut_short(path):
        raise UserError(f"Cannot read {name}, which is cut short. Copy it again.")
    return found


def _driver_prefix(path: Path, name: str, suffix: str) -> str:
    """GDAL picks a driver by the content, and some drivers follow links to other files and hosts."""
    if suffix in (".geojson", ".json"):
        _check_geojson(path.read_text("utf-8-sig"), name)
        return "GeoJSON:"
    if path.is_dir():
        return ""
    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES.get(suffix, ())):
            raise UserError(f"Cannot read {name}, whose content does not fit its extension. Export it again.")
    return ""


def _check_geojson(text: str, name: str) -> None:
    """GDAL drops a malformed feature, or its shape, without a word."""
    if _LINKED_CRS.search(text):
        raise UserError(f"{name} gives its reference system as a link. Export it as a GeoPackage.")
    content = json.loads(text)
    for number, feature in enumerate(content.get("features") or [] if isinstance(content, dict) else [], 1):
        try:
            if feature["type"] != "Feature":
                raise ValueError("its type is not 'Feature'")
            if feature["geometry"] is not None:
                _check_geometry(feature["geometry"])
        except (*_CONTENT_ERRORS, LookupError, TypeError, AttributeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"feature {number} is malformed: {cause}") from error


def _check_geometry(geometry: dict[str, Any]) -> None:
    if not shapely.geometry.shape(geometry).is_empty and "Polygon" in geometry["type"]:
        polygons = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
        if any(np.array(ring).dtype.kind not in "if" for rings in polygons for ring in rings):
            raise ValueError("its coordinates are not all numbers")
