"""The pixel files of an ingest in progress, and the journal that lets the next one skip finished work."""

import json
import shutil
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from uavseg.ingest.source.files import reading
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import file_digest, json_digest

# Raise this when a change to the code changes what is stored for the same input.
RECIPE = 1


class Store:
    """New files go to `staging` until `commit`. A store that datasets share is its own staging folder."""

    def __init__(self, folder: Path, staging: Path, journal: str) -> None:
        self._folder, self._staging, self._journal = folder, staging, journal
        self._entries: dict[str, str] = {}
        self._used: set[str] = set()
        self._lock = threading.Lock()
        self._digest_locks: dict[Path, threading.Lock] = {}
        for path in {folder / journal, staging / journal}:
            if path.is_file():
                with path.open(encoding="utf-8", errors="replace") as lines:
                    self._entries.update(line.strip().partition(" ")[::2] for line in lines)
        (staging / journal).parent.mkdir(parents=True, exist_ok=True)

    def remember(
        self, inputs: Any, work: Callable[[], Any], still_good: Callable[[Any], bool] = lambda _: True
    ) -> Any:
        """The JSON value that `work` returns, from the journal if it was done for the same `inputs`."""
        key = json_digest([RECIPE, inputs])[:32]
        self._used.add(key)
        with suppress(KeyError, json.JSONDecodeError):  # a kill can tear the last line
            if still_good(value := json.loads(self._entries[key])):
                return value
        text = json.dumps(value := work(), separators=(",", ":"))
        with self._lock, (self._staging / self._journal).open("a", encoding="utf-8") as journal:
            self._entries[key] = text
            journal.write(f"\n{key} {text}")
        return value

    def digest(self, path: Path, name: object) -> str:
        """The digest of a source file, which is read again only if it was touched."""
        with reading(name):
            stat = path.stat()
            stamp = [str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            # The pieces of one large raster all ask at once.
            with self._digest_locks.setdefault(path, threading.Lock()):
                return str(self.remember(stamp, lambda: file_digest(path)))

    def path(self, file: str) -> Path:
        """Where a pixel file is, or is to be written."""
        return self._folder / file if (self._folder / file).exists() else self._staging / file

    def discard_if_cut(self, file: str, size: int) -> bool:
        """Whether a pixel file is there and whole. A damaged one is removed, to be written again."""
        path = self.path(file)
        if path.exists() and path.stat().st_size != size:
            path.unlink()
        return path.exists()

    def commit(self, files: Iterable[str]) -> None:
        if self._staging == self._folder:
            return
        for file in files:
            if not (target := self._folder / file).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                (self._staging / file).replace(target)
        used = sorted(self._used & self._entries.keys())
        write_text(self._folder / self._journal, "\n".join(f"{key} {self._entries[key]}" for key in used))

    def prune(self, files: Iterable[str]) -> None:
        """Remove what the new manifest no longer points at. A shared store is never pruned."""
        if self._staging == self._folder:
            return
        for path in {*self._folder.glob("*/*.tif")} - {self._folder / file for file in files}:
            path.unlink()
        shutil.rmtree(self._staging)
