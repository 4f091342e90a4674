"""One opened file of a scene: its bands' names and values, and where it holds no data."""

import contextvars
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from itertools import islice, product
from typing import Any, Generic, TypeVar

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.errors import UserError
from uavseg.imaging import decode, rasters
from uavseg.imaging.bands import COLOURS, DType, take_channels
from uavseg.imaging.camera import Camera, parse_camera
from uavseg.imaging.grid import NO_GRID, Grid
from uavseg.imaging.layers import borders
from uavseg.imaging.layers.naming import ALPHA, name_bands
from uavseg.imaging.types import Box, ImageFile, Shape
from uavseg.storage.paths import StoragePath, storage_path

T = TypeVar("T")

Pixels = tuple[np.ndarray, np.ndarray | None]
"""Height x width x bands, and where they are valid; None if everywhere."""

LOWEST_VALUE = -9999
"""Programs fill gaps with this, or with less, also where they do not tag it as no-data."""
BORDER_OF_A_PHOTO = (0.01, 0.8)
"""Without georeferencing, a black area is a border only if its share of the image lies in this range."""
MAX_BANDS_IN_A_FILE = 1000

_FEET = ("ft", "foot", "feet", "us survey foot", "ftus")
_SAMPLED_WHOLE_UP_TO = 2**20
_PATCH, _PATCHES_A_SIDE, _PATCHES = 32, 16, 24
_LOSSY = ("JPEG", "WEBP", "JP2", "JXL")


