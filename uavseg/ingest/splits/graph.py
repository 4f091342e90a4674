"""The graph of which images are copies or neighbours, and the units and places that follow from it."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from uavseg.data.overlap.ground import Ground
from uavseg.data.overlap.layouts import Accuracy
from uavseg.ingest.splits.groups import LARGEST_SHARE, Group
from uavseg.union_find import label_components

_EDGES_PER_IMAGE = 40
_GAP_DISTANCE = 8.0
"""Four sides of an image, so that a patch grows across a gap last."""
_MOSTLY = 0.75


class OverlapGraph:
    """Images, known by their positions, with an edge between two that may not lie in different splits.

    Args:
        ground: Where the images lie.
        groups: Each image's group by name.
        order: The images in the natural order of their names.
        copies: Pairs of images that are copies of each other.
        may_touch: Flags the images that may border another split, since their buffer is kept inside them.
        buffered: False leaves only the edges between images that do overlap.
    """

    def __init__(
        self,
        ground: Ground,
        groups: Sequence[Group],
        order: Sequence[int],
        copies: Sequence[tuple[int, int]],
        may_touch: np.ndarray,
        buffered: bool = True,
    ) -> None:
        self.ground, self.groups, self._order = ground, groups, order
        self._copy_pairs, self._may_touch, self._buffered = copies, may_touch, buffered
        self.copies = label_components(len(groups), copies)
        everything = np.ones(len(groups), bool)
        self._edges = [
            self.neighbours(image, everything, _EDGES_PER_IMAGE)[:2] for image in range(len(groups))
        ]
        self._is_linked = np.array([len(others) > 0 for others, _ in self._edges])
        self.has_edges = bool(self._is_linked.any())
        self.is_unplaced = ~self._is_linked & ~ground.has_position & (self._is_linked.mean() > _MOSTLY)
        """Flags photos that match none where most do, as over water. They probably overlap unseen."""
        self._connect()
        if buffered and self._bridge_gaps():
            self._connect()
        self.is_alone = np.bincount(self._overlaps)[self._overlaps] == 1
        """Flags the images without any neighbour or copy."""
        scenes = [(group.name, image) for image, group in enumerate(groups) if group.kind == "scene"]
        self.units = label_components(len(groups), [*enumerate(self._overlaps.tolist()), *tie(scenes)])
        """Labels the images that overlaps, copies and scene names connect."""
        self.is_divisible = self._find_divisible()
        """Flags the images whose unit may be cut by place."""

    def unbuffered(self) -> "OverlapGraph":
        """Return the graph without edges between images that are only near each other."""
        return OverlapGraph(self.ground, self.groups, self._order, self._copy_pairs, self._may_touch, False)

    def neighbours(
        self, image: int, among: np.ndarray, limit: int | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return an image's neighbours among the flagged ones, their distances, and which of them overlap."""
        if (near := self.ground.neighbours(image, among, limit)) is None:
            return np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, bool)
        touching = (near.accuracy == Accuracy.EXACT) & (self._may_touch[near.images] | self._may_touch[image])
        kept = near.overlapping | (~touching & self._buffered)
        distances = abs(near.shapes[kept, 0]).astype(np.float32)
        return near.images[kept].astype(np.int32), distances, near.overlapping[kept]

    def with_copies(self, flags: np.ndarray) -> np.ndarray:
        """Flag the flagged images and all their copies."""
        return np.isin(self.copies, self.copies[flags])

    def surroundings(self, flags: np.ndarray) -> np.ndarray:
        """Flag the flagged images, their neighbours, and the copies of both."""
        flags = self.with_copies(flags)
        reached = flags.copy()
        reached[self._targets[flags[self._sources]]] = True
        return self.with_copies(reached)

    def adjacent(self, images: np.ndarray) -> np.ndarray:
        """Return the other images that are neighbours of these."""
        return np.setdiff1d(np.concatenate([self._edges[image][0] for image in images]), images)

    def patches(self, flags: np.ndarray, size: int) -> list[np.ndarray]:
        """Divide the flagged images into compact patches of about `size`.

        Small sets of overlapping images stay whole, and follow each other in the order of their names.
        """
        components = members_by_label(self._overlaps, (image for image in self._order if flags[image]))
        copies, free = members_by_label(self.copies, np.flatnonzero(flags).tolist()), flags.copy()
        patches: list[list[int]] = [[]]
        for members in components.values():
            if len(members) <= size:
                if len(patches[0]) + len(members) / 2 > size:
                    patches.append(patches[0])
                    patches[0] = []
                patches[0] += members
            else:
                # Patches at the edge of a site need the least buffer, so they begin farthest away.
                seeds = [*self._grow(members[0], free.copy(), len(members), copies)[::-1], *members]
                patches += [self._grow(seed, free, size, copies) for seed in seeds if free[seed]]
        return [np.array(patch) for patch in patches if patch]

    def places(self, flags: np.ndarray, divide: bool = False) -> dict[int, int]:
        """Map each flagged image to the first image of its place, the unit over which scores are resampled.

        A place is a scene, or a patch of images that hang together. With `divide`, it is an image with all
        that overlap it, wherever the layout is known.
        """
        places: dict[int, int] = {}
        leaders: dict[tuple[bool, int], int] = {}
        is_known = (self._is_linked | self.ground.has_position)[flags].sum() > LARGEST_SHARE * flags.sum()
        divided = divide & (self.is_divisible | is_known)
        whole = np.where(self.is_divisible, self._components(flags), self.units)
        for image in (image for image in self._order if flags[image]):
            key = bool(divided[image]), int(self.copies[image] if divided[image] else whole[image])
            places[image] = leaders.setdefault(key, image)
            if divided[image] and places[image] == image:
                for copy in self.copies[self._edges[image][0]].tolist():
                    leaders.setdefault((True, copy), image)
        return places

    def count_places(self, flags: np.ndarray, divide: bool = False) -> int:
        return len(set(self.places(flags, divide).values()))

    def _grow(self, seed: int, free: np.ndarray, size: int, copies: dict[int, list[int]]) -> list[int]:
        """Take the `size` free images nearest to `seed`, by Dijkstra's algorithm."""
        patch: list[int] = []
        queue, best = [(0.0, seed)], np.full(len(free), np.inf)
        while queue and len(patch) < size:
            distance, image = heapq.heappop(queue)
            for member in copies[self.copies[image]] if free[image] else ():
                patch.append(member)
                free[member] = False
                others, steps = self._edges[member]
                closer = free[others] & (distance + steps < best[others])
                best[others[closer]] = distance + steps[closer]
                for other in others[closer].tolist():
                    heapq.heappush(queue, (best[other], other))
        return patch

    def _bridge_gaps(self) -> bool:
        """Where frames overlap as a rule, join the consecutive ones that are apart, and say if any were."""
        gaps = [
            pair
            for pair in map(list, self._consecutive_pairs())
            if np.ptp(self._overlaps[pair]) and not self.ground.has_position[pair].all()
        ]
        for image, other in [*gaps, *(pair[::-1] for pair in gaps)]:
            others, distances = self._edges[image]
            self._edges[image] = np.append(others, other), np.append(distances, _GAP_DISTANCE)
        return bool(gaps)

    def _consecutive_pairs(self) -> Iterator[tuple[int, int]]:
        """Consecutive images of the sequences in which most images overlap the next."""
        sequences = defaultdict(list)
        for image in self._order:
            group = self.groups[image]
            sequences[group.name if group.kind == "scene" else None].append(image)
        for members in sequences.values():
            pairs = list(pairwise(members))
            if sum(second in self._edges[first][0] for first, second in pairs) > len(pairs) / 2:
                yield from pairs

    def _connect(self) -> None:
        self._sources = np.arange(len(self.groups)).repeat([len(others) for others, _ in self._edges])
        self._targets = np.concatenate([others for others, _ in self._edges])
        self._overlaps = self._components(np.ones(len(self.groups), bool))

    def _components(self, flags: np.ndarray) -> np.ndarray:
        """Label what edges between flagged images connect. Each pass takes just one edge a component."""
        inside = flags[self._sources] & flags[self._targets]
        sources, targets, labels = self._sources[inside], self._targets[inside], self.copies
        while (apart := np.flatnonzero(labels[sources] != labels[targets])).size:
            sources, targets = sources[apart], targets[apart]
            ours, first = np.unique(labels[sources], return_index=True)
            pairs = zip(ours.tolist(), labels[targets[first]].tolist(), strict=True)
            labels = label_components(len(labels), pairs)[labels]
        return labels

    def _find_divisible(self) -> np.ndarray:
        """Units without a scene's name can be cut, and so can overlapping images that are nearly all."""
        is_named = np.array([group.kind == "scene" for group in self.groups])
        divisible = ~np.isin(self.units, self.units[is_named])
        largest = self.units == np.bincount(self.units).argmax()
        if largest.mean() > LARGEST_SHARE and self.with_copies(self._is_linked)[largest].mean() > 0.5:
            divisible |= largest
        return divisible


def members_by_label(labels: np.ndarray, images: Iterable[int]) -> dict[int, list[int]]:
    """Group `images` by their labels, keeping their order."""
    members = defaultdict(list)
    for image in images:
        members[int(labels[image])].append(image)
    return members


def tie(keyed: Iterable[tuple[str, int]]) -> list[tuple[int, int]]:
    """Return pairs that connect the positions with equal keys."""
    first: dict[str, int] = {}
    return [(first.setdefault(key, position), position) for key, position in keyed]
