"""Listing the photos, rasters and videos that a user names, on a disk or in S3."""

import os
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from uavseg.errors import UserError, format_list
from uavseg.imaging import rasters
from uavseg.imaging.bands import COLOURS, HEIGHT
from uavseg.imaging.decode import MAX_PIXELS
from uavseg.imaging.grid import NO_GRID, Grid
from uavseg.imaging.reader import IMAGE
from uavseg.imaging.scenes import (
    HEIGHT_ROLES,
    IMAGE_SUFFIXES,
    RASTER_SUFFIXES,
    RAW_SUFFIXES,
    UNREAD_SUFFIXES,
    find_scenes,
)
from uavseg.imaging.types import ImageFile
from uavseg.prediction.output_dir import STATE, find_predictions, resolve
from uavseg.retry import UnavailableError
from uavseg.storage.atomic import require_utf8
from uavseg.storage.mirror import list_input
from uavseg.storage.paths import FileInfo, LocalPath, Location, S3Path, StoragePath, storage_path

Kind = Literal["photo", "raster", "video"]

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".ts", ".mts", ".m2ts"})
MAX_SINGLE_READ = 2**28
"""A photo in S3 of up to so many bytes is fetched in one request."""

_UNREAD = {
    **dict.fromkeys(UNREAD_SUFFIXES, "this format is not read; convert it to JPEG or GeoTIFF"),
    **dict.fromkeys(RAW_SUFFIXES, "it is a raw camera file; develop it to JPEG or TIFF"),
    **dict.fromkeys(
        (".wmv", ".flv", ".mpg", ".mpeg", ".mxf", ".insv"), "this video format is not read; convert it to MP4"
    ),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar"), "it is an archive; unpack it"),
}


@dataclass(frozen=True)
class InputFile:
    """One image or video to be segmented. An image may have several files, such as one for each band."""

    location: str
    """An absolute path or an s3:// URI. For band files, it is what their names share."""
    name: str
    """Its path below the folder that the user gave."""
    files: dict[str, str]
    """Locations by role, as in `Scene.files`."""
    version: str
    """Changes with the files' content."""
    size: int

    @property
    def paths(self) -> dict[str, StoragePath]:
        return {role: storage_path(location) for role, location in self.files.items()}

    def photo_file(self) -> ImageFile | Mapping[str, ImageFile]:
        """Return what the reader should open to read the image whole."""
        path = self.paths.get(IMAGE)
        is_small = len(self.files) == 1 and self.size <= MAX_SINGLE_READ and _suffix(self.name) != ".vrt"
        if isinstance(path, S3Path) and is_small and not rasters.side_files(path):
            return path.read_bytes()
        return self.paths

    def grid(self) -> Grid:
        """Return the image's georeferencing, or NO_GRID if it cannot have any or cannot be read."""
        path = self.paths.get(IMAGE) or self.paths[min(self.files, key=HEIGHT_ROLES.__contains__)]
        if _suffix(path.name) not in RASTER_SUFFIXES and not rasters.side_files(path):
            return NO_GRID
        require_utf8(path.uri)
        try:
            with rasters.open_raster(path, path.uri) as raster:
                return rasters.read_grid(raster, path)
        except UnavailableError:
            raise
        except UserError:  # Reading it will name the fault, and stop no other file.
            return NO_GRID

    def kind(self) -> Kind:
        """Return how it is segmented. A raster is an image that is georeferenced or very large."""
        if _suffix(self.name) in VIDEO_SUFFIXES:
            require_utf8(self.location)
            return "video"
        grid = self.grid()
        return "raster" if grid.is_georeferenced or grid.width * grid.height > MAX_PIXELS else "photo"


class FoundSources(NamedTuple):
    """What was found at a user's locations."""

    sources: list[InputFile]
    skipped: dict[str, str]
    """Why each file that looks like imagery is not read, by its location."""
    has_folder: bool


def find_sources(*locations: Location, bands: Sequence[str] = COLOURS) -> FoundSources:
    """List the imagery in files and folders for a model with these `bands`.

    Hidden files and earlier predictions are left out.
    """
    sources, skipped = list[InputFile](), dict[str, str]()
    named: dict[StoragePath, dict[str, FileInfo]] = defaultdict(dict)
    has_folder = False
    for location in locations:
        if info := (path := storage_path(location)).info():
            named[resolve(path.parent)][path.name] = info
            continue
        root, has_folder = resolve(path), True
        files = _walk(root.path, skipped) if isinstance(root, LocalPath) else list_input(root)
        if not (found := _group(root, _select_imagery(root, files, skipped), bands, skipped)):
            raise _no_image(location, skipped)
        sources += found
    for root, files in named.items():
        sources += _group_named(root, files, bands, skipped)
    if not sources:
        raise _no_image(format_list(locations), skipped)
    read = {file for source in sources for file in source.files.values()}
    unique = list({source.location: source for source in sources}.values())
    return FoundSources(
        unique, {file: why for file, why in sorted(skipped.items()) if file not in read}, has_folder
    )


