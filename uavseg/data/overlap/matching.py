"""Image matching: which photos show the same ground, and how one lies on the other.

Keypoints with like descriptors vote for pairs of images. Only an image's few best pairs are then verified
with RANSAC, so time grows linearly with the number of images.

Points are complex numbers. An image is centred on 0 and has the area 1.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from uavseg.data.overlap.fingerprints import DESCRIPTOR_BYTES, KEYPOINTS, THUMBNAIL_SIDE
from uavseg.resources import cpu_budget
from uavseg.union_find import label_components

MIN_INLIERS = 8
_CORRELATION_BY_INLIERS = (8, 16, 40), (0.9, 0.8, 0.4)
_ENOUGH_LINKS = 4
_MIN_VOTES = 2
_CANDIDATES = (2, 4, 3)
"""How many more of each image's best pairs are verified in each round."""
_SORTED_NEIGHBOURS, _VOTES_PER_PASS = 3, 32
_VOTING_BITS, _MATCHING_BITS = 14, 21
"""By how many bits two descriptors may differ."""
_MAX_SCALE = 2.5
_MIN_OVERLAP = 0.18
"""Smaller overlaps are found through chains of matches, which is safer."""
_RANSAC_TOLERANCE = 0.025
_FAR_IN_SEQUENCE = 16


class Match(NamedTuple):
    """The point `z` of the second image is the point `rotation * z + shift` of the first."""

    first: int
    second: int
    rotation: complex
    """Its length is the change of scale."""
    shift: complex


def match_images(fingerprints: np.ndarray) -> list[Match]:
    """Matches that connect the images which overlap. Not every overlapping pair is among them."""

    def verify(pairs: list[tuple[int, int]]) -> list[Match]:
        return [match for first, second in pairs if (match := _verify(fingerprints, first, second))]

    pairs, votes = _vote(fingerprints)
    pairs, votes = pairs[votes >= _MIN_VOTES], votes[votes >= _MIN_VOTES]
    matches: list[Match] = []
    links: dict[int, set[int]] = defaultdict(set)
    labels = np.arange(len(fingerprints))
    with ThreadPoolExecutor(threads := cpu_budget()) as pool:
        for round_number, count in enumerate(_CANDIDATES):
            best = _best_pairs(pairs, votes, count)
            wanted = [
                (first, second)
                for first, second in pairs[best].tolist()
                if labels[first] != labels[second] or not _is_redundant(links, first, second)
            ]
            for batch in pool.map(verify, (wanted[start::threads] for start in range(threads))):
                matches += batch
                for first, second, *_ in batch:
                    links[first].add(second)
                    links[second].add(first)
            labels = label_components(len(fingerprints), (match[:2] for match in matches))
            if round_number:  # What is left can still connect images that lie wholly apart.
                best |= labels[pairs[:, 0]] == labels[pairs[:, 1]]
            pairs, votes = pairs[~best], votes[~best]
    return sorted(matches, key=lambda match: match[:2])


def _is_redundant(links: dict[int, set[int]], first: int, second: int) -> bool:
    """Whether both images are well placed already, or a chain of up to three matches joins them."""
    if min(len(links[first]), len(links[second])) >= _ENOUGH_LINKS:
        return True
    return any(not links[second].isdisjoint(links[near]) for near in (first, *links[first]))


def half_edges(aspect: np.ndarray) -> np.ndarray:
    """Half of each image's top edge and half of its left edge, along the last axis."""
    width = np.sqrt(aspect)
    return np.stack([width / 2, 0.5j / width], axis=-1)


