"""Masks for photos. Each is decoded and written while the model runs on another."""

from dataclasses import asdict, dataclass
from functools import partial

import cv2
import numpy as np

from uavseg.imaging.decode import open_image
from uavseg.imaging.encode import encode_jpeg, encode_png
from uavseg.imaging.overlay import count_class_pixels, overlay_mask, thumbnail
from uavseg.imaging.resampling import resize_rgb
from uavseg.imaging.types import Photo
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import STATE, short_digest
from uavseg.prediction.photos.gps import read_position
from uavseg.prediction.plan import PredictJob
from uavseg.progress import track
from uavseg.reports.html import data_uri
from uavseg.threads import read_ahead, write_behind

THUMBNAIL_SCALE = 0.75


@dataclass(frozen=True)
class PhotoResult:
    """What the summary shows of one photo."""

    size: tuple[int, int]
    position: tuple[float | None, float | None, float | None]
    """Latitude, longitude and altitude."""
    class_pixels: list[int]
    uncertainty: float
    """One minus the mean probability of the chosen classes."""
    thumbnail: str
    """The file, in the output folder, that holds a small overlay as a data URI."""


def stored_result(context: PredictContext, job: PredictJob) -> PhotoResult | None:
    """Return the photo's result if its mask is written."""
    result = context.output.lookup(context.cache_key(job, context.settings.confidence))
    return result and PhotoResult(**result)


def stored_mask(context: PredictContext, job: PredictJob) -> np.ndarray:
    """Return the class ids that were written for the photo."""
    with open_image(context.output.folder / job.outputs["mask"], job.outputs["mask"]) as mask:
        return np.asarray(mask)


def decode(context: PredictContext, job: PredictJob) -> tuple[bytes, Photo]:
    """Return the photo's file and its pixels."""
    file = job.source.photo_file()
    return file, context.segmenter.read(file, job.source.location)


def _write_mask(
    context: PredictContext,
    job: PredictJob,
    file: bytes,
    photo: Photo,
    ids: np.ndarray,
    confidence: np.ndarray,
) -> None:
    pixels = count_class_pixels(ids, context.classes)
    uncertainty = 1 - confidence.sum(dtype=np.int64) / (255 * pixels.sum()) if pixels.any() else 0
    result = PhotoResult(
        size=(ids.shape[1], ids.shape[0]),
        position=read_position(file, job.source.location),
        class_pixels=pixels.tolist(),
        uncertainty=round(float(uncertainty), 6),
        thumbnail=f"{STATE}/thumbnails/{short_digest(job.stem)}",
    )
    small = overlay_mask(thumbnail(photo.rgb), thumbnail(ids), context.classes)
    small = resize_rgb(small, *(max(1, round(side * THUMBNAIL_SCALE)) for side in small.shape[1::-1]))
    files = {
        job.outputs["mask"]: encode_png(ids, context.classes),
        result.thumbnail: data_uri(small).encode(),
    }
    if context.settings.confidence:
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
    overlay = job.outputs.get("overlay")
    has_overlay = not overlay or context.output.lookup([context.cache_key(job), overlay])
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
                file, photo = decoding.result()
                photo = Photo(photo.rgb, photo.valid, context.resolution(job, photo.metres_per_pixel))
            if job.source.location in context.failures:
                continue
            if stored_result(context, job):
                submit(_write_overlay, context, job, photo, stored_mask(context, job))
            else:
                confidence = np.empty(photo.rgb.shape[:2], np.uint8)
                ids = context.segmenter.mask(photo, confidence)
                submit(_write_mask, context, job, file, photo, ids, confidence)
