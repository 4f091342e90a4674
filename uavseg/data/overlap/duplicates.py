"""Finds images that are the same or nearly so, also when recompressed, resized, flipped or turned."""

from collections import defaultdict, deque
from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.data.overlap.fingerprints import THUMBNAIL_SIDE

MIN_CORRELATION = 0.98
MIN_CONTRAST = 2.0
"""Below this standard deviation an image is blank, and looks like any other blank one."""
_BANDS, _BAND_BITS = 5, 12
_NEIGHBOURS_PER_BUCKET = 16


def find_duplicates(image_digests: Sequence[str], fingerprints: np.ndarray) -> list[tuple[int, int]]:
    """Return pairs of positions, the earlier first.

    An image is compared only with those that share a band of its perceptual hash, so time grows linearly.
    """
    pairs = []
    first_with_digest: dict[str, int] = {}
    buckets: dict[tuple[int, int], deque[int]] = defaultdict(lambda: deque(maxlen=_NEIGHBOURS_PER_BUCKET))
    vectors = np.zeros((len(fingerprints), THUMBNAIL_SIDE**2), np.float32)
    for position, (digest, grey) in enumerate(zip(image_digests, fingerprints["thumbnail"], strict=True)):
        if (first := first_with_digest.setdefault(digest, position)) != position:
            pairs.append((first, position))
            continue
        if grey.std() < MIN_CONTRAST:
            continue
        poses = _poses(unit := _normalise(grey))
        hashes = _hash_bands(poses)
        others = sorted(
            {other for bands in hashes for key in enumerate(bands) for other in buckets.get(key, ())}
        )
        likeness = (vectors[others] @ poses.reshape(len(poses), -1).T).max(axis=1)
        pairs += [(others[place], position) for place in np.flatnonzero(likeness >= MIN_CORRELATION)]
        vectors[position] = unit.ravel()
        for key in enumerate(hashes[0]):
            buckets[key].append(position)
    return pairs


def has_duplicate(thumbnail: np.ndarray, others: np.ndarray) -> bool:
    """Return whether a grey thumbnail is the same as one of `others`, or nearly so."""
    if not len(others):
        return False
    likeness = np.einsum("nyx,pyx->np", _normalise(others), _poses(_normalise(thumbnail)))
    return bool(likeness.max() >= MIN_CORRELATION or (others == thumbnail).all(axis=(1, 2)).any())


def _normalise(thumbnails: np.ndarray) -> np.ndarray:
    """Scale thumbnails so that the dot product of two is their correlation, or less if one is blank."""
    centred = thumbnails - thumbnails.mean(axis=(-2, -1), keepdims=True)
    contrast = np.maximum(centred.std(axis=(-2, -1), keepdims=True), MIN_CONTRAST)
    return np.asarray(centred / (contrast * THUMBNAIL_SIDE), np.float32)


def _poses(grey: np.ndarray) -> np.ndarray:
    return np.array([pose[::y, ::x] for pose in (grey, grey.T) for y in (1, -1) for x in (1, -1)])


def _hash_bands(poses: np.ndarray) -> list[list[int]]:
    waves = np.array([cv2.dct(pose)[:8, :8].ravel()[1 : 1 + _BANDS * _BAND_BITS] for pose in poses])
    return list(((waves > 0).reshape(-1, _BANDS, _BAND_BITS) @ (1 << np.arange(_BAND_BITS))).tolist())
