"""Finds images that are the same or nearly so, also when recompressed, resized, flipped or turned.

Two copies have thumbnails that correlate. So do any two frames of a plain field, because a lens darkens the
corners of both. The likeness must therefore also hold once that shading is removed, or in the keypoints.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from uavseg.data.overlap.fingerprints import OVERVIEW, THUMBNAIL_SIDE
from uavseg.data.overlap.matching import MIN_INLIERS, alike_keypoints

MIN_CORRELATION = 0.98
MIN_DETAIL_CORRELATION = 0.9
MIN_CONTRAST = 2.0
"""Below this standard deviation an image is blank, and looks like any other blank one."""
SYMMETRIES = list(product((False, True), (1, -1), (1, -1)))
"""Whether an image is transposed, and then the directions of its rows and of its columns."""

_BANDS = 5
_BAND_BITS = 12
_NEIGHBOURS_PER_BUCKET = 16
_X, _Y = np.mgrid[-1 : 1 : THUMBNAIL_SIDE * 1j, -1 : 1 : THUMBNAIL_SIDE * 1j].reshape(2, -1)
_SHADING = np.linalg.qr(np.polynomial.polynomial.polyvander2d(_X, _Y, (4, 4)))[0]


class Duplicate(NamedTuple):
    """The second image becomes the first under this one of the SYMMETRIES."""

    first: int
    second: int
    symmetry: int = 0


def find_duplicates(image_digests: Sequence[str], overviews: np.ndarray) -> list[Duplicate]:
    """Return the pairs of copies, the earlier first.

    An image is compared only with those that share a band of its perceptual hash, so time grows linearly.
    """
    pairs = []
    first_with_digest: dict[str, int] = {}
    buckets: dict[tuple[int, int], deque[int]] = defaultdict(lambda: deque(maxlen=_NEIGHBOURS_PER_BUCKET))
    for position, (digest, overview) in enumerate(zip(image_digests, overviews, strict=True)):
        first = first_with_digest.setdefault(digest, position)
        if first != position:
            pairs.append(Duplicate(first, position))
            continue
        hashes = _hash_bands(_poses(overview["thumbnail"]))
        others = sorted({other for bands in hashes for key in enumerate(bands) for other in buckets[key]})
        for row, symmetry in _find_copies(overview, overviews[others]).items():
            pairs.append(Duplicate(others[row], position, symmetry))
        for key in enumerate(hashes[0]):
            buckets[key].append(position)
    return pairs


def has_duplicate(overview: np.void, others: Sequence[np.void]) -> bool:
    """Return whether an image is the same as one of `others`, or nearly so."""
    stacked = np.array(others, OVERVIEW)
    return bool((stacked == overview).any() or _find_copies(overview, stacked))


def _find_copies(overview: np.void, others: np.ndarray) -> dict[int, int]:
    """Return the positions of the `others` that are copies of an image, each with its symmetry."""
    poses = _poses(overview["thumbnail"]).reshape(len(SYMMETRIES), -1)
    thumbnails = others["thumbnail"].reshape(-1, THUMBNAIL_SIDE**2)
    likeness = _normalise(thumbnails) @ _normalise(poses).T
    copies = {}
    for row in np.flatnonzero(likeness.max(axis=1) >= MIN_CORRELATION).tolist():
        detail = _detail(poses) @ _detail(thumbnails[row])
        if detail.max() >= MIN_DETAIL_CORRELATION:
            copies[row] = int(detail.argmax())
        elif _keypoints_agree(overview, others[row]):
            copies[row] = 0
    return copies


def _keypoints_agree(overview: np.void, other: np.void) -> bool:
    fewest = min(overview["count"], other["count"])
    if fewest < MIN_INLIERS:
        return False
    ours, theirs = alike_keypoints(overview, other)
    distances = abs(overview["points"][ours].astype(int) - other["points"][theirs]).max(axis=1)
    return bool((distances <= 8).sum() >= max(MIN_INLIERS, fewest / 4))


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """Take out the smooth shading. What is left is amplified, since it counts as blank only near rounding."""
    return _normalise(3 * (thumbnails - thumbnails @ _SHADING @ _SHADING.T))


def _normalise(thumbnails: np.ndarray) -> np.ndarray:
    """Scale flat thumbnails so that the dot product of two is their correlation, or less if one is blank."""
    centred = thumbnails - thumbnails.mean(axis=-1, keepdims=True)
    contrast = np.maximum(centred.std(axis=-1, keepdims=True), MIN_CONTRAST)
    return np.asarray(centred / (contrast * THUMBNAIL_SIDE))


def _poses(grey: np.ndarray) -> np.ndarray:
    return np.array([(grey.T if turned else grey)[::y, ::x] for turned, y, x in SYMMETRIES], np.float32)


def _hash_bands(poses: np.ndarray) -> list[list[int]]:
    waves = np.array([cv2.dct(pose)[:8, :8].ravel()[1 : 1 + _BANDS * _BAND_BITS] for pose in poses])
    return list(((waves > 0).reshape(-1, _BANDS, _BAND_BITS) @ (1 << np.arange(_BAND_BITS))).tolist())
