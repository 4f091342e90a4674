"""Encoding pictures as JPEG, and masks as PNG with the classes' colours as a palette."""

import struct
import zlib
from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.classes import LabelClass
from uavseg.threads import parallel_map

# Written into every mask, so that a prediction can be told from a user's own labels.
MAKER_TAG, MAKER = "Software", "uavseg"

_PIXELS_IN_A_PART = 2**19
_ADLER_MODULUS = 65521


def palette(classes: Sequence[LabelClass]) -> np.ndarray:
    """Return a 256x3 table from class ids to colours."""
    table = np.zeros((256, 3), np.uint8)
    table[[label.id for label in classes]] = [label.colour for label in classes]
    return table


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def _deflated(rows: np.ndarray) -> tuple[bytes, int, int]:
    """These rows as part of a deflate stream, then their checksum and length."""
    # Each row starts with its filter, 0 for none. Masks are long runs of one value, so only runs are sought.
    lines = cv2.copyMakeBorder(rows, 0, 0, 1, 0, cv2.BORDER_CONSTANT | cv2.BORDER_ISOLATED).data
    stream = zlib.compressobj(1, wbits=-15, strategy=zlib.Z_RLE)
    return stream.compress(lines) + stream.flush(zlib.Z_SYNC_FLUSH), zlib.adler32(lines), lines.nbytes


def encode_png(ids: np.ndarray, classes: Sequence[LabelClass]) -> bytes:
    """Return a mask as a palette PNG."""
    # It is compressed on all cores: on one, that would take as long as a GPU takes to make the mask.
    height, width = ids.shape
    step = max(1, _PIXELS_IN_A_PART // width)
    parts = list(parallel_map(_deflated, (ids[top : top + step] for top in range(0, height, step))))
    low, high = 1, 0
    for _, checksum, length in parts:
        low, high = low + (checksum & 0xFFFF) - 1, high + (checksum >> 16) + length * (low - 1)
    end = b"\x03\x00" + struct.pack(">HH", high % _ADLER_MODULUS, low % _ADLER_MODULUS)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE": palette(classes).tobytes(),
        b"tEXt": f"{MAKER_TAG}\0{MAKER}".encode(),
        b"IDAT": b"".join([b"\x78\x01", *(part for part, _, _ in parts), end]),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(_chunk(*chunk) for chunk in chunks.items())


def encode_jpeg(rgb: np.ndarray, quality: int = 90) -> bytes:
    """Return an RGB picture as a JPEG file."""
    _, file = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return file.tobytes()
