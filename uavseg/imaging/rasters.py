"""Opening rasters with GDAL, which is kept from following a file's links to other files and hosts."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import affine
import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.session import DummySession
from rasterio.windows import Window

from uavseg.errors import UserError, write_error
from uavseg.imaging import vrt
from uavseg.imaging.decode import detect_format, open_file, read_head, unreadable
from uavseg.imaging.grid import Grid
from uavseg.imaging.s3_raster import S3Folder
from uavseg.imaging.types import ImageFile
from uavseg.storage.paths import LocalPath, S3Path, StoragePath, storage_path

# GDAL's default is 5% of the machine's memory, whatever the container may use.
_CACHE_BYTES = 128 * 2**20
_RASTER_SIDE_FILES = (".msk", ".ovr", ".aux")

# By process, since a forked child may inherit a lock that is held.
_warning_locks: dict[int, threading.Lock] = {}


def local_gdal(side_files: bool = True) -> rasterio.Env:
    """Return GDAL's settings. It asks for `side_files` by name, and never lists a folder or calls a host."""
    return rasterio.Env(
        # Otherwise rasterio starts a boto3 session whenever AWS keys are in the environment.
        session=DummySession(),
        GDAL_CACHEMAX=_CACHE_BYTES,
        GDAL_DISABLE_READDIR_ON_OPEN="TRUE" if side_files else "EMPTY_DIR",
        GDAL_ERROR_ON_LIBJPEG_WARNING=True,
        CPL_VSIL_CURL_ALLOWED_FILENAME="none",
    )


def open_dataset(path: object, *arguments: Any, **options: Any) -> Any:
    """Call `rasterio.open` without its warning about images that have no georeferencing."""
    with _warning_locks.setdefault(os.getpid(), threading.Lock()), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(path, *arguments, **options)


@contextmanager
def open_raster(source: ImageFile, name: str) -> Iterator[DatasetReader]:
    """Open a TIFF, JPEG 2000, VRT or photo with the one driver that its first bytes call for."""
    driver = detect_format(read_head(source, name), name)
    if isinstance(source, bytes) and driver == "VRT":
        raise UserError(f"{name} is a VRT, which only refers to other files. Send the image as a GeoTIFF.")
    for side_file in side_files(source):
        _require_plain_side_file(side_file)
    remote = S3Folder(source) if isinstance(source, S3Path) else None
    options = {"driver": driver} | ({"opener": remote} if remote else {})
    with ExitStack() as stack, _raising_outage(remote):
        stack.enter_context(local_gdal())
        if isinstance(source, bytes):
            path = stack.enter_context(MemoryFile(source)).name
        elif driver != "VRT":
            path = source.name if remote else storage_path(source).uri
        elif remote:
            remote.texts[path := source.name] = _safe_vrt(storage_path(source), name, remote)
        else:
            path = stack.enter_context(
                MemoryFile(_safe_vrt(storage_path(source), name, None), ext=".vrt")
            ).name
        with decoding(name):
            raster = stack.enter_context(open_dataset(path, **options))
        if remote and remote.error:  # A side file with the georeferencing may be what failed.
            raise remote.error
        if raster.tags(ns="OVERVIEWS"):
            raise UserError(f"{name} refers to another file for its overviews. Save it again without them.")
        yield raster


@contextmanager
def _raising_outage(remote: S3Folder | None) -> Iterator[None]:
    """What looks like a damaged file may be a read from S3 that failed."""
    try:
        yield
    except UserError:
        if remote and remote.error:
            raise remote.error from None
        raise


def side_files(source: ImageFile) -> list[StoragePath]:
    """Return the files beside an image that give its place, its gaps or its overviews."""
    if isinstance(source, bytes):
        return []
    path, name = storage_path(source), PurePosixPath(source.name)
    suffix = name.suffix.lower()
    endings = [name.stem, (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".prj", ".aux")]
    additions = [name.name, (".aux.xml", *_RASTER_SIDE_FILES)]
    names = [
        f"{start}{case}"
        for start, ends in (endings, additions)
        for end in ends
        for case in (end, end.upper())
    ]
    if isinstance(path, S3Path):
        present = path.sidecars()
        return [path.parent / each for each in names if each in present]
    return [path.parent / each for each in names if os.path.isfile(f"{path.parent}/{each}")]  # noqa: PTH113


def _require_plain_side_file(path: StoragePath) -> None:
    """GDAL opens masks and overviews with any of its drivers, so they are checked as images are."""
    if path.name.lower().endswith(_RASTER_SIDE_FILES):
        head = read_head(path, str(path))
        if not head.startswith(b"EHFA_HEADER_TAG\0"):
            _require_plain_raster(path, str(path))


