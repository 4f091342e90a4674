"""Carrying out a plan."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from uavseg.errors import UserError
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import SIDE_FILE, OutputDir
from uavseg.prediction.photos.cvat import require_plain_names, write_cvat
from uavseg.prediction.photos.predict import predict_photos
from uavseg.prediction.photos.summary import ranked, write_summary
from uavseg.prediction.plan import CVAT_FILE, SHEET_FILE, TABLE_FILE, PredictJob, PredictPlan
from uavseg.prediction.raster.predict import predict_raster
from uavseg.prediction.settings import PredictSettings
from uavseg.prediction.video import predict_video
from uavseg.retry import UnavailableError
from uavseg.storage.paths import Location

if TYPE_CHECKING:
    from uavseg.prediction.raster.zones import ZoneFile


@dataclass(frozen=True)
class Predictions:
    """Files are paths, or addresses if the output folder is in S3."""

    masks: list[Location]
    files: list[Location]
    """All outputs, the masks among them."""
    contact_sheet: Location | None
    notes: list[str]
    failures: list[str]


def prepare(settings: PredictSettings, info: BundleInfo) -> "ZoneFile | None":
    """Refuse now what would fail after hours of inference, and read the zones."""
    if settings.cvat:
        require_plain_names(info.classes)
    if settings.metres_per_pixel and not info.metres_per_pixel:
        raise UserError(
            "The model does not know its own ground resolution, so metres_per_pixel has no effect. Leave it "
            "out, or train on a dataset that was ingested with one."
        )
    if settings.polygons:
        import_module("uavseg.prediction.raster.polygons")
    if not settings.zones:
        return None
    from uavseg.prediction.raster.zones import ZoneFile

    return ZoneFile.read(settings.zones, settings.zone_field)


@contextmanager
def skip_on_error(work: PredictContext, job: PredictJob) -> Iterator[None]:
    """A bad input stops no other. A store that is down stops all."""
    try:
        yield
    except UnavailableError:
        raise
    except UserError as error:
        work.fail(job, error)


def predict(
    segmenter: Segmenter, plan: PredictPlan, out: Location, shards: Sequence[Path] = ()
) -> Predictions:
    """Write all that can be written, and report the inputs that could not be read.

    What is in `out` already, or in the output folders of `shards`, is not done again.
    """
    outbox, zones = OutputDir(out), prepare(plan.settings, segmenter.info)
    work, photos, summaries = PredictContext(segmenter, plan.settings, outbox), plan.of_kind("photo"), []
    plan.require_room(outbox)
    with outbox.locked():
        for shard in shards:
            outbox.adopt(shard)
        predict_photos(work, photos)
        for job in plan.of_kind("raster"):
            with skip_on_error(work, job):
                predict_raster(work, job, zones)
        for job in plan.of_kind("video"):
            with skip_on_error(work, job):
                predict_video(work, job)
        ranking = ranked(work, photos)
        if plan.summarised:
            write_summary(work, ranking)
            summaries += [TABLE_FILE, SHEET_FILE]
        if plan.settings.cvat and ranking:
            write_cvat(work, [job for job, _ in ranking[: plan.settings.cvat]])
            summaries.append(CVAT_FILE)
        done = [job for job in plan.jobs if job.source.location not in work.failures]
        names = [name for job in done for name in job.files.values()] + summaries
        names += [job.files["mask"] + SIDE_FILE for job in done if job.kind == "raster"]
        outbox.deliver(names)
    return Predictions(
        masks=[outbox.location(job.files["mask"]) for job in done if "mask" in job.files],
        files=[outbox.location(name) for name in names],
        contact_sheet=outbox.location(SHEET_FILE) if plan.summarised else None,
        notes=work.notes,
        failures=list(work.failures.values()),
    )
