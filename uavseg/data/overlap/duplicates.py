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
        if (contrast := grey.std()) < MIN_CONTRAST:
            continue
        unit = ((grey - grey.mean()) / (contrast * THUMBNAIL_SIDE)).astype(np.float32)
        poses = np.array([pose[::y, ::x] for pose in (unit, unit.T) for y in (1, -1) for x in (1, -1)])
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


def _hash_bands(poses: np.ndarray) -> list[list[int]]:
    waves = np.array([cv2.dct(pose)[:8, :8].ravel()[1 : 1 + _BANDS * _BAND_BITS] for pose in poses])
    return list(((waves > 0).reshape(-1, _BANDS, _BAND_BITS) @ (1 << np.arange(_BAND_BITS))).tolist())
