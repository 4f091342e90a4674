"""Where on a site more training labels would help most: the squares in which the model is least sure."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyproj
import shapely
from rasterio import features
from rasterio.windows import Window

from uavseg.data.dataset import Dataset
from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.imaging.grid import same_grid
from uavseg.imaging.overlay import count_class_pixels
from uavseg.prediction.raster.cog import grid_boxes
from uavseg.progress import track
from uavseg.reports.html import render
from uavseg.storage.paths import Location
from uavseg.survey.mask import Mask
from uavseg.survey.outputs import new_layer_and_page, write_layer_and_page
from uavseg.survey.site_map import SiteMap

SIDE = 128
MAX_PLACES = 1000
LEAST_SHARED = 0.1
"""Some image of a site's dataset shares more than this with its map. That of a neighbour may touch it."""
_STEPS = 8


@dataclass(frozen=True)
class Place:
    """A square of the site that is worth labelling."""

    rank: int
    x: float
    y: float
    """Its middle, in the mask's reference system."""
    latitude: float
    longitude: float
    uncertainty: float
    """The share of the square that the model expects to have got wrong."""
    mapped_as: str
    """Its commonest class on the map."""


@dataclass(frozen=True)
class Suggestions:
    """Places to label, the most useful first."""

    places: list[Place]
    layer: Path
    """The GeoPackage of their squares."""
    page: Path
    """The map with the squares on it."""


def _uncertainties(mask: Mask) -> np.ndarray:
    """Return the mean of one minus the confidence in each square. No-data counts as certain."""
    path = mask.beside(".confidence.tif")
    if not path.info():
        raise UserError(f"There is no {path}. Run `uavseg predict --confidence` again.")
    sums = np.zeros(-(-np.array(mask.raster.shape) // SIDE))
    blocks = grid_boxes(mask.raster.width, mask.raster.height, 8 * SIDE, 8 * SIDE)
    with rasters.open_raster(path, str(path)) as raster, rasters.decoding(str(path)):
        if not same_grid(raster, mask.raster):
            raise UserError(f"{path} is not of {mask.path}. Run `uavseg predict --confidence` again.")
        for left, top, width, height in track(blocks, "Reading the confidence", len(blocks)):
            confidence = raster.read(1, window=Window(left, top, width, height))
            rows = np.add.reduceat((255 - confidence) * (confidence > 0), range(0, height, SIDE), dtype=int)
            cells = np.add.reduceat(rows, range(0, width, SIDE), axis=1)
            sums[top // SIDE :, left // SIDE :][: len(cells), : cells.shape[1]] = cells
    return sums / (255 * SIDE**2)


def _held_out_ground(dataset: Dataset, mask: Mask) -> np.ndarray:
    """Return the outlines, in the mask's pixels, of the dataset's held-out ground. Refuse another site's."""
    to_map = pyproj.Transformer.from_crs("EPSG:4326", mask.raster.crs.to_wkt(), always_xy=True)
    held_out = []
    placed = [(sample, sample.footprint) for sample in dataset.manifest.samples if sample.footprint]
    # Photos without positions may show any site, and hold out no ground of a map.
    is_this_site = not placed
    for sample, footprint in placed:
        corners = [~mask.raster.transform @ corner for corner in to_map.itransform(footprint.corners)]
        # A projection has no coordinates for ground that is far from it.
        if not np.isfinite(corners).all():
            continue
        shape = shapely.make_valid(shapely.Polygon(corners))
        shared = shape.intersection(mask.frame).area
        if shared > LEAST_SHARED * min(shape.area, mask.frame.area):
            is_this_site = True
        if shared and sample.is_held_out:
            held_out.append(shape)
    if not is_this_site:
        raise UserError(
            f"No image of {dataset.folder} is known to lie on {mask.path}, so it cannot tell which blocks of "
            "this site are held out. Ingest this site's orthomosaic with its labels, and give that dataset."
        )
    return np.array(held_out, object)


def choose_cells(scores: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Return the rows and columns of the highest scores. None touches another, so that they show more."""
    chosen: list[tuple[int, int]] = []
    left = scores.copy()
    while len(chosen) < count and left.any():
        row, column = divmod(int(left.argmax()), left.shape[1])
        left[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2] = 0
        chosen.append((row, column))
    return chosen


def suggest(mask: Mask, dataset: Dataset, out: Path, count: int, image: Location | None) -> Suggestions:
    """Write the squares to the GeoPackage `out`, and a map of them beside it."""
    page = new_layer_and_page(out)
    if not 1 <= count <= MAX_PLACES:
        raise UserError(f"--count is {count:,}. Give a number from 1 to {MAX_PLACES:,}.")
    held_out = _held_out_ground(dataset, mask)
    uncertainties = _uncertainties(mask)
    scores = uncertainties.copy()
    if len(held_out):
        # What is labelled on held-out ground is not learnt, so a square counts by the rest of it.
        fine = shapely.transform(held_out, lambda points: points * _STEPS / SIDE)
        is_held = features.rasterize(fine, (len(scores) * _STEPS, scores.shape[1] * _STEPS), dtype=np.uint8)
        shares = is_held.reshape(len(scores), _STEPS, -1, _STEPS).mean(axis=(1, 3))
        scores *= np.where(shares > 0.5, 0, 1 - shares)
    if not (chosen := choose_cells(scores, count)):
        raise UserError(f"The model is sure of all of {mask.path} that {dataset.folder} does not hold out.")
    starts = SIDE * np.fliplr(chosen)
    ends = np.minimum(starts + SIDE, (mask.raster.width, mask.raster.height))
    places = []
    for rank, (cell, start, end) in enumerate(zip(chosen, starts, ends, strict=True), 1):
        pixels = count_class_pixels(mask.read((*start, *(end - start))), mask.classes)
        middle = tuple(((start + end) / 2).tolist())
        uncertainty = round(float(uncertainties[cell]), 3)
        mapped_as = mask.classes[pixels.argmax()].name
        x, y = mask.raster.transform @ middle
        latitude, longitude = mask.latitude_longitude(*middle)
        places.append(Place(rank, x, y, latitude, longitude, uncertainty, mapped_as))
    squares = shapely.box(*starts.T, *ends.T)
    with mask.open_imagery(image) as imagery:
        site_map = SiteMap(mask, mask.view(imagery))
    labels = site_map.place_labels(squares, [str(place.rank) for place in places])
    text = render(
        "suggestions.html",
        mask=mask,
        view=site_map.draw(squares, labels, shaded=held_out),
        places=places,
        bounds=[site_map.bounds(square) for square in squares],
        out=out,
    )
    fields = {
        key: np.array([getattr(p, key) for p in places]) for key in ("rank", "uncertainty", "mapped_as")
    }
    write_layer_and_page(out, "places_to_label", mask, squares, fields, text)
    return Suggestions(places, out, page)
