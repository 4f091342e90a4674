"""The unfamiliarity and the confidence of an image, gathered from its tiles as they run."""

import numpy as np

from uavseg.inference.engines.array_backend import NUMPY, Array
from uavseg.inference.tiling import Tile
from uavseg.inference.unfamiliar import CELL, Reference, Unfamiliarity, pool, unfamiliar_share


class TileStats:
    """Keeps one distance for each tile, and otherwise only sums."""

    def __init__(self, reference: Reference | None) -> None:
        self._reference, self._seen = reference, set[tuple[int, int]]()
        self.distances: dict[tuple[int, int], float] = {}
        """By the column and row of each tile that could be judged."""
        self._vectors: Array = 0
        self._probability = self._cells = 0

    def add(self, tile: Tile, logits: np.ndarray, features: np.ndarray | None) -> None:
        """Take in a tile's features, and its logits at the middle of each of their cells."""
        if tile.place in self._seen:  # Tiles run twice where two stripes meet.
            return
        self._seen.add(tile.place)
        probability = NUMPY.best_probability(logits)
        if tile.valid is not None:
            probability = probability[tile.valid[CELL // 2 :: CELL, CELL // 2 :: CELL]]
        self._probability += int(probability.sum())
        self._cells += probability.size
        if self._reference and features is not None and (pooled := pool(features, tile.valid)) is not None:
            vector = self._reference.whiten(pooled)
            self.distances[tile.place] = float(np.linalg.norm(vector))
            self._vectors += vector

    @property
    def confidence(self) -> float | None:
        """The mean probability of the chosen classes."""
        return self._probability / (255 * self._cells) if self._cells else None

    @property
    def unfamiliarity(self) -> Unfamiliarity | None:
        """The verdict on all tiles together."""
        distances = list(self.distances.values())
        if not self._reference or (share := unfamiliar_share(distances)) is None:
            return None
        return Unfamiliarity(self._reference.score(distances), share, self._vectors / len(distances))
