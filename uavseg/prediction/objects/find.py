"""The objects of a mask of any size, as outlines in pixels.

A region is divided only once it is whole, so the blocks in which the mask is read leave no trace.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from uavseg.prediction.objects.split import label_objects, split_region
from uavseg.prediction.raster.regions import Regions, trace_regions
from uavseg.prediction.raster.sieve import Reader

MIN_PIXELS = 9
"""Nothing smaller is an object, even in a mask that holds nothing else."""
SPECK = 0.1
"""A region under this share of the usual area is not counted."""
FRAGMENT = 0.5
"""A part under this share of the usual area stays with the object that it touches."""
AREA_STEPS = MIN_PIXELS * 1.05 ** np.arange(500)
"""The areas, in pixels, to which `area_histograms` rounds down."""


class Size(NamedTuple):
    """The usual area of a class's objects, in pixels."""

    pixels: float
    is_known: bool = False
    """Whether the user stated it. A measured one divides nothing, as a class's objects may differ in size."""


@dataclass(frozen=True)
class ObjectFinder:
    """Finds objects in the mask that `read` gives the windows of."""

    read: Reader
    width: int
    height: int
    nodata: int
    title: str | None = None
    """What the progress is shown as, if it is shown."""

    def area_histograms(self, ids: Sequence[int]) -> np.ndarray:
        """Return classes x `AREA_STEPS`: how many parts of each area the regions have between their necks."""
        histograms = np.zeros((len(ids), len(AREA_STEPS)), np.int64)
        for polygons, values in self._regions(ids) if ids else ():
            for polygon, value in zip(polygons, values.tolist(), strict=True):
                labels, grid = label_objects(polygon, MIN_PIXELS)
                areas = np.bincount(labels.ravel())[1:] * grid.determinant
                np.add.at(histograms[ids.index(value)], np.searchsorted(AREA_STEPS, areas, "right") - 1, 1)
        return histograms

    def objects(self, sizes: Mapping[int, Size]) -> Iterator[Regions]:
        """Yield batches of the objects of the classes with these ids, as multipolygons."""
        for polygons, values in self._regions(sizes):
            outlines, ids = [], []
            for polygon, value in zip(polygons, values.tolist(), strict=True):
                usual, is_known = sizes[value]
                if polygon.area >= SPECK * usual:
                    smallest = max(MIN_PIXELS, FRAGMENT * usual)
                    outlines += (found := split_region(polygon, smallest, usual if is_known else None))
                    ids += [value] * len(found)
            yield np.array(outlines, object), np.array(ids, np.uint8)

    def _regions(self, ids: Iterable[int]) -> Iterator[Regions]:
        kept = np.where(np.isin(np.arange(256), list(ids)), np.arange(256), self.nodata).astype(np.uint8)
        for polygons, values in trace_regions(
            lambda box: cv2.LUT(self.read(box), kept), self.width, self.height, self.nodata, title=self.title
        ):
            large = shapely.area(polygons) >= MIN_PIXELS
            yield polygons[large], values[large]


def usual_size(histogram: np.ndarray) -> Size:
    """Return the median area, with each part weighted by its side, so that specks weigh little."""
    weights = np.cumsum(histogram * np.sqrt(AREA_STEPS))
    return Size(float(AREA_STEPS[np.searchsorted(weights, weights[-1] / 2)]))


def inner_points(outlines: np.ndarray) -> np.ndarray:
    """Return x and y of the pixel's centre at each object's centroid, or of one inside if that is outside."""

    def pixel_centres(points: np.ndarray) -> np.ndarray:
        return np.floor(shapely.get_coordinates(points)) + 0.5

    centres = pixel_centres(shapely.centroid(outlines))
    outside = ~shapely.contains_xy(outlines, *centres.T)
    centres[outside] = pixel_centres(shapely.point_on_surface(outlines[outside]))
    return centres
