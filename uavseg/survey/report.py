"""The survey report: one HTML file for a client, with the assessment beside it as JSON and as a table."""

import csv
import logging
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pyproj
import shapely

from uavseg import __version__
from uavseg.errors import UserError
from uavseg.imaging.reader import Imagery
from uavseg.imaging.vectors import in_pixels, read_layers
from uavseg.prediction.raster.areas import zone_areas
from uavseg.prediction.settings import LayerFormat
from uavseg.prediction.zones import ZoneFile, Zones, local_copy
from uavseg.reports.html import render
from uavseg.reports.tables import write_table
from uavseg.reports.viewer import Label, View
from uavseg.storage.atomic import atomic_write
from uavseg.storage.paths import storage_path
from uavseg.survey.assessment import Assessment
from uavseg.survey.mask import Mask
from uavseg.survey.site_map import SiteMap

logger = logging.getLogger(__name__)

REPORT_FILE, TABLE_FILE = "report.html", "areas.csv"
SHORT_NAME = 4
"""Names of so many letters are no longer than the numbers that would stand for them on the map."""
_AREAS = ("mapped_m2", "estimated_m2", "low_m2", "high_m2")


class SurveyResult(NamedTuple):
    """An assessment, and its report."""

    assessment: Assessment
    report: Path


class _ZoneRow(NamedTuple):
    name: str
    areas: np.ndarray
    counts: dict[str, int]
    covered: float | None = None
    """The share of a zone that is mapped."""
    note: str = ""
    number: int | None = None
    """What stands for the name on the map."""
    bounds: list[float] | None = None


class _ZoneReport(NamedTuple):
    """The map with the zones on it, and the rows of their tables."""

    view: View
    rows: list[_ZoneRow]
    overlap: bool = False


def find_zones(mask: Mask, location: str | None, field: str | None) -> Zones | None:
    """Return the zones in the file `location`, or else those that the mask was predicted with."""
    if not location and (made := mask.provenance) and made.zones:
        if not storage_path(made.zones).info():
            logger.warning(f"The zones {made.zones} were not found. To report them, give them as --zones.")
            return None
        location, field = made.zones, field or made.zone_field
    if not location:
        if field:
            raise UserError("--zone-field has no effect without --zones. Give both or neither.")
        return None
    file = ZoneFile.read(location, field)
    if not file.lies_on(mask.raster):
        logger.warning(f"No zone of {location} lies on {mask.path}.")
    return file.project_onto(mask.raster)


def _counts(mask: Mask, suffix: str) -> list[tuple[str, int]]:
    """Return the classes and counts in a table that prediction may have left beside the mask."""
    path, names = mask.beside(suffix), {str(label.id): label.name for label in mask.classes}
    try:
        rows = csv.DictReader((path.read_text() or "").splitlines(keepends=True))
        return [(names[row["class_id"]], int(row["count"])) for row in rows]
    except (KeyError, ValueError, TypeError, csv.Error) as error:
        raise UserError(f"{path} was changed. Delete it, and run `uavseg predict` again.") from error


def _label_zones(site_map: SiteMap, zones: Zones) -> tuple[list[Label], bool]:
    """Return the map's labels, and whether they are numbers because the names do not fit or repeat."""
    shapes = zones.index.geometries
    if len(set(zones.names)) == len(zones.names):
        labels = site_map.place_labels(shapes, zones.names)
        if labels and all(each.centre == each.anchor for each in labels):
            return labels, False
        if labels and all(len(each.text) <= SHORT_NAME for each in labels):
            return labels, False
    labels = site_map.place_labels(shapes, [str(number) for number in range(1, len(shapes) + 1)])
    return labels, bool(labels)


