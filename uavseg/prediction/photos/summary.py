"""A table and a contact sheet of a flight's photos."""

import os
from dataclasses import replace
from urllib.parse import quote

import numpy as np

from uavseg.prediction.context import PredictContext
from uavseg.prediction.photos.predict import PhotoResult, finding_of
from uavseg.prediction.plan import SHEET_FILE, TABLE_FILE, PredictJob
from uavseg.prediction.tables import shares, write_table
from uavseg.reports.html import render

MOST_PICTURES = 2000
_HEADER = ("photo", "mask", "width", "height", "latitude", "longitude", "altitude_m", "uncertainty", "rank")

Ranking = list[tuple[PredictJob, PhotoResult]]


def ranked(work: PredictContext, jobs: list[PredictJob]) -> Ranking:
    """The photos that have a mask, the most uncertain first. Their pictures stay on disk."""
    found = ((job, finding_of(work, job)) for job in jobs if job.source.location not in work.failures)
    light = [(job, replace(finding, picture="")) for job, finding in found if finding]
    return sorted(light, key=lambda entry: (-entry[1].uncertainty, entry[0].source.name))


def write_summary(work: PredictContext, ranking: Ranking) -> None:
    rows = [
        (
            job.source.name,
            job.files["mask"],
            *f.size,
            *f.position,
            f.uncertainty,
            rank,
            *shares(f.class_pixels),
        )
        for rank, (job, f) in enumerate(ranking, 1)
    ]
    with work.outbox.staged(TABLE_FILE) as scratch:
        header = [*_HEADER, *(f"share_{label.name}" for label in work.classes)]
        write_table(scratch, header, sorted(rows, key=lambda row: str(row[0])))
    cards = [
        {
            "name": job.source.name,
            "link": quote(os.fsencode(job.files.get("overlay", job.files["mask"]))),
            "finding": finding_of(work, job),
        }
        for job, _ in ranking[:MOST_PICTURES]
    ]
    totals = sum((np.array(f.class_pixels) for _, f in ranking), np.zeros(len(work.classes), int))
    page = render(
        "photos.html",
        cards=cards,
        count=len(ranking),
        classes=work.classes,
        shares=shares(totals.tolist()),
        failures=list(work.failures.values()),
        table=TABLE_FILE,
        digest=work.segmenter.info.digest,
    )
    work.outbox.write(SHEET_FILE, page.encode(errors="backslashreplace"))
