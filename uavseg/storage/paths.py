"""One path type for files on a disk and objects in S3.

It calls boto3 itself, since cloudpathlib offers neither a checksum for each object nor conditional reads of
a range, and s3fs pins botocore and cannot be used in forked data loaders.
"""

import hashlib
import io
import logging
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self, TypeVar

from uavseg.errors import UserError
from uavseg.storage import s3
from uavseg.storage.atomic import atomic_write
from uavseg.storage.documents import file_digest

logger = logging.getLogger(__name__)

T = TypeVar("T")

Location = str | Path
"""A path or an s3:// URI, as a user gives it."""

S3_SCHEME = "s3://"
PAGE_SIZE = 1000


class FileInfo(NamedTuple):
    """A file's size in bytes, and a text that changes whenever its content does."""

    size: int
    version: str


@dataclass(frozen=True)
class StoragePath(ABC):
    """A file or folder, on a disk or in S3. Writes appear whole or not at all, and S3 calls are retried."""

    uri: str

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str | Path) -> Self:
        return type(self)(f"{self.uri.rstrip('/')}/{name}".rstrip("/"))

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.uri.rpartition("/")[0] or "/")

    def read_text(self) -> str | None:
        """Return the file's text, or None if there is no such file."""
        try:
            return self.read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return None

    def write_text(self, text: str) -> None:
        """Create or replace the file, as UTF-8."""
        self.write_bytes(text.encode())

    @abstractmethod
    def read_bytes(self) -> bytes:
        """Return the file's content, or raise FileNotFoundError."""

    @abstractmethod
    def read_start(self, size: int) -> bytes:
        """Return up to `size` bytes from the start of the file, or raise FileNotFoundError."""

    @abstractmethod
    def write_bytes(self, content: bytes) -> None:
        """Create or replace the file."""

    @abstractmethod
    def upload(self, source: Path) -> None:
        """Create or replace the file with a copy of the local file `source`."""

    @abstractmethod
    def download(self, target: Path, verify: bool = True) -> None:
        """Copy the file to the local `target`, and `verify` the checksum that it was stored with, if any."""

    @abstractmethod
    def unlink(self) -> None:
        """Delete the file if it exists."""

    @abstractmethod
    def digest(self) -> str:
        """Return the file's SHA-256. It is empty for an object that another tool stored."""

    @abstractmethod
    def info(self) -> FileInfo | None:
        """Return the file's size and version, or None if there is no such file."""

    @abstractmethod
    def list_files(self) -> dict[str, FileInfo]:
        """Return every file below this folder, by its relative path. A missing folder is empty."""


class LocalPath(StoragePath):
    """An absolute path on a disk."""

    @property
    def path(self) -> Path:
        return Path(self.uri)

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def read_start(self, size: int) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)

    def write_bytes(self, content: bytes) -> None:
        with atomic_write(self.path) as scratch:
            scratch.write_bytes(content)

    def upload(self, source: Path) -> None:
        with atomic_write(self.path) as scratch:
            shutil.copyfile(source, scratch)

    def download(self, target: Path, verify: bool = True) -> None:
        LocalPath(str(target)).upload(self.path)

    def unlink(self) -> None:
        self.path.unlink(missing_ok=True)

    def digest(self) -> str:
        return file_digest(self.path)

    def info(self) -> FileInfo | None:
        if not self.path.is_file():
            return None
        status = self.path.stat()
        return FileInfo(status.st_size, f"{status.st_mtime_ns} {status.st_size}")

    def list_files(self) -> dict[str, FileInfo]:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.uri) for name in names)
        infos = ((path, LocalPath(str(path)).info()) for path in paths)
        return {str(path.relative_to(self.uri)): info for path, info in infos if info}


class MissingObjectError(UserError, FileNotFoundError):
    """There is no object at an s3:// URI."""


