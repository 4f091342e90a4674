"""YOLO's segmentation text: one line a polygon, with a class number and corners as fractions of the image.

    data.yaml  images/train/a.jpg  labels/train/a.txt        or train/images and train/labels, or side by side

Classes are the `names` of data.yaml, or the lines of classes.txt. Splits are those of data.yaml or of the
folders. An oriented box is a polygon of four corners, and the ground of a plain box is ignored. An empty text
file is all background, while an image without one is left out.
"""

import re
from dataclasses import replace
from functools import partial

from uavseg.data.dataset import Split
from uavseg.errors import UserError
from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels.class_rows import ClassRow, parse_yaml
from uavseg.ingest.labels.class_table import ClassTable, find_class_table, read_class_table
from uavseg.ingest.labels.shapes import rectangle_points
from uavseg.ingest.labels.types import Annotation, Shape, label_errors
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.storage.mirror import local_path

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+\d.e]+){4}")
_MARGIN = 0.5
"""How far outside its image a corner may lie. Corners that are given in pixels lie much further."""


def _files(source: SourceFiles) -> list[RelPath]:
    """The text files that are named like an image, or that hold polygons and may have lost theirs."""
    stems = {image.stem.casefold() for image in source.images()}
    return [
        name
        for name in source.with_suffix(".txt")
        if name.stem.casefold() in stems or ("labels" in name.parts and _FIRST_LINE.match(source.head(name)))
    ]


def _detect(source: SourceFiles) -> bool:
    return any(_FIRST_LINE.match(source.head(name)) for name in _files(source))


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    configs = [name for name in source.with_suffix(".yaml", ".yml") if source.contains(name, b"names")]
    table = _table(source, configs, settings)
    names = dict(zip(table.ids, (row.name for row in table.rows), strict=True)) if table else None
    image_folders = {image.parent for image in source.images()}
    for file in _files(source):
        with collector.listing.collect_defects(file):
            lines = [entry for entry in enumerate(source.read_text(file).splitlines(), 1) if entry[1].strip()]
            found = collector.read_shapes(lines, partial(_numbered_shape, names=names))
            folder = RelPath(*("images" if part == "labels" else part for part in file.parent.parts))
            image = collector.require_image(f"{folder}/{file.stem}.jpg", file)
            if folder in image_folders and image.parent != folder:
                raise UserError(f"{file} has no image in {folder}. Add it, or remove the labels.")
            collector.add(image, Annotation(file, found))
    listing = collector.finish(table.rows if table else (), numbers_are_ids=True)
    for config in configs:
        with label_errors(config):
            splits = _splits(collector, config, [item.image for item in listing.items])
        listing.items = [replace(item, split=splits.get(item.image, item.split)) for item in listing.items]
    return listing


def _table(source: SourceFiles, configs: list[RelPath], settings: IngestSettings) -> ClassTable | None:
    """Where the source names no classes, the user's table says what the numbers mean."""
    if configs:
        table = find_class_table(source, configs)
    elif settings.classes:
        table = read_class_table(local_path(settings.classes), settings.classes)
    else:
        table = find_class_table(source)
    if table is None:
        return None
    rows = zip(table.ids, table.rows, strict=True)
    return replace(table, rows=tuple(ClassRow(row.name, number, row.colour) for number, row in rows))


def _numbered_shape(entry: tuple[int, str], names: dict[int, str] | None) -> Shape:
    number, line = entry
    try:
        return _shape(line, names)
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from error


def _shape(line: str, names: dict[int, str] | None) -> Shape:
    label, *values = map(float, line.split())
    if not label.is_integer() or label < 0 or (names is not None and label not in names):
        raise ValueError(f"{label:g} is not the number of a listed class")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(values)} numbers follow the class, which are not pairs of x and y")
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in values):
        raise ValueError("its corners are not fractions of the image's size, from 0 to 1")
    name = names[int(label)] if names else str(int(label))
    if len(values) == 4:  # A box holds something, so it must not be learnt as background.
        x, y, width, height = values
        box = rectangle_points(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Shape(None, "relative-polygon", box, holds=name)
    return Shape(name, "relative-polygon", list(zip(values[::2], values[1::2], strict=True)))


def _splits(collector: AnnotationCollector, config: RelPath, images: list[RelPath]) -> dict[RelPath, Split]:
    """Each split is a folder, a text file of image paths, or a list of those."""
    source, content = collector.source, parse_yaml(collector.source.read_text(config))
    if "kpt_shape" in content:
        raise UserError(f"{config} describes keypoints, which outline no area. Export polygons.")
    paths = {folder for image in images for folder in image.parents} | {*source.with_suffix(".txt")}
    splits: dict[RelPath, Split] = {}
    for split in ("train", "val", "test"):
        entries = content.get(split) or []
        for entry in [entries] if isinstance(entries, str) else entries:
            found = _locate(entry, paths)
            listed = {
                collector.find_image(line.strip(), file)
                for file in found & source.paths.keys()
                for line in source.read_text(file).splitlines()
            }
            # A folder given for both train and val is train, from which ingest then holds images out.
            for image in images:
                if image in listed or not found.isdisjoint(image.parents):
                    splits.setdefault(image, split)
    return splits


def _locate(entry: str, paths: set[RelPath]) -> set[RelPath]:
    """Return the `paths` that share the longest ending with `entry`, which may be another machine's path."""
    parts = RelPath(entry.replace("\\", "/")).parts
    for start in range(len(parts)):
        if found := {path for path in paths if path.parts[start - len(parts) :] == parts[start:]}:
            # Several that match only in `images` belong to other splits.
            return found if start == 0 or parts[start - 1] == ".." or len(found) == 1 else set()
    return set()


FORMAT = Format(_detect, _read, settings=("uncovered", "empty_images"))
