"""The one reader of imagery, behind ingest, prediction and REST."""

import io
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from uavseg.imaging import rasters
from uavseg.imaging.decode import (
    JpegDecoder,
    is_tiff,
    open_image,
    read_head,
    require_within_limit,
    turn_upright,
)
from uavseg.imaging.jpeg import is_plain_jpeg
from uavseg.imaging.types import Photo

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
