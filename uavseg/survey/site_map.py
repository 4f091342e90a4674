"""Outlines on a site's map, with labels that hide neither each other nor what they name.

A label belongs at its polygon's pole of inaccessibility, the point furthest from the edges, which lies inside
even an L-shaped one. If it does not fit there, it moves to a free cell of a lattice over the map, and a
leader line joins the two. The cells are shared out by linear assignment, since lines of the least total
length do not cross. Labels are sized in the map's pixels, so they stay apart at any printed size.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment
from shapely.ops import polylabel

from uavseg.reports.viewer import Label, Mark, View
from uavseg.survey.mask import Mask

MAX_LABELS = 200
LABELS_ACROSS = 52
LABELS_DOWN = 41
"""So many labels' heights span a page's room for the map, which makes their text about 8 points."""
_SPACING = 1.25
_NO_SHAPES = np.array([], object)


@dataclass(frozen=True)
class SiteMap:
    """A mask's view. All shapes are given in the mask's pixels."""

    mask: Mask
    view: View

    def _polygons(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shapes' parts on the map, in the view's pixels, and the index of each one's shape."""
        scale = self.view.width / self.mask.raster.width, self.view.height / self.mask.raster.height
        parts, owners = shapely.get_parts(shapely.intersection(shapes, self.mask.frame), return_index=True)
        has_area = shapely.area(parts) > 0
        parts = shapely.simplify(parts[has_area], self.mask.frame.length / 20_000)
        return shapely.transform(parts, lambda points: points * scale), owners[has_area]

    def bounds(self, shape: shapely.Geometry) -> list[float] | None:
        """Return the bounds of what lies on the map, in fractions of its sides, or None if nothing does."""
        shown = shape.intersection(self.mask.frame)
        if not shown.area:
            return None
        size = [self.mask.raster.width, self.mask.raster.height]
        return [round(edge / side, 6) for edge, side in zip(shown.bounds, size * 2, strict=True)]

    def draw(self, shapes: np.ndarray, labels: Sequence[Label], shaded: np.ndarray = _NO_SHAPES) -> View:
        """Return the view with the outlines of `shapes`, their labels, and the `shaded` ground."""
        marks = []
        for each, is_shaded in ((shaded, True), (shapes, False)):
            polygons, _ = self._polygons(each)
            for ring in shapely.get_rings(polygons):
                marks.append(Mark(shapely.get_coordinates(ring).round(1).tolist(), is_shaded))
        return View.model_validate(dict(self.view) | {"marks": marks, "labels": labels})

    def place_labels(self, shapes: np.ndarray, texts: Sequence[str]) -> list[Label]:
        """Return a label for each part of each shape on the map, or none if there is no room for all."""
        polygons, owners = self._polygons(shapes)
        if len(polygons) > MAX_LABELS:
            return []
        return place_labels(polygons, [texts[owner] for owner in owners], self.view.width, self.view.height)


def _label_size(text: str, height: float) -> tuple[float, float]:
    """The reader's font is not known, so this allows for a wide one."""
    width = 0.3
    for letter in text:
        if unicodedata.east_asian_width(letter) in "WF" or letter in "mwMW":
            width += 0.8
        else:
            width += 0.62 if letter.isupper() else 0.52
    return width * height, height


def _box(centre: Sequence[float], size: Sequence[float]) -> shapely.Polygon:
    half = np.divide(size, 2)
    return shapely.box(*np.subtract(centre, half), *np.add(centre, half))


def _own_ground(polygon: shapely.Polygon, polygons: np.ndarray) -> shapely.Polygon:
    """Return the largest piece of a polygon that no smaller one covers, or all of it if they cover it."""
    smaller = polygons[(shapely.area(polygons) < polygon.area) & shapely.intersects(polygon, polygons)]
    rest = polygon.difference(shapely.union_all(smaller))
    if rest.area < polygon.area / 100:
        return polygon
    return max(shapely.get_parts(rest), key=shapely.area)


def place_labels(polygons: np.ndarray, texts: Sequence[str], width: int, height: int) -> list[Label]:
    """Return the polygons' labels on a map of this size, or none if there is no room for all."""
    line = max(width / LABELS_ACROSS, height / LABELS_DOWN)
    scale_bar = shapely.box(0, height - 2.5 * line, width / 4 + line, height)
    taken = [scale_bar]
    labels = []
    crowded = []
    for index, (polygon, text) in enumerate(zip(polygons, texts, strict=True)):
        ground = _own_ground(polygon, polygons)
        anchor = polylabel(ground, ground.length / 500).coords[0]
        size = _label_size(text, line)
        labels.append(Label(text, anchor, anchor, size))
        box = _box(anchor, size)
        if ground.contains(box) and not shapely.intersects(box, taken).any():
            taken.append(box)
        else:
            crowded.append(index)
    if not crowded:
        return labels

    cell = np.max([labels[index].size for index in crowded], axis=0) + (_SPACING - 1) * line
    columns = (np.arange(width // cell[0]) + 0.5) * cell[0]
    rows = (np.arange(height // cell[1]) + 0.5) * cell[1]
    centres = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
    cells = shapely.box(*(centres - cell / 2).T, *(centres + cell / 2).T)
    anchors = np.array([labels[index].anchor for index in crowded])
    is_free = ~shapely.intersects(cells, shapely.union_all([*taken, *shapely.points(anchors)]))
    if is_free.sum() < len(crowded):
        return []
    centres = centres[is_free]
    lengths = np.linalg.norm(anchors[:, None] - centres, axis=2)
    # A longer line is worth it, if the label then lies in no polygon that it could be taken to name.
    detours = 8 * line * shapely.intersects(cells[is_free], shapely.union_all(polygons))
    _, chosen = linear_sum_assignment(lengths + detours)
    for index, centre in zip(crowded, centres[chosen].tolist(), strict=True):
        labels[index] = labels[index]._replace(centre=tuple(centre))
    return labels
