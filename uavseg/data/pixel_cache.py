"""A bounded local cache that processes share, for pixel files from an s3:// store and for overviews."""

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from uavseg.errors import UserError
from uavseg.storage.documents import json_digest
from uavseg.storage.paths import StoragePath
from uavseg.storage.transfer import transfer_all
from uavseg.storage.workspace import workspace

logger = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_GIGABYTES = 50
READ_ATTEMPTS = 3
# Making more room than needed spares most downloads a walk through the cache.
KEPT_WHEN_FULL = 0.9


def _folder() -> Path:
    (folder := workspace() / "cache" / "pixels").mkdir(parents=True, exist_ok=True)
    return folder


def _byte_limit(held: int) -> float:
    """The cache takes at most half of the disk's room, since a pod that fills its node is evicted."""
    text = os.environ.get("UAVSEG_CACHE_GB") or str(DEFAULT_GIGABYTES)
    try:
        return min(float(text) * 1e9, (held + shutil.disk_usage(_folder()).free) / 2)
    except ValueError as error:
        raise UserError(f"UAVSEG_CACHE_GB={text} is not a number. Give one, such as 50.") from error


def _bytes_held() -> int:
    with suppress(FileNotFoundError, ValueError):
        return int((_folder() / "bytes").read_text())
    return sum(path.stat().st_size for path in _folder().glob("*.tif"))


def _admit(arrived: Path, path: Path) -> None:
    """Move a new file in, after evicting the files that were read longest ago."""
    size = arrived.stat().st_size
    with FileLock(_folder() / "lock"):
        held = _bytes_held()
        if held + size > (limit := _byte_limit(held)):
            files = sorted((f.stat().st_mtime_ns, f.stat().st_size, f) for f in _folder().glob("*.tif"))
            held = sum(length for _, length, _ in files)
            for _, length, file in files:
                if held + size <= KEPT_WHEN_FULL * limit:
                    break
                file.unlink()
                held -= length
        (_folder() / "bytes").write_text(str(held + size))
        arrived.replace(path)


def _cached(kind: str, key: Any, write: Callable[[Path], object]) -> Path:
    """Return the file that `key` stands for, which `write` makes if the cache lacks it."""
    name = json_digest(key)[:32]
    path = _folder() / f"{name}.tif"
    with suppress(FileNotFoundError):
        os.utime(path)
        return path
    # Deriving a file may fetch another, so each kind has its own locks.
    incoming = _folder() / kind / name[:2]
    with FileLock(incoming.with_suffix(".lock")):
        if not path.exists():
            write(incoming)
            _admit(incoming, path)
    return path


def _fetch(remote: StoragePath) -> Path:
    return _cached("incoming", str(remote), remote.download)


def _read(get: Callable[[], Path], reader: Callable[[Path], T]) -> T:
    """Call `reader` on the cached file, which is got again if it was evicted or is damaged."""
    for _ in range(READ_ATTEMPTS - 1):
        path = get()
        try:
            return reader(path)
        except (UserError, FileNotFoundError):
            with FileLock(_folder() / "lock"):
                path.unlink(missing_ok=True)
    return reader(get())


def read_cached(remote: StoragePath, reader: Callable[[Path], T]) -> T:
    """Call `reader` on a local copy of `remote`."""
    return _read(partial(_fetch, remote), reader)


def read_derived(key: Any, write: Callable[[Path], None], reader: Callable[[Path], T]) -> T:
    """Call `reader` on the file that `write` makes. `key` is a JSON value that settles its content."""
    return _read(partial(_cached, "derived", key, write), reader)


def prefetch(store: StoragePath, files: Sequence[str]) -> None:
    """Download, several at a time, as many of `files` as the cache holds."""
    sizes = {file: info.size for file, info in store.list_files().items()}
    if missing := [file for file in files if file not in sizes]:
        raise UserError(f"{store} lacks {len(missing)} pixel files, such as {missing[0]}. Ingest again.")
    with FileLock(_folder() / "lock"):
        room = _byte_limit(_bytes_held())
    fitting = [store / file for file in files if (room := room - sizes[file]) >= 0]
    if len(fitting) < len(files):
        total = sum(sizes[file] for file in files)
        logger.warning(
            f"The cache holds {len(fitting)} of {len(files)} images, so reading will be slow. "
            f"They take {total / 1e9:.1f} GB: raise UAVSEG_CACHE_GB or free disk."
        )
    transfer_all(_fetch, fitting, "Fetching pixels")
