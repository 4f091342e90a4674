"""A shard's finished work, kept in S3 for its retry, which starts on another machine with an empty disk."""

import logging
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from uavseg.errors import UserError
from uavseg.prediction import ledger
from uavseg.storage.paths import storage_path

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 60


def _finished_files(folder: Path) -> set[Path]:
    scratch = folder / ledger.SCRATCH
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".partial-"))
    return {path for path in files if not path.is_relative_to(scratch)}


def _save(folder: Path, files: set[Path], archive: Path, address: str) -> None:
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in files:
            with suppress(FileNotFoundError):  # A finished video drops its frames.
                zipped.write(path, path.relative_to(folder))
    storage_path(f"{address}/{time.time_ns()}.zip").upload(archive)


@contextmanager
def sync_to_s3(address: str, folder: Path) -> Iterator[None]:
    """Start `folder` with what earlier attempts saved, and save what is new now and then.

    A save may hold half of a photo's files. The folder's receipts tell, and that photo is done again.
    """
    with TemporaryDirectory() as temporary:
        archive, ended = Path(temporary, "work.zip"), threading.Event()
        for name in sorted(storage_path(address).list_files()):
            storage_path(f"{address}/{name}").download(archive)
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)

        def keep_saving(saved: set[Path]) -> None:
            while not ended.wait(SECONDS_BETWEEN_SAVES):
                try:
                    if new := _finished_files(folder) - saved:
                        _save(folder, new, archive, address)
                        saved |= new
                except (UserError, OSError) as error:
                    logger.info(f"The work so far is not saved for a retry: {error}")

        saver = threading.Thread(target=keep_saving, args=[_finished_files(folder)])
        saver.start()
        try:
            yield
        finally:
            ended.set()
            saver.join()
    for name in storage_path(address).list_files():
        storage_path(f"{address}/{name}").unlink()
