"""Masks for photos, each decoded and written while the model runs on another."""

from dataclasses import asdict, dataclass

import cv2
import numpy as np
from PIL import Image

from uavseg.errors import UserError
from uavseg.imaging.encode import encode_jpeg, encode_png
from uavseg.imaging.overlay import thumbnail
from uavseg.imaging.resampling import resize_rgb
from uavseg.imaging.types import Photo
from uavseg.inference.threads import read_ahead, write_behind
from uavseg.prediction.context import PredictContext
from uavseg.prediction.photos.gps import position
from uavseg.prediction.plan import PredictJob
from uavseg.progress import track
from uavseg.reports.html import data_uri
from uavseg.retry import UnavailableError

PICTURE_SHRINK = 0.75


@dataclass(frozen=True)
class PhotoResult:
    size: tuple[int, int]
    position: tuple[float | None, float | None, float | None]
    class_pixels: list[int]
    uncertainty: float
    """One minus the mean probability of the chosen classes."""
    picture: str
    """A small overlay, as a data URI."""


def _key(work: PredictContext, job: PredictJob) -> list[object]:
    return work.key(job, work.settings.confidence)


def finding_of(work: PredictContext, job: PredictJob) -> PhotoResult | None:
    result = work.outbox.recall(_key(work, job))
    return result and PhotoResult(**result)


def stored_mask(work: PredictContext, job: PredictJob) -> np.ndarray:
    with Image.open(work.outbox.folder / job.files["mask"]) as mask:
        return np.asarray(mask)


def decode(work: PredictContext, job: PredictJob) -> tuple[bytes, Photo]:
    file = job.source.photo_file()
    return file, work.segmenter.read(file, job.source.location)


def _write_mask(
    work: PredictContext, job: PredictJob, file: bytes, photo: Photo, ids: np.ndarray, confidence: np.ndarray
) -> None:
    contents = {job.files["mask"]: encode_png(ids, work.classes)}
    if work.settings.confidence:
        contents[job.files["confidence"]] = cv2.imencode(".png", confidence)[1].tobytes()
    for name, content in contents.items():
        work.outbox.write(name, content)
    pixels, small = work.class_pixels(ids), work.tinted(thumbnail(photo.rgb), thumbnail(ids))
    doubt = 1 - confidence.sum(dtype=np.int64) / (255 * pixels.sum()) if pixels.any() else 0
    finding = PhotoResult(
        size=(ids.shape[1], ids.shape[0]),
        position=position(file, job.source.location),
        class_pixels=pixels.tolist(),
        uncertainty=round(float(doubt), 6),
        picture=data_uri(
            resize_rgb(small, *(max(1, round(side * PICTURE_SHRINK)) for side in small.shape[1::-1]))
        ),
    )
    work.outbox.remember(_key(work, job), contents, asdict(finding))
    _write_overlay(work, job, photo, ids)


def _write_overlay(work: PredictContext, job: PredictJob, photo: Photo, ids: np.ndarray) -> None:
    if work.settings.overlay:
        work.outbox.once(
            work.key(job),
            job.files["overlay"],
            lambda path: path.write_bytes(encode_jpeg(work.tinted(photo.rgb, ids))),
        )


def _is_done(work: PredictContext, job: PredictJob) -> bool:
    has_overlay = not work.settings.overlay or work.outbox.recall([work.key(job), job.files["overlay"]])
    return bool(has_overlay and finding_of(work, job))


def predict_photos(work: PredictContext, jobs: list[PredictJob]) -> None:
    missing = [job for job in jobs if not _is_done(work, job)]
    if len(missing) < len(jobs):
        work.note(f"{len(jobs) - len(missing)} of {len(jobs)} photos are done already.")
    decoded = zip(missing, read_ahead(lambda job: decode(work, job), missing), strict=True)
    with write_behind() as later:
        for job, decoding in track(decoded, "Photos", len(missing)):
            try:
                file, photo = decoding.result()
                photo = Photo(photo.rgb, photo.valid, work.resolution(job, photo.metres_per_pixel))
            except UnavailableError:
                raise
            except UserError as error:
                work.fail(job, error)
                continue
            if finding_of(work, job):
                later(_write_overlay, work, job, photo, stored_mask(work, job))
            else:
                confidence = np.empty(photo.rgb.shape[:2], np.uint8)
                later(_write_mask, work, job, file, photo, work.segmenter.mask(photo, confidence), confidence)
