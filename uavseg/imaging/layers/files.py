"""The two kinds of layer: a photo that is decoded whole, and a raster that GDAL reads in windows."""

import contextvars
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.errors import UserError
from uavseg.imaging import decode, rasters
from uavseg.imaging.bands import COLOURS, take_channels
from uavseg.imaging.camera import is_radiometric, parse_camera
from uavseg.imaging.grid import Grid
from uavseg.imaging.layers import borders
from uavseg.imaging.layers.layer import BORDER_OF_A_PHOTO, Layer
from uavseg.imaging.layers.naming import ALPHA
from uavseg.imaging.types import Box, ImageFile, Shape
from uavseg.storage.paths import storage_path

MAX_BANDS_IN_A_FILE = 1000


class PhotoLayer(Layer):
    """A JPEG, PNG, WebP or BMP without georeferencing. It is decoded whole, when first read."""

    is_decoded_whole = True

    def __init__(self, source: ImageFile, name: str, gpu_decoder: decode.JpegDecoder | None) -> None:
        self.name, self._decode = name, partial(decode.decode_photo, source, name, gpu_decoder)
        with decode.open_image(source, name) as image:
            mode, self.size, self.is_lossy = decode.photo_mode(image), image.size, image.format == "JPEG"
            may_be_infrared = image.mode == "RGBA" and image.format == "PNG"
            self.is_radiometric = is_radiometric(image)
        self.tags = [*(COLOURS if mode.startswith("RGB") else ["gray"]), *[ALPHA] * mode.endswith("A")]
        self.descriptions = [ALPHA if tag == ALPHA and not may_be_infrared else None for tag in self.tags]
        self._pixels: np.ndarray | None = None
        self._source = source

    def reduced(self, most: float) -> tuple[np.ndarray, int] | None:
        if self._may_have_border:
            # Even the thinnest border must cover two thirds of a corner's square, to make it dark.
            width, height = self.size
            thinnest = BORDER_OF_A_PHOTO[0] * width * height / (2 * (width + height))
            most = min(most, 1.5 * thinnest)
        factor = next((each for each in decode.JPEG_REDUCTIONS if each <= most), None)
        if not factor or not self.is_lossy:
            return None
        pixels = decode.decode_reduced(self._source, self.name, factor)
        if pixels is None or (self._may_have_border and borders.has_dark_corner(pixels) and self._border):
            return None
        return pixels, factor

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

    _is_inverted = False
    """Whether it is a grey picture that stores white as 0."""

    def __init__(self, raster: DatasetReader, name: str, grid: Grid, is_lossy: bool) -> None:
        self.name, self.size, self.grid, self.is_lossy = name, (raster.width, raster.height), grid, is_lossy
        # rasterio finds the opener of a file in S3 through a context variable, which other threads lack.
        self._raster, self._context = raster, contextvars.copy_context()
        _require_one_page(raster, name)
        self.is_paletted = raster.colorinterp[0] == ColorInterp.palette and raster.count <= 2
        if self.is_paletted:
            self._palette = np.array([colour for _, colour in sorted(raster.colormap(1).items())], np.uint8)
            self.tags = self.descriptions = [*COLOURS, ALPHA]
            return
        if not 0 < raster.count <= MAX_BANDS_IN_A_FILE or raster.dtypes[0].startswith("complex"):
            raise UserError(
                f"{name} does not hold 1 to {MAX_BANDS_IN_A_FILE} bands of real numbers. Export the bands "
                "that you need as 8-bit, 16-bit or float."
            )
        self.tags = [tag.name for tag in raster.colorinterp]
        self.descriptions = [
            f"{text or ''} {_wavelength(raster, at)}" for at, text in enumerate(raster.descriptions, 1)
        ]
        self.stored_dtype, self.nodata = np.result_type(*raster.dtypes).name, raster.nodata
        if self.stored_dtype == "uint8" and raster.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES":
            self._is_inverted = True
            self.nodata = None if raster.nodata is None else 255 - raster.nodata
        if set(raster.scales) != {1} or any(raster.offsets):
            self.gains = np.array([raster.scales, raster.offsets])

    def unit(self, channel: int) -> str:
        return "" if self.is_paletted else self._raster.units[channel] or ""

    def values(self, channels: Sequence[int], box: Box, shape: Shape | None = None) -> np.ndarray:
        if self.is_paletted:
            return self._palette[:, channels].take(self._read_bands([1], box, shape)[0], axis=0, mode="clip")
        planes = self._read_bands([at + 1 for at in channels], box, shape)
        if self._is_inverted and 0 in channels:
            planes[list(channels).index(0)] ^= 255
        if planes.dtype.name in ("uint8", "uint16", "float32") and len(planes) > 1:
            return cv2.merge(list(planes))
        return np.moveaxis(planes, 0, 2)

    def mask(self, box: Box, shape: Shape | None) -> np.ndarray | None:
        if self.is_paletted and self._raster.count == 2:
            return self._read_bands([2], box, shape)[0] > 0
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
    driver = decode.detect_format(head, name)
    layer: Layer | None = None
    with ExitStack() as stack:
        if decode.needs_gdal(head, name) or side_files:
            if driver == "GTiff":
                decode.read_tags(source, name)  # GDAL would call a raw file damaged, or read its thumbnail.
            raster = stack.enter_context(rasters.open_raster(source, name))
            with rasters.decoding(name):
                grid = rasters.read_grid(raster, source)
                is_lossy = _is_lossy(raster)
            if driver == "VRT" and not isinstance(source, bytes):
                sheets = [files[0].parent / str(sheet) for sheet in rasters.vrt_sources(source, name)]
                files += [file for sheet in sheets for file in (sheet, *rasters.side_files(sheet))]
                for sheet in sheets[:1]:
                    with rasters.open_raster(sheet, str(sheet)) as first:
                        is_lossy = _is_lossy(first)
            if decode.needs_gdal(head, name) or grid.is_georeferenced:
                with rasters.decoding(name):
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


def _require_one_page(raster: DatasetReader, name: str) -> None:
    """GDAL reads a TIFF's first page. Smaller ones are previews, and equal ones are bands or frames."""
    size = f"({raster.width}P x {raster.height}L"
    pages = sum(size in text for text in raster.tags(ns="SUBDATASETS").values())
    if pages > 1:
        raise UserError(
            f"{name} is a TIFF of {pages} pages. Save them as the bands of one image, or if they are "
            "separate pictures, each in a file of its own."
        )


def _wavelength(raster: DatasetReader, band: int) -> str:
    """A band's wavelength tag, as a description would give it."""
    text = raster.tags(band).get("wavelength") or raster.tags(band, ns="IMAGERY").get("CENTRAL_WAVELENGTH_UM")
    try:
        length = float(text)
    except (TypeError, ValueError):
        return ""
    return f"({length * 1000 if length < 100 else length:g} nm)"


def _is_lossy(raster: DatasetReader) -> bool:
    # GDAL can loop forever when it is asked whether a damaged JPEG 2000 is lossless.
    if raster.driver in ("JP2OpenJPEG", "JPEG"):
        return True
    structure = raster.tags(ns="IMAGE_STRUCTURE")
    lossless = structure.get("COMPRESSION_REVERSIBILITY", "").startswith("LOSSLESS")
    return not lossless and structure.get("COMPRESSION", "").endswith(("JPEG", "WEBP", "JXL"))
