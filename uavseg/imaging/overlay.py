"""Pictures of imagery with its classes, and the classes' pixel counts."""

from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass, colours_by_index, ids_by_index

THUMBNAIL_SIDE = 480
_PIXELS_AT_ONCE = 2**20


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return a small copy of an RGB image, or of a map of class indices."""
    height, width = pixels.shape[:2]
    shrink = min(1.0, THUMBNAIL_SIDE / max(height, width))
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    method = cv2.INTER_AREA if pixels.ndim == 3 else cv2.INTER_NEAREST_EXACT
    return cv2.resize(pixels, size, interpolation=method)


def _strips(plane: np.ndarray) -> list[slice]:
    step = max(1, _PIXELS_AT_ONCE // plane.shape[1])
    return [np.s_[top : top + step] for top in range(0, len(plane), step)]


def overlay(rgb: np.ndarray, indices: np.ndarray, classes: Sequence[LabelClass]) -> np.ndarray:
    """Return the image tinted by each pixel's class index. Ignored pixels stay as they are."""
    tinted, colours = np.empty(rgb.shape, np.uint8), colours_by_index(classes)
    for rows in _strips(indices):
        blend = cv2.addWeighted(rgb[rows], 0.4, colours[indices[rows]], 0.6, 0)
        tinted[rows] = np.where((indices[rows] == IGNORE)[..., None], rgb[rows], blend)
    return tinted


def overlay_mask(rgb: np.ndarray, ids: np.ndarray, classes: Sequence[LabelClass]) -> np.ndarray:
    """Return the `overlay` of a mask, which holds class ids."""
    indices = np.full(256, IGNORE, np.uint8)
    indices[ids_by_index(classes)[: len(classes)]] = range(len(classes))
    return overlay(rgb, cv2.LUT(ids, indices), classes)


def count_class_pixels(ids: np.ndarray, classes: Sequence[LabelClass]) -> np.ndarray:
    """Return how many pixels of a mask each class has."""
    # OpenCV counts in float32, which is exact for a strip and not for a whole photo.
    counts = [cv2.calcHist([ids[rows]], [0], None, [256], [0, 256]) for rows in _strips(ids)]
    return np.sum(counts, axis=0, dtype=np.int64).ravel()[[label.id for label in classes]]