def _counts_within(mask: Mask, zone: Zones, names: Iterable[str]) -> dict[str, int]:
    """Count the objects in one zone, by the layer of their points. Without that, return nothing."""
    for suffix in get_args(LayerFormat):
        path = mask.beside(f".points.{suffix}")
        if not path.info():
            continue
        (layer,) = read_layers(local_copy(str(path)), str(path))
        points = in_pixels(layer.projected(mask.raster.crs.to_wkt()), mask.raster.transform)
        ids = {label.name: label.id for label in mask.classes}
        class_ids = layer.fields.get("class_id", np.array([]))
        return {
            name: zone.count_points(shapely.get_coordinates(points[class_ids == ids[name]]))[0]
            for name in names
        }
    return {}


def _report_zones(mask: Mask, view: View, zones: Zones, totals: dict[str, int]) -> _ZoneReport:
    """Give each zone a row, and the rest of the map one. They have counts if these zones were counted."""
    site_map = SiteMap(mask, view)
    labels, is_numbered = _label_zones(site_map, zones)
    pixels, areas = zone_areas(mask.raster, mask.classes, zones)
    counted = mask.provenance and mask.provenance.counted_zones == zones.digest
    counts = _counts(mask, ".zone-counts.csv") if counted else []
    step = len(counts) // len(zones.names)
    rows = []
    for at, (name, shape) in enumerate(zip(zones.names, zones.index.geometries, strict=True)):
        bounds = site_map.bounds(shape)
        note = ""
        if not bounds:
            note = "off the map"
        elif not pixels[at].any():
            note = "no data"
        elif not labels:
            note = _position(mask, shape.intersection(mask.frame).point_on_surface())
        own = dict(counts[at * step : (at + 1) * step])
        covered = zones.covered_share(at, int(pixels[at].sum()))
        rows.append(_ZoneRow(name, areas[at], own, covered, note, at + 1 if is_numbered else None, bounds))

    union = Zones([""], shapely.STRtree([shapely.union_all(zones.index.geometries)]))
    pixels_inside, areas_inside = zone_areas(mask.raster, mask.classes, union)
    overlap = pixels_inside.sum() < pixels.sum()
    inside = {}
    if counts and overlap:
        inside = _counts_within(mask, union, totals)
    elif counts:
        inside = {name: sum(row.counts[name] for row in rows) for name in totals}
    outside = {name: totals[name] - count for name, count in inside.items()}
    rows.append(_ZoneRow("Outside the zones", np.maximum(0, mask.tally.areas - areas_inside[0]), outside))
    return _ZoneReport(site_map.draw(zones.index.geometries, labels), rows, overlap)


def _position(mask: Mask, point: shapely.Point) -> str:
    """Return the latitude and longitude by which a reader can find a point of the mask."""
    latitude, longitude = mask.latitude_longitude(point.x, point.y)
    return f"{abs(latitude):.5f}° {'NS'[latitude < 0]}, {abs(longitude):.5f}° {'EW'[longitude < 0]}"


def write_report(
    out: Path, result: Assessment, mask: Mask, imagery: Imagery | None, zones: Zones | None, title: str | None
) -> SurveyResult:
    """Write the report, the assessment and the table of areas into the folder `out`."""
    grid = mask.raster.transform
    view = mask.view(imagery)
    counts = dict(_counts(mask, ".counts.csv"))
    zoned = _report_zones(mask, view, zones, counts) if zones else _ZoneReport(view, [])
    page = render(
        "survey.html",
        heading=title or f"Survey of {mask.stem}",
        result=result,
        mask=mask,
        view=zoned.view,
        north_up=grid.b == grid.d == 0 and grid.a > 0 > grid.e,
        crs=pyproj.CRS(mask.raster.crs).name,
        middle=_position(mask, mask.frame.centroid),
        zones=zoned.rows,
        zones_overlap=zoned.overlap,
        whole=_ZoneRow("Whole site", mask.tally.areas, counts),
        today=date.today(),
        version=__version__,
    )
    with atomic_write(out / TABLE_FILE) as scratch:
        rows = ([row.name, *(round(getattr(row, key), 2) for key in _AREAS)] for row in result.areas)
        write_table(scratch, ("class", *_AREAS), rows)
        result.write(out, {REPORT_FILE: page})
    return SurveyResult(result, out.absolute() / REPORT_FILE)
