"""A sample's pixels on disk: one losslessly compressed, tiled TIFF with three colour bands and the label.

A crop decodes only the tiles under it, so it costs the same however large the image is.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from uavseg.errors import UserError
from uavseg.imaging.rasters import local_gdal, open_dataset
from uavseg.storage.atomic import atomic_write

TILE = 256
# Colours vary together, so storing two of them as differences (modulo 256) saves two fifths of the space.
BANDS = ("red - green", "green", "blue - green", "label")


@contextmanager
def pixel_writer(path: Path, width: int, height: int) -> Iterator[Callable[..., None]]:
    """Yield `write(rgb, labels, top=0, left=0)`. The file appears only once the block succeeds."""
    with (
        local_gdal(side_files=False),
        atomic_write(path) as scratch,
        open_dataset(
            scratch, "w", driver="GTiff", width=width, height=height, count=4, dtype="uint8",
            tiled=True, blockxsize=TILE, blockysize=TILE, interleave="band", photometric="minisblack",
            compress="zstd", zstd_level=1, predictor=2, bigtiff="if_safer",
        ) as file,
    ):  # fmt: skip
        file.descriptions = BANDS

        def write(rgb: np.ndarray, labels: np.ndarray, top: int = 0, left: int = 0) -> None:
            window = Window(left, top, labels.shape[1], labels.shape[0])
            red, green, blue = cv2.split(rgb)
            file.write(np.stack([red - green, green, blue - green, labels]), window=window)

        yield write


def pixel_digest(pixels: np.ndarray) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()


def read_pixels(path: Path, box: tuple[int, int, int, int] | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The RGB pixels and class indices of the whole file, or of `box` (left, top, width, height)."""
    with _opened(path) as file:
        return _read(file, window=Window(*box) if box else None)


def read_overview(path: Path, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Every n-th pixel and label, so that the longer side keeps at least `side` of them."""
    with _opened(path) as file:
        return _read(file, out_shape=_overview_shape(file, side))


def read_label_overview(path: Path, side: int) -> np.ndarray:
    with _opened(path) as file:
        return file.read(len(BANDS), out_shape=_overview_shape(file, side))


def _overview_shape(file: rasterio.DatasetReader, side: int) -> tuple[int, int]:
    step = max(1, max(file.shape) // side)
    return max(1, file.height // step), max(1, file.width // step)


def _read(file: rasterio.DatasetReader, **part: object) -> tuple[np.ndarray, np.ndarray]:
    bands = file.read(**part)
    bands[0] += bands[1]
    bands[2] += bands[1]
    return cv2.merge(list(bands[:3])), bands[3]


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
