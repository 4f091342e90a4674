"""Decides whether the labels of EXIF-rotated photos were drawn on them as shown or as stored.

Some annotation tools apply the rotation and some do not, and none records which.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.errors import UserError, format_list
from uavseg.imaging.decode import turn_upright
from uavseg.ingest.convert import Converter, InspectedSample
from uavseg.ingest.labels.label_map import LabelMap
from uavseg.ingest.workers import map_in_threads

MAX_PHOTOS_COMPARED = 64

_SIDE = 384
# Ratios of edge contrast that count as a clear fit: for one photo, and on average over many.
_CLEAR, _CLEAR_ON_AVERAGE = math.log(1.5), math.log(1.1)


def find_labels_to_rotate(
    samples: Sequence[InspectedSample], converter: Converter, label_map: LabelMap, drawn_on: str
) -> set[str]:
    """Return the names of the samples whose labels fit the stored pixels, and must be rotated with them."""
    rotated = [sample for sample in samples if sample.info.orientation != 1]
    if drawn_on != "auto":
        return {sample.item.name for sample in rotated if drawn_on == "stored"}
    by_size = {
        sample.item.name: sample.label_size == sample.info.size
        for sample in rotated
        if sample.label_size and sample.info.size != sample.info.upright_size
    }
    # After a half turn, or on a square photo, labels have the same size either way.
    ambiguous = [sample for sample in rotated if sample.item.name not in by_size]
    stored = bool(ambiguous) and _fit_as_stored(ambiguous, converter, label_map, list(by_size.values()))
    return {sample.item.name for sample in rotated if by_size.get(sample.item.name, stored)}


def _fit_as_stored(
    samples: Sequence[InspectedSample], converter: Converter, label_map: LabelMap, others: Sequence[bool]
) -> bool:
    """Return whether the labels fit as stored, deciding once for all `samples` since one photo can mislead.

    `others` holds the same answer for each photo that its labels' size has settled.
    """
    compared = samples[:: math.ceil(len(samples) / MAX_PHOTOS_COMPARED)]
    results = map_in_threads(lambda each: _compare(each, converter, label_map), compared, "Fitting labels")
    if not (ratios := [result for result in results if isinstance(result, float)]):
        return False
    mean, minority = np.mean(ratios), min(np.mean(np.multiply(ratios, sign) > _CLEAR) for sign in (1, -1))
    if minority < 0.1 and abs(mean) > max(_CLEAR / math.sqrt(len(ratios)), _CLEAR_ON_AVERAGE):
        return bool(mean > 0)
    if minority < 0.1 and len(set(others)) == 1:
        return others[0]
    raise UserError(
        f"The EXIF tags of {format_list([sample.item.name for sample in samples])} rotate them, and their "
        "edges do not show whether all labels were drawn before or after that. Give --set "
        "labels_drawn_on=upright if the labels match the photos as a viewer shows them, or "
        "labels_drawn_on=stored if they look turned."
    )


def _compare(sample: InspectedSample, converter: Converter, label_map: LabelMap) -> float | None:
    """Return the log of how much better the labels fit as stored, or None if the choice changes nothing."""
    with converter.reserve_memory(sample.info):
        rgb = converter.read_image(sample.item).rgb
        upright, stored = (converter.read_labels(sample, label_map, way).indices for way in (False, True))
        stored = turn_upright(stored, sample.info.orientation)
        if np.array_equal(upright, stored):
            return None
        scale = min(1, _SIDE / max(upright.shape))
        size = [max(1, round(side * scale)) for side in upright.shape[::-1]]
        contrast = _gradient(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)).sum(axis=2)
        fits = []
        for labels in (stored, upright):
            edges = _gradient(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)) > 0
            fits.append(1 + contrast[edges].mean() if edges.any() else 1)
    return math.log(fits[0] / fits[1])


def _gradient(pixels: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
