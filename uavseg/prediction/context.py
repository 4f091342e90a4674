"""What every kind of job works with."""

import logging
from dataclasses import dataclass, field

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass
from uavseg.errors import UserError
from uavseg.imaging.overlay import overlay
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.scale import ground_factor
from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.settings import PredictSettings

logger = logging.getLogger(__name__)

_PIXELS_AT_ONCE = 2**20


def resolution_for(
    info: BundleInfo, settings: PredictSettings, job: PredictJob, own: float | None
) -> float | None:
    """The metres per pixel that the segmenter is told. `own` is what the file states."""
    resolution = (own or settings.metres_per_pixel) if settings.resample else None
    try:
        ground_factor(info, resolution)
    except UserError as error:
        raise UserError(f"{job.source.location}: {error}") from error
    return resolution


@dataclass
class PredictContext:
    segmenter: Segmenter
    settings: PredictSettings
    outbox: OutputDir
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """What went wrong, by the input's location."""

    @property
    def classes(self) -> tuple[LabelClass, ...]:
        return self.segmenter.info.classes

    def key(self, job: PredictJob, *more: object) -> list[object]:
        """All that a job's mask depends on. Work is reused only under an equal key."""
        model = (
            self.segmenter.info.digest,
            self.segmenter.info.metres_per_pixel,
            self.segmenter.views.model_dump(),
        )
        scale = self.settings.resample, self.settings.metres_per_pixel
        return [job.source.location, job.source.version, job.stem, model, scale, *more]

    def resolution(self, job: PredictJob, own: float | None = None) -> float | None:
        info = self.segmenter.info
        resolution = resolution_for(info, self.settings, job, own)
        if ground_factor(info, resolution) != 1:
            what = job.source.name if own else "images without georeferencing"
            self.note(
                f"Resampling {what} from {resolution:g} to the model's {info.metres_per_pixel:g} m a pixel."
            )
        return resolution

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            logger.info(message)

    def fail(self, job: PredictJob, error: UserError) -> None:
        self.failures[job.source.location] = str(error)
        logger.info(f"Going on without {job.source.name}.")

    def class_pixels(self, ids: np.ndarray) -> np.ndarray:
        flat, counts = ids.ravel(), np.zeros(256, np.int64)
        # OpenCV counts in float32, which is exact only so far.
        for start in range(0, len(flat), _PIXELS_AT_ONCE):
            part = flat[None, start : start + _PIXELS_AT_ONCE]
            counts += cv2.calcHist([part], [0], None, [256], [0, 256]).ravel().astype(np.int64)
        return counts[[label.id for label in self.classes]]

    def tinted(self, rgb: np.ndarray, ids: np.ndarray) -> np.ndarray:
        indices, tinted = np.full(256, IGNORE, np.uint8), np.empty_like(rgb)
        indices[[label.id for label in self.classes]] = range(len(self.classes))
        step = max(1, _PIXELS_AT_ONCE // ids.shape[1])
        for top in range(0, len(ids), step):
            rows = np.s_[top : top + step]
            tinted[rows] = overlay(rgb[rows], cv2.LUT(ids[rows], indices), self.classes)
        return tinted
