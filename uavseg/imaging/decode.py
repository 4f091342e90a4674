"""File formats by their first bytes, and the decoding of photos: JPEG, PNG, WebP and BMP."""

import io
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from uavseg.errors import UserError
from uavseg.imaging.s3_raster import open_object
from uavseg.imaging.types import ImageFile, Shape
from uavseg.storage.paths import S3Path

MAX_PIXELS = 120_000_000
JPEG_REDUCTIONS = (8, 4, 2)
"""libjpeg gives the means of squares of so many pixels a side, without working out the pixels."""
MIRRORED_ACROSS = (2, 3, 6, 7)
MIRRORED_DOWN = (3, 4, 7, 8)
"""The EXIF orientations under which the upright image's columns, or its rows, are stored last to first."""

JpegDecoder = Callable[[bytes], np.ndarray | None]
"""Gives a sound colour JPEG's pixels as stored, or None to leave the file to the CPU."""

# By the names of GDAL's drivers.
_SIGNATURES = {
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  ",
    "VRT": rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<VRTDataset",
}
# Unlike Image.open, these do not apply Pillow's process-wide pixel limit, which survey cameras exceed.
_PILLOW_READERS: dict[str, Callable[[BinaryIO], Image.Image]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
}
_PNG_DEPTH_OFFSET = 24
_SMALLEST_REDUCED = 16
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")
_START_OF_SCAN, _END_OF_IMAGE = b"\xda", b"\xff\xd9"
_RAW_SIGNATURE = rb"II\*\0....CR|IIR[OS]|IIU\0|FUJIFILM|....ftypcrx"
_PHOTOMETRIC_OF_RAW = (32803, 34892)
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error)


class TooLargeError(UserError):
    """An input is past a stated limit."""


def unreadable(name: str, cause: object) -> UserError:
    """Return the error for a file that cannot be decoded."""
    return UserError(
        f"{name} is not a readable image ({cause}). Give an intact image in its place, or leave it out."
    )


def require_within_limit(width: int, height: int, name: str) -> None:
    """Refuse an image that is too large to be held whole."""
    if width * height > MAX_PIXELS:
        raise _too_large(name)


def _too_large(name: str) -> TooLargeError:
    return TooLargeError(
        f"{name} has more than {MAX_PIXELS:,} pixels. Cut it into smaller parts. A GeoTIFF may have any size "
        "in `uavseg ingest`, `uavseg predict` and the `batch` pipeline."
    )


def open_file(source: ImageFile, name: str) -> BinaryIO:
    """Open a file for reading, wherever it is."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if isinstance(source, S3Path):
        return open_object(source)
    try:
        return Path(str(source)).open("rb")
    except OSError as error:
        raise unreadable(name, error.strerror) from error


def read_head(source: ImageFile, name: str) -> bytes:
    """Return the bytes by which GDAL, too, tells a file's format."""
    with open_file(source, name) as file:
        return file.read(1024)


def detect_format(head: bytes, name: str) -> str:
    """Return the name of GDAL's driver for a file that starts with `head`."""
    if re.match(_RAW_SIGNATURE, head, re.DOTALL):
        raise _raw_file(name)
    for driver, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return driver
    raise unreadable(name, "it is not a JPEG, PNG, TIFF, JPEG 2000, VRT, WebP or BMP")


def needs_gdal(head: bytes, name: str) -> bool:
    """Return whether Pillow would misread a file: it drops 16-bit colour's low byte, and extra bands."""
    driver = detect_format(head, name)
    return driver not in _PILLOW_READERS or (driver == "PNG" and head[_PNG_DEPTH_OFFSET:][:1] == b"\x10")


@contextmanager
def open_image(source: ImageFile, name: str) -> Iterator[Image.Image]:
    """Open a JPEG, PNG, WebP or BMP lazily. Decoding errors inside the block become UserErrors."""
    with open_file(source, name) as file:
        driver = detect_format(file.read(1024), name)
        if driver not in _PILLOW_READERS:
            raise unreadable(name, "it is not a JPEG, PNG, WebP or BMP")
        file.seek(0)
        try:
            image = _PILLOW_READERS[driver](file)
            require_within_limit(image.width, image.height, name)
            yield image
        except Image.DecompressionBombError as error:
            raise _too_large(name) from error
        except _DECODING_ERRORS as error:
            raise unreadable(name, error) from error


def photo_mode(image: Image.Image) -> str:
    """Return the Pillow mode in which `decode_photo` gives this image."""
    return ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data


