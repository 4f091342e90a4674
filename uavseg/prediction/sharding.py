"""One prediction divided among machines, and put together again.

A shard fills an output folder of its own. The merge is an ordinary prediction that finds all of it done.
"""

import json
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import ClassVar, TypeVar

from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.imaging.types import Box
from uavseg.inference.bundle import FOLDER_IN_RUN, Bundle, BundleInfo
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.tta import TTAConfig
from uavseg.prediction.context import PredictContext, choose_resolution
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.photos.predict import predict_photos
from uavseg.prediction.plan import PredictJob, PredictPlan
from uavseg.prediction.raster.predict import MaskWriter, open_checked, plan_blocks
from uavseg.prediction.run import Predictions, check_plan, predict
from uavseg.prediction.settings import PredictSettings
from uavseg.prediction.shard_checkpoints import restore, saving
from uavseg.prediction.sources import InputFile
from uavseg.prediction.video import predict_video
from uavseg.retry import UnavailableError
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import Document, Record
from uavseg.storage.paths import Location, storage_path
from uavseg.storage.workspace import storage_uri

T = TypeVar("T")

MAX_SHARDS = 256
_JOBS_FILE = "jobs.json"


class Shard(Record):
    """One machine's share of the jobs, each given by its index in the plan."""

    photos: list[int]
    videos: list[int]
    blocks: list[tuple[int, Box]]


class Batch(Document):
    """A sharded plan. Its folder also holds the jobs and the bundle, so no later step looks the model up."""

    FILE: ClassVar[str] = "batch.json"
    MADE_BY: ClassVar[str] = "uavseg run batch"

    id: str
    model: str
    tta: TTAConfig
    settings: PredictSettings
    with_summary: bool
    out: str
    shards: list[Shard]


def _split_evenly(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Cut `items` into consecutive runs of nearly equal length."""
    return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]


def _blocks(job: PredictJob, info: BundleInfo, settings: PredictSettings) -> list[Box]:
    try:
        with open_checked(job, info, settings) as raster:
            return plan_blocks(
                raster, info, choose_resolution(info, settings, job, rasters.metres_per_pixel(raster))
            )
    except UnavailableError:
        raise
    except UserError:  # The merge meets the same fault, and reports it.
        return []


def write_batch(
    folder: Path, model: str, bundle: Bundle, tta: TTAConfig, plan: PredictPlan, out: Location, shards: int
) -> Batch:
    """Check all that can be checked, and divide the plan into at most `shards` parts."""
    if not 1 <= shards <= MAX_SHARDS:
        raise UserError(f"shards={shards} is out of range. Give 1 to {MAX_SHARDS}.")
    check_plan(plan, bundle.info, OutputDir(out))
    photos, videos, raster_jobs = (
        [number for number, job in enumerate(plan.jobs) if job.kind == kind]
        for kind in ("photo", "video", "raster")
    )
    blocks = [
        (number, box)
        for number in raster_jobs
        for box in _blocks(plan.jobs[number], bundle.info, plan.settings)
    ]
    parts = [
        Shard(photos=some_photos, videos=some_videos, blocks=some_blocks)
        for some_photos, some_videos, some_blocks in zip(
            _split_evenly(photos, shards),
            _split_evenly(videos, shards)[::-1],
            _split_evenly(blocks, shards),
            strict=True,
        )
    ]
    batch = Batch(
        id=uuid.uuid4().hex,
        model=model,
        tta=tta,
        settings=plan.settings,
        with_summary=plan.with_summary,
        out=storage_path(out).uri,
        shards=[part for part in parts if part.photos or part.videos or part.blocks] or parts[:1],
    )
    bundle.info.write(folder / FOLDER_IN_RUN)
    for name in bundle.info.hashes:
        shutil.copyfile(bundle.checked_file(name), folder / FOLDER_IN_RUN / name)
    # Unlike a record, plain JSON holds file names that are not UTF-8.
    write_text(folder / _JOBS_FILE, json.dumps([asdict(job) for job in plan.jobs]))
    batch.write(folder)
    return batch


def _read_plan(folder: Path, batch: Batch) -> PredictPlan:
    jobs = json.loads((folder / _JOBS_FILE).read_bytes())
    return PredictPlan(
        [PredictJob(**job | {"source": InputFile(**job["source"])}) for job in jobs],
        batch.settings,
        batch.with_summary,
    )


def run_shard(folder: Path, number: int, out: Path) -> None:
    """Segment one shard into the folder `out`. Bad inputs are left for the merge to report."""
    batch = Batch.read(folder)
    shard, jobs = batch.shards[number], _read_plan(folder, batch).jobs
    context = PredictContext(Segmenter.open(folder, "auto", batch.tta), batch.settings, OutputDir(out))
    restore(stored := storage_path(storage_uri(f"shards/{batch.id}/{number}")), out)
    with context.output.lock(), saving(out, stored):
        predict_photos(context, [jobs[index] for index in shard.photos])
        for index, blocks in groupby(shard.blocks, lambda block: block[0]):
            job = jobs[index]
            with (
                context.skip_on_error(job),
                open_checked(job, context.segmenter.info, context.settings) as raster,
            ):
                MaskWriter(context, job, raster).segment([box for _, box in blocks])
        for index in shard.videos:
            with context.skip_on_error(jobs[index]):
                predict_video(context, jobs[index])
    for name in stored.list_files():
        (stored / name).unlink()


def merge(folder: Path, shards: Sequence[Path]) -> Predictions:
    """Put the shards' folders together, and write the prediction's outputs."""
    batch = Batch.read(folder)
    return predict(Segmenter.open(folder, "auto", batch.tta), _read_plan(folder, batch), batch.out, shards)
