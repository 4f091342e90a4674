"""Checking a site's mask against random points, and finding where to improve it."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from uavseg.errors import UserError
from uavseg.storage.atomic import require_own_folder
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location, local_output

if TYPE_CHECKING:
    from uavseg.survey.report import SurveyResult
    from uavseg.survey.sampling import CheckSample
    from uavseg.survey.suggestions import Suggestions


def sample(
    mask: Location, out: Location, count: int = 150, seed: int = 0, *, image: Location | None = None
) -> "CheckSample":
    """Draw `count` random check points over a predicted raster, and write them to the GeoPackage `out`.

    A page for labelling them is written beside it. `image` is the orthomosaic, if it has moved since.
    """
    from uavseg.survey.mask import open_mask
    from uavseg.survey.sampling import sample

    with open_mask(mask) as opened:
        return sample(opened, local_output(out), count, seed, image)


def assess(
    mask: Location,
    points: Location | Sequence[Location],
    out: Location,
    *,
    title: str | None = None,
    compare: Location | None = None,
    image: Location | None = None,
    zones: Location | None = None,
    zone_field: str | None = None,
) -> "SurveyResult":
    """Correct a predicted raster's areas by its labelled check points, and write the survey report to `out`.

    `points` are one or more GIS layers or CSV files that came from `sample`. `compare` is another mask of the
    same imagery, which is judged at the same points. `image` and `zones` default to those of the prediction.
    """
    from uavseg.survey.assessment import Assessment, assess
    from uavseg.survey.mask import open_mask
    from uavseg.survey.points import read_points
    from uavseg.survey.report import find_zones, write_report

    if not (files := list(map(str, [points] if isinstance(points, Location) else points))):
        raise UserError("There are no points. Give the file that `uavseg sample` wrote, with its classes.")
    require_own_folder(folder := local_output(out), Assessment.FILE)
    with open_mask(mask) as opened, open_mask(compare) if compare else nullcontext() as other:
        result = assess(opened, *read_points(files, opened), other)
        found = find_zones(opened, str(zones) if zones else None, zone_field)
        with opened.open_imagery(image) as imagery:
            return write_report(folder, result, opened, imagery, found, title)


def suggest(
    mask: Location, dataset: Location, out: Location, count: int = 12, *, image: Location | None = None
) -> "Suggestions":
    """Find the `count` squares of a predicted raster in which more training labels would help most.

    None lies mostly in the held-out blocks of `dataset`. They go to the GeoPackage `out` and a page beside
    it. The raster must have been predicted with its confidence.
    """
    from uavseg.data.dataset import Dataset
    from uavseg.survey.mask import open_mask
    from uavseg.survey.suggestions import suggest

    with open_mask(mask) as opened:
        return suggest(opened, Dataset.open(local_path(dataset)), local_output(out), count, image)
