"""Keeps the version of a dataset that an unfinished run trains on, while ingest writes newer ones.

A lease is a copy of the manifest in the dataset's folder. Ingest removes no pixel file that a lease names.
"""

import logging
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from uavseg.data.dataset import Dataset, Manifest
from uavseg.storage.documents import json_digest
from uavseg.storage.paths import is_s3_uri

logger = logging.getLogger(__name__)

LEASES = "in-use"
_HOLDER = "run.txt"


@contextmanager
def leased(datasets: Sequence[Dataset], run: str, *, is_resumable: bool = True) -> Iterator[None]:
    """Keep these versions for the run at the folder or URI `run`, also after a failure if it can resume."""
    folders = []
    for dataset in datasets:
        if dataset.has_own_store:
            relative = _relative(dataset, run)
            folders.append(dataset.folder / LEASES / json_digest(relative)[:16])
            with suppress(OSError):  # A dataset on a read-only volume is not ingested again either.
                dataset.manifest.write(folders[-1], {_HOLDER: f"{run}\n{relative}"})
    try:
        yield
    except BaseException:
        if not is_resumable:
            _release(folders)
        raise
    _release(folders)


def _release(folders: Sequence[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            folder.parent.rmdir()


def leased_version(dataset: Dataset, digests: Collection[str]) -> Dataset:
    """Return the leased version of `dataset` that has one of these digests, or else `dataset` itself."""
    if digests and dataset.manifest.digest not in digests:
        for manifest in leased_manifests(dataset.folder):
            if manifest.digest in digests:
                logger.info(f"{dataset.folder} was ingested again. The run keeps the version it began with.")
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
