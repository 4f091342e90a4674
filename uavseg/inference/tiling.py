"""Where tiles lie on an image, and how their scores are weighted."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from uavseg.imaging.resampling import Reader
from uavseg.inference.bundle import Tiling

# Networks halve their input five times, and pooling needs a few cells left.
MULTIPLE = 32
SMALLEST_TILE = 64


def round_up(length: float) -> int:
    return max(SMALLEST_TILE, int(-(-length // MULTIPLE)) * MULTIPLE)


@dataclass(frozen=True)
class Axis:
    length: int
    """The side after padding."""
    tile: int
    starts: list[int]
    weights: np.ndarray
    """Tiles x score cells. At every cell, the weights of the tiles that cover it add up to one."""

    @classmethod
    def cover(cls, side: int, tiling: Tiling) -> Self:
        """Equal tiles, stretched or shrunk by up to half so that they overlap little more than was asked."""
        length = round_up(side)
        # Starts are rounded below, which would leave some joints short of any other overlap, or with none.
        overlap = min(-(-tiling.overlap // MULTIPLE) * MULTIPLE, tiling.size - MULTIPLE)
        count = max(1, round((length - overlap) / (tiling.size - overlap)))
        tile = min(length, round_up((length + (count - 1) * overlap) / count))
        # Starts on the networks' coarsest grid keep the tiles' scores aligned with each other.
        starts = sorted(
            {round(start) * MULTIPLE for start in np.linspace(0, (length - tile) // MULTIPLE, count)}
        )
        cells = np.arange(tile // tiling.stride, dtype=np.float32)
        tent = np.minimum(cells, cells[::-1]) + 0.5
        spans = [np.s_[start // tiling.stride : (start + tile) // tiling.stride] for start in starts]
        total = np.zeros(length // tiling.stride, np.float32)
        for span in spans:
            total[span] += tent
        return cls(length, tile, starts, np.stack([tent / total[span] for span in spans]))

    def touching(self, pixels: range) -> list[tuple[int, np.ndarray]]:
        """The start and the weights of each tile that covers any of these pixels."""
        tiles = zip(self.starts, self.weights, strict=True)
        return [
            (start, weights) for start, weights in tiles if pixels.start - self.tile < start < pixels.stop
        ]


def cut_tiles(
    read: Reader, size: tuple[int, int], tile: tuple[int, int], stride: int, lefts: list[int], top: int
) -> dict[int, np.ndarray]:
    """One row of tiles, by their place in `lefts`, without those that no pixel with data depends on."""
    # Interpolation reaches one score cell past a tile, and resampling may round by a pixel.
    reach = stride + 2
    first_column, first_row = max(0, lefts[0] - reach), max(0, top - reach)
    width = min(size[0], lefts[-1] + tile[0] + reach) - first_column
    band = read((first_column, first_row, width, min(size[1], top + tile[1] + reach) - first_row))
    tiles = {}
    for number, left in enumerate(lefts):
        x, y = left - first_column, top - first_row
        if band.valid is None or band.valid[:, max(0, x - reach) : x + tile[0] + reach].any():
            rgb = band.rgb[y : y + tile[1], x : x + tile[0]]
            below, beside = tile[1] - rgb.shape[0], tile[0] - rgb.shape[1]
            padded = below or beside
            tiles[number] = (
                cv2.copyMakeBorder(rgb, 0, below, 0, beside, cv2.BORDER_REFLECT) if padded else rgb
            )
    return tiles
