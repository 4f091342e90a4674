"""A table and a contact sheet of a flight's photos."""

import os
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from uavseg.classes import indices_by_id
from uavseg.imaging.reader import IMAGE, read_photo
from uavseg.prediction.context import PredictContext
from uavseg.prediction.photos.predict import PhotoResult, stored_mask, stored_result
from uavseg.prediction.plan import SHEET_FILE, TABLE_FILE, PredictJob
from uavseg.prediction.tables import UNFAMILIAR_COLUMNS, shares, unfamiliar_cells
from uavseg.reports.html import render
from uavseg.reports.tables import write_table
from uavseg.reports.viewer import View, array_views
from uavseg.storage.paths import is_s3_uri

MAX_THUMBNAILS = 2000
MAX_VIEWED = 4
"""Each photo in the viewer has to be decoded a second time."""
_BROWSER_SUFFIXES = (".jpg", ".jpeg", ".png")
_HEADER = (
    "photo",
    "mask",
    "width",
    "height",
    "latitude",
    "longitude",
    "altitude_m",
    "uncertainty",
    "rank",
    "metres_per_pixel",
    *UNFAMILIAR_COLUMNS,
)

Ranking = list[tuple[PredictJob, PhotoResult]]


def rank_by_uncertainty(context: PredictContext, jobs: list[PredictJob]) -> Ranking:
    """Return the photos that have a mask, the unfamiliar ones by their score, then the most uncertain."""
    done = (job for job in jobs if job.source.location not in context.failures)
    results = [(job, result) for job in done if (result := stored_result(context, job))]

    def order(entry: tuple[PredictJob, PhotoResult]) -> tuple[float, float, str]:
        job, result = entry
        return -max(1, result.unfamiliarity or 0), -result.uncertainty, job.source.name

    return sorted(results, key=order)


def _views(context: PredictContext, job: PredictJob, result: PhotoResult) -> list[View]:
    layers = {"Class": cv2.LUT(stored_mask(context, job), indices_by_id(context.classes))}
    # The viewer shows a detail at full resolution.
    bands = context.segmenter.info.bands
    rgb = read_photo(job.source.photo_file(), job.source.location, context.settings, bands).rgb
    return array_views(job.source.name, rgb, layers, context.classes, result.metres_per_pixel)


def _photo_link(context: PredictContext, job: PredictJob) -> str:
    """Return the photo's address from the sheet, or nothing if a browser cannot show it there."""
    sheet = context.output.location(SHEET_FILE)
    photo = job.source.files.get(IMAGE, "")
    if not isinstance(sheet, Path) or is_s3_uri(photo) or not photo.lower().endswith(_BROWSER_SUFFIXES):
        return ""
    return quote(os.fsencode(os.path.relpath(photo, sheet.parent.resolve())))


def write_summary(context: PredictContext, ranking: Ranking) -> None:
    """Write photos.csv and photos.html."""
    rows = [
        (
            job.source.name,
            job.outputs["mask"],
            *r.size,
            *r.position,
            r.uncertainty,
            rank,
            r.metres_per_pixel,
            *unfamiliar_cells(r.unfamiliarity),
            *shares(r.class_pixels),
        )
        for rank, (job, r) in enumerate(ranking, 1)
    ]
    with context.output.writing(TABLE_FILE) as scratch:
        header = [*_HEADER, *(f"share_{label.name}" for label in context.classes)]
        write_table(scratch, header, sorted(rows, key=lambda row: str(row[0])))
    cards = [
        {
            "name": job.source.name,
            "link": quote(os.fsencode(job.outputs.get("overlay", job.outputs["mask"]))),
            "has_overlay": "overlay" in job.outputs,
            "photo": _photo_link(context, job),
            "thumbnail": (context.output.folder / result.thumbnail).read_text(),
            "result": result,
        }
        for job, result in ranking[:MAX_THUMBNAILS]
    ]
    totals = sum((np.array(r.class_pixels) for _, r in ranking), np.zeros(len(context.classes), int))
    page = render(
        "photos.html",
        cards=cards,
        views=[view for job, result in ranking[:MAX_VIEWED] for view in _views(context, job, result)],
        count=len(ranking),
        unfamiliar=sum(result.unfamiliar for _, result in ranking),
        unjudged=sum(result.unfamiliarity is None for _, result in ranking),
        classes=context.classes,
        shares=shares(totals.tolist()),
        failures=list(context.failures.values()),
        table=TABLE_FILE,
        digest=context.segmenter.info.digest,
    )
    context.output.write(SHEET_FILE, page.encode(errors="backslashreplace"))