def decode_photo(source: ImageFile, name: str, gpu_decoder: JpegDecoder | None = None) -> np.ndarray:
    """Return a photo's pixels as stored, as height x width x channels."""
    source = source.read_bytes() if isinstance(source, S3Path) else source
    with open_image(source, name) as image:
        mode = photo_mode(image)
        if image.format == "JPEG":
            with open_file(source, name) as file:
                pixels = _decode_jpeg(file.read(), mode, gpu_decoder)
            if pixels is not None and image.mode == mode:  # CMYK is only checked, and converted by Pillow.
                return pixels
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def decode_reduced(source: ImageFile, name: str, factor: int) -> np.ndarray | None:
    """Return a JPEG's pixels as stored, reduced by one of `JPEG_REDUCTIONS`, or None for any other photo.

    The last row and column stand for fewer pixels where a side is no multiple of `factor`.
    """
    source = source.read_bytes() if isinstance(source, S3Path) else source
    with open_image(source, name) as image, open_file(source, name) as file:
        # libjpeg is told a size, and a tiny image has the same at several factors.
        if image.format != "JPEG" or image.mode != photo_mode(image) or min(image.size) < _SMALLEST_REDUCED:
            return None
        shape = math.ceil(image.height / factor), math.ceil(image.width / factor)
        return _decode_jpeg(file.read(), image.mode, None, shape)


def _decode_jpeg(
    file: bytes, mode: str, gpu_decoder: JpegDecoder | None, shape: Shape = (0, 0)
) -> np.ndarray | None:
    """Other decoders fill in a damaged JPEG without a word. This one raises libjpeg's warnings."""
    colorspace = "RGB" if mode == "RGB" else "GRAY"
    decode = partial(simplejpeg.decode_jpeg, colorspace=colorspace, min_height=shape[0], min_width=shape[1])
    try:
        if gpu_decoder and simplejpeg.decode_jpeg_header(file)[2] == "YCbCr":
            simplejpeg.decode_jpeg(file, "GRAY", min_height=1, min_width=1)
            if (pixels := gpu_decoder(file)) is not None:
                return pixels
        return decode(file)
    except ValueError as error:
        if "extraneous bytes" in str(error):
            # Cameras pad their files, but damage leaves bytes over too. A sound file does without them.
            for unpadded in _without_padding(file):
                with suppress(ValueError):
                    return decode(unpadded)
        # What is not damage, such as an odd subsampling or an unknown JFIF version, is left to Pillow.
        if re.search("corrupt|premature", str(error), re.IGNORECASE):
            raise
        return None


def _without_padding(file: bytes) -> Iterator[bytes]:
    """Yield a JPEG without the bytes between its header's segments, and the repeated byte before its end."""
    segments, at = [file[:2]], 2
    while (marker := _JPEG_SEGMENT.search(file, at)) and marker[1] != _START_OF_SCAN:
        at = marker.end() + int.from_bytes(file[marker.end() : marker.end() + 2])
        segments.append(file[marker.start() : at])
    if marker:
        scans = file[marker.start() :].partition(_END_OF_IMAGE)[0].rstrip(b"\xff")
        end = len(scans.rstrip(scans[-1:]))
        # The data's own last bytes may equal the padding.
        for kept in (scans[:end], scans[: end + 1], scans[: end + 2]):
            yield b"".join([*segments, kept, _END_OF_IMAGE])


def read_tags(source: ImageFile, name: str) -> tuple[Image.Exif, bytes]:
    """Return a file's EXIF tags and XMP packet, without decoding pixels. A raw camera file is refused."""
    exif, head = Image.Exif(), read_head(source, name)
    if (driver := detect_format(head, name)) in _PILLOW_READERS:
        with open_image(source, name) as image:
            # On a PNG, getexif() decodes all pixels in search of a late EXIF chunk.
            return image.getexif() if driver != "PNG" or "exif" in image.info else exif, image.info.get(
                "xmp", b""
            )
    if driver != "GTiff" or b"+" in head[:4]:  # No camera writes BigTIFF.
        return exif, b""
    with open_file(source, name) as file, suppress(*_DECODING_ERRORS):
        exif.load_from_fp(file)
        for folder in {ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo} & exif.keys():
            exif.get_ifd(folder)  # It is read while the file is open.
    # A raw file is a TIFF whose first image is a thumbnail.
    if (
        ExifTags.Base.DNGVersion in exif
        or exif.get(ExifTags.Base.PhotometricInterpretation) in _PHOTOMETRIC_OF_RAW
        or (exif.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in exif)
    ):
        raise _raw_file(name)
    xmp = exif.get(ExifTags.Base.XMLPacket)
    return exif, xmp if isinstance(xmp, bytes) else b""


def exif_orientation(exif: Image.Exif) -> int:
    """Return the EXIF orientation code, from 1 (upright) to 8."""
    code = exif.get(ExifTags.Base.Orientation)
    return int(code) if code is not None and code in range(1, 9) else 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an image or a mask."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in MIRRORED_ACROSS:
        pixels = pixels[:, ::-1]
    if orientation in MIRRORED_DOWN:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _raw_file(name: str) -> UserError:
    return UserError(f"{name} is a raw camera file. Develop it into a JPEG or TIFF first.")
