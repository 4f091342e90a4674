"""Test-time augmentation (TTA): the logits of tiles, summed over flipped and rescaled views."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from uavseg.imaging.resampling import resize_pixels
from uavseg.inference.engines.array_backend import Array
from uavseg.inference.engines.engine import Engine
from uavseg.inference.tiling import round_up
from uavseg.storage.documents import Record


class TTAConfig(Record):
    """Test-time augmentation: the logits of these views of each tile are averaged."""

    flip: bool = False
    scales: tuple[Annotated[float, Field(ge=0.25, le=2)], ...] = Field((1.0,), min_length=1)

    def __str__(self) -> str:
        if self == SINGLE_VIEW:
            return "single view"
        return f"scales {', '.join(f'{scale:g}' for scale in self.scales)}{' with flips' * self.flip}"

    @property
    def each(self) -> list[tuple[float, bool]]:
        """The scale and the flip of each view."""
        return [(scale, flip) for scale in self.scales for flip in (False, True)[: 1 + self.flip]]


SINGLE_VIEW = TTAConfig()


def summed_logits(
    engine: Engine, tta: TTAConfig, stride: int, tiles: Iterable[np.ndarray]
) -> Iterator[Array]:
    """Yield the sum of each tile's logits over its views. Tiles are taken a batch at a time."""
    tiles = iter(tiles)
    while batch := list(islice(tiles, engine.batch_size)):
        by_view = [_view(engine, stride, batch, *view) for view in tta.each]
        yield from (sum(others, first) for first, *others in zip(*by_view, strict=True))


def _view(engine: Engine, stride: int, tiles: list[np.ndarray], scale: float, flip: bool) -> Iterable[Array]:
    arrays, (height, width) = engine.arrays, tiles[0].shape[:2]
    size, grid = (round_up(width * scale), round_up(height * scale)), (width // stride, height // stride)
    logits = engine([resize_pixels(tile, *size)[:, :: -1 if flip else 1] for tile in tiles])
    if size != (width, height):
        logits = [arrays.put(np.stack([cv2.resize(p, grid) for p in arrays.fetch(tile)])) for tile in logits]
    return [arrays.library.flip(tile, (-1,)) for tile in logits] if flip else logits
