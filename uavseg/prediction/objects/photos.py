"""Photos' objects as outlines in pixels, and a table of their counts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
import shapely

from uavseg.classes import LabelClass, nodata_id
from uavseg.errors import UserError
from uavseg.imaging.layer_writer import write_layer
from uavseg.imaging.types import Photo
from uavseg.prediction.context import PredictContext
from uavseg.prediction.objects.find import ObjectFinder, Size, Tally, inner_points, usual_size
from uavseg.prediction.objects.raster import HEADER
from uavseg.prediction.photos.predict import PhotoResult, stored_mask
from uavseg.prediction.plan import COUNTS_FILE, PredictJob
from uavseg.progress import track
from uavseg.reports.tables import write_table


def count_photos(
    context: PredictContext, photos: Sequence[tuple[PredictJob, PhotoResult]]
) -> dict[str, dict[str, Tally]]:
    """Write the objects in photos' masks, and return their tallies by the photo's location and the class."""
    counted, counts = context.settings.counted_classes(context.segmenter.info), {}
    unknown = [label.id for label, area in counted.items() if not area]
    # One photo may show nothing but specks, so the usual size is measured on all of them together.
    histograms = sum(_histograms(context, *photo, unknown) for photo in track(photos, "Sizes", len(photos)))
    measured = dict(zip(unknown, map(usual_size, np.asarray(histograms)), strict=True))
    for job, result in track(photos, "Objects", len(photos)):
        with context.skip_on_error(job):
            sizes = measured | _known_sizes(counted, job, result)
            key = context.cache_key(job, "tallies", sorted(sizes.items()))
            if not (found := context.output.lookup(key)):
                found = _write_objects(context, job, _finder(context, job, result), list(counted), sizes)
                context.output.record(key, [job.outputs["objects"]], found)
            counts[job.source.location] = {name: Tally(**tally) for name, tally in found.items()}
    rows = (
        (job.source.name, label.id, label.name, counts[job.source.location][label.name].counted)
        for job, _ in sorted(photos, key=lambda photo: photo[0].source.name)
        if job.source.location in counts
        for label in counted
    )
    with context.output.writing(COUNTS_FILE) as path:
        write_table(path, ("photo", *HEADER), rows)
    return counts


def _finder(context: PredictContext, job: PredictJob, result: PhotoResult) -> ObjectFinder:
    mask = Photo(stored_mask(context, job), None)
    height, width = mask.pixels.shape
    return ObjectFinder(
        lambda box: mask.window(box).pixels,
        width,
        height,
        nodata_id(context.classes),
        pixels_per_model_pixel=context.pixels_per_model_pixel(job, result.metres_per_pixel),
    )


def _histograms(context: PredictContext, job: PredictJob, result: PhotoResult, ids: list[int]) -> np.ndarray:
    key = context.cache_key(job, "sizes", ids)
    if (stored := context.output.lookup(key)) is None:
        stored = _finder(context, job, result).area_histograms(ids).tolist()
        context.output.record(key, [job.outputs["mask"]], stored)
    return np.array(stored)


def _known_sizes(
    counted: Mapping[LabelClass, float | None], job: PredictJob, result: PhotoResult
) -> dict[int, Size]:
    if not any(counted.values()):
        return {}
    if not result.metres_per_pixel:
        raise UserError(
            f"{job.source.location} states no ground resolution, so an object's square metres cannot be "
            "applied to it. Give --count without an area, or add --set metres_per_pixel=N."
        )
    pixel = result.metres_per_pixel**2
    return {label.id: Size(area / pixel, True) for label, area in counted.items() if area}


def _write_objects(
    context: PredictContext,
    job: PredictJob,
    finder: ObjectFinder,
    classes: Sequence[LabelClass],
    sizes: Mapping[int, Size],
) -> dict[str, dict[str, int]]:
    outlines, ids = map(np.concatenate, zip(*finder.objects(sizes), strict=True))
    names = {label.id: label.name for label in classes}
    x, y = inner_points(outlines).T
    fields = {
        "object": np.arange(1, len(ids) + 1),
        "class_id": ids,
        "class": np.array([names[value] for value in ids.tolist()], object),
        "pixels": shapely.area(outlines).astype(int),
        "x": x,
        "y": y,
    }
    with context.output.writing(job.outputs["objects"]) as path:
        write_layer(path, "objects", None, "MultiPolygon", [(outlines, fields)])
    return {label.name: asdict(finder.tallies[label.id]) for label in classes}
