"""The pixel files of an ingest in progress, and the journal that lets the next one skip finished work."""

import os
import shutil
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uavseg.data.dataset import Dataset, Sample
from uavseg.data.pixels import read_labels
from uavseg.errors import UserError
from uavseg.imaging.types import Box
from uavseg.ingest.source.files import reading
from uavseg.storage.atomic import atomic_write
from uavseg.storage.documents import file_digest
from uavseg.storage.journal import Journal

# Raise this when a change to the code changes what is stored for the same input.
RECIPE = 5


class Store:
    """The pixel store in `folder`, as an ingest writes it.

    New files wait in `staging` until `commit`. A store that datasets share is its own staging folder.
    """

    def __init__(self, folder: Path, staging: Path, journal: str) -> None:
        self._folder, self._staging, self._saved_journal = folder, staging, folder / journal
        self._journal = Journal(staging / journal)
        if staging != folder:
            self._journal.load(self._saved_journal)
        self._digest_locks: dict[Path, threading.Lock] = {}

    def cached(
        self, inputs: Any, work: Callable[[], Any], is_valid: Callable[[Any], bool] = lambda _: True
    ) -> Any:
        """Return the JSON value of `work()`, from the journal if it was done for the same `inputs`."""
        if (value := self._journal.get(key := [RECIPE, inputs])) is None or not is_valid(value):
            self._journal.put(key, value := work())
        return value

    def digest(self, path: Path, name: object) -> str:
        """Return the digest of a source file, which is read again only if it was touched."""
        with reading(name):
            stat = path.stat()
            stamp = [str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            # The pieces of one large raster all ask at once.
            with self._digest_locks.setdefault(path, threading.Lock()):
                return str(self.cached(stamp, lambda: file_digest(path)))

    def path(self, file: str) -> Path:
        """Return where a pixel file is, or is to be written."""
        return self._folder / file if (self._folder / file).exists() else self._staging / file

    def read_labels(self, image: Sample, box: Box) -> np.ndarray:
        """Return the class indices in a box of a stored image."""
        return read_labels(self.path(image.file), box)

    def has_whole_file(self, file: str, size: int) -> bool:
        """Return whether a pixel file is there and whole. A damaged one is removed."""
        path = self.path(file)
        if path.exists() and path.stat().st_size != size:
            path.unlink()
        return path.exists()

    def take_over(self, dataset: Dataset, files: Iterable[str]) -> None:
        """Link or copy files from a dataset's store."""
        for file in files:
            target = self.path(file)
            if not target.exists():
                dataset.use_file(file, partial(_link_or_copy, target=target))

    def commit(self, files: Iterable[str]) -> None:
        """Move the staged ones among `files` into the store, and save the journal there."""
        if self._staging == self._folder:
            return
        for file in files:
            if not (target := self._folder / file).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                (self._staging / file).replace(target)
        self._journal.save(self._saved_journal, only_used=True)

    def prune(self, files: Iterable[str]) -> None:
        """Remove all but `files`. A shared store is never pruned."""
        if self._staging == self._folder:
            return
        for path in {*self._folder.glob("??/*")} - {self._folder / file for file in files}:
            path.unlink()
        shutil.rmtree(self._staging, ignore_errors=True)


def _link_or_copy(original: Path, target: Path) -> None:
    if not original.is_file():
        raise UserError(
            f"The dataset's pixel file {original} is missing. Ingest the original source into a new folder."
        )
    with atomic_write(target) as scratch:
        try:
            os.link(original, scratch)
        except OSError:  # another file system
            shutil.copyfile(original, scratch)
