"""GeoPackage, GeoJSON and Shapefile layers: labels for ingest, and zones for prediction."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyogrio
import pyproj
import shapely
from rasterio import Affine

from uavseg.errors import UserError
from uavseg.imaging.types import Box

MAX_TEXT_BYTES = 200 * 10**6
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
GDAL_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError)

_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
_LINKED_CRS = re.compile(rb'"crs"\s*:\s*\{[^{}]*(\{[^{}]*\}[^{}]*)?"type"\s*:\s*"(link|url)', re.IGNORECASE)
_STEPS_PER_OUTLINE = 200
_FARTHEST = 1e12
_STRAIGHT_METRES, _STRAIGHT_DEGREES = 100, 0.001


@dataclass(frozen=True)
class Layer:
    file: str
    """What messages call the file."""
    name: str
    crs: str | None
    ids: np.ndarray
    shapes: np.ndarray
    fields: dict[str, np.ndarray]

    @property
    def is_polygon(self) -> np.ndarray:
        return (shapely.get_dimensions(self.shapes) == 2) & ~shapely.is_empty(self.shapes)

    def projected(self, crs: str) -> np.ndarray:
        """The shapes in another reference system."""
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
    """An attribute's values; empty where there is none. Whole numbers with gaps come as floats."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        return "" if value is None else str(value).strip()

    return [text(value) for value in column.tolist()]


def in_pixels(shapes: np.ndarray, grid: Affine) -> np.ndarray:
    return _repaired(shapely.transform(shapes, lambda points: np.column_stack(~grid @ points.T)))


def parts_within(shape: shapely.Geometry, box: Box) -> list[shapely.Polygon]:
    """What a shape covers of `box`, in the box's own pixels, so that a long river is not held whole."""
    left, top, width, height = box
    parts = shapely.get_parts(shapely.intersection(shape, shapely.box(left, top, left + width, top + height)))
    return list(shapely.transform(parts[shapely.area(parts) > 0], lambda points: points - (left, top)))


@contextmanager
def plainly_named(files: dict[str, Path]) -> Iterator[Path]:
    """A folder of links under other names, since pyogrio takes a path with `!` or `;` for an address."""
    with TemporaryDirectory(prefix="uavseg-") as folder:
        for name, path in files.items():
            Path(folder, name).symlink_to(path.absolute())
        yield Path(folder)


def read_layers(path: Path, name: str) -> list[Layer]:
    """The layers that have shapes. Plain tables, such as QGIS's styles, are passed over."""
    suffix = path.suffix.lower()
    try:
        driver, layers = _driver_prefix(path, name), []
        files = {suffix: path} | (_shapefile_parts(path, name) if suffix == ".shp" else {})
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}. Check its permissions.") from error
    with plainly_named({f"layer{end}": file for end, file in files.items()}) as folder:
        address = f"{driver}{folder}/layer{suffix}"
        try:
            with warnings.catch_warnings(action="ignore"):
                for layer, geometry_type in pyogrio.list_layers(address):
                    if geometry_type:
                        meta, ids, wkb, columns = pyogrio.raw.read(
                            address, layer, force_2d=True, return_fids=True, datetime_as_string=True
                        )
                        if suffix == ".shp" and not len(meta["fields"]):
                            raise ValueError("its .dbf is damaged")
                        title = str(layer) if suffix == ".gpkg" else Path(name).stem
                        fields = dict(zip(meta["fields"], columns, strict=True))
                        shapes = shapely.from_wkb(wkb, on_invalid="fix")
                        layers.append(Layer(name, title, meta["crs"], ids, shapes, fields))
        except (*GDAL_ERRORS, pyogrio.errors.CRSError, shapely.errors.GEOSException, ValueError) as error:
            cause = str(error).replace(address, name).rstrip(".")
            raise UserError(f"Cannot read {name} ({cause}). Export it again.") from error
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
    with path.open("rb") as file:
        if 2 * int.from_bytes(file.read(28)[24:]) > path.stat().st_size:
            raise UserError(f"Cannot read {name}, which is cut short. Copy it again.")
    return found


def _driver_prefix(path: Path, name: str) -> str:
    """GDAL picks a driver by the content, and some drivers follow links to other files and hosts."""
    if signature := _SIGNATURES.get(path.suffix.lower()):
        with path.open("rb") as file:
            if file.read(len(signature)) != signature:
                raise UserError(f"Cannot read {name}, which is not what its ending says. Export it again.")
        return ""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{name} is larger than {MAX_TEXT_BYTES:,} bytes. Export it as a GeoPackage.")
    if _LINKED_CRS.search(path.read_bytes()):
        raise UserError(f"{name} gives its reference system as a link. Export it as a GeoPackage.")
    return "GeoJSON:"
