"""A run folder's description: what is trained on what."""

import uuid
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from uavseg.classes import LabelClass
from uavseg.data.dataset import Dataset
from uavseg.errors import UserError
from uavseg.imaging.bands import RGB, Bands, white_level_bands
from uavseg.inference.bundle import DatasetOrigin
from uavseg.storage.documents import Document, Record
from uavseg.training.settings import TrainSettings


class Head(Record):
    """What export needs to know of the dataset behind one head."""

    dataset: DatasetOrigin
    classes: tuple[LabelClass, ...]
    bands: Bands = RGB
    white_level: int | None = None
    """How format version 1 scaled 16-bit imagery."""
    metres_per_pixel: float | None
    trained_on: tuple[str, ...]
    class_pixels: tuple[int, ...] = ()
    scale: tuple[float, float] | None = None
    """The factors by which the dataset is resized. Before format version 3, the settings gave them."""

    @model_validator(mode="before")
    @classmethod
    def _read_version_1(cls, fields: Any) -> Any:
        return {"bands": white_level_bands(fields.get("white_level"))} | fields

    @classmethod
    def of(cls, dataset: Dataset, scale: tuple[float, float]) -> Self:
        manifest = dataset.manifest
        return cls(
            dataset=DatasetOrigin.of(manifest),
            classes=manifest.classes,
            bands=dataset.bands,
            metres_per_pixel=manifest.metres_per_pixel,
            trained_on=tuple(sample.image_digest for sample in dataset.split("train")),
            class_pixels=manifest.class_pixels("train"),
            scale=scale,
        )


class RunInfo(Document):
    """The settings, data and source models of a run, as its folder records them."""

    FILE: ClassVar[str] = "run.json"
    MADE_BY: ClassVar[str] = "uavseg train"

    format_version: int = 3
    settings: TrainSettings
    heads: tuple[Head, ...]
    scale_reason: str | None = None
    """Why training chose its scale, if it did."""
    code_version: str
    sources: dict[str, str] = {}
    """The digests of the starting model, the teacher and the unlabelled photos."""
    inherited_images: tuple[str, ...] = ()
    """Digests of the images that were learnt from through those."""
    mlflow_run_id: str | None = None
    key: str = Field(default_factory=lambda: uuid.uuid4().hex, pattern="^[0-9a-f]+$")
    """Finds the MLflow run again."""

    def head_scale(self, index: int) -> tuple[float, float]:
        """Return the factors by which the dataset of this head is resized."""
        head = self.heads[index]
        if head.scale:
            return head.scale
        if index == 0:
            return self.settings.factors
        return self.settings.matched_scale(self.heads[0].metres_per_pixel, head.metres_per_pixel)

    def check_resume(self, earlier: "RunInfo | None", place: str, has_checkpoint: bool) -> Self:
        """Return this run with the identity of `earlier` if it resumes that one.

        A different earlier run is refused, unless it has no checkpoint to lose.
        """
        if earlier is None:
            return self
        before = earlier.settings.recipe()
        changes = [
            f"{key} was {before[key]}, is {value}"
            for key, value in self.settings.recipe().items()
            if before[key] != value
        ]
        if [head.dataset.digest for head in self.heads] != [head.dataset.digest for head in earlier.heads]:
            changes.append("the data has changed")
        changes += [
            f"{key} has changed" for key in self.sources if self.sources[key] != earlier.sources.get(key)
        ]
        if changes and has_checkpoint:
            raise UserError(
                f"{place} holds another run ({'; '.join(changes)}). "
                "Give a new --out, or repeat the first command to resume."
            )
        kept = earlier.model_dump(include={"key", "mlflow_run_id", "code_version"})
        return self if changes else self.model_copy(update=kept)