class S3Path(StoragePath):
    """An s3:// URI. Each object that is written carries its SHA-256."""

    @property
    def bucket(self) -> str:
        return self.uri.split("/")[2]

    @property
    def key(self) -> str:
        return self.uri.removeprefix(S3_SCHEME).partition("/")[2]

    def read_bytes(self) -> bytes:
        return self._get(lambda reply: reply["Body"].read())

    def read_range(self, start: int, end: int, info: FileInfo) -> bytes:
        """Return the bytes from `start` up to `end`, failing if the object is no longer the one in `info`."""
        conditions = {"Range": f"bytes={start}-{end - 1}", "IfMatch": info.version.rpartition(" ")[0]}
        return self._get(lambda reply: reply["Body"].read(), **conditions)

    def read_start(self, size: int) -> bytes:
        return self._get(lambda reply: reply["Body"].read(), Range=f"bytes=0-{size - 1}")

    def write_bytes(self, content: bytes) -> None:
        self._put(lambda: io.BytesIO(content))

    def upload(self, source: Path) -> None:
        self._put(lambda: source.open("rb"))

    def download(self, target: Path, verify: bool = True) -> None:
        def save(reply: dict[str, Any]) -> None:
            with atomic_write(target) as scratch:
                with scratch.open("wb") as file:
                    file.writelines(reply["Body"].iter_chunks(2**20))
                if verify and (expected := _stored_digest(reply)) and expected != file_digest(scratch):
                    raise UserError(f"{self} is not what was written there. Delete it and run again.")

        self._get(save)

    def unlink(self) -> None:
        s3.request(self.uri, lambda client: client.delete_object(Bucket=self.bucket, Key=self.key))

    def digest(self) -> str:
        return _stored_digest(s3.request(self.uri, lambda s: s.head_object(Bucket=self.bucket, Key=self.key)))

    def info(self) -> FileInfo | None:
        return self._list(self.key, first_only=True).get(self.key)

    def list_files(self) -> dict[str, FileInfo]:
        prefix = f"{self.key}/" if self.key else ""
        return {key.removeprefix(prefix): info for key, info in self._list(prefix).items()}

    def sidecars(self) -> dict[str, FileInfo]:
        """Return this object and those that differ only in their suffix, such as .tfw, by file name."""
        found = self._list(self.key.rpartition(".")[0] + ".", Delimiter="/")
        return {key.rpartition("/")[2]: info for key, info in found.items()}

    def _list(self, prefix: str, first_only: bool = False, **options: str) -> dict[str, FileInfo]:
        paging = {"PageSize": 1, "MaxItems": 1} if first_only else {"PageSize": PAGE_SIZE}

        def list_objects(client: Any) -> dict[str, FileInfo]:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=prefix, PaginationConfig=paging, **options
            )
            return {
                entry["Key"]: FileInfo(entry["Size"], f"{entry['ETag']} {entry['Size']}")
                for page in pages
                for entry in page.get("Contents", [])
                if not entry["Key"].endswith("/")
            }

        return s3.request(self.uri, list_objects)

    def _get(self, read: Callable[[dict[str, Any]], T], **conditions: str) -> T:
        def get(client: Any) -> T:
            try:
                return read(client.get_object(Bucket=self.bucket, Key=self.key, **conditions))
            except client.exceptions.NoSuchKey as error:
                raise MissingObjectError(f"There is nothing at {self}. Check the address.") from error

        logger.debug(f"Reading {self}")
        return s3.request(self.uri, get)

    def _put(self, open_content: Callable[[], BinaryIO]) -> None:
        def put(client: Any) -> None:
            with open_content() as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
                file.seek(0)
                client.upload_fileobj(file, self.bucket, self.key, {"Metadata": {"sha256": digest}})

        logger.debug(f"Writing {self}")
        s3.request(self.uri, put)


def _stored_digest(reply: dict[str, Any]) -> str:
    # Stores differ in the letter case that they give back.
    return {key.lower(): value for key, value in reply["Metadata"].items()}.get("sha256", "")


def storage_path(location: Location | StoragePath) -> StoragePath:
    """Return the StoragePath of a local path or an s3:// URI."""
    text = str(location)
    if not text.startswith(S3_SCHEME):
        return LocalPath(str(Path(text).expanduser().absolute()))
    if not text.split("/")[2]:
        raise UserError(f"'{text}' names no bucket. Write it as s3://BUCKET/PATH.")
    return S3Path(text.rstrip("/"))


def is_s3_uri(location: Location) -> bool:
    """Return whether a user's location is in S3."""
    return str(location).startswith(S3_SCHEME)


def local_output(location: Location) -> Path:
    """Return the path of an output that must be local. As a Path, a URI would become a folder named `s3:`."""
    if Path(location).parts[:1] == ("s3:",):
        raise UserError("This output cannot be an s3:// URI. Write to a folder, and copy that.")
    return Path(location).expanduser()
