"""Where a run is kept: a folder, or an s3:// prefix behind a working copy."""

import logging
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from uavseg.errors import UserError
from uavseg.inference.bundle import FOLDER_IN_RUN, BundleInfo
from uavseg.retry import UnavailableError, no_retry, retry
from uavseg.storage.atomic import exclusive_lock, require_own_folder
from uavseg.storage.documents import json_digest
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.workspace import workspace
from uavseg.training.checkpoint import FINAL_FILE, Checkpoint, checkpoints_among
from uavseg.training.run_info import RunInfo

logger = logging.getLogger(__name__)

KEPT_CHECKPOINTS = 2
WRITER_FILE = "writer"
# Named like unfinished files, which do not make a folder someone else's.
LOCK_FILE = ".partial-lock"


def _outdated(names: Iterable[str], newest: str, kept: int) -> list[str]:
    """One that sorts after the newest is the damaged one that a resumed run passed over."""
    found = checkpoints_among(names)
    return [name for name in found if name not in [each for each in found if each <= newest][-kept:]]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.address = path, str(path.absolute())

    def earlier_run(self) -> tuple[RunInfo | None, bool]:
        """The run that is there, and whether it has reached a checkpoint. Writes nothing."""
        require_own_folder(self.path, RunInfo.FILE)
        if not (self.path / RunInfo.FILE).exists():
            return None, False
        return RunInfo.read(self.path), bool(checkpoints_among(self._names()))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only writer."""
        refusal = f"Another process is training in {self.address}. Wait, or give another --out."
        with exclusive_lock(self.path / LOCK_FILE, refusal):
            for left in self.path.glob(".partial-*"):
                if left.is_dir():
                    shutil.rmtree(left)
                elif left.name != LOCK_FILE:
                    left.unlink()
            yield

    def describe(self, run: RunInfo) -> None:
        run.write(self.path)

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self.path)
        self._prune(checkpoint.file_name, KEPT_CHECKPOINTS)

    def finish(self) -> None:
        """Once the bundle is exported, only the final checkpoint is needed."""
        self._prune(FINAL_FILE, 1)

    def _names(self) -> list[str]:
        return [path.name for path in self.path.iterdir()]

    def _prune(self, newest: str, kept: int) -> None:
        for name in _outdated(self._names(), newest, kept):
            (self.path / name).unlink()


class RemoteRunFolder(RunFolder):
    """Checkpoints go up in the background, so a slow or absent store never holds up training.

    No lock could tell a dead node from a slow one, so the newest attempt takes over and an older one stops.
    """

    def __init__(self, address: str) -> None:
        super().__init__(workspace() / "cache" / "runs" / json_digest(address.rstrip("/"))[:24])
        self.address, self._writer = address.rstrip("/"), uuid.uuid4().hex
        self._uploader = ThreadPoolExecutor(1)
        self._newest = ""
        self._failure: Exception | None = None

    def earlier_run(self) -> tuple[RunInfo | None, bool]:
        names = storage_path(self.address).list_files().keys() - {WRITER_FILE}
        if not names:
            return None, False
        if RunInfo.FILE not in names:
            raise UserError(f"{self.address} already holds other files. Write to a new or empty prefix.")
        storage_path(f"{self.address}/{RunInfo.FILE}").download(self.path / RunInfo.FILE)
        return RunInfo.read(self.path), bool(checkpoints_among(names))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with super().claimed():
            self._take_over()
            try:
                yield
            finally:
                self._newest = ""
                self._uploader.shutdown(cancel_futures=True)

    def describe(self, run: RunInfo) -> None:
        super().describe(run)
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
        # The description goes last, since it is what makes the others a bundle.
        for name in (*BundleInfo.read(self.path / FOLDER_IN_RUN).hashes, BundleInfo.FILE):
            retry(partial(self._upload, f"{FOLDER_IN_RUN}/{name}"))
        self._prune_store(FINAL_FILE, 1)

    def _take_over(self) -> None:
        storage_path(f"{self.address}/{WRITER_FILE}").write_text(self._writer)
        for name in checkpoints_among(self._names()):
            (self.path / name).unlink()
        for name in checkpoints_among(storage_path(self.address).list_files()):
            # A checkpoint checks itself when it is read, and a damaged one is no reason to stop.
            storage_path(f"{self.address}/{name}").download(self.path / name, verify=False)

    # Callers retry it as a whole, so that the writer is checked again after an outage.
    @no_retry()
    def _upload(self, name: str) -> None:
        if storage_path(f"{self.address}/{WRITER_FILE}").read_text() != self._writer:
            raise UserError(f"A newer attempt has taken over {self.address}. Follow that one instead.")
        storage_path(f"{self.address}/{name}").upload(self.path / name)

    def _prune_store(self, newest: str, kept: int) -> None:
        for name in _outdated(storage_path(self.address).list_files(), newest, kept):
            storage_path(f"{self.address}/{name}").unlink()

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
    return RemoteRunFolder(str(out)) if is_s3_uri(out) else RunFolder(Path(out).expanduser())
