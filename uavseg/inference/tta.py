"""Test-time augmentation (TTA): the logits of tiles, summed over flipped and rescaled views."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from uavseg.imaging.resampling import resize_pixels
from uavseg.inference.engines.engine import Engine, Outputs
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
_PLAIN_VIEW = 1.0, False


def run_views(engine: Engine, tta: TTAConfig, stride: int, batch: list[np.ndarray]) -> Outputs:
    """Return the sum of each tile's logits over its views, and the features of the tile as it is."""
    by_view = [_view(engine, stride, batch, *view) for view in tta.each]
    plain = by_view[tta.each.index(_PLAIN_VIEW)] if _PLAIN_VIEW in tta.each else None
    return Outputs(
        [sum(others, first) for first, *others in zip(*(view.logits for view in by_view), strict=True)],
        # A rescaled tile would look unfamiliar, so its features cannot stand in.
        None if by_view[0].features is None else (plain or engine.run(batch)).features,
    )


def _view(engine: Engine, stride: int, tiles: list[np.ndarray], scale: float, flip: bool) -> Outputs:
    arrays, (height, width) = engine.arrays, tiles[0].shape[:2]
    size, grid = (round_up(width * scale), round_up(height * scale)), (width // stride, height // stride)
    logits, features = engine.run([resize_pixels(tile, *size)[:, :: -1 if flip else 1] for tile in tiles])
    if size != (width, height):
        logits = [arrays.put(np.stack([cv2.resize(p, grid) for p in arrays.fetch(tile)])) for tile in logits]
    return Outputs([arrays.library.flip(tile, (-1,)) for tile in logits] if flip else logits, features)
