"""File formats by their first bytes, and opening photos: JPEG, PNG, WebP and BMP."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from uavseg.errors import UserError
from uavseg.imaging.jpeg import is_plain_jpeg
from uavseg.imaging.types import Photo

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
IMAGE_SUFFIXES = TIFF_SUFFIXES | {".jpg", ".jpeg", ".mpo", ".png", ".bmp", ".webp"}
MAX_PIXELS = 120_000_000

JpegDecoder = Callable[[bytes], np.ndarray | None]
"""A whole colour JPEG's pixels as stored, or None to leave the file to Pillow."""

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Unlike Image.open, these do not apply Pillow's process-wide pixel limit, which survey cameras exceed.
_PILLOW_READERS = {
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}


class TooLargeError(UserError):
    """An input is past a stated limit."""


def is_tiff(source: Path | bytes, name: str) -> bool:
    return read_head(source, name).startswith(_TIFF_SIGNATURES)


def require_within_limit(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(name)


@contextmanager
def open_image(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    """Open anything but a TIFF lazily. Decoding errors inside the block become UserErrors."""
    head = read_head(source, name)
    if not (readers := [reader for start, reader in _PILLOW_READERS.items() if head.startswith(start)]):
        raise unreadable(name, "it is no JPEG, PNG, TIFF, WebP or BMP")
    try:
        with readers[0](io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            require_within_limit(image.width, image.height, name)
            yield image
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise unreadable(name, error) from error


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an image or a mask."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def unreadable(name: str, cause: object) -> UserError:
    return UserError(f"{name} is not a readable image ({cause}). Replace or remove it.")


def _too_large(name: str) -> TooLargeError:
    return TooLargeError(
        f"{name} has more than {MAX_PIXELS:,} pixels. Save it as a GeoTIFF, or cut it into smaller parts."
    )


def read_head(source: Path | bytes, name: str) -> bytes:
    if isinstance(source, bytes):
        return source[:32]
    try:
        with source.open("rb") as file:
            return file.read(32)
    except OSError as error:
        raise unreadable(name, error.strerror) from error


_PNG_DEPTH_OFFSET = 24


@dataclass(frozen=True)
class Header:
    """What a file says before its pixels are decoded. The size is as stored, before any turning."""

    width: int
    height: int
    orientation: int
    """The EXIF code, 1 to 8; 1 is upright."""
    sixteen_bit: bool
    metres_per_pixel: float | None = None


def read_photo(
    source: Path | bytes, name: str, white_level: int | None = None, decode_jpeg: JpegDecoder | None = None
) -> Photo:
    """Decode a photo. `name` is what errors call it; `white_level` is the 16-bit value that becomes 255."""
    header = read_header(source, name)
    require_within_limit(header.width, header.height, name)
    if header.sixteen_bit or is_tiff(source, name):
        # Pillow drops the low byte of 16-bit colour, and knows neither nodata nor extra bands.
        from uavseg.imaging import rasters

        with rasters.open_raster(source, name) as raster:
            photo = rasters.read_window(raster, name, white_level=white_level)
    else:
        with open_image(source, name) as image:
            rgb = None
            if decode_jpeg and isinstance(source, bytes) and is_plain_jpeg(image, source):
                rgb = decode_jpeg(source)
            photo = _decode(image) if rgb is None else Photo(rgb)
    valid = None if photo.valid is None else turn_upright(photo.valid, header.orientation)
    return Photo(turn_upright(photo.rgb, header.orientation), valid, header.metres_per_pixel)


def read_header(source: Path | bytes, name: str) -> Header:
    if is_tiff(source, name):
        from uavseg.imaging import rasters

        with rasters.open_raster(source, name) as raster:
            orientation = 1 if rasters.georeferencing(raster) else _tiff_orientation(source)
            deep, resolution = raster.dtypes[0] == "uint16", rasters.metres_per_pixel(raster)
            return Header(raster.width, raster.height, orientation, deep, resolution)
    with open_image(source, name) as image:
        # On a PNG, getexif() decodes all pixels in search of a late EXIF chunk.
        has_exif = image.format != "PNG" or "exif" in image.info
        orientation = _orientation(image.getexif()) if has_exif else 1
        deep = image.format == "PNG" and read_head(source, name)[_PNG_DEPTH_OFFSET] == 16
        return Header(image.width, image.height, orientation, deep)


def _decode(image: Image.Image) -> Photo:
    mode = "RGBA" if image.has_transparency_data else "RGB"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    if mode == "RGB":
        return Photo(pixels)
    valid = pixels[..., 3] > 0
    return Photo(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), None if valid.all() else valid)


def _orientation(exif: Image.Exif) -> int:
    code = exif.get(ExifTags.Base.Orientation)
    return int(code) if code is not None and code in range(1, 9) else 1


def _tiff_orientation(source: Path | bytes) -> int:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        if b"+" in file.read(4):  # BigTIFF, which no camera writes
            return 1
        file.seek(0)
        exif = Image.Exif()
        exif.load_from_fp(file)
        return _orientation(exif)
