"""Dividing one connected region into the objects that touch in it.

A watershed of the distance transform cuts the region at its necks. Objects that have merged without a neck,
such as a row of parked cars, can only be told apart by their known size.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np
import shapely
from rasterio import Affine, features
from scipy import ndimage

from uavseg.union_find import UnionFind

NECK = 0.7
"""A region is cut where it is narrower than this share of the thinner of the two sides."""
MAX_CELLS = 2**22
"""A region whose bounding box has more pixels is divided on a coarser grid, which bounds the memory."""
_SQUAT = 1.35
"""A part that is less elongated than this does not show in which direction its objects follow each other."""


def split_region(
    region: shapely.Polygon, smallest: float = 0, known: float | None = None, pixel_aspect: float = 1
) -> list[shapely.Geometry]:
    """Return the objects in a region whose coordinates are pixels.

    No part under `smallest` pixels is cut off. A part that holds `known` pixels several times is divided.
    """
    labels, grid = label_objects(region, smallest, known, pixel_aspect)
    if labels.max() <= 1:
        return [shapely.multipolygons([region])]
    parts = defaultdict(list)
    for shape, label in features.shapes(labels, labels > 0, transform=grid):
        parts[label].append(shapely.geometry.shape(shape))
    return [shapely.multipolygons(polygons) for polygons in parts.values()]


def label_objects(
    region: shapely.Polygon, smallest: float = 0, known: float | None = None, pixel_aspect: float = 1
) -> tuple[np.ndarray, Affine]:
    """Return `split_region`'s objects as an image of their numbers, from 1 on, and that image's grid."""
    left, top, right, bottom = region.bounds
    cell = math.ceil(math.sqrt((right - left) * (bottom - top) / MAX_CELLS))
    grid = Affine(cell, 0, left - cell, 0, cell, top - cell)
    shape = math.ceil((bottom - top) / cell) + 2, math.ceil((right - left) / cell) + 2
    inside = features.rasterize([region], shape, transform=grid, dtype="uint8")
    # Distances are those on the ground, in units of a pixel's longer side.
    sides = np.array([1, pixel_aspect]) / max(1, pixel_aspect)
    if pixel_aspect == 1:
        depth = cv2.distanceTransform(inside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    else:
        depth = ndimage.distance_transform_edt(inside, sides).astype(np.float32)
    labels = _watershed(depth, smallest / cell**2)
    if known:
        _divide_by_area(labels, known / cell**2, sides)
    return labels, grid


def _watershed(depth: np.ndarray, smallest: float) -> np.ndarray:
    """Number the basins of `depth`, which is 0 along its edges, joining those that no neck parts."""
    cells, flat = np.flatnonzero(depth), depth.ravel()
    own, steps = flat[cells], [step for step in product((-1, 0, 1), repeat=2) if any(step)]
    uphill, steepest = cells.copy(), np.zeros(len(cells), np.float32)
    for down, across in steps:
        others = cells + down * depth.shape[1] + across
        slope = (flat[others] - own) / math.hypot(down, across)
        uphill[slope > steepest] = others[slope > steepest]
        np.maximum(steepest, slope, out=steepest)
    tops = np.searchsorted(cells, uphill)
    while (tops[tops] != tops).any():
        tops = tops[tops]
    tops, basin_of = np.unique(tops, return_inverse=True)
    basins = np.zeros(depth.shape, np.int32)
    basins.flat[cells] = basin_of + 1
    joined = _join_basins(_saddles(basins, depth), np.r_[0, own[tops]], np.bincount(basins.ravel()), smallest)
    return joined[basins]


def _saddles(basins: np.ndarray, depth: np.ndarray) -> list[tuple[int, int, float]]:
    """Return each pair of basins that touch, with the greatest depth between them, the deepest first."""
    found = []
    for here, there in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        between = np.minimum(depth[here], depth[there])
        border = (basins[here] != basins[there]) & (between > 0)
        found.append((basins[here][border], basins[there][border], between[border]))
    one, other, depths = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-depths, kind="stable")
    firsts = order[np.sort(np.unique((one.astype(np.int64) << 32 | other)[order], return_index=True)[1])]
    return list(zip(one[firsts].tolist(), other[firsts].tolist(), depths[firsts].tolist(), strict=True))


def _join_basins(
    saddles: list[tuple[int, int, float]], peaks: np.ndarray, sizes: np.ndarray, smallest: float
) -> np.ndarray:
    """Return the number of each basin's object. The background is basin 0 and stays 0."""
    sets = UnionFind()
    for by_size, (one, other, saddle) in product((False, True), saddles):
        low, high = sorted((sets.find(one), sets.find(other)))
        peak = min(peaks[low], peaks[high])
        # The steps of a slanted edge alone make the depth vary by a pixel.
        is_one = min(sizes[low], sizes[high]) < smallest if by_size else saddle >= min(NECK * peak, peak - 1)
        if is_one and low != high:
            sets.union(low, high)
            peaks[low], sizes[low] = max(peaks[low], peaks[high]), sizes[low] + sizes[high]
    roots = np.array([sets.find(basin) for basin in range(len(peaks))])
    roots[sizes[roots] < smallest] = 0  # A coarse grid can break crumbs off a region.
    return np.unique(roots, return_inverse=True)[1].astype(np.int32)


def _divide_by_area(labels: np.ndarray, known: float, sides: np.ndarray) -> None:
    """Divide, in place, each numbered part into as many as its area has room for."""
    points = np.argwhere(labels) * sides
    numbers = labels[labels > 0]
    parts = np.split(points[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers)[1:-1]))
    objects = (each for part in parts for each in _bisect(part, min(len(part), round(len(part) / known))))
    for number, each in enumerate(objects, 1):
        labels[*np.rint(each / sides).astype(int).T] = number


def _bisect(points: np.ndarray, count: int, direction: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yield `count` equal shares of `points`, cutting across their long axis again and again."""
    if count <= 1:
        yield points
        return
    spreads, axes = np.linalg.eigh(np.cov(points.T))
    if direction is None or spreads[1] > _SQUAT**2 * spreads[0]:
        direction = axes[:, 1]
    ordered, half = points[np.argsort(points @ direction, kind="stable")], count // 2
    cut = len(points) * half // count
    yield from _bisect(ordered[:cut], half, direction)
    yield from _bisect(ordered[cut:], count - half, direction)
