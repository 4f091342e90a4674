"""A source as a flat list of files, with archives unpacked and litter left out."""

import logging
import os
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from uavseg.data.dataset import AUDIT_PAGE, Manifest
from uavseg.errors import UserError
from uavseg.imaging.decode import IMAGE_SUFFIXES, TooLargeError
from uavseg.ingest.source.archives import SUFFIX, Unpacker, require_few_files
from uavseg.storage.atomic import require_utf8

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 200 * 10**6

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir"}

Name = PurePosixPath
"""A file's path inside the source."""


def composed(text: str) -> str:
    """macOS spells an accented letter as two characters, and most other systems as one."""
    return unicodedata.normalize("NFC", text)


def without_archive_suffix(name: str) -> str:
    return SUFFIX.sub("", name)


@dataclass
class SourceFiles:
    scratch: Path
    """Holds unpacked files until the ingest ends."""
    files: dict[Name, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._unpacker = Unpacker(self.scratch, _is_litter)

    @classmethod
    def of(cls, source: Path, scratch: Path) -> "SourceFiles":
        tree = cls(scratch)
        if source.is_dir():
            tree._add_folder(source, Name())
        elif SUFFIX.search(source.name) or zipfile.is_zipfile(source):
            tree._add_archive(source, Name())
        else:
            raise UserError(
                f"{source} is not a folder, zip or tar. Give the folder that holds the images and labels."
            )
        return tree

    def with_suffix(self, *suffixes: str) -> list[Name]:
        return sorted((name for name in self.files if name.suffix.lower() in suffixes), key=str)

    def images(self) -> list[Name]:
        return self.with_suffix(*IMAGE_SUFFIXES)

    def archives(self) -> list[Name]:
        return sorted(name for name in self.files if SUFFIX.search(name.name))

    def unpack(self, archives: Iterable[Name]) -> None:
        """Replace each archive by a folder of its name."""
        for name in archives:
            self._add_archive(self.files.pop(name), name.parent / without_archive_suffix(name.name))

    def head(self, name: Name, size: int = 4096) -> bytes:
        with reading(name), self.files[name].open("rb") as file:
            return file.read(size)

    def contains(self, name: Name, text: bytes) -> bool:
        """Tells kinds of JSON and XML apart without parsing them."""
        with reading(name), self.files[name].open("rb") as file:
            tail = b""
            while chunk := file.read(2**20):
                if text in tail + chunk:
                    return True
                tail = chunk[-len(text) :]
        return False

    def add_file(self, name: Name, content: bytes) -> Name:
        """Keep a file that was embedded in another."""
        self.files[name] = self.scratch / "embedded" / name
        self.files[name].parent.mkdir(parents=True, exist_ok=True)
        self.files[name].write_bytes(content)
        return name

    def _add_folder(self, root: Path, under: Name) -> None:
        for folder, folders, names in os.walk(root, followlinks=True, onerror=_refuse_folder):
            here = Path(folder)
            if Manifest.FILE in names and AUDIT_PAGE in names:  # an earlier output inside the source
                folders.clear()
                continue
            real = here.resolve()
            folders[:] = [
                name for name in folders if not _is_litter(name) and not _loops(here / name, real, root)
            ]
            inside = under / composed(here.relative_to(root).as_posix())
            for name in filterfalse(_is_litter, names):
                require_utf8(here / name)
                self.files[inside / composed(name)] = here / name
            require_few_files(len(self.files), root)

    def _add_archive(self, archive: Path, under: Name) -> None:
        logger.info(f"Unpacking {archive.name}")
        self._add_folder(self._unpacker.unpack(archive), under)


def read_document(path: Path, name: object) -> bytes:
    """The bytes of a label file that is parsed whole."""
    with reading(name):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise TooLargeError(
                f"{name} is larger than {MAX_TEXT_BYTES:,} bytes. Export it in several parts."
            )
        return path.read_bytes()


@contextmanager
def reading(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot read {name}: {error.strerror}. Check the path and its permissions."
        ) from error


def read_text(path: Path, name: object) -> str:
    try:
        return composed(read_document(path, name).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in _LITTER


def _loops(folder: Path, real_parent: Path, root: Path) -> bool:
    """Whether a linked folder leads back to one that the walk is inside."""
    if not folder.is_symlink():
        return False
    walked = [real_parent, *(parent.resolve() for parent in folder.parents if parent.is_relative_to(root))]
    return any(parent.is_relative_to(folder.resolve()) for parent in walked)


def _refuse_folder(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")