def _best_pairs(pairs: np.ndarray, votes: np.ndarray, count: int) -> np.ndarray:
    """Flag each image's `count` best pairs with images near in the sequence, and as many with far ones.

    Frames of one video would otherwise crowd out another strip or flight over the same ground.
    """
    ballots = 2 * pairs + (pairs[:, 1:] - pairs[:, :1] > _FAR_IN_SEQUENCE)
    order = np.lexsort((-votes.repeat(2), ballots.ravel()))
    ranked = ballots.ravel()[order]
    rank = np.arange(len(order)) - np.searchsorted(ranked, ranked)
    return np.bincount(order[rank < count] // 2, minlength=len(pairs)) > 0


def _vote(fingerprints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of images, and how many like descriptors each has. Sorting brings like descriptors together."""
    in_use = np.arange(KEYPOINTS) < fingerprints["count"][:, None]
    images = np.nonzero(in_use)[0].astype(np.int32)
    halves = fingerprints["descriptors"][in_use].view("<u2")
    words, total = halves.view("<u4").T.copy(), len(fingerprints)
    found = []
    for start in range(parts := DESCRIPTOR_BYTES // 2):
        key = (
            halves[:, start].astype(np.uint64) << 48 | halves[:, (start + 1) % parts].astype(np.uint64) << 32
        )
        order = np.sort(key | np.arange(len(key), dtype=np.uint64)).astype(np.uint32)
        ordered, owners = words[:, order], images[order]
        for step in range(1, _SORTED_NEIGHBOURS + 1):
            distance = np.bitwise_count(ordered[:, step:] ^ ordered[:, :-step]).sum(axis=0, dtype=np.uint8)
            alike = np.flatnonzero((distance <= _VOTING_BITS) & (owners[step:] != owners[:-step]))
            low, high = np.sort([owners[alike], owners[alike + step]], axis=0)
            # Images with votes to spare keep only some, which bounds the memory.
            received = np.bincount(np.concatenate([low, high]), minlength=total)
            kept = alike % (1 + np.minimum(received[low], received[high]) // _VOTES_PER_PASS) == 0
            found.append(low[kept].astype(np.int64) * total + high[kept])
    codes, votes = np.unique(np.concatenate(found), return_counts=True)
    return np.stack(np.divmod(codes, total), axis=1), votes


def _verify(fingerprints: np.ndarray, first: int, second: int) -> Match | None:
    (points, descriptors), (their_points, theirs) = (_keypoints(fingerprints[at]) for at in (first, second))
    distances, nearest = cv2.batchDistance(
        descriptors, theirs, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1, crosscheck=True
    )
    alike = distances[:, 0] <= _MATCHING_BITS
    source, target = their_points[nearest[alike, 0].astype(int)], points[alike]
    # A timestamp or logo stays where it is in the frame, and can outvote the ground.
    has_moved = abs(source - target) > _RANSAC_TOLERANCE
    for kept in (has_moved, ~has_moved):
        if (fit := _fit(source[kept], target[kept])) is None:
            continue
        rotation, shift, inliers = fit
        match = Match(first, second, rotation, shift)
        # Few keypoints can agree by chance, and many leave room for another season's colours.
        needed = np.interp(len(inliers), *_CORRELATION_BY_INLIERS) if kept is has_moved else 0.85
        is_spread = _is_spread(inliers, points, rotation * their_points + shift)
        if is_spread and _correlation(fingerprints, match) >= needed:
            return match
    return None


def _fit(source: np.ndarray, target: np.ndarray) -> tuple[complex, complex, np.ndarray] | None:
    """The rotation and shift that take most `source` points to their `target`, and those targets."""
    if len(source) < MIN_INLIERS:
        return None
    before, after = (each.view(np.float32).reshape(-1, 2) for each in (source, target))
    fit, inliers = cv2.estimateAffinePartial2D(
        before, after, ransacReprojThreshold=_RANSAC_TOLERANCE, maxIters=300
    )
    if fit is None or inliers.sum() < MIN_INLIERS or not 1 / _MAX_SCALE < np.hypot(*fit[:, 0]) < _MAX_SCALE:
        return None
    return complex(*fit[:, 0]), complex(*fit[:, 2]), target[inliers[:, 0] > 0]


def _is_spread(inliers: np.ndarray, points: np.ndarray, their_points: np.ndarray) -> bool:
    """Whether the inliers are spread over the overlap. A logo or a marker matches in one spot only."""
    agreeing, ours, theirs = (set(np.round(each * 8).tolist()) for each in (inliers, points, their_points))
    return len(agreeing) >= max(4, len(ours & theirs) / 4)


def _correlation(fingerprints: np.ndarray, match: Match) -> float:
    """How alike the two thumbnails are where the match lays one on the other."""
    pair = fingerprints[[match.first, match.second]]
    (across, down), (their_across, their_down) = half_edges(pair["aspect"])
    steps = (np.arange(THUMBNAIL_SIDE) + 0.5) * 2 / THUMBNAIL_SIDE - 1
    points = (steps * across + steps[:, None] * down - match.shift) / match.rotation
    grid = np.stack([points.real / their_across.real, points.imag / their_down.imag], axis=2)
    if (inside := abs(grid).max(axis=2) < 1).mean() < _MIN_OVERLAP:
        return 0
    pixels = ((grid + 1) * THUMBNAIL_SIDE / 2 - 0.5).astype(np.float32)
    warped = cv2.remap(pair["thumbnail"][1], pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    ours, theirs = (grey[inside] - grey[inside].mean() for grey in (pair["thumbnail"][0], warped))
    return float(ours @ theirs / max(1, np.linalg.norm(ours) * np.linalg.norm(theirs)))


def _keypoints(fingerprint: np.void) -> tuple[np.ndarray, np.ndarray]:
    count = fingerprint["count"]
    points = ((fingerprint["points"][:count] + 0.5) / 128 - 1) @ half_edges(fingerprint["aspect"])
    return points.astype(np.complex64), fingerprint["descriptors"][:count]
