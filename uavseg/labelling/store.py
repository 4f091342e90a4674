"""The frames that endpoints capture, in a folder or under an s3:// prefix.

Each frame is one tar file in a numbered slot, which is written whole or not at all. The number of slots
therefore bounds the store however many replicas write to it, without a lock. Where two take the same slot at
once, one frame is lost.
"""

import base64
import io
import logging
import random
import re
import tarfile
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
from pydantic import TypeAdapter

from uavseg.classes import LabelClass
from uavseg.data.overlap.duplicates import has_duplicate
from uavseg.data.overlap.fingerprints import OVERVIEW
from uavseg.errors import UserError
from uavseg.imaging.decode import open_image
from uavseg.imaging.encode import encode_png
from uavseg.labelling.drafts import Draft
from uavseg.labelling.selection import Frame, best_first
from uavseg.storage.documents import Record
from uavseg.storage.paths import FileInfo, StoragePath

logger = logging.getLogger(__name__)

_SLOT = re.compile(r"frame-\d{4}\.tar")
_ENTRY_BYTES = 2**16
_CLASSES = TypeAdapter(tuple[LabelClass, ...])
_DAMAGE = (tarfile.TarError, ValueError)


class Entry(Record):
    """A slot's first member, which holds all that choosing takes and can be read without the rest."""

    format_version: Literal[1, 2] = 2
    frame: Frame
    thumbnail: tuple[tuple[int, ...], ...] | None = None
    """All that format version 1 had to know a near-duplicate by."""
    encoded_overview: str = ""

    @classmethod
    def of(cls, frame: Frame, overview: np.void) -> Self:
        return cls(frame=frame, encoded_overview=base64.b64encode(overview.tobytes()).decode())

    @property
    def overview(self) -> np.void:
        """The picture's thumbnail and keypoints."""
        content = base64.b64decode(self.encoded_overview) or bytes(OVERVIEW.itemsize)
        overview: np.void = np.frombuffer(bytearray(content), OVERVIEW)[0]
        if self.thumbnail:
            overview["thumbnail"] = self.thumbnail
        return overview


def _members(content: bytes) -> Iterable[bytes]:
    with tarfile.open(fileobj=io.BytesIO(content), mode="r|") as archive:
        yield from (file.read() for member in archive if (file := archive.extractfile(member)))


class CaptureStore:
    """The slots at a location, as they were at the last `refresh`."""

    def __init__(self, location: StoragePath) -> None:
        self.location = location
        self.entries: dict[str, Entry] = {}
        """By the slot's file name. A slot that cannot be read is left out here, and is never replaced."""
        self._files: dict[str, FileInfo] = {}

    def refresh(self) -> None:
        """List the slots, and read the entries of those that have changed."""
        files = {name: info for name, info in self.location.list_files().items() if _SLOT.fullmatch(name)}
        for slot, _ in self._files.items() - files.items():
            self.entries.pop(slot, None)
            del self._files[slot]
        for slot in sorted(files.keys() - self._files.keys()):
            try:
                start = (self.location / slot).read_start(_ENTRY_BYTES) if files[slot].size else b""
                self.entries[slot] = Entry.model_validate_json(next(iter(_members(start)), b""))
            except FileNotFoundError:  # It was removed after the listing.
                continue
            except _DAMAGE:
                logger.warning(f"{self.location / slot} is damaged or of a newer uavseg, and is left alone.")
            self._files[slot] = files[slot]

    def slot_for(self, entry: Entry, slots: int) -> str | None:
        """Return a free one of the first `slots`, or else that of the frame least worth keeping.

        There is none for a near-duplicate, or if the new frame is itself the least worth keeping.
        """
        if has_duplicate(entry.overview, [each.overview for each in self.entries.values()]):
            return None
        names = [f"frame-{number:04}.tar" for number in range(slots)]
        if free := [name for name in names if name not in self._files]:
            return random.choice(free)  # Replicas would all take the first.
        held = [name for name in names if name in self.entries]
        *_, last = best_first([*(self.entries[name].frame for name in held), entry.frame])
        return held[last] if last < len(held) else None

    def write(self, slot: str, entry: Entry, draft: Draft) -> None:
        """Store a frame in place of what the slot holds."""
        members = {
            "frame.json": entry.model_dump_json().encode(),
            "classes.json": _CLASSES.dump_json(draft.classes),
            draft.file_name: draft.picture,
            f"{draft.frame.name}.mask.png": encode_png(draft.ids, draft.classes),
        }
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size, member.mtime = len(content), int(draft.frame.captured_at)
                archive.addfile(member, io.BytesIO(content))
        (self.location / slot).write_bytes(buffer.getvalue())
        self.entries[slot] = entry

    def read(self, slot: str) -> Draft:
        """Return the frame that a slot holds now."""
        path = self.location / slot
        try:
            entry, classes, picture, mask = _members(path.read_bytes())
            frame = Entry.model_validate_json(entry).frame
            with open_image(mask, path.uri) as image:
                return Draft(frame, _CLASSES.validate_json(classes), picture, np.asarray(image))
        except (FileNotFoundError, *_DAMAGE) as error:
            raise UserError(f"{path} is damaged, or has just been removed.") from error

    def remove(self, frames: Iterable[Frame]) -> None:
        """Free the slots that still hold these frames."""
        self.refresh()
        names = {frame.name for frame in frames}
        for slot, entry in self.entries.items():
            if entry.frame.name in names:
                (self.location / slot).unlink()
