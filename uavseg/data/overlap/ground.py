"""Which images share ground, and how much of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from uavseg.data.dataset import Footprint
from uavseg.data.overlap.layouts import (
    REACH,
    Accuracy,
    FootprintLayouts,
    MatchLayouts,
    Offset,
    OffsetLayouts,
    radius,
)
from uavseg.data.overlap.matching import half_edges, match_images

BUFFER_PIXELS = 32
"""How far held-out pixels stay from training pixels, where both places are exact."""
MAX_BUFFER = 1 / 8
"""The most that this may be of a small image's side."""
MATCH_BUFFER = 0.05
"""The buffer between matched photos, as a share of a side."""
OVERLAP_TOLERANCE = 0.02
"""Images that overlap by less than this share of a side only touch."""

MIN_SHARE = 0.02
"""Less shared ground than this is within the error of the measurement."""

_STEPS = (np.arange(20) + 0.5) / 10 - 1
_TEST_POINTS = (_STEPS + 1j * _STEPS[:, None]).ravel()
_MOST_FOR_A_SHARE = 64


class Neighbours(NamedTuple):
    """The images that overlap one image or lie within its buffer, with one row each."""

    images: np.ndarray
    shapes: np.ndarray
    """Their parallelograms, in units in which the image itself reaches from -1 to 1 on both axes."""
    overlapping: np.ndarray
    """False for those that are only near."""
    accuracy: np.ndarray


class Ground:
    """Where images lie relative to one another. An image is known by its position in the arguments."""

    def __init__(
        self,
        fingerprints: np.ndarray,
        sizes: Sequence[tuple[int, int]],
        footprints: Sequence[Footprint | None],
        offsets: Mapping[int, Offset] | None = None,
    ) -> None:
        self._sizes = sizes
        placed = {image: footprint for image, footprint in enumerate(footprints) if footprint}
        rasters = {image for image, footprint in placed.items() if footprint.kind == "raster"}
        found = match_images(fingerprints) if len(rasters) < len(footprints) else []
        matches = [match for match in found if not {match.first, match.second} <= rasters]
        self.has_position = np.isin(np.arange(len(sizes)), [*placed, *(offsets or ())])
        """Flags the images that have a footprint or an offset."""
        self._layouts: tuple[FootprintLayouts | OffsetLayouts | MatchLayouts, ...] = (
            *([FootprintLayouts(placed)] if placed else []),
            OffsetLayouts(offsets or {}),
            MatchLayouts(matches, half_edges(fingerprints["aspect"])),
        )

    def neighbours(self, image: int, among: np.ndarray, limit: int | None = None) -> Neighbours | None:
        """The image's neighbours among the flagged images. One that two kinds of evidence find comes twice.

        With a `limit`, the nearest and about that many others stand for a crowd, which bounds the work.
        """
        found = list(self._find(image, among, limit))
        return Neighbours(*map(np.concatenate, zip(*found, strict=True))) if found else None

    def shared(self, image: int, among: np.ndarray) -> float:
        """The share of the image's ground that the flagged images show."""
        if (near := self.neighbours(image, among, _MOST_FOR_A_SHARE)) is None:
            return 0
        shapes = near.shapes[near.overlapping]
        points = _in_units_of(_TEST_POINTS - shapes[:, :1], shapes[:, 1:2], shapes[:, 2:])
        return float((np.maximum(abs(points.real), abs(points.imag)) <= 1).any(axis=0).mean())

    def buffer_boxes(self, image: int, among: np.ndarray) -> tuple[tuple[int, int, int, int], ...]:
        """The parts of an image that lie within the buffer of flagged images which touch it."""
        if (near := self.neighbours(image, among, _MOST_FOR_A_SHARE)) is None:
            return ()
        shapes, size = near.shapes[~near.overlapping & (near.accuracy == Accuracy.EXACT)], self._sizes[image]
        centres, across, down = (np.stack([each.real, each.imag], axis=1) for each in shapes.T)
        reach = (abs(across) + abs(down)) * size / 2 + _buffer_pixels(size)
        start, stop = (((centres + 1) * size / 2 + step).round().clip(0, size) for step in (-reach, reach))
        boxes = np.hstack([start, stop - start]).astype(int).tolist()
        return tuple(sorted({(left, top, wide, high) for left, top, wide, high in boxes if wide and high}))

    def _find(self, image: int, among: np.ndarray, limit: int | None) -> Iterator[Neighbours]:
        for layouts in self._layouts:
            if (layout := layouts.around(image)) is None:
                continue
            row = int((layout.images == image).argmax())
            own, rows = layout.shapes[row], np.flatnonzero(among[layout.images] & (layout.images != image))
            if limit and isinstance(layouts, MatchLayouts):  # which holds nothing far away
                rows = _thinned(rows, 8 * limit, image)
            closeness = abs(layout.shapes[rows, 0] - own[0]) / (radius(own) + radius(layout.shapes[rows]))
            rows = rows[np.argsort(closeness, kind="stable")[: np.count_nonzero(closeness < REACH)]]
            if not len(rows):
                continue
            if limit:
                rows = np.concatenate([rows[: limit // 3], _thinned(rows[limit // 3 :], limit, image)])
            shapes = layout.shapes[rows] - [own[0], 0, 0]
            accuracy = np.maximum(layout.accuracy[rows], layout.accuracy[row])
            near, overlapping = _compare(own, shapes, accuracy, self._sizes[image])
            if near.any():
                shapes = _in_units_of(shapes[near], own[1], own[2])
                yield Neighbours(layout.images[rows[near]], shapes, overlapping[near], accuracy[near])


def _compare(
    own: np.ndarray, shapes: np.ndarray, accuracy: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Which `shapes`, centred on `own`, are near it, and which overlap it, by the separating axis theorem."""
    edges = np.hstack([np.broadcast_to(own[1:], (len(shapes), 2)), shapes[:, 1:]])
    normals = (1j * edges / abs(edges)).conj()
    extents = abs((edges[:, :, None] * normals[:, None]).real).sum(axis=1)
    gap = (abs((shapes[:, :1] * normals).real) - extents).max(axis=1)
    exact_buffer = _buffer_pixels(size) / min(size)
    buffer = 2 * abs(own[1:]).min() * np.where(accuracy == Accuracy.EXACT, exact_buffer, MATCH_BUFFER)
    # A photo whose heading is unknown can reach as far as its corners in any direction.
    circles_meet = abs(shapes[:, 0]) < radius(own) + radius(shapes)
    overlapping = (gap < -OVERLAP_TOLERANCE * 2 * abs(edges).min(axis=1)) & (accuracy < Accuracy.GUESSED)
    return np.where(accuracy < Accuracy.UNORIENTED, gap < 0.999 * buffer, circles_meet), overlapping


def _buffer_pixels(size: tuple[int, int]) -> float:
    return min(BUFFER_PIXELS, MAX_BUFFER * min(size))


def _in_units_of(points: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """The points as x + yj, where each is x * across + y * down."""
    area = (across.conj() * down).imag
    return ((points.conj() * down).imag + 1j * (across.conj() * points).imag) / area


def _thinned(rows: np.ndarray, limit: int, phase: int) -> np.ndarray:
    step = max(1, round(len(rows) / limit))
    return rows[phase % step :: step]
