"""Masks for photos. Each is decoded and written while the model runs on another."""

from dataclasses import asdict, dataclass, replace
from functools import partial

import cv2
import numpy as np

from uavseg.classes import indices_by_id
from uavseg.imaging.decode import open_image
from uavseg.imaging.encode import encode_jpeg, encode_png
from uavseg.imaging.overlay import count_class_pixels, overlay, overlay_mask, thumbnail
from uavseg.imaging.types import Photo
from uavseg.inference.segmenter import Segmented
from uavseg.inference.unfamiliar import is_unfamiliar
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import STATE, short_digest
from uavseg.prediction.plan import PredictJob
from uavseg.progress import track
from uavseg.reports.html import data_uri
from uavseg.threads import read_ahead, write_behind

THUMBNAIL_SIDE = 360


@dataclass(frozen=True)
class PhotoResult:
    """What the summary shows of one photo."""

    size: tuple[int, int]
    position: tuple[float | None, float | None, float | None]
    """Latitude, longitude and altitude."""
    metres_per_pixel: float | None
    class_pixels: list[int]
    uncertainty: float
    """One minus the mean probability of the chosen classes, over a sample of the pixels."""
    thumbnail: str
    """The file, in the output folder, that holds a small overlay as a data URI."""
    unfamiliarity: float | None = None
    """The score, if the photo was judged."""
    features: list[float] | None = None
    """As in `Unfamiliarity`."""

    @property
    def unfamiliar(self) -> bool:
        return is_unfamiliar(self.unfamiliarity)


def stored_result(context: PredictContext, job: PredictJob) -> PhotoResult | None:
    """Return the photo's result if its mask is written."""
    result = context.output.lookup(context.cache_key(job, context.settings.confidence))
    return result and PhotoResult(**result)


def stored_mask(context: PredictContext, job: PredictJob) -> np.ndarray:
    """Return the class ids that were written for the photo."""
    with open_image(context.output.folder / job.outputs["mask"], job.outputs["mask"]) as mask:
        return np.asarray(mask)


def decode(context: PredictContext, job: PredictJob) -> Photo:
    """Return the photo as the model takes it."""
    settings = context.settings
    return context.segmenter.read(job.source.photo_file(), job.source.location, settings, settings.resample)


def _write_mask(
    context: PredictContext,
    job: PredictJob,
    photo: Photo,
    segmented: Segmented,
    confidence: np.ndarray | None,
) -> None:
    ids, judged, camera = segmented.ids, segmented.unfamiliarity, photo.camera
    pixels = count_class_pixels(ids, context.classes)
    result = PhotoResult(
        size=(ids.shape[1], ids.shape[0]),
        position=(camera.latitude, camera.longitude, camera.altitude),
        metres_per_pixel=context.settings.metres_per_pixel or camera.metres_per_pixel,
        class_pixels=pixels.tolist(),
        uncertainty=round(1 - (segmented.confidence or 1), 6),
        thumbnail=f"{STATE}/thumbnails/{short_digest(job.stem)}",
        unfamiliarity=judged.score if judged else None,
        features=judged.features.astype(float).round(4).tolist() if judged else None,
    )
    small_indices = indices_by_id(context.classes)[thumbnail(ids, THUMBNAIL_SIDE)]
    small_rgb = cv2.resize(photo.preview, small_indices.shape[::-1], interpolation=cv2.INTER_AREA)
    small = overlay(small_rgb, small_indices, context.classes)
    files = {
        job.outputs["mask"]: encode_png(ids, context.classes),
        result.thumbnail: data_uri(small).encode(),
    }
    if confidence is not None:
        files[job.outputs["confidence"]] = cv2.imencode(".png", confidence)[1].tobytes()
    for name, content in files.items():
        context.output.write(name, content)
    context.output.record(context.cache_key(job, context.settings.confidence), files, asdict(result))
    _write_overlay(context, job, photo, ids)


def _write_overlay(context: PredictContext, job: PredictJob, photo: Photo, ids: np.ndarray) -> None:
    if context.settings.overlay:
        context.output.write_once(
            context.cache_key(job),
            job.outputs["overlay"],
            lambda path: path.write_bytes(encode_jpeg(overlay_mask(photo.rgb, ids, context.classes))),
        )


def _is_done(context: PredictContext, job: PredictJob) -> bool:
    name = job.outputs.get("overlay")
    has_overlay = not name or context.output.lookup([context.cache_key(job), name])
    return bool(has_overlay and stored_result(context, job))


def predict_photos(context: PredictContext, jobs: list[PredictJob]) -> None:
    """Write the outputs that these photos do not have yet."""
    missing = [job for job in jobs if not _is_done(context, job)]
    if len(missing) < len(jobs):
        context.note(f"{len(jobs) - len(missing)} of {len(jobs)} photos are done already.")
    decoded = zip(missing, read_ahead(partial(decode, context), missing), strict=True)
    with write_behind() as submit:
        for job, decoding in track(decoded, "Photos", len(missing)):
            with context.skip_on_error(job):
                photo = decoding.result()
                photo = replace(photo, metres_per_pixel=context.resolution(job, photo.metres_per_pixel))
            if job.source.location in context.failures:
                continue
            context.note_border(job, photo)
            if stored_result(context, job):
                submit(_write_overlay, context, job, photo, stored_mask(context, job))
            else:
                confidence = np.empty(photo.shape, np.uint8) if context.settings.confidence else None
                submit(
                    _write_mask, context, job, photo, context.segmenter.segment(photo, confidence), confidence
                )
