"""Places all images on one plane, so that their ground can be compared as polygons.

Matches and the offsets of chips say how one image lies on another. Least squares over all of them gives each
image a rotation and scale, and then a position. A set of linked images is then fitted to the georeferencing
or the GPS tags of its members, in Mercator metres. One that has neither is put far from everything else.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import shapely
from affine import Affine

from uavseg.data.dataset import Footprint
from uavseg.data.overlap.duplicates import SYMMETRIES, find_duplicates
from uavseg.data.overlap.matching import Match, match_crops, match_images
from uavseg.data.parts import repaired
from uavseg.union_find import label_components

EARTH_RADIUS = 6_371_000
GPS_ERROR = 2
"""In metres, between the photos of one flight."""
MATCH_ERROR = 0.02
TAG_ERROR = 0.08
"""How far off a photo may lie, as a share of its side, if matches place it, or if only its tags do."""

MIN_SHARE = 0.02
"""Less shared ground than this is within the error of the measurement."""

_LEAST_ERROR_PIXELS = 6
_EXACT_WEIGHT = 100
_OFF_EARTH = 1e8
_CORNERS = np.array([0, 1, 1 + 1j, 1j])


class Offset(NamedTuple):
    """The top left corner, in pixels, of a chip in the scene from which it was cut."""

    scene: str
    left: int
    top: int


class Image(Protocol):
    """What a layout needs to know of an image."""

    @property
    def image_digest(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def footprint(self) -> Footprint | None: ...


Region = tuple[int, shapely.Geometry]
"""An image, and a shape in its pixels."""


class Layout:
    """Where images lie. An image is known by its position in the arguments."""

    def __init__(
        self, images: Sequence[Image], fingerprints: np.ndarray, offsets: Mapping[int, Offset] | None = None
    ) -> None:
        self._images = images
        self._sizes = np.array([(image.width, image.height) for image in images])
        self._first_longitude = next((i.footprint.corners[0][0] for i in images if i.footprint), 0)
        self._tagged = {at: self._project(i.footprint) for at, i in enumerate(images) if i.footprint}
        kinds = np.array([image.footprint.kind if image.footprint else "" for image in images])
        self.is_exact = (kinds == "raster") | np.isin(np.arange(len(images)), list(offsets or ()))
        self.on_earth = kinds == "raster"
        self.duplicates = find_duplicates([image.image_digest for image in images], fingerprints["overview"])
        self.errors = np.zeros(len(images))
        """How far off each image may lie on the plane."""
        self.links = np.arange(len(images))
        """Labels the images that matches, offsets or copies tie together."""
        self.poses = self._place(fingerprints, offsets or {}, kinds)
        """These take each image's pixels to the plane."""
        self._join_copies()
        self.scales = np.sqrt([abs(pose.determinant) for pose in self.poses])
        self.outlines = np.array(
            [self.to_plane(at, shapely.box(0, 0, *size)) for at, size in enumerate(self._sizes)]
        )
        self.sides = np.sqrt(shapely.area(self.outlines))
        least = np.maximum(MATCH_ERROR * self.sides, _LEAST_ERROR_PIXELS * self.scales)
        self.errors = np.where(self.is_exact, 0, np.maximum(self.errors, least))
        self._widen_errors(kinds)
        self.reach = np.full(len(images), shapely.Polygon())
        """All that a photo may show, if its GPS position is known and its heading is not."""
        for at, corners in self._tagged.items():
            if not self.on_earth[at]:
                radius = 1.1 * abs(corners[0] - corners.mean())
                self.reach[at] = shapely.Point(corners.mean().real, corners.mean().imag).buffer(radius, 4)

    def to_plane(self, image: int, shape: shapely.Geometry) -> shapely.Geometry:
        """Return where a shape in an image's pixels lies on the plane."""
        return _transform(shape, self.poses[image])

    def to_pixels(self, image: int, shape: shapely.Geometry) -> shapely.Geometry:
        """Return where a shape on the plane lies in an image's pixels."""
        return shapely.set_precision(_transform(shape, ~self.poses[image]), 0.01)

    def copies_of(self, images: Collection[int]) -> set[int]:
        """Return these images and all their copies."""
        labels = label_components(len(self._images), (pair[:2] for pair in self.duplicates))
        return set(np.flatnonzero(np.isin(labels, labels[list(images)])).tolist())

    def shared(
        self, regions: Sequence[Region], others: Sequence[Region], min_share: float = MIN_SHARE
    ) -> list[shapely.Geometry]:
        """Return the part of each region, in its image's pixels, whose ground the other regions show too.

        A part that is under `min_share` of its region is taken for an error of the layout.
        """
        shapes = [self.to_plane(at, shape) for at, shape in others] + [self._guess(at) for at, _ in others]
        ground = shapely.STRtree(shapely.get_parts(shapely.union_all(shapes)))
        copies = self.copies_of([at for at, shape in others if shape.area >= self._sizes[at].prod()])

        def overlap(shape: shapely.Geometry) -> shapely.Geometry:
            return shapely.union_all(shapely.intersection(ground.geometries[ground.query(shape)], shape))

        found = []
        for at, shape in regions:
            shared = self.to_pixels(at, overlap(self.to_plane(at, shape)))
            guess = self._guess(at)
            if at in copies or overlap(guess).area > MIN_SHARE * guess.area:
                shared = shape
            found.append(shared if shared.area >= min_share * shape.area else shapely.Polygon())
        return found

    def _guess(self, image: int) -> shapely.Geometry:
        """Return the square around a photo's GPS position, if its area is known and its heading is not."""
        footprint = self._images[image].footprint
        if self.on_earth[image] or not footprint or footprint.kind != "camera":
            return shapely.Polygon()
        return shapely.Polygon(np.column_stack([self._tagged[image].real, self._tagged[image].imag]))

    def footprint(self, image: int, box: shapely.Polygon) -> Footprint | None:
        """Return the footprint of a box of an image, if that lies on Earth."""
        if not self.on_earth[image]:
            return None
        left, top, right, bottom = box.bounds
        x, y = self.poses[image] @ np.array([[left, right, right, left], [top, top, bottom, bottom]])
        longitudes = (np.degrees(x / EARTH_RADIUS) + self._first_longitude + 180) % 360 - 180
        latitudes = np.degrees(np.arctan(np.sinh(-y / EARTH_RADIUS)))
        return Footprint(kind="raster", corners=np.column_stack([longitudes, latitudes]).round(9).tolist())

    def _project(self, footprint: Footprint) -> np.ndarray:
        """Return the corners as complex numbers. South is down, as it is in an image."""
        longitudes, latitudes = np.transpose(footprint.corners)
        east = np.radians((longitudes - self._first_longitude + 180) % 360 - 180)
        return np.asarray(EARTH_RADIUS * (east - 1j * np.arcsinh(np.tan(np.radians(latitudes)))))

    def _place(
        self, fingerprints: np.ndarray, offsets: Mapping[int, Offset], kinds: np.ndarray
    ) -> list[Affine]:
        """Return the poses. As in a Match, a point `z` of an image lies at `rotation * z + centre`."""
        sides = np.sqrt(self._sizes.prod(axis=1))
        corners = (_CORNERS.real - 0.5) * self._sizes[:, :1] + 1j * (_CORNERS.imag - 0.5) * self._sizes[:, 1:]
        corners /= sides[:, None]
        matches, weights = self._matches(fingerprints, offsets, kinds)
        rotations = sides.astype(complex)
        centres = np.zeros(len(sides), complex)
        if matches:
            rotations, centres, weights = _solve_poses(sides, matches, weights)
            matches = [match for match, weight in zip(matches, weights, strict=True) if weight]
            self.links = label_components(len(sides), (match[:2] for match in matches))
        free_space = _OFF_EARTH
        for members in members_by_label(self.links).values():
            placed = centres[members, None] + rotations[members, None] * corners[members]
            fit = self._fit_to_earth(members, kinds, placed)
            self.on_earth[members] = fit is not None
            if fit is None:
                extent = 2 * abs(placed).max()
                fit = (1, free_space + extent)
                free_space += 2 * extent
            rotations[members] *= fit[0]
            centres[members] = fit[0] * centres[members] + fit[1]
        if matches:
            centres = self._remove_drift(rotations, centres, matches, weights[weights > 0], kinds)
        points = centres[:, None] + rotations[:, None] * corners
        for at in np.flatnonzero(kinds == "raster").tolist():
            points[at] = self._tagged[at]
        return [_affine(each, *size) for each, size in zip(points, self._sizes.tolist(), strict=True)]

    def _remove_drift(
        self,
        rotations: np.ndarray,
        centres: np.ndarray,
        matches: list[Match],
        weights: np.ndarray,
        kinds: np.ndarray,
    ) -> np.ndarray:
        """Return the centres anew. Small errors add up along a strip of photos, and the tags pull it back."""
        pulls = np.zeros_like(centres)
        trust = np.zeros(len(centres))
        trust[self.links] = 1e-3
        for at, tagged in self._tagged.items():
            if self.on_earth[at]:
                pulls[at] = tagged.mean() - centres[at]
                trust[at] = 10 if kinds[at] == "raster" else min(1, 0.005 * abs(rotations[at]) / GPS_ERROR)
        first, second, _, shifts = map(np.array, zip(*matches, strict=True))
        steps = rotations[first] * shifts - (centres[second] - centres[first])
        moves = _least_squares(first, second, steps, weights, pulls, trust)
        # Tall objects and a tilted camera show in how badly the matches still agree.
        misfits = abs(moves[second] - moves[first] - steps)
        ends = np.concatenate([first, second])
        counts = np.bincount(ends, minlength=len(centres)).clip(1)
        self.errors = 3 * np.bincount(ends, np.tile(misfits, 2), len(centres)) / counts
        return np.asarray(centres + moves)

    def _matches(
        self, fingerprints: np.ndarray, offsets: Mapping[int, Offset], kinds: np.ndarray
    ) -> tuple[list[Match], np.ndarray]:
        """Return how images lie on each other, and the weight of each match."""
        scenes = np.array(
            [offsets[at].scene if at in offsets else kind for at, kind in enumerate(kinds)], object
        )
        scenes[~self.is_exact] = np.flatnonzero(~self.is_exact)
        found = []
        if len(set(scenes)) > 1:
            found = match_images(fingerprints["overview"])
            found += match_crops(list(fingerprints["landmarks"]), self._sizes)
        found = [match for match in found if scenes[match.first] != scenes[match.second]]
        sides = np.sqrt(self._sizes.prod(axis=1))
        exact = []
        for first, second in pairwise(sorted(offsets, key=offsets.__getitem__)):
            if scenes[first] == scenes[second]:
                step = np.subtract(offsets[second][1:], offsets[first][1:])
                step = step + (self._sizes[second] - self._sizes[first]) / 2
                exact.append(
                    Match(first, second, sides[second] / sides[first], complex(*step) / sides[first])
                )
        return exact + found, np.array([_EXACT_WEIGHT] * len(exact) + [1] * len(found), float)

    def _fit_to_earth(
        self, members: list[int], kinds: np.ndarray, corners: np.ndarray
    ) -> tuple[complex, complex] | None:
        """Return the rotation and shift that take linked images to their tags, if the tags settle both."""
        rows = [row for row, at in enumerate(members) if at in self._tagged]
        if not rows:
            return None
        ours = corners[rows]
        tagged = np.array([self._tagged[members[row]] for row in rows])
        kinds = kinds[members][rows]
        side = abs(ours[0, 1] - ours[0, 0])
        if "raster" in kinds:
            return _fit(ours[kinds == "raster"], tagged[kinds == "raster"])
        if len(rows) > 2 and ours.mean(axis=1).std() > side / 4 and tagged.mean(axis=1).std() > GPS_ERROR:
            return _fit(ours.mean(axis=1), tagged.mean(axis=1))
        if "oriented" in kinds:
            return _fit(ours[kinds == "oriented"], tagged[kinds == "oriented"])
        return None

    def _join_copies(self) -> None:
        """Lay a flipped or resized copy, with all that is linked to it, on its original."""
        members: dict[Any, list[int]] = members_by_label(self.links)
        for first, second, symmetry in self.duplicates:
            turned, y, x = SYMMETRIES[symmetry]
            flip = Affine(x, 0, x < 0, 0, y, y < 0) @ (Affine.permutation() if turned else Affine.identity())
            move = self.poses[first] @ Affine.scale(*self._sizes[first]) @ flip
            move @= ~(self.poses[second] @ Affine.scale(*self._sizes[second]))
            fixed, moved = sorted(
                (first, second), key=lambda at: (~self.on_earth[at], -len(members[self.links[at]]))
            )
            if self.links[fixed] == self.links[moved] or self.on_earth[moved]:
                continue
            for at in members.pop(self.links[moved]):
                self.poses[at] = (move if moved == second else ~move) @ self.poses[at]
                self.links[at] = self.links[fixed]
                self.on_earth[at] = self.on_earth[fixed]
                members[self.links[fixed]].append(at)

    def _widen_errors(self, kinds: np.ndarray) -> None:
        """Only its tags tie a photo to ground that it was not matched with."""
        on_earth = np.flatnonzero(self.on_earth)
        is_sure = np.isin(self.links, self.links[kinds == "raster"])
        for members in members_by_label(label_patches(self.outlines[on_earth])).values():
            patch = on_earth[members]
            if not is_sure[patch].any():
                is_sure[patch] = self.links[patch] == np.bincount(self.links[patch]).argmax()
            unsure = patch[~is_sure[patch]]
            self.errors[unsure] = TAG_ERROR * self.sides[unsure] + GPS_ERROR


