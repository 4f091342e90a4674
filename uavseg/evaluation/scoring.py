"""Running a model over the images of a split."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass, name_key
from uavseg.data.dataset import Dataset, Sample, place_kind
from uavseg.errors import UserError
from uavseg.evaluation.intervals import score_places
from uavseg.evaluation.metrics import Scores, class_counts, confusion_matrix
from uavseg.evaluation.protocols import Protocol, erode_borders, indices_of
from uavseg.inference.segmenter import Segmenter
from uavseg.progress import track


@dataclass(frozen=True)
class ScoredImage:
    """An image with its true and predicted class indices, and their confusion matrix."""

    name: str
    pixels: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    matrix: np.ndarray


@dataclass(frozen=True)
class SampleScores:
    """A model's results on some samples."""

    scores: Scores
    matrix: np.ndarray
    place_counts: np.ndarray
    """The `class_counts` of each place that has a scored pixel."""
    images: int
    megapixels_per_second: float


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
    segmenter: Segmenter, dataset: Dataset, samples: Sequence[Sample], protocol: Protocol
) -> Iterator[tuple[Sample, np.ndarray, np.ndarray]]:
    if protocol.distorted_crops:
        from uavseg.data.crops import distorted_crops

        yield from distorted_crops(dataset, samples, protocol.distorted_crops)
        return
    for sample in samples:
        tile_sides = segmenter.info.tiling.size / np.array(segmenter.scale(sample.resolution))
        pixels, labels = dataset.read(dataset.with_context(sample, tile_sides))
        yield sample, pixels, sample.without_buffer(labels)


def score_samples(
    segmenter: Segmenter,
    dataset: Dataset,
    samples: Sequence[Sample],
    protocol: Protocol,
    on_image: Callable[[ScoredImage], None] = lambda image: None,
) -> SampleScores:
    """Segment each sample at full resolution, and compare it with its labels."""
    classes, dataset = segmenter.info.classes, dataset.with_bands(segmenter.info.bands)
    protocol.check(dataset.manifest.classes)
    as_in_dataset = segmenter.info.classes_named_as(dataset.manifest)
    lookup = _label_lookup(dataset, as_in_dataset, protocol)
    dataset.prefetch(samples[0].split)
    segmenter.warm_up()
    count, megapixels, seconds = protocol.distorted_crops or len(samples), 0.0, 0.0
    total = np.zeros((len(classes), len(classes)), np.int64)
    places: dict[str, np.ndarray] = {}
    images = _test_images(segmenter, dataset, samples, protocol)
    for sample, pixels, labels in track(images, "Evaluating", count):
        started = time.perf_counter()
        predicted = segmenter.class_indices(
            pixels, metres_per_pixel=sample.metres_per_pixel, pixel_aspect=sample.pixel_aspect
        )
        megapixels, seconds = megapixels + predicted.size / 1e6, seconds + time.perf_counter() - started
        truth = cv2.LUT(erode_borders(labels, protocol.erosion) if protocol.erosion else labels, lookup)
        matrix = confusion_matrix(truth, predicted, len(classes))
        if matrix.any():
            total += matrix
            places[sample.place] = places.get(sample.place, 0) + class_counts(matrix)
            on_image(ScoredImage(sample.name, pixels, truth, predicted, matrix))
    if not places:
        raise UserError(
            f"The '{samples[0].split}' split of {dataset.folder} has no pixel to score. Choose another."
        )
    counts = np.stack(list(places.values()))
    kind = place_kind(samples)
    names = [label.name for label in classes]
    scores = score_places(counts, names, protocol.unscored_indices(as_in_dataset), kind)
    return SampleScores(scores, total, counts, count, megapixels / seconds)
