"""One prediction shared out among machines, and put together again.

A shard fills an output folder of its own. The merge is an ordinary prediction that finds its work done.
"""

import json
import shutil
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import ClassVar, TypeVar

from uavseg import rasters, s3
from uavseg.errors import UserError
from uavseg.images import Box
from uavseg.inference.bundle import FOLDER_IN_RUN, Bundle, BundleInfo
from uavseg.inference.segmenter import Segmenter, Views
from uavseg.outages import UnavailableError
from uavseg.storage import Document, Record, shared_place, write_text
from uavseg.surveys.attempts import kept_in
from uavseg.surveys.mosaic import Mosaic, blocks_of, open_checked
from uavseg.surveys.outbox import Outbox
from uavseg.surveys.photos import predict_photos
from uavseg.surveys.plan import Job, Plan
from uavseg.surveys.predict import Predictions, going_on, predict, prepare
from uavseg.surveys.settings import PredictSettings
from uavseg.surveys.sources import Source
from uavseg.surveys.video import predict_video
from uavseg.surveys.work import Work, resolution_for

T = TypeVar("T")

MOST_SHARDS = 256
_JOBS_FILE = "jobs.json"


class Shard(Record):
    """Jobs go by their place in the plan."""

    photos: list[int]
    videos: list[int]
    blocks: list[tuple[int, Box]]


class Batch(Document):
    """Its folder also holds the jobs and a copy of the bundle, so no later step looks the model up."""

    FILE: ClassVar[str] = "batch.json"
    MADE_BY: ClassVar[str] = "uavseg run batch"

    id: str
    model: str
    views: Views
    settings: PredictSettings
    summarised: bool
    out: str
    shards: list[Shard]


def _dealt(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Unbroken runs of nearly equal length."""
    return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]


def _blocks(job: Job, info: BundleInfo, settings: PredictSettings) -> list[Box]:
    try:
        with open_checked(job, info, settings) as raster:
            return blocks_of(
                raster, info, resolution_for(info, settings, job, rasters.metres_per_pixel(raster))
            )
    except UnavailableError:
        raise
    except UserError:  # The merge meets the same fault, and reports it.
        return []


def write_batch(
    folder: Path, model: str, bundle: Bundle, views: Views, plan: Plan, out: s3.Location, shards: int
) -> Batch:
    """Check all that can be checked, and divide the plan into at most `shards` parts."""
    if not 1 <= shards <= MOST_SHARDS:
        raise UserError(f"shards={shards} is out of range. Give 1 to {MOST_SHARDS}.")
    prepare(plan.settings, bundle.info)
    plan.require_room(outbox := Outbox(out))
    photos, videos, mosaics = (
        [number for number, job in enumerate(plan.jobs) if job.kind == kind]
        for kind in ("photo", "video", "raster")
    )
    blocks = [
        (number, box) for number in mosaics for box in _blocks(plan.jobs[number], bundle.info, plan.settings)
    ]
    parts = [
        Shard(photos=some_photos, videos=some_videos, blocks=some_blocks)
        for some_photos, some_videos, some_blocks in zip(
            _dealt(photos, shards), _dealt(videos, shards)[::-1], _dealt(blocks, shards), strict=True
        )
    ]
    batch = Batch(
        id=uuid.uuid4().hex,
        model=model,
        views=views,
        settings=plan.settings,
        summarised=plan.summarised,
        out=str(outbox.location("")),
        shards=[part for part in parts if part.photos or part.videos or part.blocks] or parts[:1],
    )
    bundle.info.write(folder / FOLDER_IN_RUN)
    for name in bundle.info.hashes:
        shutil.copyfile(bundle.checked_file(name), folder / FOLDER_IN_RUN / name)
    # Unlike a record, plain JSON holds file names that are not UTF-8.
    write_text(folder / _JOBS_FILE, json.dumps([asdict(job) for job in plan.jobs]))
    batch.write(folder)
    return batch


def _read_plan(folder: Path, batch: Batch) -> Plan:
    jobs = json.loads((folder / _JOBS_FILE).read_bytes())
    return Plan(
        [Job(**job | {"source": Source(**job["source"])}) for job in jobs], batch.settings, batch.summarised
    )


def run_shard(folder: Path, number: int, out: Path) -> None:
    """Bad inputs are left to the merge."""
    batch = Batch.read(folder)
    shard, jobs = batch.shards[number], _read_plan(folder, batch).jobs
    work = Work(Segmenter.open(folder, views=batch.views), batch.settings, Outbox(out))
    # On this machine nothing is retried.
    place = shared_place(f"shards/{batch.id}/{number}")
    with work.outbox.locked(), kept_in(place, work.outbox.folder) if s3.is_address(place) else nullcontext():
        predict_photos(work, [jobs[index] for index in shard.photos])
        for index, blocks in groupby(shard.blocks, lambda block: block[0]):
            job = jobs[index]
            with going_on(work, job), open_checked(job, work.segmenter.info, work.settings) as raster:
                Mosaic(work, job, raster).segment([box for _, box in blocks])
        for index in shard.videos:
            with going_on(work, jobs[index]):
                predict_video(work, jobs[index])


def merge(folder: Path, shards: Sequence[Path]) -> Predictions:
    batch = Batch.read(folder)
    return predict(Segmenter.open(folder, views=batch.views), _read_plan(folder, batch), batch.out, shards)
