"""Reading crops of a dataset's samples, for training and for the CSN paper's test protocol."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.augmentation import Augmenter
from uavseg.data.dataset import Dataset, Sample
from uavseg.data.overviews import level_for, level_size, read_level
from uavseg.imaging.resampling import pad_pixels, resize_pixels

Crop = tuple[np.ndarray, np.ndarray]
"""Pixels and their class indices."""


def filling_a_crop(dataset: Dataset, sample: Sample, size: int, scale: Sequence[float]) -> Sample:
    """Return a sample with as much of its surroundings as a crop shows."""
    return dataset.with_context(sample, size / np.array(scale) / dataset.ground_factors(sample))


def read_crop(
    dataset: Dataset, sample: Sample, size: int, scale: Sequence[float], place: Sequence[float]
) -> Crop:
    """Read a square crop of the rescaled sample. `place` runs from (0, 0), top left, to (1, 1)."""
    scale = (dataset.ground_factors(sample) * scale).tolist()
    level = level_for(sample, max(scale))
    sides = np.array(level_size(sample, level))
    factors = np.array(scale) * (np.array([sample.width, sample.height]) / sides)
    window = np.round(size / factors).clip(1, sides).astype(int)
    corner = np.round(np.array(place) * (sides - window)).astype(int)
    pixels, labels = read_level(dataset, sample, level, (*corner.tolist(), *window.tolist()))
    # A side that is too short for the crop is not stretched to fill it.
    shrunk = np.round(window * factors).clip(1, size).astype(int)
    target = np.where(window < sides, size, shrunk).tolist()
    pixels = resize_pixels(pixels, *target)
    labels = cv2.resize(labels, target, interpolation=cv2.INTER_NEAREST_EXACT)
    # Mirrored pixels keep BatchNorm and global pooling true to the imagery, where black would not.
    padding = 0, size - target[1], 0, size - target[0]
    return (
        pad_pixels(pixels, size, size),
        cv2.copyMakeBorder(labels, *padding, cv2.BORDER_CONSTANT, value=IGNORE),
    )


def distorted_crops(
    dataset: Dataset, samples: Sequence[Sample], count: int
) -> Iterator[tuple[Sample, np.ndarray, np.ndarray]]:
    """Yield the CSN paper's test set: fixed, distorted crops of half an image's width and height."""
    distort = Augmenter("distortion")
    for index in range(count):
        rng = np.random.default_rng(index)
        sample = samples[index % len(samples)]
        # A margin around the crop gives the rotation real pixels to turn in.
        width, height = math.ceil(sample.width * 0.75), math.ceil(sample.height * 0.75)
        left, top = rng.integers([sample.width - width + 1, sample.height - height + 1]).tolist()
        pixels, labels = distort(*dataset.read(sample, (left, top, width, height)), rng)
        centre = np.s_[height // 6 : height - height // 6, width // 6 : width - width // 6]
        yield sample, np.ascontiguousarray(pixels[centre]), labels[centre]
