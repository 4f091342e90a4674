"""The page that shows one check point at a time, and takes its class as a key press."""

from collections.abc import Sequence

import numpy as np

from uavseg.imaging.reader import Imagery
from uavseg.progress import track
from uavseg.reports.html import render
from uavseg.reports.tables import safe_cell
from uavseg.reports.viewer import Mark, View, make_view
from uavseg.survey.mask import Mask
from uavseg.survey.points import CheckPoint, class_indices

CLOSE_SIDE, WIDE_SIDE, WIDE_SHOWN = 128, 640, 320
KEYS = "1234567890abcdefghijklmnopqrstuvwyz"
NONE_KEY = "x"


def chip(imagery: Imagery, point: CheckPoint, side: int) -> View:
    """Return the view of the ground around a point."""
    pixel, whole = np.array([point.column, point.row]), np.array([imagery.width, imagery.height])
    size = np.minimum(side, whole)
    corner = np.clip(pixel - size // 2, 0, whole - size)
    return make_view(
        f"Point {point.number}",
        imagery.read((*corner.tolist(), *size.tolist())).rgb,
        {},
        (),
        metres_per_pixel=imagery.metres_per_pixel,
        marks=[Mark([(pixel - corner + 0.5).tolist()])],
        max_pixels=WIDE_SHOWN**2,
        preview_side=0,
    )


def labelling_page(mask: Mask, imagery: Imagery, points: Sequence[CheckPoint], table: str) -> str:
    """Return the page, which saves its labels as a CSV file named `table`. It holds nothing of the mask."""
    # Row by row, since each strip of a TIFF is then decoded only once.
    by_row = track(sorted(points, key=lambda point: point.row), "Cutting chips", len(points))
    chips = {
        point: [chip(imagery, point, side).model_dump(exclude={"note"}) for side in (CLOSE_SIDE, WIDE_SIDE)]
        for point in by_row
    }
    sample = {
        "points": [{"code": point.code, "chips": chips[point]} for point in points],
        "cells": [safe_cell(label.name) for label in mask.true_classes],
        "indices": list(class_indices(mask).items()),
        "table": table,
    }
    keys = [KEYS[index : index + 1] for index in range(len(mask.classes))] + [NONE_KEY]
    return render("labelling.html", site=mask.stem, classes=mask.true_classes, keys=keys, sample=sample)
