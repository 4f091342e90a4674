"""The model, plan and output folder that all jobs of a prediction share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from uavseg import __version__
from uavseg.classes import LabelClass
from uavseg.errors import UserError, format_list
from uavseg.imaging.reader import Imagery
from uavseg.imaging.types import Photo
from uavseg.inference.scale import ground_factor
from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.plan import PredictJob, PredictPlan
from uavseg.prediction.settings import InputSettings, PredictSettings
from uavseg.retry import UnavailableError

logger = logging.getLogger(__name__)

Verdict = tuple[bool, float]
"""Whether an input is unfamiliar as a whole, and the share of it that is."""


@dataclass
class PredictContext:
    """What the jobs work with, and the notes, failures and verdicts that they collect."""

    segmenter: Segmenter
    plan: PredictPlan
    output: OutputDir
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """What went wrong, by the input's location."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """For each raster and video that was judged, by the input's location."""
    _inputs_by_note: dict[str, list[str]] = field(default_factory=dict)

    @property
    def settings(self) -> PredictSettings:
        return self.plan.settings

    @property
    def classes(self) -> tuple[LabelClass, ...]:
        return self.segmenter.info.classes

    def cache_key(self, job: PredictJob, *more: object) -> list[object]:
        """Return all that a job's mask depends on. Work is reused only under an equal key."""
        model = self.segmenter.info.digest, self.segmenter.views.model_dump()
        reading = self.settings.model_dump(include=set(InputSettings.model_fields))
        return [__version__, job.source.files, job.source.version, job.stem, model, reading, *more]

    def resolution(self, job: PredictJob, stated: float | None = None) -> float | None:
        """Return the metres per pixel to tell the segmenter, and tell the user what is resampled."""
        info = self.segmenter.info
        resolution = self.settings.resolution(info, job.source.location, stated)
        if ground_factor(info, resolution) != 1:
            self.note(f"Resampling {job.kind}s to the model's {info.metres_per_pixel:g} m a pixel.")
        elif info.metres_per_pixel and self.settings.resample and not resolution:
            self.note(
                "Images that state no ground resolution are taken to have the model's "
                f"{info.metres_per_pixel:g} m a pixel. If they differ, use --set metres_per_pixel=N."
            )
        return resolution

    def pixels_per_model_pixel(self, job: PredictJob, stated: float | None) -> float:
        """Return how many of an image's pixels make one of the model's ground resolution, or else 1."""
        info = self.segmenter.info
        factor = ground_factor(info, self.settings.resolution(info, job.source.location, stated))
        return max(1, factor**-2)

    def note_border(self, job: PredictJob, image: Photo | Imagery) -> None:
        """Tell the user if part of the image is taken for no-data by its colour alone."""
        if image.has_unmarked_border:
            self.note_input(
                job, "A pure black or white border is left out as no-data, unless you --set keep_borders=true"
            )

    def note_input(self, job: PredictJob, message: str) -> None:
        """Keep a message about an input for `note_inputs`, as it may well hold for many."""
        self._inputs_by_note.setdefault(message, []).append(job.source.name)

    def note_inputs(self) -> None:
        """Say each message of `note_input` once, with the inputs that it holds for."""
        for message, names in self._inputs_by_note.items():
            self.note(f"{message}: {format_list(names)}.")

    def note(self, message: str, level: int = logging.INFO) -> None:
        """Log a message once, and keep it for the result."""
        if message not in self.notes:
            self.notes.append(message)
            logger.log(level, message)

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
