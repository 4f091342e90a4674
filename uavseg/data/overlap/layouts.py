"""Lays images out in a plane: by their footprints, by their offsets in a scene, or by image matches.

An image becomes a parallelogram of three complex numbers: its centre, half of its top edge, and half of its
left edge. Each kind of layout offers `around(image)`: the image and at least all that may be near it.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from uavseg.data.dataset import Footprint
from uavseg.data.overlap.matching import Match

EARTH_RADIUS = 6_371_000
REACH = 1.2
"""Images are far apart beyond this multiple of their two radii."""
_ANCHOR_RADIUS = 0.7


class Accuracy(IntEnum):
    """How well a parallelogram is known, best first."""

    EXACT = 0
    MATCHED = 1
    UNORIENTED = 2
    GUESSED = 3


class Offset(NamedTuple):
    """The box, in pixels, that a chip or block has in the scene from which it was cut."""

    scene: str
    left: float
    top: float
    width: int
    height: int


class Layout(NamedTuple):
    """Images in one plane, with a row of `shapes` and an Accuracy for each."""

    images: np.ndarray
    shapes: np.ndarray
    accuracy: np.ndarray


def radius(shapes: np.ndarray) -> np.ndarray:
    """Half of each parallelogram's longer diagonal."""
    return np.maximum(abs(shapes[..., 1] + shapes[..., 2]), abs(shapes[..., 1] - shapes[..., 2]))


class _Sweep:
    """Finds the points that are near one along the axis on which they spread most, by bisection."""

    def __init__(self, centres: np.ndarray, radii: np.ndarray) -> None:
        self._along, self._reach = centres[:, centres.var(axis=0).argmax()], REACH * (radii + radii.max())
        self._order = np.argsort(self._along, kind="stable")
        self._sorted = self._along[self._order]

    def near(self, row: int) -> np.ndarray:
        start, stop = np.searchsorted(self._sorted, self._along[row] + self._reach[row] * np.array([-1, 1]))
        return self._order[start:stop]


class FootprintLayouts:
    """Places images on the plane that touches the Earth under the one in question. Units are metres."""

    def __init__(self, footprints: Mapping[int, Footprint]) -> None:
        self._images = np.array(list(footprints))
        self._rows = {image: row for row, image in enumerate(footprints)}
        kinds = {"raster": Accuracy.EXACT, "camera": Accuracy.UNORIENTED, "position": Accuracy.GUESSED}
        self._accuracy = np.array([kinds[footprint.kind] for footprint in footprints.values()])
        longitude, latitude = np.radians([footprint.corners for footprint in footprints.values()]).T
        corners = EARTH_RADIUS * np.stack(
            [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
        )
        weights = np.array([[1, 1, 1, 1], [-1, 1, 1, -1], [-1, -1, 1, 1]]) / 4
        self._shapes = np.einsum("sc,xcn->nsx", weights, corners)
        self._radii = np.linalg.norm(self._shapes[:, 1:], axis=2).sum(axis=1)
        self._sweep = _Sweep(self._shapes[:, 0], self._radii)

    def around(self, image: int) -> Layout | None:
        if (row := self._rows.get(image)) is None:
            return None
        centre, across, _ = self._shapes[row]
        rows = self._sweep.near(row)
        distances = np.linalg.norm(self._shapes[rows, 0] - centre, axis=1)
        rows = rows[distances < REACH * (self._radii[row] + self._radii[rows])]
        first, second = across, np.cross(across, centre)
        plane = first / np.linalg.norm(first) + 1j * second / np.linalg.norm(second)
        return Layout(self._images[rows], self._shapes[rows] @ plane, self._accuracy[rows])


class OffsetLayouts:
    """Places chips in the scene from which they were cut. Units are pixels."""

    def __init__(self, offsets: Mapping[int, Offset]) -> None:
        scenes = defaultdict(list)
        for image, offset in offsets.items():
            scenes[offset.scene].append(image)
        self._places: dict[int, tuple[np.ndarray, np.ndarray, _Sweep, int]] = {}
        for members in scenes.values():
            left, top, width, height = np.array([offsets[image][1:] for image in members], float).T
            centres = np.stack([left + width / 2, top + height / 2], axis=1)
            shapes = np.stack([centres @ [1, 1j], width / 2, 0.5j * height], axis=1)
            scene = np.array(members), shapes, _Sweep(centres, radius(shapes))
            self._places |= {image: (*scene, row) for row, image in enumerate(members)}

    def around(self, image: int) -> Layout | None:
        if image not in self._places:
            return None
        images, shapes, sweep, row = self._places[image]
        rows = sweep.near(row)
        return Layout(images[rows], shapes[rows], np.full(len(rows), Accuracy.EXACT))


class MatchLayouts:
    """Places photos by chaining their matches, which also finds overlaps too small to match.

    Errors add up along a chain, so each layout is a local one around an anchor photo, and serves only the
    photos that lie close to that.
    """

    def __init__(self, matches: Sequence[Match], half_edges: np.ndarray) -> None:
        self._half_edges = half_edges
        self._links: dict[int, list[tuple[int, complex, complex]]] = defaultdict(list)
        for first, second, rotation, shift in matches:
            self._links[first].append((second, rotation, shift))
            self._links[second].append((first, 1 / rotation, -shift / rotation))
        self._layouts: dict[int, Layout] = {}
        for anchor in sorted(self._links):
            if anchor not in self._layouts:
                layout = self._lay_out(anchor)
                for image in layout.images[abs(layout.shapes[:, 0]) < _ANCHOR_RADIUS].tolist():
                    self._layouts.setdefault(image, layout)

    def around(self, image: int) -> Layout | None:
        return self._layouts.get(image)

    def _lay_out(self, anchor: int) -> Layout:
        poses, queue = {anchor: (1 + 0j, 0j)}, deque([anchor])
        while queue:
            rotation, shift = poses[image := queue.popleft()]
            if abs(shift) < _ANCHOR_RADIUS + 1 + abs(rotation) and 0.1 < abs(rotation) < 10:
                for other, turn, step in self._links[image]:
                    if other not in poses:
                        poses[other] = rotation * turn, rotation * step + shift
                        queue.append(other)
        images, (rotations, shifts) = np.array(list(poses)), np.array(list(poses.values())).T
        shapes = np.column_stack([shifts, rotations[:, None] * self._half_edges[images]])
        return Layout(images, shapes.astype(np.complex64), np.full(len(images), Accuracy.MATCHED, np.int8))