def _require_plain_raster(path: StoragePath, name: str) -> None:
    head = read_head(path, name)
    # GDAL's drivers look for their markup anywhere in the name, and in the text up to the first zero.
    if b"<" in head.partition(b"\0")[0] or "<" in path.uri:
        raise UserError(f"{name} refers to further files. Convert it to a GeoTIFF with gdal_translate.")
    with open_raster(path, name):
        pass


def _read_vrt(source: ImageFile, name: str) -> bytes:
    with open_file(source, name) as file:
        if len(content := file.read(vrt.MAX_BYTES + 1)) > vrt.MAX_BYTES:
            raise UserError(f"{name} is over {vrt.MAX_BYTES >> 20} MiB. Build several smaller VRTs.")
    return content


def vrt_sources(source: Path | StoragePath, name: str) -> list[PurePosixPath]:
    """Return the files that a VRT refers to, relative to its folder."""
    found: dict[PurePosixPath, None] = {}

    def record(path: str) -> str:
        found[vrt.path_below(path, str(storage_path(source).parent), name)] = None
        return path

    vrt.rewrite_vrt(_read_vrt(source, name), name, record)
    return list(found)


def _safe_vrt(source: StoragePath, name: str, remote: S3Folder | None) -> bytes:
    folder = source.parent
    for relative in vrt_sources(source, name):
        path = folder / str(relative)
        if isinstance(path, LocalPath) and not _stays_below(path.path, Path(source.uri)):
            raise UserError(
                f"{name} refers to {relative}, a link that leads out of its folder. Copy that file."
            )
        _require_plain_raster(path, f"{relative} (in {name})")
        if remote:
            remote.add(path)  # type: ignore[arg-type]

    def locate(path: str) -> str:
        relative = str(vrt.path_below(path, str(folder), name))
        return relative if remote else str(folder / relative)

    return vrt.rewrite_vrt(_read_vrt(source, name), name, locate).encode()


def _stays_below(path: Path, of_vrt: Path) -> bool:
    return any(
        path.resolve().is_relative_to(folder) for folder in (of_vrt.parent.resolve(), of_vrt.resolve().parent)
    )


def _is_from_gdal(error: Exception) -> bool:
    """Not all of rasterio's errors have a public base class."""
    return type(error).__module__.startswith("rasterio")


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn GDAL's errors into one that names the file."""
    try:
        yield
    except Exception as error:
        if not _is_from_gdal(error):
            raise
        raise unreadable(name, "it is cut short or damaged") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Wrap the writing of a TIFF. One that is not whole afterwards is removed, with an error."""
    try:
        yield
    except Exception as error:
        if not _is_from_gdal(error):
            raise
        raise write_error(path) from error
    try:
        # GDAL keeps quiet about writes that fail as it closes a file, whose last tile is then cut short.
        with local_gdal(side_files=False), open_dataset(path, driver="GTiff", georef_sources="NONE") as file:
            file.read(file.count, window=Window(file.width - 1, file.height - 1, 1, 1))
    except RasterioError as error:
        path.unlink(missing_ok=True)
        raise write_error(path) from error


def read_grid(raster: DatasetReader, source: ImageFile) -> Grid:
    """Return a raster's grid. GDAL reads a world file, but not the .prj that comes with it."""
    crs, transform = raster.crs, raster.transform
    # Through rasterio's opener, GDAL takes a world file in S3 to be empty.
    in_s3 = isinstance(source, S3Path) and transform.is_identity and not raster.gcps[0]
    for file in side_files(source) if in_s3 or not (crs or transform.is_identity) else ():
        try:
            if in_s3 and file.name.lower().endswith(("w", ".wld")):
                transform = affine.loadsw(file.read_text() or "")
            elif file.name.lower().endswith(".prj") and not crs and not transform.is_identity:
                crs = CRS.from_wkt((file.read_text() or "").lstrip("\ufeff"), morph_from_esri_dialect=True)
        except ValueError as error:
            raise UserError(
                f"{file} is not a valid world file or reference system. Export it again."
            ) from error
    return Grid(raster.width, raster.height, crs, transform, raster.gcps)


def palette_of(raster: DatasetReader) -> np.ndarray:
    """Return a table from a paletted raster's values to RGB."""
    return np.array([colour[:3] for _, colour in sorted(raster.colormap(1).items())], np.uint8)
