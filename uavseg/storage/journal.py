"""The record of finished work that lets a killed ingest, download or prediction resume."""

import json
import threading
from pathlib import Path
from typing import Any

from uavseg.storage.atomic import write_text
from uavseg.storage.documents import json_digest


class Journal:
    """A map from JSON keys to JSON values, appended to a file one line at a time. Threads can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: dict[str, str] = {}
        self._used: set[str] = set()
        self._lock = threading.Lock()
        self.load(path)

    def load(self, path: Path) -> None:
        """Add the entries of another journal file, if it exists. They reach this one's file in `save`."""
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as lines:
                self._entries.update(line.strip().partition(" ")[::2] for line in lines)

    def get(self, key: object) -> Any:
        """Return the value that was recorded for `key`, or None."""
        self._used.add(digest := _digest(key))
        return _parse(self._entries.get(digest, ""))

    def put(self, key: object, value: Any) -> None:
        """Record `value` for `key`. Call it only once the work is on the disk."""
        self._used.add(digest := _digest(key))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, self.path.open("a", encoding="utf-8") as file:
            self._entries[digest] = json.dumps(value, separators=(",", ":"))
            # The newline goes first, which ends a line that a kill has torn.
            file.write(f"\n{digest} {self._entries[digest]}")

    def values(self) -> list[Any]:
        """Return all recorded values."""
        return [value for value in map(_parse, self._entries.values()) if value is not None]

    def save(self, path: Path | None = None, only_used: bool = False) -> None:
        """Rewrite the file, or write `path`. `only_used` drops the entries that nobody has got or put."""
        digests = sorted(self._entries.keys() & self._used if only_used else self._entries)
        write_text(path or self.path, "\n".join(f"{digest} {self._entries[digest]}" for digest in digests))


def _digest(key: object) -> str:
    return json_digest(key)[:32]


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # The entry is missing, or a kill has torn it.
        return None
