"""The survey report: one HTML file for a client, with the assessment beside it as JSON and as a table."""

import csv
import logging
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyproj
import shapely

from uavseg import __version__
from uavseg.errors import UserError
from uavseg.imaging.reader import Imagery
from uavseg.prediction.raster.areas import zone_areas
from uavseg.prediction.zones import ZoneFile, Zones
from uavseg.reports.html import render
from uavseg.reports.tables import write_table
from uavseg.reports.viewer import Mark
from uavseg.storage.atomic import atomic_write
from uavseg.storage.paths import storage_path
from uavseg.survey.assessment import Assessment
from uavseg.survey.mask import Mask

logger = logging.getLogger(__name__)

REPORT_FILE, TABLE_FILE = "report.html", "areas.csv"
MOST_NAMED_ZONES = 40
"""The map names its zones up to this many, and else only outlines them."""
_AREAS = ("mapped_m2", "estimated_m2", "low_m2", "high_m2")


class SurveyResult(NamedTuple):
    """An assessment, and its report."""

    assessment: Assessment
    report: Path


class _ZoneRow(NamedTuple):
    name: str
    covered: float
    areas: np.ndarray
    counts: dict[str, int]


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


def _zone_rows(mask: Mask, zones: Zones) -> list[_ZoneRow]:
    """Return the zones that the mask covers some of, with counts if objects were counted in these zones."""
    pixels, areas = zone_areas(mask.raster, mask.classes, zones)
    counted = mask.provenance and mask.provenance.counted_zones == zones.digest
    counts = _counts(mask, ".zone-counts.csv") if counted else []
    step = len(counts) // len(zones.names)
    return [
        _ZoneRow(name, zones.covered_share(at, covered), areas[at], dict(counts[at * step : (at + 1) * step]))
        for at, (name, covered) in enumerate(zip(zones.names, pixels.sum(1).tolist(), strict=True))
        if covered
    ]


def _outlines(mask: Mask, zones: Zones) -> list[Mark]:
    frame = shapely.box(0, 0, mask.raster.width, mask.raster.height)
    shapes = shapely.simplify(shapely.intersection(zones.index.geometries, frame), frame.length / 20_000)
    parts, owners = shapely.get_parts(shapes, return_index=True)
    named = np.count_nonzero(shapely.area(shapes)) <= MOST_NAMED_ZONES
    return [
        Mark(zones.names[zone] * (named and not hole), shapely.get_coordinates(ring).tolist())
        for part, zone in zip(parts, owners, strict=True)
        for hole, ring in enumerate(shapely.get_rings(part))
    ]


def _middle(mask: Mask) -> str:
    """Return the latitude and longitude of the mask's middle, by which a reader can find the site."""
    longitude, latitude = mask.raster.lnglat()
    return f"{abs(latitude):.5f}° {'NS'[latitude < 0]}, {abs(longitude):.5f}° {'EW'[longitude < 0]}"


def write_report(
    out: Path, result: Assessment, mask: Mask, imagery: Imagery | None, zones: Zones | None, title: str | None
) -> SurveyResult:
    """Write the report, the assessment and the table of areas into the folder `out`."""
    grid = mask.raster.transform
    page = render(
        "survey.html",
        heading=title or f"Survey of {mask.stem}",
        result=result,
        mask=mask,
        view=mask.view(imagery, _outlines(mask, zones) if zones else []),
        north_up=grid.b == grid.d == 0 and grid.a > 0 > grid.e,
        crs=pyproj.CRS(mask.raster.crs).name,
        middle=_middle(mask),
        zones=_zone_rows(mask, zones) if zones else [],
        counts=_counts(mask, ".counts.csv"),
        today=date.today(),
        version=__version__,
    )
    with atomic_write(out / TABLE_FILE) as scratch:
        rows = ([row.name, *(round(getattr(row, key), 2) for key in _AREAS)] for row in result.areas)
        write_table(scratch, ("class", *_AREAS), rows)
        result.write(out, {REPORT_FILE: page})
    return SurveyResult(result, out.absolute() / REPORT_FILE)
