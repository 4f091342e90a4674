"""The model, settings and output folder that all jobs of a prediction share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from uavseg.classes import LabelClass
from uavseg.errors import UserError
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.scale import ground_factor
from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.settings import PredictSettings
from uavseg.retry import UnavailableError

logger = logging.getLogger(__name__)


def choose_resolution(
    info: BundleInfo, settings: PredictSettings, job: PredictJob, stated: float | None
) -> float | None:
    """Return the metres per pixel to tell the segmenter, for a file that has `stated` them or not."""
    resolution = (stated or settings.metres_per_pixel) if settings.resample else None
    try:
        ground_factor(info, resolution)
    except UserError as error:
        raise UserError(f"{job.source.location}: {error}") from error
    return resolution


@dataclass
class PredictContext:
    """What the jobs work with, and the notes and failures that they collect."""

    segmenter: Segmenter
    settings: PredictSettings
    output: OutputDir
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """What went wrong, by the input's location."""

    @property
    def classes(self) -> tuple[LabelClass, ...]:
        return self.segmenter.info.classes

    def cache_key(self, job: PredictJob, *more: object) -> list[object]:
        """Return all that a job's mask depends on. Work is reused only under an equal key."""
        model = self.segmenter.info.digest, self.segmenter.views.model_dump()
        scale = self.settings.resample, self.settings.metres_per_pixel
        return [job.source.location, job.source.version, job.stem, model, scale, *more]

    def resolution(self, job: PredictJob, stated: float | None = None) -> float | None:
        """Return `choose_resolution` for a job, and tell the user if it will be resampled."""
        info = self.segmenter.info
        resolution = choose_resolution(info, self.settings, job, stated)
        if ground_factor(info, resolution) != 1:
            what = job.source.name if stated else "images without georeferencing"
            self.note(
                f"Resampling {what} from {resolution:g} to the model's {info.metres_per_pixel:g} m a pixel."
            )
        return resolution

    def note(self, message: str) -> None:
        """Log a message once, and keep it for the result."""
        if message not in self.notes:
            self.notes.append(message)
            logger.info(message)

    @contextmanager
    def skip_on_error(self, job: PredictJob) -> Iterator[None]:
        """Record a bad input as a failure and go on. A store that is down still stops everything."""
        try:
            yield
        except UnavailableError:
            raise
        except UserError as error:
            self.failures[job.source.location] = str(error)
            logger.warning(f"Going on without {job.source.name}.")
