"""A source as a flat list of files, with archives unpacked and system files left out."""

import logging
import os
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from pydantic_core import from_json

from uavseg.data.dataset import AUDIT_PAGE, Manifest
from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.imaging.decode import TooLargeError
from uavseg.imaging.grid import Grid
from uavseg.imaging.reader import IMAGE
from uavseg.imaging.scenes import HEIGHT_ROLES, IMAGE_SUFFIXES, UNREAD_SUFFIXES
from uavseg.ingest.source.archives import SUFFIX, Unpacker, require_few_files
from uavseg.storage.atomic import require_utf8

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 200 * 10**6

GIS_SUFFIXES = (".gpkg", ".geojson", ".shp", ".kml", ".kmz", ".gdb", ".fgb")
UNREAD_GIS_SUFFIXES = (".gml", ".tab", ".mif", ".sqlite", ".geojsonl", ".topojson")

_VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv")
_LABEL_SUFFIXES = (
    *GIS_SUFFIXES, *UNREAD_GIS_SUFFIXES, ".dxf", ".dwg", ".parquet", ".json", ".jsonl", ".ndjson", ".xml",
    ".npy", ".npz", ".mat", ".tfrecord", ".psd", ".xcf", ".rar", ".7z",
)  # fmt: skip
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_GEODATABASE_CATALOG = "a00000001.gdbtable"
_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir"}

RelPath = PurePosixPath
"""A file's path inside the source."""


def normalize_unicode(text: str) -> str:
    """Compose accented letters, which macOS spells as two characters and other systems as one."""
    return unicodedata.normalize("NFC", text)


def without_archive_suffix(name: str) -> str:
    """Return a file name without an ending such as `.zip` or `.tar.gz`."""
    return SUFFIX.sub("", name)


