"""Reading crops of a dataset's samples, for training and for the CSN paper's test protocol."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.augmentation import Augmenter
from uavseg.data.dataset import Dataset, Sample
from uavseg.imaging.resampling import pad_pixels, resize_pixels

Crop = tuple[np.ndarray, np.ndarray]
"""Pixels and their class indices."""


def read_crop(
    dataset: Dataset, sample: Sample, size: int, scale: Sequence[float], place: Sequence[float]
) -> Crop:
    """Read a square crop of the rescaled sample. `place` runs from (0, 0), top left, to (1, 1)."""
    scale = [factor * dataset.ground_factor(sample) for factor in scale]
    width = min(sample.width, max(1, round(size / scale[0])))
    height = min(sample.height, max(1, round(size / scale[1])))
    left, top = round(place[0] * (sample.width - width)), round(place[1] * (sample.height - height))
    pixels, labels = dataset.read(sample, (left, top, width, height))

    def scaled(length: int, whole: int, factor: float) -> int:
        return size if length < whole else min(size, max(1, round(length * factor)))

    target = scaled(width, sample.width, scale[0]), scaled(height, sample.height, scale[1])
    pixels, labels = (
        resize_pixels(pixels, *target),
        cv2.resize(labels, target, interpolation=cv2.INTER_NEAREST_EXACT),
    )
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
