"""A shard's finished work, kept in the shared storage for the merge, and for a retry on another machine."""

import logging
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from uavseg.errors import UserError
from uavseg.prediction.output_dir import SCRATCH
from uavseg.storage.paths import FileInfo, StoragePath, storage_path

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 60


def _finished_files(folder: Path) -> set[tuple[str, FileInfo]]:
    files = storage_path(folder).list_files().items()
    return {(name, info) for name, info in files if not name.startswith(SCRATCH) and ".partial-" not in name}


@contextmanager
def restored(stored: StoragePath) -> Iterator[Path]:
    """Yield a temporary folder with the content of the archives at `stored`, unpacked from the oldest on."""
    with TemporaryDirectory(prefix="uavseg-") as temporary:
        archive, folder = Path(temporary, "work.zip"), Path(temporary, "out")
        for name in sorted(stored.list_files()):
            (stored / name).download(archive)
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        yield folder


@contextmanager
def saving(folder: Path, stored: StoragePath) -> Iterator[None]:
    """Save an archive of what is new in `folder` every minute, and when the block has succeeded.

    An archive may hold half of a photo's files. The folder's journal tells, and that photo is done again.
    """
    saved, ended = _finished_files(folder), threading.Event()

    def save() -> None:
        if new := _finished_files(folder) - saved:
            with TemporaryDirectory() as temporary:
                with zipfile.ZipFile(archive := Path(temporary, "work.zip"), "w") as zipped:
                    for name, _ in new:
                        with suppress(FileNotFoundError):  # A finished video drops its frames.
                            zipped.write(folder / name, name)
                (stored / f"{time.time_ns()}.zip").upload(archive)
            saved.update(new)

    def keep_saving() -> None:
        while not ended.wait(SECONDS_BETWEEN_SAVES):
            try:
                save()
            except (UserError, OSError) as error:
                logger.warning(f"The work so far is not saved for a retry: {error}")

    (saver := threading.Thread(target=keep_saving)).start()
    try:
        yield
    finally:
        ended.set()
        saver.join()
    save()
