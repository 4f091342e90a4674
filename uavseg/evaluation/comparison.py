"""Comparing two models on the same images, in accuracy and in speed."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from uavseg.data.dataset import Dataset, Sample
from uavseg.evaluation.metrics import Scores, score
from uavseg.evaluation.protocols import Protocol
from uavseg.evaluation.scoring import scored_images
from uavseg.inference.segmenter import Segmenter

RESAMPLES = 2000
TIMED_ROUNDS = 3
TIMED_SIDE = 1024


@dataclass(frozen=True)
class PerImageScores:
    """A model's scores, with each image's part in them."""

    scores: Scores
    overlaps: np.ndarray
    """Images x (intersection, union) x the classes that count towards the mean."""

    @classmethod
    def of(cls, segmenter: Segmenter, dataset: Dataset, split: str, protocol: Protocol) -> Self:
        classes = segmenter.info.classes
        unscored = protocol.unscored_indices(classes)
        total, overlaps = np.zeros((len(classes), len(classes)), np.int64), []
        for image in scored_images(segmenter, dataset, split, protocol):
            total += image.matrix
            overlaps.append(overlap(image.matrix, unscored))
        return cls(score(total, [label.name for label in classes], unscored), np.array(overlaps))


def overlap(matrix: np.ndarray, unscored: Collection[int]) -> np.ndarray:
    hits = matrix.diagonal()
    return np.delete([hits, matrix.sum(0) + matrix.sum(1) - hits], list(unscored), axis=1)


def _miou(overlaps: np.ndarray) -> float:
    hits, union = overlaps.sum(0)
    return float(np.mean(hits[union > 0] / union[union > 0])) if union.any() else 0.0


def gain_interval(new: np.ndarray, old: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of the gain in mIoU, by a paired bootstrap over the images."""
    random = np.random.default_rng(0)
    draws = (random.integers(len(new), size=len(new)) for _ in range(RESAMPLES))
    low, high = np.quantile([_miou(new[draw]) - _miou(old[draw]) for draw in draws], [0.025, 0.975])
    return float(low), float(high)


def seconds_per_megapixel(segmenters: Sequence[Segmenter], dataset: Dataset, sample: Sample) -> list[float]:
    """Time the models on one sample. They take turns, so that other load on the machine favours none."""
    rgb, _ = dataset.read(sample, (0, 0, min(sample.width, TIMED_SIDE), min(sample.height, TIMED_SIDE)))

    def seconds(segmenter: Segmenter) -> float:
        started = time.perf_counter()
        segmenter.class_indices(rgb, metres_per_pixel=sample.metres_per_pixel)
        return time.perf_counter() - started

    best = np.min([[seconds(segmenter) for segmenter in segmenters] for _ in range(TIMED_ROUNDS)], axis=0)
    return list((best * 1e6 / (rgb.shape[0] * rgb.shape[1])).tolist())
