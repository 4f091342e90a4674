"""Comparing models on the same images, in accuracy and in speed."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uavseg.data.dataset import Dataset, Sample
from uavseg.evaluation.intervals import gain_interval, score_places
from uavseg.evaluation.metrics import Interval, Scores
from uavseg.evaluation.protocols import Protocol
from uavseg.evaluation.scoring import score_samples
from uavseg.inference.segmenter import Segmenter

TIMED_ROUNDS = 3
TIMED_SIDE = 1024


class ModelComparison(NamedTuple):
    """Each model's scores and speed, and the interval of the first model's gain in mIoU over the second."""

    scores: list[Scores]
    present_class_scores: list[Scores]
    """The scores averaged over the classes present in the labels. The gain is measured on these: otherwise
    a model would gain by never predicting a class that the images happen to lack."""
    seconds_per_megapixel: list[float]
    images: int
    gain_interval: Interval | None


def compare_models(
    segmenters: Sequence[Segmenter], dataset: Dataset, samples: Sequence[Sample], protocol: Protocol
) -> ModelComparison:
    """Score and time one or two models on the same samples."""
    protocol = protocol.skipping_void(dataset.manifest.classes, *(each.info.classes for each in segmenters))
    results = [score_samples(segmenter, dataset, samples, protocol) for segmenter in segmenters]
    unscored = [
        [index for index, row in enumerate(result.scores.per_class) if not (row.in_mean and row.pixels)]
        for result in results
    ]
    present = [
        score_places(
            result.place_counts,
            [row.name for row in result.scores.per_class],
            skipped,
            result.scores.place_kind,
        )
        for result, skipped in zip(results, unscored, strict=True)
    ]
    largest = max(samples, key=lambda sample: sample.width * sample.height)
    return ModelComparison(
        [result.scores for result in results],
        present,
        _seconds_per_megapixel(segmenters, dataset, largest),
        results[0].images,
        gain_interval([result.place_counts for result in results], unscored) if len(results) == 2 else None,
    )


def _seconds_per_megapixel(segmenters: Sequence[Segmenter], dataset: Dataset, sample: Sample) -> list[float]:
    """Time the models on one sample. They take turns, so that other load on the machine favours none."""
    box = 0, 0, min(sample.width, TIMED_SIDE), min(sample.height, TIMED_SIDE)

    def seconds(segmenter: Segmenter) -> float:
        pixels, _ = dataset.with_bands(segmenter.info.bands).read(sample, box)
        started = time.perf_counter()
        segmenter.class_indices(
            pixels, metres_per_pixel=sample.metres_per_pixel, pixel_aspect=sample.pixel_aspect
        )
        return time.perf_counter() - started

    best = np.min([[seconds(segmenter) for segmenter in segmenters] for _ in range(TIMED_ROUNDS)], axis=0)
    return list((best * 1e6 / (box[2] * box[3])).tolist())
