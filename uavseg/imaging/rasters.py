"""Windows of TIFFs of any size, read as photos, and what georeferencing says about them."""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from rasterio import warp
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.session import DummySession
from rasterio.windows import Window

from uavseg.errors import UserError, write_error
from uavseg.imaging.decode import is_tiff, unreadable
from uavseg.imaging.types import Box, Photo

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
# GDAL's default is 5% of the machine's memory, whatever the container may use.
_CACHE_BYTES = 128 * 2**20
_EARTH_CENTRED = "EPSG:4978"

# By process, since a forked child may inherit a lock that is held.
_warning_locks: dict[int, threading.Lock] = {}


def local_gdal(side_files: bool = True) -> rasterio.Env:
    """GDAL's settings for local files. It asks for `side_files` by name, and never lists a folder.

    Without a session of its own, rasterio starts a boto3 one whenever AWS keys are in the environment.
    """
    return rasterio.Env(
        session=DummySession(),
        GDAL_CACHEMAX=_CACHE_BYTES,
        GDAL_DISABLE_READDIR_ON_OPEN="TRUE" if side_files else "EMPTY_DIR",
    )


def open_dataset(path: object, *arguments: Any, **options: Any) -> Any:
    """Call `rasterio.open` without its warning about images that have no georeferencing."""
    with _warning_locks.setdefault(os.getpid(), threading.Lock()), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(path, *arguments, **options)


@contextmanager
def open_raster(source: Path | bytes, name: str) -> Iterator[DatasetReader]:
    """Open a TIFF or PNG. Other drivers stay off, as some follow links to other files and hosts."""
    driver = "GTiff" if is_tiff(source, name) else "PNG"
    with ExitStack() as stack:
        stack.enter_context(local_gdal())
        with decoding(name):
            path = (
                stack.enter_context(MemoryFile(source)).name
                if isinstance(source, bytes)
                else source.absolute()
            )
            raster = open_dataset(path, driver=driver)
        yield stack.enter_context(raster)


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn GDAL's errors into one that names the file."""
    try:
        yield
    except RasterioError as error:
        raise unreadable(name, "it is cut short or damaged") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Around the writing of a TIFF. One that is not whole afterwards is removed, with an error."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("rasterio"):  # GDAL's errors have no public base.
            raise
        raise write_error(path) from error
    try:
        # GDAL keeps quiet about writes that fail as it closes a file, whose last tile is then cut short.
        with local_gdal(side_files=False), open_dataset(path, driver="GTiff", georef_sources="NONE") as file:
            file.read(file.count, window=Window(file.width - 1, file.height - 1, 1, 1))
    except RasterioError as error:
        path.unlink(missing_ok=True)
        raise write_error(path) from error


