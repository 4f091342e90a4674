"""Overviews of a sample, so that a crop of shrunk imagery costs what a crop at full size does.

An overview has a half, a quarter, an eighth and so on of the sample's width and height. All of a sample's
overviews are made together when the first is needed. They lie one below the other in one pixel file, which
the pixel cache keeps.
"""

import math
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from uavseg.data import pixel_cache
from uavseg.data.dataset import Dataset, Sample
from uavseg.data.pixels import TILE, pixel_writer, read_pixels
from uavseg.imaging.rasters import writing
from uavseg.imaging.resampling import resize_pixels
from uavseg.imaging.types import Box


def _last_level(sample: Sample) -> int:
    """An overview that is smaller than a tile would be no quicker to read."""
    return max(0, math.floor(math.log2(max(sample.width, sample.height) / TILE)))


def level_for(sample: Sample, factor: float) -> int:
    """Return how often a sample can be halved and keep the detail that resizing it by `factor` keeps."""
    return min(max(0, math.floor(-math.log2(factor))), _last_level(sample))


def level_size(sample: Sample, level: int) -> tuple[int, int]:
    """Return the width and height of a sample that is halved `level` times."""
    return max(1, round(sample.width / 2**level)), max(1, round(sample.height / 2**level))


def _top(sample: Sample, level: int) -> int:
    """The row of the file at which a level starts. No tile holds two levels."""
    heights = [level_size(sample, above)[1] for above in range(1, level)]
    return TILE * sum(math.ceil(height / TILE) for height in heights)


def _write(dataset: Dataset, sample: Sample, path: Path) -> None:
    pixels, labels = dataset.read(sample)
    last = _last_level(sample)
    width = level_size(sample, 1)[0]
    height = _top(sample, last + 1)
    with writing(path), pixel_writer(path, width, height, pixels.shape[2], pixels.dtype) as write:
        for level in range(1, last + 1):
            size = level_size(sample, level)
            pixels = resize_pixels(pixels, *size)
            # Halving the labels again and again would shift them.
            write(
                pixels, cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT), _top(sample, level)
            )


def read_level(dataset: Dataset, sample: Sample, level: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and class indices of `box` in the sample that is halved `level` times."""
    if level == 0:
        return dataset.read(sample, box)
    left, top, width, height = box
    content = sample.model_dump(include={"file", "image_digest", "class_pixels", "width", "height", "part"})
    key = [content, [band.model_dump() for band in dataset.bands], dataset.blanks_held_out]
    reader = partial(read_pixels, box=(left, _top(sample, level) + top, width, height))
    return pixel_cache.read_derived(key, partial(_write, dataset, sample), reader)