class computed_once(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, under which threads would decode in turn."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type) -> T:
        value = vars(instance)[self._method.__name__] = self._method(instance)
        return value


def both_valid(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Return where two validity masks both hold. None stands for everywhere."""
    return first if second is None else second if first is None else first & second


class Layer(ABC):
    """An image file as it is stored, before any turning. Subclasses supply the values."""

    name: str
    size: tuple[int, int]
    tags: Sequence[str]
    descriptions: Sequence[str | None]
    stored_dtype = "uint8"
    nodata: float | None = None
    gains: np.ndarray | None = None
    """Each band's scale and offset, where the file has any."""
    grid: Grid = NO_GRID
    camera = Camera()
    orientation = 1
    files: Sequence[StoragePath] = ()
    is_lossy = is_paletted = keep_borders = False

    @abstractmethod
    def values(self, channels: Sequence[int], box: Box, shape: Shape | None = None) -> np.ndarray:
        """Return the stored values of `box`, as height x width x channels, thinned out to `shape`."""

    def mask(self, box: Box, shape: Shape | None) -> np.ndarray | None:
        """Return the validity that the file keeps apart from its bands."""
        return None

    @computed_once
    def band_names(self) -> list[str]:
        """The name of each channel, with `alpha` for transparency."""
        return name_bands(
            self.tags,
            self.descriptions,
            lambda: self.stored_dtype.startswith("uint") or self._holds_bytes,
            lambda: self._sample_values([len(self.tags) - 1]).ravel(),
        )

    @computed_once
    def dtype(self) -> DType:
        """The type in which values are given out."""
        if self.gains is None and self.stored_dtype in ("uint8", "uint16"):
            return self.stored_dtype  # type: ignore[return-value]
        return "uint8" if self._holds_bytes else "float32"

    @computed_once
    def _holds_bytes(self) -> bool:
        """Some programs save 8-bit colour as floats."""
        if self.gains is not None or len(self.tags) not in (3, 4):
            return False
        values = self._sample_values(range(len(self.tags)))
        values = values[(values > LOWEST_VALUE) & (values != self.nodata)]
        return bool(values.size and values.min() >= 0 and 1 < values.max() <= 255 and not (values % 1).any())

    def _patches(self) -> Iterator[tuple[Box, Shape | None]]:
        width, height = self.size
        if width * height <= _SAMPLED_WHOLE_UP_TO or isinstance(self, PhotoLayer):
            yield (0, 0, width, height), (min(height, 256), min(width, 256))
            return
        sides = min(width, _PATCH), min(height, _PATCH)
        starts = (
            np.linspace(0, a - b, _PATCHES_A_SIDE + 2, dtype=int)[1:-1]
            for a, b in zip(self.size, sides, strict=True)
        )
        for left, top in np.random.default_rng(0).permutation(list(product(*starts))).tolist():
            yield (left, top, *sides), None

    def _sample_values(self, channels: Sequence[int]) -> np.ndarray:
        patches = (self.values(channels, *patch).reshape(-1, len(channels)) for patch in self._patches())
        return _first_with_data((patch[(patch > 0).any(axis=1)] for patch in patches), len(channels))

    def sample(self, channels: Sequence[int]) -> np.ndarray:
        """Return pixels x channels of valid values from all over the image. They are the same every time."""
        patches = (self.read(channels, *patch) for patch in self._patches())
        return _first_with_data(
            (p.reshape(-1, len(channels)) if v is None else p[v] for p, v in patches), len(channels)
        )

    def read(self, channels: Sequence[int], box: Box, shape: Shape | None = None) -> Pixels:
        """Return these channels of `box` in `dtype`, and their validity."""
        border, (left, top, width, height) = self._border, box
        if border and border.lossy and not shape:
            first = max(0, left - borders.MARGIN), max(0, top - borders.MARGIN)
            end = (
                min(self.size[0], left + width + borders.MARGIN),
                min(self.size[1], top + height + borders.MARGIN),
            )
            box = (*first, end[0] - first[0], end[1] - first[1])
        # Pure red has nodata's 0 in two bands and is still data, so a pixel is judged by several bands.
        judged = self._judged_channels if self._gaps_are_in_values else []
        loaded = list(dict.fromkeys([*channels, *judged]))
        values, valid = self.values(loaded, box, shape), self.stated_validity(box, shape)
        if judged:
            planes = np.moveaxis(values, 2, 0)
            valid = both_valid(valid, self._has_value(planes))
            if (
                border
                and (covered := border.covers([planes[loaded.index(at)] for at in judged], box)) is not None
            ):
                valid = both_valid(valid, ~covered)
        values = self._convert(take_channels(values, [loaded.index(at) for at in channels]), channels)
        if not shape:
            inner = np.s_[top - box[1] :, left - box[0] :]
            values, valid = (
                values[inner][:height, :width],
                None if valid is None else valid[inner][:height, :width],
            )
        return values, None if valid is None or valid.all() else valid

    def valid(self, channels: Sequence[int], box: Box) -> np.ndarray | None:
        """Return the validity of `read`, without the values where it does not need them."""
        return self.read(channels, box)[1] if self._gaps_are_in_values else self.stated_validity(box, None)

    def stated_validity(self, box: Box, shape: Shape | None) -> np.ndarray | None:
        """Return the validity by the alpha band and the mask."""
        valid = self.mask(box, shape)
        if ALPHA in self.band_names:
            valid = both_valid(valid, self.values([self.band_names.index(ALPHA)], box, shape)[..., 0] > 0)
        return valid

    @property
    def _gaps_are_in_values(self) -> bool:
        return self.nodata is not None or not self.stored_dtype.startswith("uint") or bool(self._border)

    @property
    def _judged_channels(self) -> list[int]:
        return [at for at, name in enumerate(self.band_names) if name != ALPHA][:4]

    def _has_value(self, planes: np.ndarray) -> np.ndarray | None:
        unsigned, valid = self.stored_dtype.startswith("uint"), None
        if not unsigned:
            valid = reduce(np.logical_and, ((plane > LOWEST_VALUE) & (plane < np.inf) for plane in planes))
        if self.nodata is not None:
            # A value that a sensor can give marks a gap only if all bands have it.
            combine = np.logical_or if unsigned or self.nodata in (0, 255) else np.logical_and
            valid = both_valid(valid, reduce(combine, (plane != self.nodata for plane in planes)))
        return valid

    def _convert(self, values: np.ndarray, channels: Sequence[int]) -> np.ndarray:
        if values.dtype == self.dtype and self.gains is None:
            return values
        if self.dtype == "uint8":
            return np.fmin(np.fmax(values, 0), 255).astype(np.uint8)
        with np.errstate(over="ignore", invalid="ignore"):  # Nodata is often the lowest float there is.
            if self.gains is not None:
                values = values * self.gains[0, list(channels)] + self.gains[1, list(channels)]
            return values.astype(np.float32)

    @computed_once
    def _border(self) -> borders.Border | None:
        white = {"uint8": [255], "uint16": [65535]}.get(self.dtype, [])
        if self.is_lossy and self.nodata in (0, *white):
            return borders.Border(int(self.nodata or 0), True, self.size, np.ones((1, 1), bool))
        if self.dtype == "float32" and self.nodata is not None:  # Its zeros are measurements.
            return None
        # A camera's frame has no border, and its sky may well be pure white.
        channels, is_map = self._judged_channels, self.grid.is_georeferenced
        if self.keep_borders or not (
            is_map or (len(channels) >= 3 and not self.camera.make and not self.is_paletted)
        ):
            return None
        return borders.find_border(
            partial(self._planes, channels),
            self.size,
            [0, *white] if is_map else [0],
            self.is_lossy,
            (0, 1) if is_map else BORDER_OF_A_PHOTO,
        )

    def _planes(
        self, channels: Sequence[int], box: Box, shape: Shape | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        planes = np.moveaxis(self.values(channels, box, shape), 2, 0)
        return planes, both_valid(self.stated_validity(box, shape), self._has_value(planes))


def _first_with_data(patches: Iterator[np.ndarray], channels: int) -> np.ndarray:
    return np.concatenate(list(islice(filter(len, patches), _PATCHES)) or [np.empty((0, channels))])


class PhotoLayer(Layer):
    """A JPEG, PNG, WebP or BMP without georeferencing. It is decoded whole, when first read."""

    def __init__(self, source: ImageFile, name: str, gpu_decoder: decode.JpegDecoder | None) -> None:
        self.name, self._decode = name, partial(decode.decode_photo, source, name, gpu_decoder)
        with decode.open_image(source, name) as image:
            mode, self.size, self.is_lossy = decode.photo_mode(image), image.size, image.format == "JPEG"
            may_be_infrared = image.mode == "RGBA" and image.format == "PNG"
        self.tags = [*(COLOURS if mode.startswith("RGB") else ["gray"]), *[ALPHA] * mode.endswith("A")]
        self.descriptions = [ALPHA if tag == ALPHA and not may_be_infrared else None for tag in self.tags]
        self._pixels: np.ndarray | None = None

    def values(self, channels: Sequence[int], box: Box, shape: Shape | None = None) -> np.ndarray:
        if self._pixels is None:
            self._pixels = self._decode()
        left, top, width, height = box
        pixels = self._pixels[top : top + height, left : left + width]
        if shape:
            pixels = np.atleast_3d(cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))
        if list(channels) == [0, 1, 2] and pixels.shape[2] == 4:
            return cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
        return take_channels(pixels, channels)


class RasterLayer(Layer):
    """A file that GDAL reads window by window."""

    def __init__(self, raster: DatasetReader, name: str, grid: Grid, is_lossy: bool) -> None:
        self.name, self.size, self.grid, self.is_lossy = name, (raster.width, raster.height), grid, is_lossy
        # rasterio finds the opener of a file in S3 through a context variable, which other threads lack.
        self._raster, self._context = raster, contextvars.copy_context()
        self.is_paletted = raster.colorinterp[0] == ColorInterp.palette and raster.count == 1
        if self.is_paletted:
            self._palette = np.array([colour for _, colour in sorted(raster.colormap(1).items())], np.uint8)
            self.tags = self.descriptions = [*COLOURS, ALPHA]
            return
        if not 0 < raster.count <= MAX_BANDS_IN_A_FILE or raster.dtypes[0].startswith("complex"):
            raise UserError(
                f"{name} does not hold 1 to {MAX_BANDS_IN_A_FILE} bands of real numbers. Export the bands "
                "that you need as 8-bit, 16-bit or float."
            )
        self.tags, self.descriptions = [tag.name for tag in raster.colorinterp], raster.descriptions
        self.stored_dtype, self.nodata = np.result_type(*raster.dtypes).name, raster.nodata
        scales = [
            0.3048 * scale if (unit or "").lower() in _FEET else scale
            for scale, unit in zip(raster.scales, raster.units, strict=True)
        ]
        if set(scales) != {1} or any(raster.offsets):
            self.gains = np.array([scales, raster.offsets])

    def values(self, channels: Sequence[int], box: Box, shape: Shape | None = None) -> np.ndarray:
        if self.is_paletted:
            return self._palette[:, channels].take(self._read_bands([1], box, shape)[0], axis=0, mode="clip")
        planes = self._read_bands([at + 1 for at in channels], box, shape)
        if planes.dtype.name in ("uint8", "uint16", "float32") and len(planes) > 1:
            return cv2.merge(list(planes))
        return np.moveaxis(planes, 0, 2)

    def mask(self, box: Box, shape: Shape | None) -> np.ndarray | None:
        if self._raster.mask_flag_enums[0] != [MaskFlags.per_dataset]:
            return None
        with rasters.local_gdal(), rasters.decoding(self.name):
            return self._context.run(self._raster.read_masks, 1, window=Window(*box), out_shape=shape) > 0

    def _read_bands(self, bands: list[int], box: Box, shape: Shape | None) -> np.ndarray:
        read = partial(self._context.run, self._raster.read, window=Window(*box), out_shape=shape)
        with rasters.local_gdal(), rasters.decoding(self.name):
            if len(set(self._raster.dtypes)) == 1:
                return read(bands)
            return np.stack([read(band) for band in bands], dtype=self.stored_dtype)


@contextmanager
def open_layer(
    source: ImageFile, name: str, gpu_decoder: decode.JpegDecoder | None = None
) -> Iterator[Layer]:
    """Open a file, through GDAL if it has georeferencing, more than 8 bits or more bands than a photo."""
    head, side_files = decode.read_head(source, name), rasters.side_files(source)
    files = [] if isinstance(source, bytes) else [storage_path(source), *side_files]
    driver, layer = decode.detect_format(head, name), None
    with ExitStack() as stack:
        if decode.needs_gdal(head, name) or side_files:
            if driver == "GTiff":
                decode.read_tags(source, name)  # GDAL would call a raw file damaged, or read its thumbnail.
            raster = stack.enter_context(rasters.open_raster(source, name))
            grid, is_lossy = rasters.read_grid(raster, source), _is_lossy(raster)
            if driver == "VRT" and not isinstance(source, bytes):
                sheets = [files[0].parent / str(sheet) for sheet in rasters.vrt_sources(source, name)]
                files += [file for sheet in sheets for file in (sheet, *rasters.side_files(sheet))]
                for sheet in sheets[:1]:
                    with rasters.open_raster(sheet, str(sheet)) as first:
                        is_lossy = _is_lossy(first)
            if decode.needs_gdal(head, name) or grid.is_georeferenced:
                layer = RasterLayer(raster, name, grid, is_lossy)
        layer = layer or PhotoLayer(source, name, gpu_decoder)
        layer.files = files
        if not layer.grid.is_georeferenced:
            exif, xmp = decode.read_tags(source, name)
            layer.orientation, layer.camera = (
                decode.exif_orientation(exif),
                parse_camera(exif, xmp, layer.size),
            )
        yield layer


def _is_lossy(raster: DatasetReader) -> bool:
    structure = raster.tags(ns="IMAGE_STRUCTURE")
    if structure.get("COMPRESSION_REVERSIBILITY", "").startswith("LOSSLESS"):
        return False
    return any(name in f"{raster.driver} {structure.get('COMPRESSION')}" for name in _LOSSY)
