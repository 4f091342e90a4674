"""What a mask was made from, kept in its sidecar file for checking and reporting it."""

import os
from pathlib import Path
from typing import Self

from pydantic import ValidationError
from rasterio.io import DatasetReader

from uavseg.errors import UserError
from uavseg.imaging.bands import Bands
from uavseg.imaging.settings import ReadSettings
from uavseg.prediction.context import PredictContext
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.raster.cog import SIDECAR_SUFFIX
from uavseg.storage.documents import Record
from uavseg.storage.paths import is_s3_uri

_TAG = "UAVSEG_PROVENANCE"


class ModelSummary(Record):
    """What a report says of the model behind a mask."""

    digest: str
    preset: str | None
    backbone: str | None
    step: int
    datasets: tuple[str, ...]
    final_fit: bool


class Provenance(Record):
    """A mask's model, imagery and zones. Stored paths are relative to the mask, so a project can move."""

    model: ModelSummary
    imagery: dict[str, str]
    """The files' locations by role."""
    bands: Bands
    reading: ReadSettings
    zones: str | None
    zone_field: str | None
    counted_zones: str | None = None
    """The digest of the zones, if objects were counted in them."""

    @classmethod
    def of(cls, context: PredictContext, job: PredictJob) -> Self:
        """Return the provenance of a job's mask, as it is stored."""
        info, settings, mask = context.segmenter.info, context.settings, job.outputs["mask"]
        counted = context.plan.zones if "zone_counts" in job.outputs else None

        def relative(location: str) -> str:
            if is_s3_uri(location):
                return location
            path, target = Path(location).expanduser(), context.output.location(mask)
            # A link to a file stays as it is, since the file's side files lie beside the link.
            path = path.parent.resolve() / path.name
            return os.path.relpath(path, target.parent.resolve()) if isinstance(target, Path) else str(path)

        return cls(
            model=ModelSummary(
                digest=info.digest,
                preset=info.lineage.settings.get("preset"),
                backbone=info.network.get("backbone"),
                step=info.lineage.step,
                datasets=tuple(dataset.name for dataset in info.lineage.datasets),
                final_fit=info.lineage.settings.get("final_fit", False),
            ),
            imagery={role: relative(location) for role, location in job.source.files.items()},
            bands=info.bands,
            reading=ReadSettings(**settings.model_dump(include=set(ReadSettings.model_fields))),
            zones=settings.zones and relative(settings.zones),
            zone_field=settings.zone_field,
            counted_zones=counted.project_onto(job.source.grid()).digest if counted else None,
        )

    @classmethod
    def read(cls, mask: DatasetReader, location: str) -> Self | None:
        """Return the provenance of the mask at `location` with paths that can be opened, if it has one."""
        if not (text := mask.tags().get(_TAG)):
            return None
        try:
            stored = cls.model_validate_json(text)
        except ValidationError as error:
            raise UserError(
                f"{location}{SIDECAR_SUFFIX} is damaged. Delete it, or run `uavseg predict` again."
            ) from error

        def absolute(file: str) -> str:
            return file if is_s3_uri(file) else os.path.normpath(Path(location).parent.resolve() / file)

        imagery = {role: absolute(file) for role, file in stored.imagery.items()}
        return stored.model_copy(
            update={"imagery": imagery, "zones": stored.zones and absolute(stored.zones)}
        )

    def tags(self) -> dict[str, str]:
        """Return the metadata that `read` takes."""
        return {_TAG: self.model_dump_json()}
