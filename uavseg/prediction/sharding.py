"""One prediction divided among machines, and put together again.

A shard fills an output folder of its own, and saves it in the shared storage. The merge is an ordinary
prediction that finds all of its work done.
"""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import ClassVar, TypeVar

from uavseg.errors import UserError
from uavseg.imaging.types import Box, Resolution
from uavseg.inference.bundle import FOLDER_IN_RUN, Bundle, BundleInfo
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.tta import TTAConfig
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.photos.predict import predict_photos
from uavseg.prediction.plan import PredictJob, PredictPlan
from uavseg.prediction.raster.predict import MaskWriter, open_checked, plan_blocks
from uavseg.prediction.run import Predictions, check_plan, predict
from uavseg.prediction.settings import PredictSettings
from uavseg.prediction.shard_checkpoints import restored, saving
from uavseg.prediction.sources import InputFile
from uavseg.prediction.video import predict_video
from uavseg.retry import UnavailableError
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import Document, Record
from uavseg.storage.paths import Location, storage_path
from uavseg.storage.transfer import transfer_all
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
            metres = settings.resolution(info, raster.name, raster.metres_per_pixel)
            return plan_blocks(raster, info, Resolution(metres, raster.pixel_aspect))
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
    write_text(folder / _JOBS_FILE, json.dumps([[asdict(job) for job in plan.jobs], plan.skipped]))
    batch.write(folder)
    return batch


def _read_plan(folder: Path, batch: Batch) -> PredictPlan:
    jobs, skipped = json.loads((folder / _JOBS_FILE).read_bytes())
    jobs = [PredictJob(**job | {"source": InputFile(**job["source"])}) for job in jobs]
    return PredictPlan(jobs, batch.settings, batch.with_summary, skipped)


def run_shard(folder: Path, number: int) -> str:
    """Segment one shard into the shared storage, and return its URI there. The merge reports bad inputs."""
    batch = Batch.read(folder)
    shard, plan = batch.shards[number], _read_plan(folder, batch)
    stored = storage_path(storage_uri(f"shards/{batch.id}/{number}"))
    with restored(stored) as out, (output := OutputDir(out)).lock(), saving(out, stored):
        context = PredictContext(Segmenter.open(folder, "auto", batch.tta), plan, output)
        predict_photos(context, [plan.jobs[index] for index in shard.photos])
        for index, blocks in groupby(shard.blocks, lambda block: block[0]):
            job = plan.jobs[index]
            with (
                context.skip_on_error(job),
                open_checked(job, context.segmenter.info, plan.settings) as raster,
            ):
                MaskWriter(context, job, raster).segment([box for _, box in blocks])
        for index in shard.videos:
            with context.skip_on_error(plan.jobs[index]):
                predict_video(context, plan.jobs[index])
    return stored.uri


def merge(folder: Path, shards: Sequence[str]) -> Predictions:
    """Write the prediction's outputs from the shards at these URIs, and then delete the shards."""
    batch, stored = Batch.read(folder), [storage_path(uri) for uri in shards]

    def restore_each() -> Iterator[Path]:
        for shard in stored:
            with restored(shard) as out:
                yield out

    segmenter = Segmenter.open(folder, "auto", batch.tta)
    predictions = predict(segmenter, _read_plan(folder, batch), batch.out, restore_each())
    transfer_all(
        lambda file: file.unlink(),
        [shard / name for shard in stored for name in shard.list_files()],
        "Deleting the shards",
    )
    return predictions
