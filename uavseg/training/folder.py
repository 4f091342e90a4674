"""Where a run is kept: a folder, or an s3:// prefix behind a working copy."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from uavseg import objects, s3
from uavseg.errors import UserError
from uavseg.inference.bundle import FOLDER_IN_RUN, BundleInfo
from uavseg.outages import UnavailableError, outlast
from uavseg.progress import say
from uavseg.storage import json_digest, require_own_folder, sole_writer, workspace
from uavseg.training.checkpoint import FINAL_FILE, Checkpoint, checkpoints_among
from uavseg.training.run import RunInfo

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
        with sole_writer(self.path / LOCK_FILE, refusal):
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
        names = objects.sizes(self.address).keys() - {WRITER_FILE}
        if not names:
            return None, False
        if RunInfo.FILE not in names:
            raise UserError(f"{self.address} already holds other files. Write to a new or empty prefix.")
        objects.download(f"{self.address}/{RunInfo.FILE}", self.path / RunInfo.FILE)
        return RunInfo.read(self.path), bool(checkpoints_among(names))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with super().claimed():
            outlast(self._take_over)
            try:
                yield
            finally:
                self._newest = ""
                self._uploader.shutdown(cancel_futures=True)

    def describe(self, run: RunInfo) -> None:
        super().describe(run)
        outlast(partial(self._upload, RunInfo.FILE))

    def save(self, checkpoint: Checkpoint) -> None:
        if self._failure:
            raise self._failure
        super().save(checkpoint)
        self._newest = checkpoint.file_name
        self._uploader.submit(self._upload_newest, self._newest)

    def finish(self) -> None:
        self._uploader.shutdown(cancel_futures=True)
        super().finish()
        outlast(partial(self._upload, FINAL_FILE))
        # The description goes last, since it is what makes the others a bundle.
        for name in (*BundleInfo.read(self.path / FOLDER_IN_RUN).hashes, BundleInfo.FILE):
            outlast(partial(self._upload, f"{FOLDER_IN_RUN}/{name}"))
        outlast(partial(self._prune_store, FINAL_FILE, 1))

    def _take_over(self) -> None:
        objects.write_text(f"{self.address}/{WRITER_FILE}", self._writer)
        for name in checkpoints_among(self._names()):
            (self.path / name).unlink()
        for name in checkpoints_among(objects.sizes(self.address)):
            # A checkpoint checks itself when it is read, and a damaged one is no reason to stop.
            objects.download(f"{self.address}/{name}", self.path / name, verify=False)

    def _upload(self, name: str) -> None:
        if objects.read_text(f"{self.address}/{WRITER_FILE}") != self._writer:
            raise UserError(f"A newer attempt has taken over {self.address}. Follow that one instead.")
        objects.upload(self.path / name, f"{self.address}/{name}")

    def _prune_store(self, newest: str, kept: int) -> None:
        for name in _outdated(objects.sizes(self.address), newest, kept):
            objects.delete(f"{self.address}/{name}")

    def _upload_newest(self, name: str) -> None:
        def attempt() -> None:
            # A newer checkpoint may overtake this one at any moment, and has its own turn.
            with suppress(FileNotFoundError):
                if name == self._newest:
                    self._upload(name)
                    self._prune_store(name, KEPT_CHECKPOINTS)

        try:
            outlast(attempt)
        except UnavailableError:
            say(f"Warning: {name} did not reach {self.address}. The next checkpoint tries again.")
        except Exception as error:
            self._failure = error


def run_folder(out: str | Path) -> RunFolder:
    return RemoteRunFolder(str(out)) if s3.is_address(out) else RunFolder(Path(out).expanduser())
