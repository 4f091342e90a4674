"""Finds the files of a source that are one image together: one file a band, or a photo and its heights."""

from uavseg.imaging.reader import IMAGE
from uavseg.imaging.scenes import find_scenes
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import MASK_WORDS, shared_depth, words


def group_scenes(source: SourceFiles, mask_folder: str | None) -> None:
    """Make each scene one image of `source`, so that every format's reader pairs it with labels as usual."""
    images = [name for name in source.images() if name not in source.scenes]
    depth = shared_depth(images)
    marks = MASK_WORDS.union(words(RelPath(mask_folder or "").name))
    photos = [name for name in images if all(marks.isdisjoint(words(part)) for part in name.parts[depth:])]
    scenes = find_scenes({str(name): source.paths[name] for name in photos})
    found = {file for scene in scenes for file in scene.files.values()}
    source.vrt_sheets |= {name for name in photos if str(name) not in found}
    for scene in scenes:
        if list(scene.files) != [IMAGE]:
            source.add_scene(RelPath(scene.name), {role: RelPath(file) for role, file in scene.files.items()})
