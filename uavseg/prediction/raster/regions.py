"""The connected regions of a mask of any size, as polygons in pixels.

Each block is traced alone. Pieces that meet along a block's edge are held until their region is complete, or
until it has so many points that it is cut, so memory does not grow with the mask's height.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import shapely
from rasterio import Affine, features

from uavseg.imaging.types import Box
from uavseg.prediction.raster.cog import grid_boxes
from uavseg.prediction.raster.sieve import Reader, sieve
from uavseg.progress import track
from uavseg.union_find import UnionFind

BLOCK = 1024
MAX_POINTS = 1_000_000
"""A region with more is cut below the row of blocks in which it gets them."""
_NO_PIECE = -1

Regions = tuple[np.ndarray, np.ndarray]
"""Polygons, and their values in the mask."""


@dataclass
class _EdgePieces:
    """Pieces on the edges of blocks, and which of them are known to belong together."""

    pieces: dict[int, tuple[shapely.Polygon, int]] = field(default_factory=dict)
    sets: UnionFind = field(default_factory=UnionFind)
    count: int = 0

    def add(self, polygon: shapely.Polygon, value: int) -> int:
        self.count += 1
        self.pieces[self.count] = polygon, value
        return self.count

    def join(self, one_side: np.ndarray, other_side: np.ndarray) -> None:
        """Join pieces across an edge. Each side holds the number of the piece at every pixel along it."""
        for one, other in set(zip(one_side.tolist(), other_side.tolist(), strict=True)):
            if _NO_PIECE not in (one, other) and self.pieces[one][1] == self.pieces[other][1]:
                self.sets.union(one, other)

    def pop_complete(self, frontier: np.ndarray) -> Regions:
        """Remove and return the regions that have no piece on the `frontier`, or are too large to hold."""
        growing = {self.sets.find(piece) for piece in set(frontier.tolist()) - {_NO_PIECE}}
        groups = defaultdict(list)
        for piece in self.pieces:
            groups[self.sets.find(piece)].append(piece)
        for root in list(growing):
            points = shapely.get_num_coordinates([self.pieces[piece][0] for piece in groups[root]])
            if points.sum() > MAX_POINTS:
                growing.remove(root)
                frontier[np.isin(frontier, groups[root])] = _NO_PIECE
        polygons, values = [], []
        for root in sorted(groups.keys() - growing):
            values.append(self.pieces[root][1])
            polygons.append(_union([self.pieces.pop(piece)[0] for piece in groups[root]]))
            self.sets.discard(groups[root])
        return np.array(polygons, object), np.array(values, np.uint8)


def _drop_collinear(ring: shapely.LinearRing) -> shapely.LinearRing:
    """Remove the points that block edges leave along vertical and horizontal sides."""
    points = shapely.get_coordinates(ring)[:-1]
    straight = ((np.roll(points, 1, axis=0) == points) & (points == np.roll(points, -1, axis=0))).any(axis=1)
    return shapely.linearrings(points[~straight])


def _union(pieces: list[shapely.Polygon]) -> shapely.Polygon:
    """Unite `pieces` and empty that list, so that a huge region is not held three times."""
    rings, owners = shapely.get_rings(pieces, return_index=True)
    pieces.clear()
    # Holes lie inside their blocks. Without them the union takes far less time and memory.
    outer = np.diff(owners, prepend=-1) > 0
    outline, *gaps = map(
        _drop_collinear, shapely.get_rings(shapely.union_all(shapely.polygons(rings[outer])))
    )
    return shapely.polygons(outline, holes=[*gaps, *rings[~outer]] or None)


def _trace(ids: np.ndarray, box: Box, tolerance: float) -> Regions:
    # Each shape is flattened at once, as Python's collector would walk a block's tuples again and again.
    numbers, ring_ends, polygon_ends, values = list[float](), [0], [0], []
    for shape, value in features.shapes(ids, transform=Affine.translation(*box[:2])):
        for ring in shape["coordinates"]:
            numbers += chain.from_iterable(ring)
            ring_ends.append(len(numbers) // 2)
        polygon_ends.append(len(ring_ends) - 1)
        values.append(value)
    offsets = np.array(ring_ends), np.array(polygon_ends)
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, np.reshape(numbers, (-1, 2)), offsets)
    if tolerance:
        # Simplifying neighbours together leaves no gap or overlap. It needs the same points in both.
        polygons = shapely.transform(shapely.segmentize(polygons, 1), np.rint)
        polygons = shapely.coverage_simplify(polygons, tolerance, simplify_boundary=False)
    return polygons, np.array(values, np.uint8)


def _mark_edges(edges: list[np.ndarray], polygon: shapely.Polygon, piece: int, box: Box) -> None:
    """Write `piece` into the left, top, right and bottom edges where the polygon runs along them."""
    points = shapely.get_coordinates(polygon.exterior).astype(int) - box[:2]
    for side, (edge, line) in enumerate(zip(edges, (0, 0, *box[2:]), strict=True)):
        on_line, along = points[:, side % 2] == line, points[:, 1 - side % 2]
        steps = np.flatnonzero(on_line[:-1] & on_line[1:])
        for start, end in np.sort([along[steps], along[steps + 1]], axis=0).T.tolist():
            edge[start:end] = piece


def trace_regions(
    read: Reader,
    width: int,
    height: int,
    nodata: int,
    tolerance: float = 0,
    min_pixels: float = 0,
    title: str | None = "Polygons",
) -> Iterator[Regions]:
    """Yield batches of 4-connected regions, simplified by `tolerance` pixels and of at least `min_pixels`."""
    unfinished, frontier = _EdgePieces(), np.full(width, _NO_PIECE)
    blocks, previous_right = grid_boxes(width, height, BLOCK, BLOCK), np.empty(0)
    if min_pixels > 1:
        read = sieve(read, blocks, min_pixels, nodata)
    for box in track(blocks, title, len(blocks)) if title else blocks:
        left, top, across, down = box
        polygons, values = _trace(read(box), box, tolerance)
        polygons, values = polygons[values != nodata], values[values != nodata]
        on_edge = (shapely.bounds(polygons) == (left, top, left + across, top + down)).any(axis=1)
        yield polygons[~on_edge], values[~on_edge]
        edges = [np.full(length, _NO_PIECE) for length in (down, across, down, across)]
        for polygon, value in zip(polygons[on_edge], values[on_edge].tolist(), strict=True):
            _mark_edges(edges, polygon, unfinished.add(polygon, value), box)
        if left:
            unfinished.join(previous_right, edges[0])
        unfinished.join(frontier[left : left + across], edges[1])
        previous_right, frontier[left : left + across] = edges[2:]
        if left + across == width:
            yield unfinished.pop_complete(frontier if top + down < height else frontier[:0])
