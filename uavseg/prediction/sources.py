"""The photos, rasters and videos that a user names, on disk or in S3."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from rasterio.io import DatasetReader

from uavseg.errors import UserError
from uavseg.imaging import rasters, s3_raster
from uavseg.imaging.decode import IMAGE_SUFFIXES, MAX_PIXELS, TIFF_SUFFIXES, TooLargeError
from uavseg.prediction.output_dir import STATE, find_predictions
from uavseg.retry import UnavailableError
from uavseg.storage.atomic import require_utf8
from uavseg.storage.mirror import list_input
from uavseg.storage.paths import Location, is_s3_uri, storage_path

Kind = Literal["photo", "raster", "video"]

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".ts", ".mts"})
MAX_PHOTO_BYTES = 2**30


@dataclass(frozen=True)
class InputFile:
    """One file to be segmented."""

    location: str
    """An absolute path or an s3:// address."""
    name: str
    """Its path below the folder that the user gave."""
    version: str
    """Changes with the content."""
    size: int

    def open_raster(self) -> AbstractContextManager[DatasetReader]:
        """Open the file with GDAL. One in S3 is read in ranges."""
        if is_s3_uri(self.location):
            return s3_raster.open_remote(self.location)
        return rasters.open_raster(Path(self.location), self.location)

    def photo_file(self) -> bytes:
        """Return the file's content."""
        if self.size > MAX_PHOTO_BYTES:
            raise TooLargeError(f"{self.location} is over 1 GiB, and no readable GeoTIFF. Save it as one.")
        try:
            return storage_path(self.location).read_bytes()
        except UserError:
            raise
        except OSError as error:
            raise UserError(
                f"Cannot read {self.location}: {error.strerror}. Replace or remove it."
            ) from error

    def kind(self) -> Kind:
        """Return how the file is segmented. A raster is a TIFF that is georeferenced or very large."""
        suffix = PurePosixPath(self.name).suffix.lower()
        if suffix not in TIFF_SUFFIXES | VIDEO_SUFFIXES:
            return "photo"
        require_utf8(self.location)
        if suffix in VIDEO_SUFFIXES:
            return "video"
        try:
            with self.open_raster() as raster:
                streamed = rasters.georeferencing(raster) or raster.width * raster.height > MAX_PIXELS
        except UnavailableError:
            raise
        except UserError:  # Decoding it will name the fault, and stop no other file.
            return "photo"
        return "raster" if streamed else "photo"


def _local(path: Path, name: str) -> InputFile:
    # A dangling link is reported when it is read, like any other bad photo.
    status = path.stat() if path.exists() else path.lstat()
    return InputFile(str(path), name, f"{status.st_mtime_ns} {status.st_size}", status.st_size)


def _list_folder(folder: Path) -> list[PurePosixPath]:
    def refuse(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name == STATE or not name.startswith(".")]
        files += [PurePosixPath(parent, name).relative_to(folder) for name in names]
    return files


def _select_imagery(paths: list[PurePosixPath], folder: str) -> list[str]:
    predictions = find_predictions(paths)
    names = [
        str(path)
        for path in sorted(paths)
        if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
        and not any(part.startswith(".") for part in path.parts)
        and path not in predictions
    ]
    if not names:
        raise UserError(
            f"There is no image at {folder}. Give a photo, a GeoTIFF, a video or a folder of them."
        )
    return names


def find_sources(location: Location) -> tuple[list[InputFile], bool]:
    """Return the imagery at a location, but for hidden files and predictions, and whether it is a folder."""
    if is_s3_uri(location):
        root, infos = storage_path(location), list_input(storage_path(location))
        names = [""] if "" in infos else _select_imagery(list(map(PurePosixPath, infos)), root.uri)
        found = [InputFile((root / name).uri, name or root.name, *infos[name][::-1]) for name in names]
        return found, "" not in infos
    given = Path(location).expanduser()
    if given.is_file():
        return [_local(given.parent.resolve() / given.name, given.name)], False
    folder = given.resolve()
    names = _select_imagery(_list_folder(folder) if folder.is_dir() else [], str(location))
    return [_local(folder / name, name) for name in names], True
