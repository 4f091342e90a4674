"""A sample's pixels on disk: one losslessly compressed, tiled TIFF of its own values and then its labels.

A crop decodes only the tiles under it, so it costs the same however large the image is.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from numpy.typing import DTypeLike
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from uavseg.errors import UserError
from uavseg.imaging.rasters import local_gdal, open_dataset
from uavseg.storage.atomic import atomic_write

TILE = 256


def _has_differences(channels: int, dtype: DTypeLike) -> bool:
    """Colours vary together, so storing the first and third less the second saves two fifths of the space."""
    return channels >= 3 and np.dtype(dtype) == np.uint8


@contextmanager
def pixel_writer(
    path: Path, width: int, height: int, channels: int = 3, dtype: DTypeLike = np.uint8
) -> Iterator[Callable[..., None]]:
    """Yield `write(pixels, labels, top=0, left=0)`. The file appears only once the block succeeds."""
    dtype = np.dtype(dtype)
    with (
        local_gdal(side_files=False),
        atomic_write(path) as scratch,
        open_dataset(
            scratch, "w", driver="GTiff", width=width, height=height, count=channels + 1, dtype=dtype.name,
            tiled=True, blockxsize=TILE, blockysize=TILE, interleave="band", photometric="minisblack",
            compress="zstd", zstd_level=1, predictor=3 if dtype.kind == "f" else 2, bigtiff="if_safer",
        ) as file,
    ):  # fmt: skip
        file.set_band_description(file.count, "label")

        def write(pixels: np.ndarray, labels: np.ndarray, top: int = 0, left: int = 0) -> None:
            planes = np.stack([*cv2.split(pixels), labels], dtype=dtype)
            if _has_differences(channels, dtype):
                planes[0] -= planes[1]
                planes[2] -= planes[1]
            file.write(planes, window=Window(left, top, labels.shape[1], labels.shape[0]))

        yield write


def pixel_digest(pixels: np.ndarray) -> str:
    """Return the SHA-256 of an array's shape and values."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()


def read_pixels(path: Path, box: tuple[int, int, int, int] | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and class indices of the whole file, or of `box` (left, top, width, height)."""
    with _opened(path) as file:
        return _read(file, window=Window(*box) if box else None)


def read_overview(path: Path, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return every n-th pixel and label, so that the longer side keeps at least `side` of them."""
    with _opened(path) as file:
        return _read(file, out_shape=_overview_shape(file.height, file.width, side))


def read_labels(path: Path, box: tuple[int, int, int, int], side: int | None = None) -> np.ndarray:
    """Return the class indices of `box`. With `side`, they are thinned as in `read_overview`."""
    with _opened(path) as file:
        shape = _overview_shape(box[3], box[2], side) if side else None
        return file.read(file.count, window=Window(*box), out_shape=shape).astype(np.uint8, copy=False)


def outline_mask(
    outline: shapely.Geometry, box: tuple[int, int, int, int], shape: tuple[int, ...]
) -> np.ndarray:
    """Flag the pixels whose centres lie in `outline`, in an array of this `shape` that spans `box`."""
    left, top, width, height = box
    scale = np.array([shape[1] / width, shape[0] / height])
    placed = shapely.transform(outline, lambda points: (points - (left, top)) * scale - 0.5)
    # OpenCV is several times quicker at this than GDAL, but also fills the pixels under the edges.
    rings = shapely.get_rings(shapely.get_parts(placed.buffer(-0.49, join_style="mitre")))
    points = [(16 * shapely.get_coordinates(ring)).round().astype(np.int32) for ring in rings]
    mask = np.zeros(shape, np.uint8)
    return cv2.fillPoly(mask, points, 1, shift=4).view(bool)


def _overview_shape(height: int, width: int, side: int) -> tuple[int, int]:
    step = max(1, max(height, width) // side)
    return max(1, height // step), max(1, width // step)


def _read(file: rasterio.DatasetReader, **part: object) -> tuple[np.ndarray, np.ndarray]:
    *planes, labels = file.read(**part)
    if _has_differences(len(planes), labels.dtype):
        planes[0] += planes[1]
        planes[2] += planes[1]
    return np.atleast_3d(cv2.merge(planes)), labels.astype(np.uint8, copy=False)


@contextmanager
def _opened(path: Path) -> Iterator[rasterio.DatasetReader]:
    try:
        with (
            local_gdal(side_files=False),
            open_dataset(path, driver="GTiff", georef_sources="NONE") as file,
        ):
            yield file
    except RasterioIOError as error:
        raise UserError(f"The dataset's pixel file {path} is missing or damaged. Ingest again.") from error