class SourceFiles:
    """The files of a folder or archive: `paths` maps each one's path in the source to its path on disk."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.paths: dict[RelPath, Path] = {}
        self.opened: set[RelPath] = set()
        """The files whose content a reader has taken."""
        self.scenes: dict[RelPath, dict[str, RelPath]] = {}
        """The images that consist of several files, with each file's role."""
        self.vrt_sheets: set[RelPath] = set()
        """The rasters that a VRT mosaic is made of."""
        self._band_files: set[RelPath] = set()
        self._scratch, self._unpacker = scratch, Unpacker(scratch, is_junk)
        if path.is_dir():
            self._add_folder(path, RelPath())
        elif SUFFIX.search(path.name) or zipfile.is_zipfile(path):
            self._add_archive(path, RelPath())
        else:
            raise UserError(f"{path} is not a folder, zip or tar. Give the folder of the images and labels.")

    def with_suffix(self, *suffixes: str) -> list[RelPath]:
        """Return the files that have one of these lower-case suffixes, sorted."""
        return sorted((name for name in self.paths if name.suffix.lower() in suffixes), key=str)

    def images(self) -> list[RelPath]:
        """Return the images, masks included. A scene stands for its files."""
        return [name for name in self.with_suffix(*IMAGE_SUFFIXES) if name not in self._band_files]

    def add_scene(self, name: RelPath, files: dict[str, RelPath]) -> None:
        """Make files, given by role, one image called `name`."""
        self.scenes[name] = files
        self._band_files |= {*files.values()} - {name}
        main_role = min(files, key=lambda role: role in HEIGHT_ROLES)
        self.paths.setdefault(name, self.paths[files[main_role]])

    def scene_files(self, name: RelPath) -> dict[str, RelPath]:
        """Return the files of an image, by role."""
        return self.scenes.get(name, {IMAGE: name})

    def scene_paths(self, name: RelPath) -> dict[str, Path]:
        """Return the files of an image as `open_imagery` takes them."""
        return {role: self.paths[file] for role, file in self.scene_files(name).items()}

    def grid(self, name: RelPath) -> Grid:
        """Return an image's size and georeferencing."""
        with rasters.open_raster(self.paths[name], str(name)) as raster:
            return rasters.read_grid(raster, self.paths[name])

    def side_files(self, name: RelPath) -> list[Path]:
        """Return an image's sidecar files, such as a world file. Call it only once all is unpacked."""
        if (name.parent, name.name.partition(".")[0]) not in self._side_stems:
            return []
        return [self.paths[name].with_name(side.name) for side in rasters.side_files(self.paths[name])]

    @cached_property
    def _side_stems(self) -> set[tuple[RelPath, str]]:
        """Most images have no side files, and this spares asking the disk for each one's."""
        others = (name for name in self.paths if name.suffix.lower() not in IMAGE_SUFFIXES)
        return {(name.parent, name.name.partition(".")[0]) for name in others}

    def data_files(self) -> list[RelPath]:
        """Return all files that look like imagery or labels, whether or not ingest can read them."""
        stems = {image.stem for image in self.images()}
        names = self.with_suffix(*IMAGE_SUFFIXES, *UNREAD_SUFFIXES, *_VIDEO_SUFFIXES, *_LABEL_SUFFIXES)
        names += [name for name in self.with_suffix(".txt", ".csv") if name.stem in stems]
        return [name for name in names if not name.name.lower().endswith((".aux.xml", ".shp.xml"))]

    def archives(self) -> list[RelPath]:
        """Return the archives that have not been unpacked."""
        return sorted(name for name in self.paths if SUFFIX.search(name.name))

    def unpack(self, archives: Iterable[RelPath]) -> None:
        """Replace each archive by a folder of its name."""
        for name in archives:
            self._add_archive(self.paths.pop(name), name.parent / without_archive_suffix(name.name))

    def refuse_utf16(self) -> None:
        """Refuse label files that Windows saved as 'Unicode', in which no format would be recognised."""
        for name in self.data_files():
            if name.suffix.lower() in (".json", ".xml", ".txt") and self.head(name, 2) in _UTF16_MARKS:
                self.read_text(name)

    def head(self, name: RelPath, size: int = 4096) -> bytes:
        """Return the first bytes of a file."""
        with reading(name), self.paths[name].open("rb") as file:
            return file.read(size)

    def contains(self, name: RelPath, text: bytes) -> bool:
        """Search a file for `text`, which tells kinds of JSON and XML apart without parsing them."""
        with reading(name), self.paths[name].open("rb") as file:
            tail = b""
            while chunk := file.read(2**20):
                if text in tail + chunk:
                    return True
                tail = chunk[-len(text) :]
        return False

    def read_bytes(self, name: RelPath) -> bytes:
        """Return the content of a label file, which must be within the size limit."""
        self.opened.add(name)
        return _read_bytes(self.paths[name], name)

    def read_text(self, name: RelPath) -> str:
        """Return the text of a label file."""
        self.opened.add(name)
        return read_text(self.paths[name], name)

    def read_json(self, name: RelPath) -> Any:
        """Parse a JSON file. Unlike the json module, this refuses endless nesting and lone surrogates."""
        return from_json(self.read_text(name))

    def read_xml(self, name: RelPath) -> ElementTree.Element:
        """Parse an XML file."""
        try:
            return ElementTree.fromstring(self.read_bytes(name))
        except (ElementTree.ParseError, ValueError):
            self.read_text(name)  # This names the encoding if it is the cause.
            raise

    def add_file(self, name: RelPath, content: bytes) -> RelPath:
        """Add a file that was embedded in another."""
        self.paths[name] = self._scratch / "embedded" / name
        self.paths[name].parent.mkdir(parents=True, exist_ok=True)
        self.paths[name].write_bytes(content)
        return name

    def _add_folder(self, root: Path, under: RelPath) -> None:
        for folder, folders, names in os.walk(root, followlinks=True, onerror=_refuse_folder):
            here = Path(folder)
            if Manifest.FILE in names and AUDIT_PAGE in names:  # an earlier output inside the source
                folders.clear()
                continue
            real = here.resolve()
            folders[:] = [
                name for name in folders if not is_junk(name) and not _loops(here / name, real, root)
            ]
            inside = under / normalize_unicode(here.relative_to(root).as_posix())
            if _GEODATABASE_CATALOG in names and inside.name:  # a folder that stands for one file
                self.paths[inside.with_name(f"{inside.name.removesuffix('.gdb')}.gdb")] = here
                continue
            for name in filterfalse(is_junk, names):
                require_utf8(here / name)
                self.paths[inside / normalize_unicode(name)] = here / name
            require_few_files(len(self.paths), root)

    def _add_archive(self, archive: Path, under: RelPath) -> None:
        logger.info(f"Unpacking {archive.name}")
        self._add_folder(self._unpacker.unpack(archive), under)


def _read_bytes(path: Path, name: object) -> bytes:
    with reading(name):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise TooLargeError(
                f"{name} is larger than {MAX_TEXT_BYTES:,} bytes. Export it in several parts."
            )
        return path.read_bytes()


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn an OSError into a UserError that names the file."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot read {name}: {error.strerror}. Check the path and its permissions."
        ) from error


def read_text(path: Path, name: object) -> str:
    """Return the text of a UTF-8 file, which errors call `name`."""
    try:
        return normalize_unicode(_read_bytes(path, name).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(
            f"{name} is not UTF-8 text. Save it with the encoding UTF-8, in a text editor or as 'CSV UTF-8' "
            "in Excel."
        ) from error


def is_junk(name: str) -> bool:
    """Return whether a file or folder is hidden, or one that an operating system leaves behind."""
    return name.startswith((".", "~$")) or name.casefold() in _JUNK


def _loops(folder: Path, real_parent: Path, root: Path) -> bool:
    """Whether a linked folder leads back to one that the walk is inside."""
    if not folder.is_symlink():
        return False
    walked = [real_parent, *(parent.resolve() for parent in folder.parents if parent.is_relative_to(root))]
    return any(parent.is_relative_to(folder.resolve()) for parent in walked)


def _refuse_folder(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")
