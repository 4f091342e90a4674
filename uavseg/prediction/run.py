"""Carrying out a prediction's plan on one machine."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from uavseg.errors import UserError
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.photos.cvat import check_class_names, write_cvat
from uavseg.prediction.photos.predict import predict_photos
from uavseg.prediction.photos.summary import rank_by_uncertainty, write_summary
from uavseg.prediction.plan import CVAT_FILE, SHEET_FILE, TABLE_FILE, PredictPlan
from uavseg.prediction.raster.cog import SIDECAR_SUFFIX
from uavseg.prediction.raster.predict import predict_raster
from uavseg.prediction.video import predict_video
from uavseg.storage.paths import Location

if TYPE_CHECKING:
    from uavseg.prediction.raster.zones import ZoneFile


@dataclass(frozen=True)
class Predictions:
    """What a prediction wrote. Files are Paths, or URIs if the output folder is in S3."""

    masks: list[Location]
    """The mask of each photo and raster."""
    files: list[Location]
    """All outputs, the masks among them."""
    contact_sheet: Location | None
    """The HTML page of the photos, if there were several or a folder."""
    notes: list[str]
    """What was resampled or resumed."""
    failures: list[str]
    """A message for each input that could not be read."""


def check_plan(plan: PredictPlan, info: BundleInfo, output: OutputDir) -> "ZoneFile | None":
    """Refuse now what would fail after hours of inference. Return the zones, which that has to read."""
    settings, zones = plan.settings, None
    if settings.cvat:
        check_class_names(info.classes)
    if settings.metres_per_pixel and not info.metres_per_pixel:
        raise UserError(
            "The model does not know its own ground resolution, so metres_per_pixel has no effect. Leave it "
            "out, or train on a dataset that was ingested with one."
        )
    if settings.zones:
        from uavseg.prediction.raster.zones import ZoneFile

        zones = ZoneFile.read(settings.zones, settings.zone_field)
    output.check_overwrites(plan.output_names(), plan.input_locations())
    return zones


def predict(
    segmenter: Segmenter, plan: PredictPlan, out: Location, shards: Iterable[Path] = ()
) -> Predictions:
    """Write all that can be written, and report the inputs that could not be read.

    What is in `out` already, or in the output folders of `shards`, is not done again.
    """
    output, summaries = OutputDir(out), []
    zones = check_plan(plan, segmenter.info, output)
    context, photos = PredictContext(segmenter, plan.settings, output), plan.jobs_of("photo")
    with output.lock():
        for shard in shards:
            output.merge_shard(shard)
        predict_photos(context, photos)
        for job in plan.jobs_of("raster"):
            with context.skip_on_error(job):
                predict_raster(context, job, zones)
        for job in plan.jobs_of("video"):
            with context.skip_on_error(job):
                predict_video(context, job)
        ranking = rank_by_uncertainty(context, photos)
        if plan.with_summary:
            write_summary(context, ranking)
            summaries += [TABLE_FILE, SHEET_FILE]
        if plan.settings.cvat and ranking:
            write_cvat(context, [job for job, _ in ranking[: plan.settings.cvat]])
            summaries.append(CVAT_FILE)
        done = [job for job in plan.jobs if job.source.location not in context.failures]
        names = [name for job in done for name in job.outputs.values()] + summaries
        names += [job.outputs["mask"] + SIDECAR_SUFFIX for job in done if job.kind == "raster"]
        output.upload(names)
    return Predictions(
        masks=[output.location(job.outputs["mask"]) for job in done if "mask" in job.outputs],
        files=[output.location(name) for name in names],
        contact_sheet=output.location(SHEET_FILE) if plan.with_summary else None,
        notes=context.notes,
        failures=list(context.failures.values()),
    )
