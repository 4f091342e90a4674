"""Where a run is kept: a folder, or an s3:// prefix behind a working copy."""

import logging
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from uavseg.data.lineage import TRAINED_ON_FILE
from uavseg.errors import UserError
from uavseg.export.folder import OWN_FILES
from uavseg.inference.bundle import FOLDER_IN_RUN
from uavseg.retry import UnavailableError, no_retry, retry
from uavseg.storage.atomic import exclusive_lock, require_own_folder
from uavseg.storage.documents import json_digest
from uavseg.storage.paths import StoragePath, is_s3_uri, storage_path
from uavseg.storage.workspace import workspace
from uavseg.training.run.checkpoint import FINAL_FILE, Checkpoint, checkpoints_among
from uavseg.training.run.info import RunInfo

logger = logging.getLogger(__name__)

KEPT_CHECKPOINTS = 2
WRITER_FILE = "writer"
# Named like unfinished files, which do not make a folder someone else's.
LOCK_FILE = ".partial-lock"


def _outdated(names: Iterable[str], newest: str, kept: int) -> list[str]:
    """Return the checkpoints to delete. One that sorts after `newest` is a damaged one."""
    found = checkpoints_among(names)
    return [name for name in found if name not in [each for each in found if each <= newest][-kept:]]


class RunFolder:
    """A run's folder on a disk."""

    def __init__(self, path: Path) -> None:
        self.path, self.address = path, str(path.absolute())

    def earlier_run(self) -> tuple[RunInfo | None, bool]:
        """Return the run that is there, if any, and whether it has a checkpoint. This writes nothing."""
        require_own_folder(self.path, RunInfo.FILE)
        if not (self.path / RunInfo.FILE).exists():
            return None, False
        return RunInfo.read(self.path), bool(checkpoints_among(self._names()))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Make this process the only writer, and clear away unfinished files."""
        refusal = f"Another process is training in {self.address}. Wait, or give another --out."
        with exclusive_lock(self.path / LOCK_FILE, refusal):
            for left in self.path.glob(".partial-*"):
                if left.is_dir():
                    shutil.rmtree(left)
                elif left.name != LOCK_FILE:
                    left.unlink()
            yield

    def write_info(self, run: RunInfo) -> None:
        """Record what the run trains."""
        run.write(self.path)

    def write_page(self, name: str, html: str) -> None:
        """Write a report beside the run's description."""
        (storage_path(self.address) / name).write_text(html)

    def save(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint, and delete outdated ones."""
        checkpoint.write(self.path)
        self._prune(checkpoint.file_name, KEPT_CHECKPOINTS)

    def finish(self) -> None:
        """Delete all checkpoints but the final one, once the bundle is exported."""
        self._prune(FINAL_FILE, 1)

    def _names(self) -> list[str]:
        return [path.name for path in self.path.iterdir()]

    def _prune(self, newest: str, kept: int) -> None:
        for name in _outdated(self._names(), newest, kept):
            (self.path / name).unlink()


class RemoteRunFolder(RunFolder):
    """A run in S3. Checkpoints go up in the background, so a slow store never holds up training.

    No lock could tell a dead node from a slow one, so the newest attempt takes over and an older one stops.
    """

    def __init__(self, store: StoragePath) -> None:
        super().__init__(workspace() / "cache" / "runs" / json_digest(store.uri)[:24])
        self._store, self.address, self._writer = store, store.uri, uuid.uuid4().hex
        self._uploader = ThreadPoolExecutor(1)
        self._newest = ""
        self._failure: Exception | None = None

    def earlier_run(self) -> tuple[RunInfo | None, bool]:
        names = self._store.list_files().keys() - {WRITER_FILE}
        if not names:
            return None, False
        if RunInfo.FILE not in names:
            raise UserError(f"{self.address} already holds other files. Write to a new or empty prefix.")
        (self._store / RunInfo.FILE).download(self.path / RunInfo.FILE)
        return RunInfo.read(self.path), bool(checkpoints_among(names))

    @contextmanager
    def lock(self) -> Iterator[None]:
        with super().lock():
            self._take_over()
            try:
                yield
            finally:
                self._newest = ""
                self._uploader.shutdown(cancel_futures=True)

    def write_info(self, run: RunInfo) -> None:
        super().write_info(run)
        retry(partial(self._upload, RunInfo.FILE))

    def save(self, checkpoint: Checkpoint) -> None:
        if self._failure:
            raise self._failure
        super().save(checkpoint)
        self._newest = checkpoint.file_name
        self._uploader.submit(self._upload_newest, self._newest)

    def finish(self) -> None:
        self._uploader.shutdown(cancel_futures=True)
        super().finish()
        retry(partial(self._upload, FINAL_FILE))
        for name in (TRAINED_ON_FILE, *(f"{FOLDER_IN_RUN}/{file}" for file in OWN_FILES)):
            if (self.path / name).exists():
                retry(partial(self._upload, name))
        self._prune_store(FINAL_FILE, 1)

    def _take_over(self) -> None:
        (self._store / WRITER_FILE).write_text(self._writer)
        for name in checkpoints_among(self._names()):
            (self.path / name).unlink()
        for name in checkpoints_among(self._store.list_files()):
            # A checkpoint checks itself when it is read, and a damaged one is no reason to stop.
            (self._store / name).download(self.path / name, verify=False)

    # Callers retry it as a whole, so that the writer is checked again after an outage.
    @no_retry()
    def _upload(self, name: str) -> None:
        if (self._store / WRITER_FILE).read_text() != self._writer:
            raise UserError(f"A newer attempt has taken over {self.address}. Follow that one instead.")
        (self._store / name).upload(self.path / name)

    def _prune_store(self, newest: str, kept: int) -> None:
        for name in _outdated(self._store.list_files(), newest, kept):
            (self._store / name).unlink()

    def _upload_newest(self, name: str) -> None:
        def attempt() -> None:
            # A newer checkpoint may overtake this one at any moment, and has its own turn.
            with suppress(FileNotFoundError), no_retry():
                if name == self._newest:
                    self._upload(name)
                    self._prune_store(name, KEPT_CHECKPOINTS)

        try:
            retry(attempt)
        except UnavailableError:
            logger.warning(f"{name} did not reach {self.address}. The next checkpoint tries again.")
        except Exception as error:
            self._failure = error


def run_folder(out: str | Path) -> RunFolder:
    """Return the RunFolder for a path or an s3:// address."""
    return RemoteRunFolder(storage_path(out)) if is_s3_uri(out) else RunFolder(Path(out).expanduser())
