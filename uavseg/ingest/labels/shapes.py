"""Makes the shapes that the readers of all formats hand to `rasterize_annotation`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from rasterio import Affine

from uavseg.ingest.labels.types import Shape, ShapeError

Points = Sequence[Sequence[float]]

_MAX_GAP = 0.05
"""As a share of a line's length. A line that is closed by hand misses its start."""


def polygon(label: str | None, *rings: Points) -> Shape:
    """Make a shape from an outline in pixels, followed by its holes."""
    if not len(rings[0]):
        raise ShapeError("a shape without any corner")
    return Shape(label, "polygon", [_pairs(ring) for ring in rings])


def enclosure(label: str | None, corners: Points) -> Shape:
    """Make the shape of a bounding box or cuboid. It holds an object and other ground, so it is ignored."""
    hull = shapely.MultiPoint(_pairs(corners)).convex_hull
    return replace(polygon(None, shapely.get_coordinates(hull).tolist()), holds=label)


def point(label: str | None, positions: Points) -> Shape:
    """Make one point, or a set of points such as a skeleton, in pixels."""
    return Shape(label, "point", _pairs(positions))


def polyline(label: str | None, corners: Points) -> Shape:
    """Make an open line, in pixels."""
    return Shape(label, "polyline", _pairs(corners))


def is_closed(corners: Points) -> bool:
    """Return whether a line goes around some ground, and ends about where it began."""
    if len(corners) < 4:
        return False
    line = shapely.LineString(corners)
    return bool(line.convex_hull.area and math.dist(corners[0], corners[-1]) <= _MAX_GAP * line.length)


def tag() -> Shape:
    """Make a remark on the whole image."""
    return Shape(None, "tag", None)


def unknown_shape_error(kind: object) -> ShapeError:
    """Return the error for a type of shape that a reader does not know."""
    return ShapeError(f"a shape of the unknown type '{kind}'")


def rectangle_points(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> Points:
    """Return the corners of a rectangle that is turned clockwise around its centre."""
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    if not degrees:
        return corners
    return rotate_points(corners, degrees, ((left + right) / 2, (top + bottom) / 2))


def ellipse_points(x: float, y: float, radius_x: float, radius_y: float) -> Points:
    """Return points along an ellipse."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)], axis=1).tolist()


def rotate_points(points: Points, degrees: float, pivot: tuple[float, float]) -> Points:
    """Rotate points clockwise, as seen on the screen."""
    turn = Affine.rotation(degrees, pivot)
    return [turn @ (x, y) for x, y in points]


def _pairs(points: Points) -> list[tuple[float, float]]:
    return [(float(x), float(y)) for x, y in points]
