"""Rasters in S3, read in ranges through boto3, so that GDAL never needs credentials or the network."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from rasterio.abc import FileContainer
from rasterio.io import DatasetReader

from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.storage.paths import S3Path

CHUNK_BYTES = 2**20
CHUNKS_KEPT = 32


class _Folder(FileContainer):
    """What GDAL sees of the store. It swallows errors, so the first is kept in `error`."""

    def __init__(self, address: str) -> None:
        self._prefix, self._entries = S3Path(address).parent, S3Path(address).sidecars()
        self.error: UserError | None = None
        self.chunk = lru_cache(CHUNKS_KEPT)(self._chunk)

    def _chunk(self, name: str, number: int) -> bytes:
        start = number * CHUNK_BYTES
        try:
            # The condition keeps an object that is replaced meanwhile from giving a mix of two images.
            return (self._prefix / name).read_range(start, start + CHUNK_BYTES, self._entries[name])
        except UserError as error:
            self.error = self.error or error
            return b""

    def open(self, path: str, mode: str = "r", **options: Any) -> io.RawIOBase:
        if not self.isfile(path):
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        return _File(self, PurePosixPath(path).name)

    def isfile(self, path: str) -> bool:
        return PurePosixPath(path).name in self._entries

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return list(self._entries)

    def mtime(self, path: str) -> int:
        return 0

    def size(self, path: str) -> int:
        return self._entries[PurePosixPath(path).name].size if self.isfile(path) else 0

    def rm(self, path: str) -> None:
        raise PermissionError(errno.EACCES, "Inputs are only read", path)


class _File(io.RawIOBase):
    def __init__(self, folder: _Folder, name: str) -> None:
        self._folder, self._name, self._size, self._position = folder, name, folder.size(name), 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        end, pieces = self._size if size < 0 else min(self._size, self._position + size), []
        while self._position < end and not self._folder.error:
            number, offset = divmod(self._position, CHUNK_BYTES)
            pieces.append(self._folder.chunk(self._name, number)[offset : offset + end - self._position])
            self._position += len(pieces[-1])
        return b"".join(pieces)


@contextmanager
def open_remote(address: str) -> Iterator[DatasetReader]:
    folder = _Folder(address)
    try:
        with rasters.local_gdal():
            with rasters.decoding(address):
                raster = rasters.open_dataset(
                    f"/{PurePosixPath(address).name}", driver="GTiff", opener=folder
                )
            with raster:
                if folder.error:  # A side file with the georeferencing may be what failed.
                    raise folder.error
                yield raster
    except UserError as error:
        raise folder.error or error from None
