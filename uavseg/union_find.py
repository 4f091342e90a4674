"""Disjoint sets of integers."""

from collections.abc import Iterable

import numpy as np


class UnionFind:
    """Merges sets. Each set is known by its smallest member, and an unknown item is a set of its own."""

    def __init__(self, pairs: Iterable[tuple[int, int]] = ()) -> None:
        self._parents: dict[int, int] = {}
        for one, other in pairs:
            self.union(one, other)

    def find(self, item: int) -> int:
        """The smallest member of the item's set."""
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = item = self._parents.get(parent, parent)
        return item

    def union(self, one: int, other: int) -> None:
        """Merge the sets of two items."""
        low, high = sorted((self.find(one), self.find(other)))
        self._parents[high] = low

    def discard(self, items: Iterable[int]) -> None:
        """Free the memory of these items, which must make up whole sets."""
        for item in items:
            self._parents.pop(item, None)


def label_components(count: int, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return, for each number below `count`, the smallest number that a chain of `pairs` joins it to."""
    sets = UnionFind(pairs)
    return np.array([sets.find(item) for item in range(count)], int)
