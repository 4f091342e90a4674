"""Carrying out a prediction's plan on one machine."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from uavseg.errors import UserError, format_list
from uavseg.imaging.grid import ground_resolution, metres_per_pixel
from uavseg.imaging.shapefile import with_parts
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.segmenter import Segmenter
from uavseg.labelling.cvat import check_class_names
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import OUTDATED, OutputDir
from uavseg.prediction.photos.drafts import INDEX_FILE, write_drafts
from uavseg.prediction.photos.positions import write_positions
from uavseg.prediction.photos.predict import predict_photos
from uavseg.prediction.photos.summary import Ranking, rank_by_uncertainty, write_summary
from uavseg.prediction.plan import COUNTS_FILE, CVAT_FILE, SHEET_FILE, TABLE_FILE, PredictPlan
from uavseg.prediction.raster.cog import SIDECAR_SUFFIX
from uavseg.prediction.raster.predict import predict_raster
from uavseg.prediction.video import predict_video
from uavseg.storage.paths import Location
from uavseg.storage.transfer import transfer_all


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
    """What was resampled, resumed or skipped."""
    failures: list[str]
    """A message for each input that could not be read."""
    skipped: list[dict[str, str]]
    """The `file` and the `reason` for everything that looks like imagery and was not read."""
    unfamiliar: list[str]
    """The inputs that are unlike the training imagery. A video is, if most of its frames are."""
    unfamiliar_shares: dict[str, float]
    """The unfamiliar share of each raster's area and of each video's frames."""
    counts: dict[str, int]
    """How many objects of each counted class all inputs hold. Overlapping photos show an object again."""


def check_plan(plan: PredictPlan, info: BundleInfo, output: OutputDir) -> None:
    """Refuse now what would fail after hours of inference, or give wrong areas."""
    settings, jobs = plan.settings, plan.jobs_of("raster")
    settings.check_model(info)
    settings.counted_classes(info)
    if settings.cvat:
        check_class_names(info.classes)
    grids = transfer_all(lambda job: job.source.grid(), jobs, "Looking at the rasters")
    on_earth = {
        job.source.location: grid for job, grid in zip(jobs, grids, strict=True) if metres_per_pixel(grid)
    }
    for job, grid in zip(jobs, grids, strict=True):
        settings.check_grid(info, job.source.location, grid)
    measured = [grid for grid in grids if ground_resolution(grid).metres_per_pixel]
    if settings.metres_per_pixel and len(measured) == len(plan.jobs):
        raise UserError("Every input states its resolution, so metres_per_pixel has no effect. Leave it out.")
    if on_earth and plan.zones:  # A reference system that does not fit shows only in projecting.
        plan.zones.project_onto(next(iter(on_earth.values())))
    if on_earth and plan.boundary and not any(map(plan.boundary.lies_on, on_earth.values())):
        raise UserError(
            f"The boundary {settings.boundary} lies on none of the rasters. Check that it is of this site, "
            "and its reference system."
        )
    for job in (job for job in jobs if settings.dsm and job.source.location in on_earth):
        from uavseg.prediction.objects.heights import open_heights

        with open_heights(job, settings):
            pass
    output.check_overwrites(plan.output_names(), plan.input_locations())


def _count(context: PredictContext, photos: Ranking) -> dict[str, dict[str, int]]:
    """Count the objects in all masks, by the input's location and the class."""
    # These need the GIS libraries, which are optional.
    from uavseg.prediction.objects.find import Tally
    from uavseg.prediction.objects.photos import count_photos
    from uavseg.prediction.objects.raster import count_raster

    tallies = count_photos(context, photos) if photos else {}
    for job in context.plan.jobs_of("raster"):
        if job.source.location not in context.failures:
            with context.skip_on_error(job):
                tallies[job.source.location] = count_raster(context, job)
    for label in context.settings.counted_classes(context.segmenter.info):
        for note in Tally.total(each[label.name] for each in tallies.values()).notes(label.name):
            context.note(note)
    return {
        location: {name: tally.counted for name, tally in by_class.items()}
        for location, by_class in tallies.items()
    }


def predict(
    segmenter: Segmenter, plan: PredictPlan, out: Location, shards: Iterable[Path] = ()
) -> Predictions:
    """Write all that can be written, and report the inputs that could not be read.

    What is in `out` already, or in the output folders of `shards`, is not done again.
    """
    output, summaries = OutputDir(out, plan.unrequested_outputs()), []
    check_plan(plan, segmenter.info, output)
    context, photos = PredictContext(segmenter, plan, output), plan.jobs_of("photo")
    for reason in dict.fromkeys(plan.skipped.values()):
        files = [file for file, why in plan.skipped.items() if why == reason]
        context.note(f"Not read, as {reason}: {format_list(files)}.", logging.WARNING)
    with output.lock():
        for shard in shards:
            output.merge_shard(shard)
        predict_photos(context, photos)
        for job in plan.jobs_of("raster"):
            with context.skip_on_error(job):
                predict_raster(context, job)
        for job in plan.jobs_of("video"):
            with context.skip_on_error(job):
                predict_video(context, job)
        context.note_inputs()
        ranking = rank_by_uncertainty(context, photos)
        counts = _count(context, ranking) if plan.settings.count else {}
        summaries += [COUNTS_FILE] * bool(plan.settings.count and ranking)
        if plan.with_summary:
            write_summary(context, ranking)
            summaries += [TABLE_FILE, SHEET_FILE]
            if write_positions(context, ranking, counts):
                summaries += with_parts(plan.positions_file)
        if ranking:
            write_drafts(context, ranking)
            summaries += [CVAT_FILE] * bool(plan.settings.cvat)
        done = [job for job in plan.jobs if job.source.location not in context.failures]
        names = [name for job in done for name in with_parts(*job.outputs.values())] + summaries
        names += [job.outputs["mask"] + SIDECAR_SUFFIX for job in done if job.kind == "raster"]
        output.upload(names + [INDEX_FILE] * bool(ranking))
    if output.outdated:
        context.note(
            f"Moved to {OUTDATED}, as they show an earlier mask: {format_list(sorted(output.outdated))}."
        )
    unfamiliar = [job.source.location for job, result in ranking if result.unfamiliar]
    unfamiliar += [location for location, (as_a_whole, _) in context.verdicts.items() if as_a_whole]
    return Predictions(
        masks=[output.location(job.outputs["mask"]) for job in done if "mask" in job.outputs],
        files=[output.location(name) for name in names],
        contact_sheet=output.location(SHEET_FILE) if plan.with_summary else None,
        notes=context.notes,
        failures=list(context.failures.values()),
        skipped=[{"file": file, "reason": reason} for file, reason in plan.skipped.items()],
        unfamiliar=unfamiliar,
        unfamiliar_shares={location: share for location, (_, share) in context.verdicts.items()},
        counts={
            label.name: sum(each[label.name] for each in counts.values())
            for label in plan.settings.counted_classes(segmenter.info)
        },
    )
