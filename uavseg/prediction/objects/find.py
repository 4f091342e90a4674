"""The objects of a mask of any size, as outlines in pixels.

A region is divided only once it is whole, so the blocks in which the mask is read leave no trace. Every
separate region is an object, since a house beside a barn is no larger than a speck beside a house. Only an
area that the user states can tell the two apart.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import NamedTuple, Self

import cv2
import numpy as np
import shapely

from uavseg.prediction.objects.split import label_objects, split_region
from uavseg.prediction.raster.regions import Regions, trace_regions
from uavseg.prediction.raster.sieve import Reader

MIN_PIXELS = 9
"""Nothing smaller is an object, even in a mask that holds nothing else."""
SPECK = 0.1
"""A region under this share of a stated area is not counted."""
FRAGMENT = 0.5
"""A part under this share of the usual area stays with the object that it touches."""
AREA_STEPS = MIN_PIXELS * 1.05 ** np.arange(500)
"""The areas, in pixels, to which `area_histograms` rounds down."""


class Size(NamedTuple):
    """The usual area of a class's objects, in pixels."""

    pixels: float
    is_known: bool = False
    """Whether the user stated it. A measured one divides nothing, as a class's objects may differ in size."""


@dataclass
class Tally:
    """What became of a class's regions."""

    counted: int = 0
    small: int = 0
    """The counted objects that may be specks."""
    large: int = 0
    """The counted objects that may be several."""
    left_out: int = 0

    @classmethod
    def total(cls, tallies: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*map(astuple, tallies), strict=True)))

    def add(self, areas: np.ndarray, size: Size) -> None:
        """Count the objects of one region, which have these areas in pixels."""
        self.counted += len(areas)
        if not size.is_known:
            self.small += int((areas < SPECK * size.pixels).sum())
            self.large += int((areas > 2 * size.pixels).sum())

    def notes(self, name: str) -> Iterator[str]:
        """Say what was not counted of the class `name`, and what may be miscounted."""
        if self.left_out:
            yield (
                f"Regions of '{name}' that are not counted, being under {MIN_PIXELS} pixels at the model's "
                f"resolution or a tenth of a given area: {self.left_out:,}."
            )
        if self.small or self.large:
            yield (
                f"Of the {self.counted:,} objects of '{name}', {self.small:,} are under a tenth of the usual "
                f"area and {self.large:,} are over twice it. If those are specks, or several objects each, "
                f"give the square metres of one with --count '{name}=M2'."
            )


@dataclass(frozen=True)
class ObjectFinder:
    """Finds objects in the mask that `read` gives the windows of."""

    read: Reader
    width: int
    height: int
    nodata: int
    title: str | None = None
    """What the progress is shown as, if it is shown."""
    pixel_aspect: float = 1
    pixels_per_model_pixel: float = 1
    """In imagery finer than the model's, each speck covers this many times more pixels."""
    tallies: defaultdict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    """By class id, what `objects` has found so far."""

    def area_histograms(self, ids: Sequence[int]) -> np.ndarray:
        """Return classes x `AREA_STEPS`: how many parts of each area the regions have between their necks."""
        histograms = np.zeros((len(ids), len(AREA_STEPS)), np.int64)
        for polygons, values in self._regions(ids) if ids else ():
            for polygon, value in zip(polygons, values.tolist(), strict=True):
                if polygon.area < self._least_area(None):
                    continue
                labels, grid = label_objects(polygon, MIN_PIXELS, None, self.pixel_aspect)
                areas = np.bincount(labels.ravel())[1:] * grid.determinant
                np.add.at(histograms[ids.index(value)], np.searchsorted(AREA_STEPS, areas, "right") - 1, 1)
        return histograms

    def objects(self, sizes: Mapping[int, Size]) -> Iterator[Regions]:
        """Yield batches of the objects of the classes with these ids, as multipolygons."""
        for polygons, values in self._regions(sizes):
            outlines, ids = [], []
            for polygon, value in zip(polygons, values.tolist(), strict=True):
                size = sizes[value]
                known = size.pixels if size.is_known else None
                if polygon.area < self._least_area(known):
                    self.tallies[value].left_out += 1
                    continue
                smallest = max(MIN_PIXELS, FRAGMENT * size.pixels)
                found = split_region(polygon, smallest, known, self.pixel_aspect)
                self.tallies[value].add(shapely.area(found), size)
                outlines += found
                ids += [value] * len(found)
            yield np.array(outlines, object), np.array(ids, np.uint8)

    def _least_area(self, known: float | None) -> float:
        if known:
            return max(MIN_PIXELS, SPECK * known)
        return MIN_PIXELS * self.pixels_per_model_pixel

    def _regions(self, ids: Iterable[int]) -> Iterator[Regions]:
        kept = np.where(np.isin(np.arange(256), list(ids)), np.arange(256), self.nodata).astype(np.uint8)
        return trace_regions(
            lambda box: cv2.LUT(self.read(box), kept), self.width, self.height, self.nodata, title=self.title
        )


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
