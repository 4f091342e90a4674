"""COCO: polygons, run-length masks and panoptic PNGs.

    annotations/instances_train.json  images/train/a.jpg       also stuff_*.json
    annotations/panoptic_train.json   annotations/panoptic_train/a.png
    train/_annotations.coco.json      train/a.jpg              as Roboflow writes it

Classes are the file's categories, with their ids. What no annotation covers is background, or in a panoptic
file not labelled. Where annotations overlap, the smaller lies on top.

Lin et al., "Microsoft COCO: Common Objects in Context", ECCV 2014.
"""

import re
from collections import defaultdict
from typing import Any

from uavseg.classes import name_key
from uavseg.errors import UserError
from uavseg.ingest.formats.annotations import AnnotationCollector, require_outlines
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.rasterize import polygon, rectangle_points
from uavseg.ingest.labels.types import Annotation, Shape, label_errors
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import split_named, split_of

_OPENING = re.compile(rb'^[^\[{]*\{.*"(images|annotations|categories|licenses)"\s*:\s*\[', re.DOTALL)
_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "labels_")


def _files(source: SourceFiles) -> list[RelPath]:
    return [
        name
        for name in source.with_suffix(".json")
        if not name.name.startswith(_OTHER_TASKS)
        and _OPENING.match(source.head(name))
        and source.contains(name, b'"file_name"')
        and source.contains(name, b'"annotations"')
    ]


def _panoptic_files(source: SourceFiles) -> list[RelPath]:
    return [name for name in _files(source) if source.contains(name, b'"segments_info"')]


def _outline_files(source: SourceFiles) -> list[RelPath]:
    return [name for name in _files(source) if not source.contains(name, b'"segments_info"')]


def _read(source: SourceFiles, files: list[RelPath]) -> Listing:
    collector = AnnotationCollector(source)
    label_folders = {file.with_suffix("") for file in _panoptic_files(source)}
    collector.exclude(name for name in source.images() if not label_folders.isdisjoint(name.parents))
    categories: dict[str, ClassRow] = {}
    for file in files:
        with label_errors(file):
            content = source.read_json(file)
            names = {category["id"]: str(category["name"]) for category in content["categories"]}
            for number, name in names.items():
                categories.setdefault(name_key(name), ClassRow(name, int(number)))
            collector.class_lists[file] = set(map(name_key, names.values()))
            _read_images(collector, file, content, names)
    listing = collector.finish(_rows(list(categories.values())))
    require_outlines(listing)
    return listing


def _rows(rows: list[ClassRow]) -> list[ClassRow]:
    """Files that number their categories differently are joined by name."""
    if len({row.id for row in rows}) < len(rows):
        return [ClassRow(row.name) for row in rows]
    return sorted(rows, key=lambda row: row.id or 0)


def _read_images(
    collector: AnnotationCollector, file: RelPath, content: dict[str, Any], names: dict[Any, str]
) -> None:
    split = split_named(file.stem) or split_of(file.parts[:-1])
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        annotations[annotation["image_id"]].append(annotation)
    for entry in content["images"]:
        own = annotations.pop(entry["id"], [])
        with collector.listing.collect_defects(file, entry["file_name"]):
            image = collector.require_image(entry["file_name"], file, split)
            size = (int(entry["width"]), int(entry["height"])) if entry.get("width") else None
            if own and "segments_info" in own[0]:
                collector.add(image, _panoptic(collector.source, file, own[0], names), split)
            else:
                collector.add(image, Annotation(file, _outlines(own, names), size), split)
    for image_id in annotations:
        reason = f"{file} annotates the image id {image_id}, which it does not list. Export it again."
        collector.listing.add_defect(file, reason)


def _outlines(annotations: list[dict[str, Any]], names: dict[Any, str]) -> list[Shape]:
    boxes, outlines = [], []
    for annotation in sorted(annotations, key=lambda annotation: -float(annotation.get("area") or 0)):
        if annotation["category_id"] not in names:
            raise ValueError(f"the category {annotation['category_id']} is not listed")
        if segmentation := annotation.get("segmentation"):
            outlines.append(Shape(names[annotation["category_id"]], "coco", segmentation))
        elif box := annotation.get("bbox"):
            # Something is in there, so it must not be learnt as background.
            boxes.append(polygon(None, rectangle_points(box[0], box[1], box[0] + box[2], box[1] + box[3])))
    return boxes + outlines


def _panoptic(
    source: SourceFiles, file: RelPath, annotation: dict[str, Any], names: dict[Any, str]
) -> Annotation:
    raster = file.with_suffix("") / annotation["file_name"]
    if raster not in source.paths:
        raise UserError(f"{file} refers to {raster}, which is missing. Add it to the source.")
    segments = [
        Shape(names[info["category_id"]], "segment", info["id"]) for info in annotation["segments_info"]
    ]
    return Annotation(raster, segments, panoptic_png=source.paths[raster])


def _read_outlines(source: SourceFiles, settings: IngestSettings) -> Listing:
    return _read(source, _outline_files(source))


def _read_panoptic(source: SourceFiles, settings: IngestSettings) -> Listing:
    return _read(source, _panoptic_files(source))


FORMAT = Format(lambda source: bool(_outline_files(source)), _read_outlines, settings=("uncovered",))
PANOPTIC = Format(lambda source: bool(_panoptic_files(source)), _read_panoptic, overrides=("folders",))
