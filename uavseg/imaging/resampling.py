"""The one way that pixels are rescaled, so that a model is served what it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from uavseg.imaging.types import Box, Photo

Reader = Callable[[Box], Photo]

SAME_RESOLUTION = 1.05
"""Resolutions within this ratio count as equal: resampling would blur more than it corrects."""
PIECE = 512
"""The side of a piece, in the smaller of the two kinds of pixel."""


def resolution_factor(metres_per_pixel: float | None, wanted: float | None) -> float:
    """By how much an image is enlarged to have the `wanted` ground resolution, if both are known."""
    factor = metres_per_pixel / wanted if metres_per_pixel and wanted else 1
    return 1 if 1 / SAME_RESOLUTION <= factor <= SAME_RESOLUTION else factor


def resize_rgb(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    if rgb.shape[:2] == (height, width):
        return rgb
    # Bilinear sampling skips pixels once it shrinks by more than two; area averaging does not, but is slow.
    skips_pixels = rgb.shape[1] > 2 * width or rgb.shape[0] > 2 * height
    return cv2.resize(
        rgb, (width, height), interpolation=cv2.INTER_AREA if skips_pixels else cv2.INTER_LINEAR
    )


@dataclass(frozen=True)
class _Piece:
    source: range
    resized: int
    """The length that `source` is resized to."""
    kept: slice
    place: slice
    """Where the `kept` part of the resized piece lies in the window."""


def _pieces(source: int, target: int, start: int, length: int) -> list[_Piece]:
    """Along one side, the pieces that a window touches. Their edges do not depend on the window."""
    coarse = min(source, target)
    step = max(1, PIECE * coarse // max(source, target))
    # Enlarging interpolates across a piece's edge, so it reads one pixel more.
    margin = int(target > source)

    def edge(position: int, side: int) -> int:
        return (2 * min(max(position, 0), coarse) * side + coarse) // (2 * coarse)

    pieces = []
    for at in range(max(0, start * coarse // target // step - 1) * step, coarse, step):
        first, end = max(edge(at, target), start), min(edge(at + step, target), start + length)
        if first >= start + length:
            break
        if first < end:
            low, high = at - margin, at + step + margin
            origin = edge(low, target)
            read, resized = range(edge(low, source), edge(high, source)), edge(high, target) - origin
            kept, place = slice(first - origin, end - origin), slice(first - start, end - start)
            pieces.append(_Piece(read, resized, kept, place))
    return pieces


def rescaled(read: Reader, size: tuple[int, int], new_size: tuple[int, int]) -> Reader:
    """Windows of an image at another size. A pixel is the same whichever window it is read in.

    `valid` errs on the side of True: it holds for a whole piece if any of its pixels has data.
    """

    def read_rescaled(box: Box) -> Photo:
        left, top, width, height = box
        columns = _pieces(size[0], new_size[0], left, width)
        first, end = columns[0].source.start, columns[-1].source.stop
        rgb, valid = np.empty((height, width, 3), np.uint8), np.empty((height, width), bool)
        for row in _pieces(size[1], new_size[1], top, height):
            strip = read((first, row.source.start, end - first, len(row.source)))
            for column in columns:
                piece = strip.window((column.source.start - first, 0, len(column.source), len(row.source)))
                resized = resize_rgb(piece.rgb, column.resized, row.resized)
                rgb[row.place, column.place] = resized[row.kept, column.kept]
                valid[row.place, column.place] = piece.valid is None or piece.valid.any()
        return Photo(rgb, valid)

    return read if size == new_size else read_rescaled
