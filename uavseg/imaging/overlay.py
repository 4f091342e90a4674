"""Pictures of imagery with its classes, and the classes' pixel counts."""

from collections.abc import Sequence
from itertools import compress

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass, colours_by_index, indices_by_id

THUMBNAIL_SIDE = 480
_PIXELS_AT_ONCE = 2**20


def thumbnail(pixels: np.ndarray, side: int = THUMBNAIL_SIDE) -> np.ndarray:
    """Return an RGB image, or a map of class indices, reduced so that it is at most `side` long."""
    height, width = pixels.shape[:2]
    if (shrink := side / max(height, width)) >= 1:
        return pixels
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    method = cv2.INTER_AREA if pixels.ndim == 3 else cv2.INTER_NEAREST_EXACT
    return cv2.resize(pixels, size, interpolation=method)


def _strips(plane: np.ndarray) -> list[slice]:
    step = max(1, _PIXELS_AT_ONCE // plane.shape[1])
    return [np.s_[top : top + step] for top in range(0, len(plane), step)]


def overlay(rgb: np.ndarray, indices: np.ndarray, classes: Sequence[LabelClass]) -> np.ndarray:
    """Return the image tinted by each pixel's class index. Ignored pixels stay as they are."""
    tinted = np.empty(rgb.shape, np.uint8)
    colours = colours_by_index(classes)[:, None]
    for rows in _strips(indices):
        # Over grey, a tint keeps the hue of its class.
        grey = cv2.cvtColor(cv2.cvtColor(rgb[rows], cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        tint = cv2.applyColorMap(indices[rows], colours)
        cv2.addWeighted(grey, 0.4, tint, 0.6, 0, tinted[rows])
        cv2.copyTo(rgb[rows], (indices[rows] == IGNORE).view(np.uint8), tinted[rows])
    return tinted


def overlay_mask(rgb: np.ndarray, ids: np.ndarray, classes: Sequence[LabelClass]) -> np.ndarray:
    """Return the `overlay` of a mask, which holds class ids, with a legend of the classes in it."""
    tinted = overlay(rgb, cv2.LUT(ids, indices_by_id(classes)), classes)
    _draw_legend(tinted, list(compress(classes, count_class_pixels(ids, classes))))
    return tinted


def _draw_legend(picture: np.ndarray, classes: Sequence[LabelClass]) -> None:
    """Draw in the bottom left corner, unless that would hide over a quarter of the picture's height."""
    height, width = picture.shape[:2]
    size = max(11, min(height, width) // 60)
    font, thickness, gap = cv2.FONT_HERSHEY_SIMPLEX, 1 + size // 30, size // 2
    scale, line = cv2.getFontScaleFromHeight(font, size, thickness), size + gap
    places: list[tuple[int, int]] = []
    left, top, right = gap, gap, 0
    for label in classes:
        length = line + cv2.getTextSize(label.name, font, scale, thickness)[0][0] + size
        if places and left + length > width:
            left, top = gap, top + line
        places.append((left, top))
        left, right = left + length, max(right, left + length)
    if top + line > height / 4:
        return
    legend = picture[-top - line :, :right]
    legend[:] = 255
    for label, (left, top) in zip(classes, places, strict=True):
        swatch = overlay(np.full((1, 1, 3), 128, np.uint8), np.zeros((1, 1), np.uint8), [label])
        legend[top : top + size, left : left + size] = swatch
        cv2.putText(legend, label.name, (left + line, top + size - 1), font, scale, 0, thickness, cv2.LINE_AA)


def count_class_pixels(ids: np.ndarray, classes: Sequence[LabelClass]) -> np.ndarray:
    """Return how many pixels of a mask each class has."""
    # OpenCV counts in float32, which is exact for a strip and not for a whole photo.
    counts = [cv2.calcHist([ids[rows]], [0], None, [256], [0, 256]) for rows in _strips(ids)]
    return np.sum(counts, axis=0, dtype=np.int64).ravel()[[label.id for label in classes]]