def read_window(
    raster: DatasetReader,
    name: str,
    box: Box | None = None,
    white_level: int | None = None,
    out_shape: tuple[int, int] | None = None,
) -> Photo:
    """The raster's `box`, or all of it, resampled if `out_shape` (height, width) is given.

    Alpha, nodata and mask bands become `Photo.valid`.
    """
    bands = colour_bands(raster, name)
    depth = raster.dtypes[0]
    if depth not in ("uint8", "uint16"):
        raise UserError(f"{name} holds {depth} values. Export it as 8-bit or unsigned 16-bit RGB.")
    if depth == "uint16" and white_level is None:
        raise UserError(
            f"{name} is a 16-bit image, and no white level says how to scale it. Export it as 8-bit, "
            "or use a model trained on 16-bit images, which carries their white level."
        )
    window = Window(*box) if box else None
    paletted = raster.colorinterp[0] == ColorInterp.palette
    resampling = warp.Resampling.nearest if paletted else warp.Resampling.average
    with decoding(name):
        planes = raster.read(bands, window=window, out_shape=out_shape, resampling=resampling)
        valid = _validity(raster, bands, window, out_shape)
    if paletted:
        return Photo(palette_of(raster)[planes[0]], valid)
    if depth == "uint16" and white_level:
        scale = np.minimum(np.arange(2**16) * 255 / white_level + 0.5, 255).astype(np.uint8)
        planes = [scale[plane] for plane in planes]
    return Photo(cv2.merge(list(planes) * (3 // len(bands))), valid)


def brightest(raster: DatasetReader, name: str, box: Box | None = None) -> int:
    """The largest valid colour value."""
    bands, window = colour_bands(raster, name), Window(*box) if box else None
    with decoding(name):
        valid = _validity(raster, bands, window, None)
        where = True if valid is None else valid
        return int(raster.read(bands, window=window).max(initial=0, where=where))


def palette_of(raster: DatasetReader) -> np.ndarray:
    """A table from a paletted raster's values to RGB."""
    return np.array([colour[:3] for _, colour in sorted(raster.colormap(1).items())], np.uint8)


def validity(raster: DatasetReader, name: str, box: Box) -> np.ndarray | None:
    """`read_window(...).valid` without the colours."""
    with decoding(name):
        return _validity(raster, colour_bands(raster, name), Window(*box), None)


def georeferencing(raster: DatasetReader) -> dict[str, Any]:
    """The arguments that put a new raster on the same grid; none for a plain picture."""
    points, points_crs = raster.gcps
    if points:
        return {"gcps": points, "crs": points_crs}
    if raster.crs or not raster.transform.is_identity:
        return {"transform": raster.transform, "crs": raster.crs}
    return {}


def is_on_earth(raster: DatasetReader) -> bool:
    return bool(raster.crs and (raster.crs.is_projected or raster.crs.is_geographic))


def pixel_sides(raster: DatasetReader, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """2 x points x 3: the steps, in metres through space, to the next column and to the next row."""
    xs, ys = raster.transform @ (np.r_[columns, columns + 1, columns], np.r_[rows, rows, rows + 1])
    points = np.transpose(warp.transform(raster.crs, _EARTH_CENTRED, xs, ys, np.zeros(len(xs))))
    start, *ends = points.reshape(3, -1, 3)
    return np.stack(ends) - start


def metres_per_pixel(raster: DatasetReader) -> float | None:
    """The ground size of the central pixel. It is measured, since map units may be feet or degrees."""
    if not is_on_earth(raster) or raster.transform.is_identity:
        return None
    try:
        sides = pixel_sides(raster, np.array([raster.width / 2]), np.array([raster.height / 2]))
    except (
        Exception
    ):  # The coordinates lie outside their reference system. GDAL's errors have no public base.
        return None
    size = math.sqrt(np.linalg.norm(sides, axis=2).prod())
    return float(f"{size:.4g}") if 0 < size < math.inf else None


def colour_bands(raster: DatasetReader, name: str) -> list[int]:
    meanings = dict(enumerate(raster.colorinterp, 1))
    bands = [band for band, meaning in meanings.items() if meaning != ColorInterp.alpha]
    if len(bands) not in (1, 3):
        raise UserError(
            f"{name} has {len(bands)} bands besides alpha, and only RGB or grey can be read. "
            "Keep the red, green and blue bands, e.g. with `gdal_translate -b 1 -b 2 -b 3`."
        )
    if {meanings[band] for band in bands} == set(_COLOURS):
        bands.sort(key=lambda band: _COLOURS.index(meanings[band]))
    return bands


def _validity(
    raster: DatasetReader, bands: list[int], window: Window | None, out_shape: tuple[int, int] | None
) -> np.ndarray | None:
    valid = None
    flags = raster.mask_flag_enums[bands[0] - 1]
    if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
        # Pure red has nodata's 0 in two bands and is still data.
        valid = raster.read_masks(bands, window=window, out_shape=out_shape).any(axis=0)
    if ColorInterp.alpha in raster.colorinterp:
        alpha = raster.colorinterp.index(ColorInterp.alpha) + 1
        opaque = raster.read(alpha, window=window, out_shape=out_shape) > 0
        valid = opaque if valid is None else valid & opaque
    return None if valid is None or valid.all() else valid
