"""Image matching: which images show the same ground, and how one lies on the other.

Keypoints with like descriptors vote for pairs of images. Only an image's few best pairs are then verified
with RANSAC, so time grows linearly with the number of images. A crop is found by its landmarks, which all
vote for the same shift into the larger image.

Points are complex numbers. An image is centred on 0 and has the area 1.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from uavseg.data.overlap.fingerprints import DESCRIPTOR_BYTES, KEYPOINTS, THUMBNAIL_SIDE
from uavseg.resources import cpu_budget
from uavseg.union_find import label_components

MIN_INLIERS = 8
_CORRELATION_BY_INLIERS = (8, 16, 40), (0.9, 0.8, 0.4)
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
_FAR_IN_SEQUENCE = 4
_LANDMARK_BITS = 10
_MIN_LANDMARKS = 4
_LANDMARK_SHARE = 0.05


class Match(NamedTuple):
    """The point `z` of the second image is the point `rotation * z + shift` of the first."""

    first: int
    second: int
    rotation: complex
    """Its length is the change of scale."""
    shift: complex


def match_images(overviews: np.ndarray) -> list[Match]:
    """Return matches that connect the images which overlap. Not every overlapping pair is among them."""
    pairs, votes = _vote(overviews)
    pairs = pairs[votes >= _MIN_VOTES]
    votes = votes[votes >= _MIN_VOTES]
    matches: list[Match] = []
    with ThreadPoolExecutor(cpu_budget()) as pool:
        for count in _CANDIDATES:
            best = _best_pairs(pairs, votes, count)
            matches += filter(None, pool.map(partial(_verify, overviews), *pairs[best].T.tolist()))
            # Only the pairs that would connect images which still lie apart get another round.
            labels = label_components(len(overviews), (match[:2] for match in matches))
            left = ~best & (labels[pairs[:, 0]] != labels[pairs[:, 1]])
            pairs = pairs[left]
            votes = votes[left]
    return matches


def match_crops(landmarks: Sequence[np.ndarray], sizes: np.ndarray) -> list[Match]:
    """Return matches between images of different sizes that were cut from the same pixels."""
    kinds = np.unique(sizes, axis=0, return_inverse=True)[1]
    if not kinds.any():
        return []
    counts = np.array([len(each) for each in landmarks])
    owners = np.arange(len(sizes)).repeat(counts)
    everything = np.concatenate(landmarks)
    found = []
    for bits in range(0, 64, 8):
        keys = everything["descriptor"] << bits | everything["descriptor"] >> 64 - bits
        order = np.argsort(keys)
        for step in range(1, _SORTED_NEIGHBOURS + 1):
            alike = np.bitwise_count(keys[order[step:]] ^ keys[order[:-step]]) <= _LANDMARK_BITS
            ends = np.sort([order[step:][alike], order[:-step][alike]], axis=0)
            found.append(ends[:, kinds[owners[ends[0]]] != kinds[owners[ends[1]]]])
    ours, theirs = np.unique(np.hstack(found), axis=1)
    shifts = 2 * (everything["point"][ours].astype(int) - everything["point"][theirs])
    ballots = np.column_stack([owners[ours], owners[theirs], (shifts + 4) // 8])
    # Landmarks that lie close together describe the same spot, and have one vote.
    spots = np.unique(np.hstack([ballots, everything["point"][ours] // 16]), axis=0, return_index=True)[1]
    ballots = ballots[spots]
    shifts = shifts[spots]
    _, examples, votes = np.unique(ballots, axis=0, return_index=True, return_counts=True)
    areas = sizes.prod(axis=1)
    matches = {}
    for example, count in zip(examples[votes >= _MIN_LANDMARKS], votes[votes >= _MIN_LANDMARKS], strict=True):
        first, second = ballots[example, :2].tolist()
        shift = shifts[example]
        overlap = (np.minimum(sizes[first], shift + sizes[second]) - np.maximum(shift, 0)).prod()
        expected = overlap * min(counts[first] / areas[first], counts[second] / areas[second])
        # A logo or a repeated pattern agrees in a few spots only.
        if count >= _LANDMARK_SHARE * expected and overlap >= _MIN_OVERLAP * areas[[first, second]].min():
            centre = complex(*shift + (sizes[second] - sizes[first]) / 2) / np.sqrt(areas[first])
            matches[first, second] = Match(first, second, np.sqrt(areas[second] / areas[first]), centre)
    return list(matches.values())


def _half_edges(aspect: np.ndarray) -> np.ndarray:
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


def _vote(overviews: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of images, and how many like descriptors each has. Sorting brings like descriptors together."""
    in_use = np.arange(KEYPOINTS) < overviews["count"][:, None]
    images = np.nonzero(in_use)[0].astype(np.int32)
    halves = overviews["descriptors"][in_use].view("<u2")
    words, total = halves.view("<u4").T.copy(), len(overviews)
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


def alike_keypoints(overview: np.void, other: np.void) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers, in each of two images, of the keypoints that are each other's best match."""
    ours = overview["descriptors"][: overview["count"]]
    theirs = other["descriptors"][: other["count"]]
    distances, nearest = cv2.batchDistance(
        ours, theirs, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1, crosscheck=True
    )
    alike = np.flatnonzero(distances[:, 0] <= _MATCHING_BITS)
    return alike, nearest[alike, 0].astype(int)


def _verify(overviews: np.ndarray, first: int, second: int) -> Match | None:
    points = _points(overviews[first])
    their_points = _points(overviews[second])
    ours, theirs = alike_keypoints(overviews[first], overviews[second])
    source = their_points[theirs]
    target = points[ours]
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
        if is_spread and _correlation(overviews, match) >= needed:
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


def _correlation(overviews: np.ndarray, match: Match) -> float:
    """How alike the two thumbnails are where the match lays one on the other."""
    pair = overviews[[match.first, match.second]]
    (across, down), (their_across, their_down) = _half_edges(pair["aspect"])
    steps = (np.arange(THUMBNAIL_SIDE) + 0.5) * 2 / THUMBNAIL_SIDE - 1
    points = (steps * across + steps[:, None] * down - match.shift) / match.rotation
    grid = np.stack([points.real / their_across.real, points.imag / their_down.imag], axis=2)
    if (inside := abs(grid).max(axis=2) < 1).mean() < _MIN_OVERLAP:
        return 0
    pixels = ((grid + 1) * THUMBNAIL_SIDE / 2 - 0.5).astype(np.float32)
    warped = cv2.remap(pair["thumbnail"][1], pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    ours, theirs = (grey[inside] - grey[inside].mean() for grey in (pair["thumbnail"][0], warped))
    return float(ours @ theirs / max(1, np.linalg.norm(ours) * np.linalg.norm(theirs)))


def _points(overview: np.void) -> np.ndarray:
    points = ((overview["points"][: overview["count"]] + 0.5) / 128 - 1) @ _half_edges(overview["aspect"])
    return np.asarray(points, np.complex64)
