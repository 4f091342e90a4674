"""Running a model over the images of a split."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass, name_key
from uavseg.data.dataset import Dataset, Sample
from uavseg.errors import UserError
from uavseg.evaluation.metrics import confusion_matrix
from uavseg.evaluation.protocols import Protocol, erode_borders, indices_of
from uavseg.inference.segmenter import Segmenter
from uavseg.progress import track


@dataclass(frozen=True)
class ScoredImage:
    """An image with its true and predicted class indices, and their confusion matrix."""

    name: str
    rgb: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    matrix: np.ndarray
    seconds: float


def _label_lookup(dataset: Dataset, classes: Sequence[LabelClass], protocol: Protocol) -> np.ndarray:
    """Return a 256-entry table from the dataset's class indices to the model's, matched by name."""
    known = {name_key(label.name): index for index, label in enumerate(classes)}
    skipped = indices_of(protocol.ignored, dataset.manifest.classes)
    lookup = np.full(256, IGNORE, np.uint8)
    for index, label in enumerate(dataset.manifest.classes):
        if index in skipped:
            continue
        if name_key(label.name) not in known:
            raise UserError(
                f"{dataset.folder} has the class '{label.name}', and the model knows only: "
                f"{', '.join(c.name for c in classes)}. Rename it in the class table, or ingest with "
                "--set ignore=NAME."
            )
        lookup[index] = known[name_key(label.name)]
    return lookup


def _test_images(
    dataset: Dataset, samples: Sequence[Sample], protocol: Protocol
) -> Iterator[tuple[Sample, np.ndarray, np.ndarray]]:
    if protocol.distorted_crops:
        from uavseg.data.crops import distorted_crops

        return distorted_crops(dataset, samples, protocol.distorted_crops)
    return ((sample, *dataset.read(sample)) for sample in samples)


def scored_images(
    segmenter: Segmenter, dataset: Dataset, split: str, protocol: Protocol
) -> Iterator[ScoredImage]:
    """Segment each image of the split at full resolution, and compare it with its labels."""
    info, manifest, samples = segmenter.info, dataset.manifest, dataset.split(split)
    protocol.check(manifest.classes)
    lookup = _label_lookup(dataset, info.classes, protocol)
    dataset.require_white_level(info.normalisation.white_level)
    dataset.prefetch(split)
    segmenter.warm_up()
    count, any_pixel = protocol.distorted_crops or len(samples), False
    for sample, rgb, labels in track(_test_images(dataset, samples, protocol), "Evaluating", count):
        started = time.perf_counter()
        predicted = segmenter.class_indices(rgb, metres_per_pixel=sample.metres_per_pixel)
        seconds = time.perf_counter() - started
        truth = cv2.LUT(erode_borders(labels, protocol.erosion) if protocol.erosion else labels, lookup)
        matrix = confusion_matrix(truth, predicted, len(info.classes))
        any_pixel |= bool(matrix.any())
        yield ScoredImage(sample.name, rgb, truth, predicted, matrix, seconds)
    if not any_pixel:
        raise UserError(f"The '{split}' split of {dataset.folder} has no pixel to score. Choose another.")
