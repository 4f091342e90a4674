"""Pictures of imagery with its classes."""

from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass, colours_by_index

THUMBNAIL_SIDE = 480


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """A small copy of an RGB image, or of a map of class indices."""
    height, width = pixels.shape[:2]
    shrink = min(1.0, THUMBNAIL_SIDE / max(height, width))
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    method = cv2.INTER_AREA if pixels.ndim == 3 else cv2.INTER_NEAREST_EXACT
    return cv2.resize(pixels, size, interpolation=method)


def overlay(rgb: np.ndarray, indices: np.ndarray, classes: Sequence[LabelClass]) -> np.ndarray:
    """The image tinted by class; ignored pixels stay as they are."""
    tinted = cv2.addWeighted(rgb, 0.4, colours_by_index(classes)[indices], 0.6, 0)
    return np.where((indices == IGNORE)[..., None], rgb, tinted)
