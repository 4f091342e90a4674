"""Keeps the version of a dataset that an unfinished run trains on, while ingest writes newer ones.

A lease is a copy of the manifest in the dataset's folder. Ingest removes no pixel file that a lease names.
"""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from uavseg.data.dataset import Dataset, Manifest
from uavseg.storage.documents import json_digest
from uavseg.storage.paths import is_s3_uri

logger = logging.getLogger(__name__)

LEASES = "in-use"
_HOLDER = "run.txt"


def take_lease(dataset: Dataset, run: str) -> None:
    """Keep this version for the run at the folder or URI `run`, until `release_lease`."""
    if dataset.has_own_store:
        with suppress(OSError):  # A dataset on a read-only volume is not ingested again either.
            holder = f"{run}\n{_relative(dataset, run)}"
            dataset.manifest.write(_lease_folder(dataset, run), {_HOLDER: holder})


def release_lease(dataset: Dataset, run: str) -> None:
    """Let the next ingest remove the pixels that only this run needed."""
    shutil.rmtree(_lease_folder(dataset, run), ignore_errors=True)
    with suppress(OSError):
        (dataset.folder / LEASES).rmdir()


def leased_version(dataset: Dataset, digest: str) -> Dataset:
    """Return the version of the dataset that has `digest` if a run holds it, or else `dataset` itself."""
    if dataset.manifest.digest != digest:
        for manifest in leased_manifests(dataset.folder):
            if manifest.digest == digest:
                logger.info(f"{dataset.folder} was ingested again. The run keeps the version that it began with.")
                return Dataset(dataset.folder, manifest)
    return dataset


def leased_manifests(folder: Path) -> list[Manifest]:
    """Return the versions that runs hold. The lease of a run whose folder was deleted no longer counts."""
    return [
        Manifest.read(holder.parent)
        for holder in sorted(folder.glob(f"{LEASES}/*/{_HOLDER}"))
        if any(is_s3_uri(run) or (folder / run).exists() for run in holder.read_text("utf-8").splitlines())
    ]


def _relative(dataset: Dataset, run: str) -> str:
    """The run's path from the dataset's folder, which still holds when both are moved together."""
    return run if is_s3_uri(run) else os.path.relpath(Path(run).resolve(), dataset.folder.resolve())


def _lease_folder(dataset: Dataset, run: str) -> Path:
    return dataset.folder / LEASES / json_digest(_relative(dataset, run))[:16]
