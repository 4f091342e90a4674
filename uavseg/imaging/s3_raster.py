"""Imagery in S3, read in ranges through boto3, so that GDAL never needs credentials or the network."""

import errno
import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, BinaryIO

from rasterio.abc import FileContainer

from uavseg.errors import UserError
from uavseg.storage.paths import FileInfo, MissingObjectError, S3Path

CHUNK_BYTES = 2**20
CHUNKS_KEPT = 32
HEADER_CHUNK_BYTES = 2**17


def _read_chunk(path: S3Path, info: FileInfo, chunk: int, number: int) -> bytes:
    # With `info`, an object that is replaced meanwhile cannot give a mix of two images.
    return path.read_range(number * chunk, (number + 1) * chunk, info)


class _ChunkedFile(io.RawIOBase):
    def __init__(self, read_chunk: Callable[[int], bytes], size: int, chunk: int) -> None:
        self._read_chunk, self._size, self._chunk, self._position = read_chunk, size, chunk, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        end, pieces = self._size if size < 0 else min(self._size, self._position + size), []
        while self._position < end:
            number, offset = divmod(self._position, self._chunk)
            if not (piece := self._read_chunk(number)[offset : offset + end - self._position]):
                break
            pieces.append(piece)
            self._position += len(piece)
        return b"".join(pieces)


def open_object(path: S3Path) -> BinaryIO:
    """Open an object as a seekable file, for reading its headers."""
    if (info := path.info()) is None:
        raise MissingObjectError(f"There is nothing at {path}. Check the address.")
    return _ChunkedFile(
        lru_cache(2)(partial(_read_chunk, path, info, HEADER_CHUNK_BYTES)), info.size, HEADER_CHUNK_BYTES
    )  # type: ignore[return-value]


class S3Folder(FileContainer):
    """The objects that GDAL may see, as rasterio's `opener`. GDAL swallows errors; `error` has one."""

    def __init__(self, path: S3Path) -> None:
        self._folder = path.parent
        self._entries: dict[str, FileInfo] = {}
        self.texts: dict[str, bytes] = {}
        """Contents that GDAL gets in place of those objects."""
        self.error: UserError | None = None
        self._cached_chunk = lru_cache(CHUNKS_KEPT)(self._chunk)
        self.add(path)

    def add(self, path: S3Path) -> None:
        """Show GDAL this object, which lies below the folder, and its side files."""
        prefix = path.uri.removeprefix(f"{self._folder}/").removesuffix(path.name)
        self._entries |= {prefix + name: info for name, info in path.sidecars().items()}

    def _chunk(self, path: str, number: int) -> bytes:
        try:
            return (
                b""
                if self.error
                else _read_chunk(self._folder / path, self._entries[path], CHUNK_BYTES, number)
            )
        except UserError as error:
            self.error = error
            return b""

    def open(self, path: str, mode: str = "r", **options: Any) -> io.IOBase:
        if not self.isfile(path):
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        if path in self.texts:
            return io.BytesIO(self.texts[path])
        return _ChunkedFile(partial(self._cached_chunk, path), self.size(path), CHUNK_BYTES)

    def isfile(self, path: str) -> bool:
        return path in self._entries

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def size(self, path: str) -> int:
        return (
            len(self.texts[path])
            if path in self.texts
            else self._entries[path].size
            if self.isfile(path)
            else 0
        )

    def rm(self, path: str) -> None:
        raise PermissionError(errno.EACCES, "Inputs are only read", path)