def label_patches(shapes: np.ndarray) -> np.ndarray:
    """Label the shapes that hang together. A union is used, since a crowd of them has too many pairs."""
    patches = shapely.get_parts(shapely.disjoint_subset_union_all(shapes))
    rows, found = shapely.STRtree(patches).query(shapely.centroid(shapes), "intersects")
    labels = len(patches) + np.arange(len(shapes))
    labels[rows] = found
    return labels


def members_by_label(labels: Iterable[int]) -> dict[int, list[int]]:
    """Return the positions that have each label."""
    members = defaultdict(list)
    for position, label in enumerate(labels):
        members[int(label)].append(position)
    return members


def _solve_poses(
    sides: np.ndarray, matches: Sequence[Match], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rotations and centres, and the weights anew, with 0 for a match that the others contradict."""
    first, second, turns, shifts = map(np.array, zip(*matches, strict=True))
    roots = label_components(len(sides), (match[:2] for match in matches))
    trust = (roots == np.arange(len(sides))).astype(float)
    zeros = np.zeros(len(sides))
    # Angles cannot be averaged until they are roughly known, so a first pass solves for unit vectors.
    headings = _least_squares(first, second, 0 * turns, weights, zeros + 1, trust, turns / abs(turns))
    logs = np.log(sides[roots]) + 1j * np.angle(headings)
    current = weights
    for _ in range(3):
        steps = np.log(turns * np.exp(logs[first] - logs[second]))
        logs += _least_squares(first, second, steps, current, zeros, trust)
        # The scale of an oblique video runs away.
        rotations = np.exp(logs.real.clip(0, 14) + 1j * logs.imag)
        centres = _least_squares(first, second, rotations[first] * shifts, current, zeros, trust)
        misfits = abs((centres[second] - centres[first]) / rotations[first] - shifts)
        misfits += abs(np.log(turns * np.exp(logs[first] - logs[second])))
        current = weights / (1 + (misfits / MATCH_ERROR) ** 2)
    return rotations, centres, np.where(misfits < 15 * MATCH_ERROR, current, 0)


def _least_squares(
    first: np.ndarray,
    second: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    priors: np.ndarray,
    trust: np.ndarray,
    factors: np.ndarray | int = 1,
) -> np.ndarray:
    """Return the x for which `x[second] - factors * x[first]` is nearest to `steps`, and x to `priors`."""
    from scipy import sparse  # This takes a moment, and most sources have no matches.

    rows = np.tile(np.arange(len(steps)), 2)
    values = np.concatenate([weights, -weights * factors]).astype(complex)
    system = sparse.csr_array((values, (rows, np.concatenate([second, first]))), (len(steps), len(priors)))
    normal = system.conj().T @ system + sparse.diags_array(trust**2)
    return np.asarray(sparse.linalg.spsolve(normal, system.conj().T @ (weights * steps) + trust**2 * priors))


def _fit(source: np.ndarray, target: np.ndarray) -> tuple[complex, complex]:
    centred = source - source.mean()
    rotation = np.vdot(centred, target - target.mean()) / np.vdot(centred, centred)
    return rotation, target.mean() - rotation * source.mean()


def _affine(corners: np.ndarray, width: int, height: int) -> Affine:
    across = (corners[1] - corners[0]) / width
    down = (corners[3] - corners[0]) / height
    return Affine(across.real, down.real, corners[0].real, across.imag, down.imag, corners[0].imag)


def _transform(shape: shapely.Geometry, pose: Affine) -> shapely.Geometry:
    matrix = np.reshape(pose[:6], (2, 3))
    moved = shapely.transform(shape, lambda points: points @ matrix[:, :2].T + matrix[:, 2])
    # Rounding can make the edges of a sliver cross.
    return moved if shapely.is_valid(moved).all() else repaired(moved)
