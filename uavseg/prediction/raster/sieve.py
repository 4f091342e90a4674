"""A mask of any size in which every small region has joined its largest neighbour.

GDAL's sieve needs the whole mask in rasterio, and leaves small regions that only touch each other. Here each
block is sieved alone, and only the regions that are left are held, as a graph without pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from uavseg.imaging.types import Box
from uavseg.progress import track

Reader = Callable[[Box], np.ndarray]


@dataclass(frozen=True)
class _RegionGraph:
    values: np.ndarray
    sizes: np.ndarray
    pairs: np.ndarray
    """2 x N: the regions that share a side."""

    def merge_small(self, min_pixels: float, nodata: int, frozen: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the merged graph, and each region's new number. Those in `frozen` keep their class."""
        values, sizes = self.values, self.sizes
        pairs = self.pairs[:, (values[self.pairs] != nodata).all(axis=0)]
        own = roots = np.arange(len(values))
        while True:
            parents = own.copy()
            if (alike := np.equal(*values[pairs])).any():
                np.minimum.at(parents, pairs.max(axis=0)[alike], pairs.min(axis=0)[alike])
            else:
                # A region only joins one of a higher rank, so that no two swap their classes.
                by_size = np.argsort(sizes, kind="stable")
                ranks = np.argsort(by_size)
                best, moving = ranks.copy(), sizes < min_pixels
                np.maximum.at(best, pairs.ravel(), ranks[pairs[::-1].ravel()])
                moving[roots[frozen]] = False
                parents[moving] = by_size[best[moving]]
            if (parents == own).all():
                kept, roots = np.unique(roots, return_inverse=True)
                return type(self)(values[kept], sizes[kept], _unequal_pairs(*roots[pairs])), roots
            while (parents[parents] != parents).any():
                parents = parents[parents]
            roots, sizes, pairs = parents[roots], np.bincount(parents, sizes, len(own)), parents[pairs]
            pairs = pairs[:, pairs[0] != pairs[1]]


def _unequal_pairs(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """2 x N: the pairs of unequal numbers that stand in the same place."""
    differ = one != other
    codes = np.sort(one[differ].astype(np.int64) << 32 | other[differ])
    codes = codes[np.diff(codes, prepend=-1) > 0]
    return np.stack([codes >> 32, codes & 0xFFFFFFFF])


def _sieve_block(ids: np.ndarray, min_pixels: float, nodata: int) -> tuple[_RegionGraph, np.ndarray]:
    """Return a block's graph and each pixel's region. Regions on its edges may continue, so they stay."""
    labels, values = np.zeros(ids.shape, np.int32), list[int]()
    for value in np.flatnonzero(np.bincount(ids.ravel())).tolist():
        inside = ids == value
        count, numbers = cv2.connectedComponents(inside.view(np.uint8), connectivity=4)
        np.add(numbers, len(values) - 1, out=labels, where=inside)
        values += [value] * (count - 1)
    pairs = np.hstack(
        [_unequal_pairs(labels[:-1], labels[1:]), _unequal_pairs(labels[:, :-1], labels[:, 1:])]
    )
    on_edges = np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    graph = _RegionGraph(np.array(values, np.uint8), np.bincount(labels.ravel()), pairs)
    graph, roots = graph.merge_small(min_pixels, nodata, on_edges)
    return graph, roots[labels]


def sieve(read: Reader, blocks: list[Box], min_pixels: float, nodata: int) -> Reader:
    """Return a reader of the same `blocks`, which go row by row, without regions under `min_pixels`.

    Only an island of data that is smaller as a whole has no neighbour, and becomes nodata.
    """
    values, sizes, pairs, firsts, count = [], [], [], {}, 0
    bottoms, right = dict[int, np.ndarray](), np.empty(0)
    for box in track(blocks, "Merging small regions", len(blocks)):
        graph, labels = _sieve_block(read(box), min_pixels, nodata)
        labels += count
        values.append(graph.values)
        sizes.append(graph.sizes)
        pairs.append(graph.pairs + count)
        if box[0]:
            pairs.append(_unequal_pairs(right, labels[:, 0]))
        if box[1]:
            pairs.append(_unequal_pairs(bottoms[box[0]], labels[0]))
        right, bottoms[box[0]] = labels[:, -1], labels[-1].copy()
        firsts[box], count = count, count + len(graph.values)
    whole = _RegionGraph(np.concatenate(values), np.concatenate(sizes), np.hstack(pairs))
    whole, roots = whole.merge_small(min_pixels, nodata, np.empty(0, int))
    final = np.where(whole.sizes < min_pixels, np.uint8(nodata), whole.values)[roots]
    return lambda box: final[firsts[box] :][_sieve_block(read(box), min_pixels, nodata)[1]]
