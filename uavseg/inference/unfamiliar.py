"""How far imagery lies from what a model learnt on: the Mahalanobis distance of its tiles' features."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from uavseg.networks.sizes import SIZE_MULTIPLE as CELL

LEAST_USABLE_SHARE = 0.5
"""A tile is judged only if this share of its cells lies clear of no-data."""


def is_unfamiliar(score: float | None) -> bool:
    """Return whether a score lies beyond the threshold."""
    return score is not None and score > 1


def unfamiliar_share(scores: Sequence[float] | np.ndarray, weights: np.ndarray | None = None) -> float | None:
    """Return the share of these scores that lie beyond the threshold, or None if there are none."""
    return round(float(np.average(np.greater(scores, 1), weights=weights)), 3) if len(scores) else None


@dataclass(frozen=True)
class Unfamiliarity:
    """How unlike the training imagery an image is."""

    score: float
    """Its distance from the training imagery, where the model's threshold is 1."""
    share: float
    """The share of its tiles that are unfamiliar by themselves."""
    features: np.ndarray
    """The mean of its tiles' whitened features. Similar images lie close together, for one model."""

    @property
    def unfamiliar(self) -> bool:
        return is_unfamiliar(self.score)


def pool(features: np.ndarray, valid: np.ndarray | None) -> np.ndarray | None:
    """Return each channel's mean and local variance over a tile, or None if too much of it is no-data."""
    cells = features.reshape(len(features), -1)
    if valid is not None:
        whole = valid.reshape(features.shape[1], CELL, features.shape[2], CELL).all((1, 3))
        # The network also sees the edge of the no-data from the cells next to it.
        usable = cv2.erode(np.asarray(whole, np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        if usable.mean() < LEAST_USABLE_SHARE:
            return None
        cells = cells[:, usable.ravel()]
    means, squares = cells.reshape(2, len(cells) // 2, -1)
    return np.stack([means, np.maximum(squares - means**2, 0)]).mean(2)


def describe(pooled: np.ndarray, variance_floor: np.ndarray) -> np.ndarray:
    """Return a vector for each `pool`ed tile. In logarithms, a loss of detail counts as much as a gain."""
    return np.concatenate([pooled[..., 0, :], np.log(pooled[..., 1, :] + variance_floor)], -1)


def image_distance(distances: Sequence[float] | np.ndarray) -> float:
    """Return the lower quartile of the tiles' distances.

    Familiar images have odd tiles too, but another site, camera or height moves all of them.
    """
    return float(np.quantile(distances, 0.25))


@dataclass(frozen=True)
class Reference:
    """What the training imagery looks like to a network: a Gaussian over the vectors of its tiles."""

    layers: tuple[str, ...]
    """The convolutions whose inputs give the features."""
    variance_floor: np.ndarray
    mean: np.ndarray
    whitening: np.ndarray
    """Scaled so that the threshold of a single tile lies at a distance of 1."""
    thresholds: Sequence[float] = (1,)
    """For the `image_distance` of one tile, of two, and so on. The last also holds for more."""

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            fields = dict(arrays)
        return cls(tuple(fields.pop("layers").tolist()), **fields)

    def write(self, path: Path) -> None:
        np.savez(path, **asdict(self))

    def whiten(self, pooled: np.ndarray) -> np.ndarray:
        """Return a vector for each `pool`ed tile, whose length is its distance from the training imagery."""
        return (describe(pooled, self.variance_floor) - self.mean) @ self.whitening

    def score(self, distances: Sequence[float] | np.ndarray) -> float:
        """Return the score of an image whose tiles lie at these distances."""
        return round(image_distance(distances) / float(self.thresholds[: len(distances)][-1]), 3)
