"""Finds images that are the same or nearly so, also when recompressed, resized, flipped or turned."""

import base64
from collections import defaultdict, deque
from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.union_find import UnionFind

SIDE = 16
MIN_CORRELATION = 0.98
MIN_CONTRAST = 2.0
"""Below this standard deviation an image is blank, and looks like any other blank one."""
_BANDS, _BAND_BITS = 5, 12
_NEIGHBOURS_PER_BUCKET = 16


def signature(rgb: np.ndarray) -> str:
    """A tiny grey copy, as text."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    return base64.b64encode(cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA).tobytes()).decode()


def find_duplicates(image_digests: Sequence[str], signatures: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of positions, the earlier first.

    An image is compared only with those that share a band of its perceptual hash, so time grows linearly.
    """
    pairs = []
    first_with_digest: dict[str, int] = {}
    buckets: dict[tuple[int, int], deque[int]] = defaultdict(lambda: deque(maxlen=_NEIGHBOURS_PER_BUCKET))
    vectors = np.zeros((len(signatures), SIDE * SIDE), np.float32)
    for position, (digest, text) in enumerate(zip(image_digests, signatures, strict=True)):
        if (first := first_with_digest.setdefault(digest, position)) != position:
            pairs.append((first, position))
            continue
        grey = np.frombuffer(base64.b64decode(text), np.uint8).reshape(SIDE, SIDE).astype(np.float32)
        if (contrast := grey.std()) < MIN_CONTRAST:
            continue
        unit = (grey - grey.mean()) / (contrast * SIDE)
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


def clusters(count: int, links: Sequence[tuple[int, int]]) -> list[int]:
    """For each position, the smallest position that a chain of links joins it to."""
    sets = UnionFind(links)
    return [sets.find(position) for position in range(count)]


def _hash_bands(poses: np.ndarray) -> list[list[int]]:
    waves = np.array([cv2.dct(pose)[:8, :8].ravel()[1 : 1 + _BANDS * _BAND_BITS] for pose in poses])
    return list(((waves > 0).reshape(-1, _BANDS, _BAND_BITS) @ (1 << np.arange(_BAND_BITS))).tolist())
