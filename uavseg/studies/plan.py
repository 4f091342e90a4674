"""A study's plan: its datasets ingested, and a trial for each row and seed."""

import logging
from pathlib import Path
from typing import ClassVar

from uavseg.data.dataset import Dataset
from uavseg.data.pairing import pair
from uavseg.evaluation.protocols import Protocol
from uavseg.ingest.shared_store import ingest_shared
from uavseg.model_uri import model_folder
from uavseg.registry.study_runs import parent_run
from uavseg.storage.documents import Document, Record, json_digest
from uavseg.studies.request import PlannedTable, Request, requested_tables
from uavseg.training.cache_key import code_version, training_key
from uavseg.training.settings import TrainSettings

logger = logging.getLogger(__name__)

SCORING_CODE = ("evaluation", "inference")


class Trial(Record):
    """One variant with one seed."""

    name: str
    dataset: str
    """The folder, inside the plan's, of the dataset to score on."""
    training_data: str
    """The folder of that dataset, or of its pairing."""
    settings: TrainSettings
    protocols: tuple[Protocol, ...]
    include_seen: bool
    training_keys: dict[str, str]
    """The training's cache key for each device, since the device is known only where the trial runs."""
    parent_run_id: str


class StudyPlan(Document):
    """The tables to fill, and the trials that fill them, by key."""

    FILE: ClassVar[str] = "plan.json"
    MADE_BY: ClassVar[str] = "uavseg run study"

    tables: tuple[PlannedTable, ...]
    trials: dict[str, Trial]


def make_plan(request: Request, out: Path) -> StudyPlan:
    """Check the request, ingest its datasets into `out`, and write the plan there."""
    sources = request.sources()
    tables, settings = requested_tables(request, list(sources)), request.settings_by_dataset()
    used = {table.dataset for table in tables} | {row.auxiliary for table in tables for row in table.rows}
    datasets = {
        name: ingest_shared(source, out / f"dataset-{index}", settings[name])
        for index, (name, source) in enumerate(sources.items())
        if name in used
    }
    trials: dict[str, Trial] = {}
    filled = tuple(_add_trials(table, datasets, request.seeds, trials) for table in tables)
    plan = StudyPlan(tables=filled, trials=trials)
    plan.write(out)
    logger.info(f"Trials to run or find finished: {len(trials)}.")
    return plan


def _add_trials(
    table: PlannedTable, datasets: dict[str, Dataset], seeds: int, trials: dict[str, Trial]
) -> PlannedTable:
    """Add the table's trials to `trials`, and return it with their keys. Equal work has equal keys."""
    main, rows = datasets[table.dataset], []
    main.split("val")  # This refuses a dataset without one.
    for protocol in table.protocols:
        protocol.check(main.manifest.classes)
    parent = parent_run(f"{table.title}: {table.dataset}", json_digest([table.title, main.manifest.digest]))
    for row in table.rows:
        data, digests, keys = main.folder, [main.manifest.digest], []
        if row.auxiliary:
            auxiliary = datasets[row.auxiliary]
            data = main.folder.with_name(f"{main.folder.name}-with-{auxiliary.folder.name}")
            pair(main.folder, [auxiliary.folder], data)
            digests.append(auxiliary.manifest.digest)
        for seed in range(row.settings.seed, row.settings.seed + seeds):
            settings = row.settings.model_copy(update={"seed": seed})
            training = {
                device: training_key(digests, settings, model_folder, on_gpu=device == "cuda")
                for device in ("cpu", "cuda")
            }
            scoring: list[object] = [code_version(*SCORING_CODE), table.is_paper_dataset]
            scoring += [settings.tile_size, settings.tile_overlap, settings.int8]
            scoring += [protocol.model_dump() for protocol in table.protocols]
            keys.append(json_digest([training, scoring])[:20])
            trial = Trial(
                name=f"{row.name}, seed {seed}",
                dataset=main.folder.name,
                training_data=data.name,
                settings=settings,
                protocols=table.protocols,
                include_seen=table.is_paper_dataset,
                training_keys=training,
                parent_run_id=parent,
            )
            trials.setdefault(keys[-1], trial)
        rows.append(row.model_copy(update={"trials": tuple(keys)}))
    return table.model_copy(update={"rows": tuple(rows), "mlflow_run_id": parent})