def _no_image(location: Location, skipped: dict[str, str]) -> UserError:
    unread = format_list([f"{PurePosixPath(file).name} ({why})" for file, why in skipped.items()], 3)
    return UserError(
        f"There is no image at {location}{f', but for {unread}' * bool(skipped)}. Give a photo, a GeoTIFF, a "
        "video or a folder of them."
    )


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _walk(root: Path, skipped: dict[str, str], recursive: bool = True) -> dict[str, FileInfo]:
    """List the files below a folder. Links are followed last, so a folder is known by its own name."""
    files, seen, waiting = dict[str, FileInfo](), set[Path](), deque([root] if root.is_dir() else [])
    while waiting:
        if (real := (folder := waiting.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = Path(entry.path)
            if entry.name.startswith(".") and entry.name != STATE:
                continue
            if not path.is_dir():
                # A dangling link to a photo is reported when it is read, like any other bad photo.
                files[str(path.relative_to(root))] = LocalPath(entry.path).info() or FileInfo(0, "")
                if not path.exists():
                    skipped[entry.path] = "it is a link that leads nowhere"
            elif not entry.is_symlink():
                waiting.appendleft(path)
            elif path.resolve() in root.parents:
                skipped[entry.path] = "it is a link to a folder above the input"
            else:
                waiting.append(path)
        if not recursive:
            break
    return files


def _select_imagery(
    root: StoragePath, files: dict[str, FileInfo], skipped: dict[str, str]
) -> dict[str, FileInfo]:
    predictions, imagery = find_predictions([PurePosixPath(name) for name in files]), {}
    for name in sorted(files, key=PurePosixPath):
        path, suffix = PurePosixPath(name), _suffix(name)
        if path in predictions or any(part.startswith(".") for part in path.parts):
            continue
        if suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            imagery[name] = files[name]
        elif suffix in _UNREAD:
            skipped[(root / name).uri] = _UNREAD[suffix]
    return imagery


def _group(
    root: StoragePath, files: dict[str, FileInfo], bands: Sequence[str], skipped: dict[str, str]
) -> list[InputFile]:
    """Join the files of each scene, and leave out the heights and bands that the model does not take."""
    images = {name: root / name for name in files if _suffix(name) not in VIDEO_SUFFIXES}
    scenes = {scene.name: scene.files for scene in find_scenes(images)}
    scenes |= {name: {IMAGE: name} for name in files.keys() - images.keys()}
    sources = []
    for name, roles in sorted(scenes.items(), key=lambda scene: PurePosixPath(scene[0])):
        needed = {IMAGE, *bands, *(HEIGHT_ROLES if HEIGHT in bands else ())}
        # A scene with none of the model's bands is kept, for the reader to refuse, unless it is only heights.
        taken = needed & roles.keys() or roles.keys() - HEIGHT_ROLES
        for role in roles.keys() - taken:
            skipped[(root / roles[role]).uri] = (
                f"the model does not take a {HEIGHT if role in HEIGHT_ROLES else role} band"
            )
        if own := {role: file for role, file in roles.items() if role in taken}:
            infos = [files[file] for file in own.values()]
            version, size = " ".join(info.version for info in infos), sum(info.size for info in infos)
            locations = {role: (root / file).uri for role, file in own.items()}
            sources.append(InputFile((root / name).uri, name, locations, version, size))
    return sources


def _group_named(
    root: StoragePath, named: dict[str, FileInfo], bands: Sequence[str], skipped: dict[str, str]
) -> list[InputFile]:
    """Group the files that a user named in one folder. Further bands may come from the files beside them."""
    beside: dict[str, FileInfo] = {}
    if set(bands) - set(COLOURS):
        listing = _walk(root.path, {}, recursive=False) if isinstance(root, LocalPath) else root.list_files()
        suffixes = IMAGE_SUFFIXES - {".vrt"}
        beside = {
            name: info for name, info in listing.items() if "/" not in name and _suffix(name) in suffixes
        }
    wanted, unused = {(root / name).uri for name in named}, dict[str, str]()
    found = _group(root, beside | named, bands, unused)
    skipped |= {file: why for file, why in unused.items() if file in wanted}
    return [source for source in found if wanted.intersection(source.files.values())]
