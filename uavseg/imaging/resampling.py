"""The one way that pixels are rescaled, so that a model is served what it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from uavseg.imaging.types import Box, Photo, Resolution

Reader = Callable[[Box], Photo]

SAME_RESOLUTION = 1.05
"""Resolutions within this ratio count as equal: resampling would blur more than it corrects."""
PIECE = 512
"""The side of a piece, in the smaller of the two kinds of pixel."""


def resolution_factor(metres_per_pixel: float | None, wanted: float | None) -> float:
    """Return by how much an image is enlarged to have the `wanted` ground resolution, if both are known."""
    factor = metres_per_pixel / wanted if metres_per_pixel and wanted else 1
    return 1 if 1 / SAME_RESOLUTION <= factor <= SAME_RESOLUTION else factor


def resampling_factors(resolution: Resolution, wanted: float | None) -> tuple[float, float]:
    """Return by how much width and height are enlarged to have square pixels of the `wanted` size.

    If either size is unknown, pixels are only made square.
    """
    across, down = resolution.stretch
    if not resolution.metres_per_pixel or not wanted:
        return across, down
    metres = resolution.metres_per_pixel
    return resolution_factor(metres * across, wanted), resolution_factor(metres * down, wanted)


def resize_pixels(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize an image of any number of bands."""
    if pixels.shape[:2] == (height, width):
        return pixels
    # Bilinear sampling skips pixels once it shrinks by more than two; area averaging does not, but is slow.
    method = (
        cv2.INTER_AREA if pixels.shape[1] > 2 * width or pixels.shape[0] > 2 * height else cv2.INTER_LINEAR
    )
    if pixels.ndim == 3 and pixels.shape[2] > 4:  # OpenCV averages at most four channels.
        groups = np.split(pixels, range(4, pixels.shape[2], 4), axis=2)
        return np.dstack([cv2.resize(group, (width, height), interpolation=method) for group in groups])
    return cv2.resize(pixels, (width, height), interpolation=method).reshape(height, width, *pixels.shape[2:])


def pad_pixels(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Mirror an image at its right and lower edges up to this size."""
    if pixels.shape[:2] == (height, width):
        return pixels
    padded = cv2.copyMakeBorder(
        pixels, 0, height - len(pixels), 0, width - pixels.shape[1], cv2.BORDER_REFLECT
    )
    return padded.reshape(height, width, *pixels.shape[2:])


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
    """Return a reader of the image at another size. A pixel is the same whichever window it is read in.

    `valid` errs on the side of True: it holds for a pixel if any of those that it is made of has data.
    """

    def read_rescaled(box: Box) -> Photo:
        left, top, width, height = box
        columns = _pieces(size[0], new_size[0], left, width)
        first, end = columns[0].source.start, columns[-1].source.stop
        pixels, valid = None, np.ones((height, width), bool)
        for row in _pieces(size[1], new_size[1], top, height):
            strip = read((first, row.source.start, end - first, len(row.source)))
            if pixels is None:
                pixels = np.empty((height, width, strip.pixels.shape[2]), strip.pixels.dtype)
            for column in columns:
                piece = strip.window((column.source.start - first, 0, len(column.source), len(row.source)))
                resized = resize_pixels(piece.pixels, column.resized, row.resized)
                pixels[row.place, column.place] = resized[row.kept, column.kept]
                if piece.valid is not None and not piece.valid.all():
                    shares = resize_pixels(piece.valid.astype(np.float32), column.resized, row.resized)
                    valid[row.place, column.place] = shares[row.kept, column.kept] > 0
        assert pixels is not None
        return Photo(pixels, valid, band_names=strip.band_names)

    return read if size == new_size else read_rescaled
