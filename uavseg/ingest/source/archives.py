"""Zip and tar files, unpacked within limits and never outside their target."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from shutil import copyfileobj, disk_usage
from typing import IO

from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg.progress import Progress

MAX_FILES = 500_000
MAX_UNPACKED_BYTES = 500 * 10**9
SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)$", re.IGNORECASE)

_MEGABYTE = 10**6
_FORMAT_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)

Members = Iterator[tuple[str, IO[bytes]]]


def require_few_files(count: int, source: Path) -> None:
    """Refuse a source of more than `MAX_FILES` files."""
    if count > MAX_FILES:
        raise TooLargeError(f"{source} holds more than {MAX_FILES:,} files. Give the dataset's own folder.")


@dataclass
class Unpacker:
    """Unpacks the archives of one source, to which the limits apply together."""

    scratch: Path
    is_junk: Callable[[str], bool]
    _archives: int = 0
    _files: int = 0
    _bytes: int = 0

    def unpack(self, archive: Path) -> Path:
        """Unpack into a new folder and return it. Links are left out, as they could lead outside it."""
        self._archives += 1
        (target := self.scratch / str(self._archives)).mkdir(parents=True)
        try:
            is_zip = archive.suffix.lower() != ".tar" and zipfile.is_zipfile(archive)
            megabytes, done = archive.stat().st_size // _MEGABYTE, 0
            with archive.open("rb") as file, Progress(f"Unpacking {archive.name}, MB", megabytes) as progress:
                for member, content in (self._zip_members if is_zip else self._tar_members)(file, archive):
                    self._write(target, member, content, archive)
                    while done < file.tell() // _MEGABYTE:
                        done += 1
                        progress.advance()
        except UnicodeDecodeError as error:
            raise UserError(
                f"The file names in {archive.name} are in another encoding than UTF-8, as in zips that "
                "Windows makes. Unpack it on that computer and ingest the folder, or pack it again with "
                "UTF-8 names (in 7-Zip, with the parameter cu=on)."
            ) from error
        except (*_FORMAT_ERRORS, EOFError, OSError, RuntimeError, ValueError) as error:
            raise UserError(
                f"Cannot unpack {archive.name} ({error}). Download it again, or unpack it yourself."
            ) from error
        return target

    def _write(self, target: Path, member: str, content: IO[bytes], archive: Path) -> None:
        path = PurePosixPath(member.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise UserError(f"{archive.name} has a member outside its own folder, '{member}'. Pack it again.")
        if not any(map(self.is_junk, path.parts)):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            with (target / path).open("wb") as file:
                copyfileobj(content, file)

    def _zip_members(self, file: IO[bytes], archive: Path) -> Members:
        with zipfile.ZipFile(file, metadata_encoding="utf-8") as zipped:
            entries = [entry for entry in zipped.infolist() if not entry.filename.endswith(("/", "\\"))]
            self._reserve(len(entries), sum(entry.file_size for entry in entries), archive)
            for entry in entries:
                with zipped.open(entry) as content:
                    yield entry.filename, content

    def _tar_members(self, file: IO[bytes], archive: Path) -> Members:
        if not tarfile.is_tarfile(file):
            raise tarfile.TarError("it is cut short, or not a zip or tar")
        with tarfile.open(fileobj=file) as tar:
            for info in tar:
                self._reserve(1, info.size if info.isfile() else 0, archive)
                if info.isfile() and (stream := tar.extractfile(info)):
                    yield info.name, stream
            # tarfile takes a cut or damaged header for the end, and stops before a compressor's checksum.
            if not tar.fileobj.read(_MEGABYTE).startswith(bytes(tarfile.BLOCKSIZE)):
                raise tarfile.TarError("it is cut short or damaged")

    def _reserve(self, files: int, size: int, archive: Path) -> None:
        self._files, self._bytes = self._files + files, self._bytes + size
        require_few_files(self._files, archive)
        if self._bytes > MAX_UNPACKED_BYTES:
            raise TooLargeError(
                f"{archive.name} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes. "
                "Unpack it yourself and ingest the folder."
            )
        if size > disk_usage(self.scratch).free:
            raise TooLargeError(
                f"{archive.name} is too large to unpack on the output's disk. Free some space."
            )
