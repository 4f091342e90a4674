"""Which files are imagery, and which of them show one scene: one file a band, or a photo and its heights."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from uavseg.errors import UserError
from uavseg.imaging.bands import COLOURS
from uavseg.imaging.layers.naming import CHM, DSM, DTM, standard_name
from uavseg.imaging.rasters import vrt_sources
from uavseg.imaging.reader import IMAGE, has_one_band
from uavseg.storage.documents import Record
from uavseg.storage.paths import StoragePath

RASTER_SUFFIXES = frozenset({".tif", ".tiff", ".jp2", ".vrt"})
IMAGE_SUFFIXES = RASTER_SUFFIXES | {".jpg", ".jpeg", ".jfif", ".jpe", ".mpo", ".png", ".bmp", ".webp"}
RAW_SUFFIXES = {
    ".dng",
    ".raw",
    ".arw",
    ".cr2",
    ".cr3",
    ".nef",
    ".orf",
    ".raf",
    ".rw2",
    ".pef",
    ".srw",
    ".3fr",
    ".iiq",
    ".gpr",
}
UNREAD_SUFFIXES = RAW_SUFFIXES | {
    ".heic",
    ".heif",
    ".avif",
    ".jxl",
    ".gif",
    ".psd",
    ".exr",
    ".ppm",
    ".pgm",
    ".j2k",
    ".ecw",
    ".sid",
    ".img",
    ".bil",
    ".bsq",
    ".ntf",
    ".mbtiles",
}
"""Of files that look like imagery and are not read, so that they can be listed."""

HEIGHT_ROLES = (DSM, DTM, CHM)
_BAND_ROLES = (*COLOURS, "nir", "rededge", "thermal", *HEIGHT_ROLES)
# DJI's multispectral cameras write _MS_G and _MS_R. Other single letters are not taken for bands.
_WORD = re.compile(r"red[ _-]edge|near[ _-]infrared|(?<=_ms_)[gr](?![^\W_])|[^\W_]+", re.IGNORECASE)
_HEIGHT_FILE = re.compile(r"dsm|dem|dtm|chm|(height|elevation|terrain)\.\w+$", re.IGNORECASE)
# What programs add to the names of a survey's products.
_FILLERS = {
    "rgb",
    "ortho",
    "orthos",
    "orthophoto",
    "orthomosaic",
    "mosaic",
    "image",
    "images",
    "img",
    "odm",
    "transparent",
    "reflectance",
    "group1",
    "result",
    "band",
}


class Scene(Record):
    """The files that are read together as one image."""

    name: str
    """A relative path, which gives outputs their stem: the main file's, or what the band files share."""
    files: dict[str, str]
    """By role: `image`, a band's name, `dsm`, `dtm` or `chm`."""


def _role(word: str, before: str) -> str | None:
    name = standard_name(word)
    return name if name in _BAND_ROLES and (len(word) > 1 or before.casefold().endswith("_ms_")) else None


def _parse(name: str) -> tuple[str | None, tuple[str, ...], str]:
    """The band that a path names, the words that identify its scene, and the path without the band."""
    path = PurePosixPath(name)
    text = str(path.with_suffix(""))
    words = list(_WORD.finditer(text))
    roles = [(word, role) for word in words if (role := _role(word[0], text[: word.start()]))]
    # Only the file's name and its own folder say what it holds.
    roles = [(word, role) for word, role in roles if text.count("/", word.start()) <= 1]
    naming = {word.span() for word, _ in roles}
    key = tuple(w[0].casefold() for w in words if w.span() not in naming and w[0].casefold() not in _FILLERS)
    for word, _ in reversed(roles):
        text = text[: word.start()].rstrip("_-. ") + text[word.end() :]
    parts = [part.strip("_-. ") for part in text.split("/")]
    stem = "/".join([*filter(None, parts[:-1]), parts[-1] or "bands"])
    return roles[-1][1] if roles else None, key, stem + path.suffix


def find_scenes(files: Mapping[str, Path | StoragePath]) -> list[Scene]:
    """Group images, given by relative name, into scenes. A file that belongs with no other is its own scene.

    Files belong together if their paths differ only by a band's name and words such as `ortho`, and the band
    files have one band each. Heights named only `dsm.tif` serve every raster in their folder. A VRT stands
    for the files that it refers to.
    """
    names = sorted(files.keys() - _behind_vrts(files))
    parsed = {name: _parse(name) for name in names}
    by_key = defaultdict(list)
    for name in names:
        by_key[parsed[name][1]].append(name)

    def role_of(name: str) -> str:
        role, key, _ = parsed[name]
        # A thermal photo may well be called height_50m_1.tif.
        is_band = len(by_key[key]) > 1 or (role in HEIGHT_ROLES and _HEIGHT_FILE.search(name))
        return role if role and is_band and has_one_band(files[name], name) else IMAGE

    roles, scenes = {name: role_of(name) for name in names}, []
    for group in by_key.values():
        bands = {roles[name]: name for name in group if roles[name] != IMAGE}
        images = [name for name in group if roles[name] == IMAGE]
        if len(bands) + len(images) < len(group):  # Two files claim one band, so none is known to be meant.
            scenes += [Scene(name=name, files={IMAGE: name}) for name in group]
        elif images:
            scenes += [Scene(name=name, files={IMAGE: name, **bands}) for name in images]
        else:
            first = min(bands.values(), key=lambda name: _BAND_ROLES.index(roles[name]))
            several = len(bands.keys() - set(HEIGHT_ROLES)) > 1
            scenes.append(Scene(name=parsed[first][2] if several else first, files=bands))
    return sorted(_share_heights(scenes), key=lambda scene: scene.name)


def _behind_vrts(files: Mapping[str, Path | StoragePath]) -> set[str]:
    hidden: set[str] = set()
    for name, path in files.items():
        if name.casefold().endswith(".vrt"):
            with suppress(UserError):  # Reading it will name the fault.
                hidden.update(str(PurePosixPath(name).parent / each) for each in vrt_sources(path, name))
    return hidden


def _share_heights(scenes: list[Scene]) -> list[Scene]:
    """Give the heights that are named for no scene to the rasters in their folder."""
    lone = {
        PurePosixPath(scene.name).parent: scene
        for scene in scenes
        if scene.files.keys() <= set(HEIGHT_ROLES) and not _parse(PurePosixPath(scene.name).name)[1]
    }
    shared, used = [], set()
    for scene in scenes:
        path = PurePosixPath(scene.name)
        heights = lone.get(path.parent)
        if heights and path.suffix.lower() in RASTER_SUFFIXES and scene.files.keys().isdisjoint(HEIGHT_ROLES):
            used.add(heights.name)
            scene = Scene(name=scene.name, files=scene.files | heights.files)
        shared.append(scene)
    return [scene for scene in shared if scene.name not in used]
