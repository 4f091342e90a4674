"""COCO: polygons, run-length masks and panoptic PNGs.

    annotations/instances_train.json  images/train/a.jpg       also stuff_*.json
    annotations/panoptic_train.json   annotations/panoptic_train/a.png
    train/_annotations.coco.json      train/a.jpg              as Roboflow writes it

Classes are the file's categories, with their ids, but for the empty root category that Roboflow adds. The
ground of a bounding box without an outline is ignored. An outline inside another of the same annotation is a
hole. What a panoptic file leaves out is not labelled.

Lin et al., "Microsoft COCO: Common Objects in Context", ECCV 2014.
"""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uavseg.classes import name_key
from uavseg.errors import UserError, format_list
from uavseg.imaging import decode
from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels import shapes
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.types import Annotation, Shape, ShapeError, label_errors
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
            roots = _root_categories(content["categories"])
            used = {annotation.get("category_id") for annotation in content["annotations"]}
            for number, name in names.items():
                if number in used or number not in roots:
                    categories.setdefault(name_key(name), ClassRow(name, int(number)))
            collector.class_lists[file] = {name_key(names[number]) for number in names.keys() - roots}
            _read_images(collector, file, content, names)
    return collector.finish(_rows(list(categories.values())))


def _root_categories(categories: list[dict[str, Any]]) -> set[Any]:
    """Roboflow lists the project as a category, which is the supercategory of all the others."""
    roots = [category for category in categories if category.get("supercategory") == "none"]
    parents = {str(category.get("supercategory")) for category in categories if category not in roots}
    return {root["id"] for root in roots if str(root["name"]) in parents}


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
    names_by_id = defaultdict(set)
    for entry in content["images"]:
        names_by_id[entry["id"]].add(entry["file_name"])
    info = content.get("info")
    is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    for entry in content["images"]:
        own = annotations.pop(entry["id"], [])
        with collector.listing.collect_defects(file, entry["file_name"]):
            is_panoptic = bool(own) and "segments_info" in own[0]
            if is_panoptic:
                found = collector.read_shapes(own[0]["segments_info"], partial(_segment, names=names))
            else:
                found = collector.read_shapes(own, partial(_shape, names=names))
            if len(names_by_id[entry["id"]]) > 1:
                raise UserError(
                    f"In {file}, {format_list(sorted(names_by_id[entry['id']]))} share the image id "
                    f"{entry['id']}, so their annotations cannot be told apart. Export it again, or give the "
                    "files that it was merged from."
                )
            image = collector.require_image(entry["file_name"], file, split)
            if is_panoptic:
                collector.add(image, _panoptic(collector.source, file, own[0]["file_name"], found), split)
            else:
                size = (int(entry["width"]), int(entry["height"])) if entry.get("width") else None
                labels = Annotation(file, found, size)
                if is_label_studio:
                    labels = _upright(collector.source, image, labels)
                collector.add(image, labels, split)
    for image_id, lost in annotations.items():
        collector.listing.annotations_met += len(lost[0].get("segments_info", lost))
        reason = f"{file} annotates the image id {image_id}, which it does not list. Export it again."
        collector.listing.add_defect(file, reason)


def _upright(source: SourceFiles, image: RelPath, labels: Annotation) -> Annotation:
    """Label Studio shows a photo upright, but scales its polygons by the stored width and height."""
    tags, _ = decode.read_tags(source.paths[image], str(image))
    if decode.exif_orientation(tags) < 5:
        return labels
    stored = source.grid(image)
    if labels.size != (stored.width, stored.height):
        return labels
    stretch = stored.height / stored.width, stored.width / stored.height
    upright = []
    for shape in labels.shapes:
        if shape.kind == "coco" and isinstance(shape.data, list):
            outlines = [(np.reshape(outline, (-1, 2)) * stretch).ravel().tolist() for outline in shape.data]
            shape = replace(shape, data=outlines)
        upright.append(shape)
    return replace(labels, shapes=upright, size=(stored.height, stored.width))


def _shape(annotation: dict[str, Any], names: dict[Any, str]) -> Shape:
    if annotation["category_id"] not in names:
        raise ValueError(f"the category {annotation['category_id']} is not listed")
    label = names[annotation["category_id"]]
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, dict):
        return Shape(label, "coco", segmentation)
    outlines = _outlines(segmentation)
    if any(len(outline) >= 6 for outline in outlines):
        return Shape(label, "coco", outlines)
    if annotation.get("bbox"):
        return _box(label, annotation)
    if outlines:
        return Shape(label, "coco", outlines)
    if annotation.get("keypoints"):
        return shapes.point(label, np.reshape(annotation["keypoints"], (-1, 3))[:, :2].tolist())
    raise ShapeError("an annotation with neither an outline nor a box")


def _outlines(segmentation: list[Any]) -> list[list[float]]:
    """Return each outline as x, y, x, y. Programs also leave out the outer list, or write pairs."""
    is_flat = not any(isinstance(part, list | dict) for part in segmentation)
    if is_flat or all(np.shape(part) == (2,) for part in segmentation):
        segmentation = [segmentation]
    outlines = [np.array(part, float).ravel().tolist() for part in segmentation if part]
    if any(len(outline) % 2 for outline in outlines):
        raise ValueError("an outline is not pairs of x and y")
    return outlines


def _box(label: str, annotation: dict[str, Any]) -> Shape:
    """CVAT gives a box's rotation as an attribute. Other programs disagree on an angle's unit and pivot."""
    if len(annotation["bbox"]) != 4 or annotation.get("rotation") or annotation.get("angle"):
        raise ShapeError("a rotated box without an outline, which cannot be placed")
    left, top, width, height = map(float, annotation["bbox"])
    attributes = annotation.get("attributes")
    degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    return shapes.enclosure(label, shapes.rectangle_points(left, top, left + width, top + height, degrees))


def _segment(info: dict[str, Any], names: dict[Any, str]) -> Shape:
    return Shape(names[info["category_id"]], "segment", info["id"])


def _panoptic(source: SourceFiles, file: RelPath, png: str, segments: list[Shape]) -> Annotation:
    raster = file.with_suffix("") / png
    if raster not in source.paths:
        raise UserError(f"{file} refers to {raster}, which is missing. Add it to the source.")
    return Annotation(raster, segments, panoptic_png=source.paths[raster])


def _read_outlines(source: SourceFiles, settings: IngestSettings) -> Listing:
    return _read(source, _outline_files(source))


def _read_panoptic(source: SourceFiles, settings: IngestSettings) -> Listing:
    return _read(source, _panoptic_files(source))


FORMAT = Format(
    lambda source: bool(_outline_files(source)), _read_outlines, settings=("uncovered", "empty_images")
)
PANOPTIC = Format(lambda source: bool(_panoptic_files(source)), _read_panoptic, overrides=("folders",))
