"""Which frames are most worth labelling: those that the model finds hard, and that differ from each other."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import field_validator

from uavseg.storage.documents import Record

HALF_LIFE_SECONDS = 7 * 24 * 3600
"""A captured frame's worth halves in this time, so that what an earlier model found hard gives way."""


class Frame(Record):
    """What a model made of one image."""

    name: str
    model_digest: str
    model_version: str
    uncertainty: float
    """One minus the mean probability of the chosen classes."""
    unfamiliarity: float | None
    """Above 1, the image is unlike those that the model learnt from. Older bundles give none."""
    features: tuple[float, ...]
    """These lie close together for similar images, and can be compared only within one model."""
    captured_at: float = 0
    """In seconds since 1970."""

    @field_validator("name")
    @classmethod
    def _as_plain_path(cls, name: str) -> str:
        """The name becomes a path within a pack, and a line of a list."""
        parts = re.sub(r"[\\\x00-\x1f\x7f\x85\u2028\u2029]", "_", name).split("/")
        return "/".join(part if part.strip(".") else "_" for part in parts)


def frame_features(features: Sequence[float] | np.ndarray | None, class_pixels: Sequence[int]) -> list[float]:
    """Return `Frame.features`. For a bundle that gives none, the classes' shares stand in."""
    if features is None:
        features = np.sqrt(np.divide(class_pixels, max(1, sum(class_pixels))))
    return [round(float(value), 4) for value in features]


def worth(uncertainty: float, unfamiliarity: float | None) -> float:
    """Return how much a frame's labels promise. It levels off, so that a few outliers cannot outweigh all."""
    squared = (unfamiliarity or 0) ** 2
    # Even a frame that the model is sure of is worth more than a copy of another.
    return 1e-3 + uncertainty + squared / (1 + squared)


def best_first(frames: Sequence[Frame]) -> Iterator[int]:
    """Yield the frames' positions in the order in which to label them.

    This is a farthest-first traversal: each step takes the frame with the largest product of its worth and
    its distance from those already taken. The distance levels off too.
    """
    if not frames:
        return
    times = np.array([frame.captured_at for frame in frames])
    worths = np.array([worth(frame.uncertainty, frame.unfamiliarity) for frame in frames])
    worths *= 0.5 ** ((times.max() - times) / HALF_LIFE_SECONDS)
    models = np.unique([frame.model_digest for frame in frames], return_inverse=True)[1]
    features = np.zeros((len(frames), max(len(frame.features) for frame in frames)))
    for row, frame in zip(features, frames, strict=True):
        row[: len(frame.features)] = frame.features
    squares, novelty, is_left = (features**2).sum(axis=1), np.ones(len(frames)), np.ones(len(frames), bool)
    for _ in frames:
        yield (best := int(np.where(is_left, worths * novelty, -1).argmax()))
        is_left[best] = False
        distances = np.sqrt(np.maximum(0, squares + squares[best] - 2 * (features @ features[best])))
        np.minimum(novelty, distances / (1 + distances), out=novelty, where=models == models[best])
