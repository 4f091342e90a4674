"""Where tiles lie on an image, and how their logits are weighted."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from uavseg.imaging.resampling import Reader, pad_pixels
from uavseg.inference.bundle import Tiling
from uavseg.networks.sizes import SIZE_MULTIPLE

# Pooling needs a few cells left at the coarsest level.
SMALLEST_TILE = 64


def round_up(length: float) -> int:
    """Return the smallest side that a network takes and that is at least `length`."""
    return max(SMALLEST_TILE, int(-(-length // SIZE_MULTIPLE)) * SIZE_MULTIPLE)


def overlap_of(tiling: Tiling) -> int:
    """Return the overlap to lay tiles with. Rounded starts would leave some joints short of any other."""
    return min(-(-tiling.overlap // SIZE_MULTIPLE) * SIZE_MULTIPLE, tiling.size - SIZE_MULTIPLE)


@dataclass(frozen=True)
class Axis:
    """The tiles along one side of an image."""

    length: int
    """The side after padding."""
    tile: int
    starts: list[int]
    weights: np.ndarray
    """Tiles x logit cells. At every cell, the weights of the tiles that cover it add up to one."""

    @classmethod
    def cover(cls, side: int, tiling: Tiling) -> Self:
        """Lay equal tiles, stretched or shrunk by up to half to overlap little more than was asked."""
        length, overlap = round_up(side), overlap_of(tiling)
        count = max(1, round((length - overlap) / (tiling.size - overlap)))
        tile = min(length, round_up((length + (count - 1) * overlap) / count))
        # Starts on the networks' coarsest grid keep the tiles' logits aligned with each other.
        starts = sorted(
            {
                round(start) * SIZE_MULTIPLE
                for start in np.linspace(0, (length - tile) // SIZE_MULTIPLE, count)
            }
        )
        cells = np.arange(tile // tiling.stride, dtype=np.float32)
        tent = np.minimum(cells, cells[::-1]) + 0.5
        spans = [np.s_[start // tiling.stride : (start + tile) // tiling.stride] for start in starts]
        total = np.zeros(length // tiling.stride, np.float32)
        for span in spans:
            total[span] += tent
        return cls(length, tile, starts, np.stack([tent / total[span] for span in spans]))

    def touching(self, pixels: range) -> range:
        """Return the numbers of the tiles that cover any of these pixels."""
        return range(
            bisect_right(self.starts, pixels.start - self.tile), bisect_left(self.starts, pixels.stop)
        )


class Tile(NamedTuple):
    """What the network is given at once."""

    place: tuple[int, int]
    """Its column and row among the image's tiles."""
    pixels: np.ndarray
    valid: np.ndarray | None
    """None if all its pixels are valid."""


def cut_tiles(
    read: Reader, size: tuple[int, int], axes: tuple[Axis, Axis], stride: int, columns: range, row: int
) -> list[Tile]:
    """Return these columns of one row of tiles, leaving out those far from any valid pixel."""
    across, down = axes
    # Interpolation reaches one logit cell past a tile, and resampling may round by a pixel.
    reach, top = stride + 2, down.starts[row]
    first_column, first_row = max(0, across.starts[columns[0]] - reach), max(0, top - reach)
    width = min(size[0], across.starts[columns[-1]] + across.tile + reach) - first_column
    strip = read((first_column, first_row, width, min(size[1], top + down.tile + reach) - first_row))
    tiles = []
    for column in columns:
        x, y = across.starts[column] - first_column, top - first_row
        if strip.valid is None or strip.valid[:, max(0, x - reach) : x + across.tile + reach].any():
            part, valid = strip.window((x, y, across.tile, down.tile)), None
            if part.valid is not None and not part.valid.all():
                valid = pad_pixels(part.valid.view(np.uint8), across.tile, down.tile).view(bool)
            tiles.append(Tile((column, row), pad_pixels(part.pixels, across.tile, down.tile), valid))
    return tiles
