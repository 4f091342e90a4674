"""Label Studio's JSON export, with the images in any folder beside it.

    project-1-at-2024-05-01.json  images/a.jpg

Classes are the names on the polygons, rectangles, ellipses, closed vectors, bitmasks, and the regions of the
brush and the magic wand. Of a task's annotations, the one marked as ground truth counts, or else the latest.
Predictions never do. Of a task with several images, those that have regions are read.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from uavseg.errors import UserError, format_list
from uavseg.imaging.scenes import IMAGE_SUFFIXES
from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels import shapes
from uavseg.ingest.labels.types import Annotation, Shape, ShapeError, label_errors
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.storage.documents import json_digest

_KIND_BY_KEY = {
    "rle": "brush",
    "imageDataURL": "bitmask",
    "vertices": "vector",
    "points": "polygon",
    "radiusX": "ellipse",
    "height": "rectangle",
    "x": "keypoint",
}
"""The first of these keys that a result's value has tells its geometry, whichever control made it."""
_TAGS = ("choices", "taxonomy", "textarea", "rating", "number", "datetime", "pairwise", "ranker", "relation")
_CURVE_STEPS = 32
# A match may start only at the beginning or after `=`. Otherwise a long text would take quadratic time.
_IMAGE_PATH = re.compile(
    rf"(?:^|=)([^=]*(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))(?:$|[?&])", re.IGNORECASE
)


class _Region(NamedTuple):
    kind: str
    names: list[str]
    result: dict[str, Any]


def _files(source: SourceFiles) -> list[RelPath]:
    return [
        name
        for name in source.with_suffix(".json")
        if re.match(rb"[^\[{]*\[", source.head(name))
        and source.contains(name, b'"annotations"')
        and source.contains(name, b'"result"')
    ]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    for file in _files(source):
        with label_errors(file):
            # Some releases export a task once for each of its annotations.
            tasks = {json_digest(task): task for task in source.read_json(file)}
            for task in tasks.values():
                with collector.listing.collect_defects(file, f"task {task.get('id')}"):
                    _read_task(collector, file, task)
    return collector.finish()


def _read_task(collector: AnnotationCollector, file: RelPath, task: dict[str, Any]) -> None:
    annotations = [entry for entry in task.get("annotations", []) if not entry.get("was_cancelled")]
    if not annotations:
        return
    latest = max(
        reversed(annotations),
        key=lambda entry: (bool(entry.get("ground_truth")), entry.get("updated_at") or ""),
    )
    regions = _regions(latest["result"])
    found = collector.read_shapes(regions, _shape)
    by_canvas = defaultdict(list)
    for region, shape in zip(regions, found, strict=True):
        if shape.kind != "tag":
            canvas = region.result.get("to_name", ""), region.result.get("item_index") or 0
            by_canvas[canvas].append((region, shape))
    tags = [shape for shape in found if shape.kind == "tag"]
    if not by_canvas:
        paths = [path for value in task["data"].values() for path in _image_paths(value)]
        image = collector.require_image(paths[0] if paths else task["file_upload"], file)
        collector.add(image, Annotation(file, tags))
    # All images are found before any is added, so that a defect leaves out the whole task.
    canvases = {name for name, _ in by_canvas}
    images = [_image(collector, file, task, name, index, len(canvases)) for name, index in by_canvas]
    for image, own in zip(images, by_canvas.values(), strict=True):
        drawn = [shape for _, shape in own]
        collector.add(image, Annotation(file, drawn + tags, _size(own[-1][0].result)))
        tags = []


def _image_paths(value: object) -> list[str]:
    matches = [_IMAGE_PATH.search(str(each)) for each in (value if isinstance(value, list) else [value])]
    return [unquote(match[1]) for match in matches if match]


def _image(
    collector: AnnotationCollector, file: RelPath, task: dict[str, Any], name: str, index: int, canvases: int
) -> RelPath:
    """Return the image that the control `name` shows. The export does not say which data it is bound to."""
    lists = {key: _image_paths(value) for key, value in task["data"].items()}
    paths = {key: each[index] for key, each in lists.items() if index < len(each)}
    if name in paths:
        return collector.require_image(paths[name], file)
    present = set(filter(None, (collector.find_image(path, file) for path in paths.values())))
    if canvases > 1 or len(present) > 1:
        raise UserError(
            f"Task {task.get('id')} of {file} shows several images, and does not say which of "
            f"{format_list(list(paths))} is '{name}'. In the task's data, rename that image's key "
            f"to '{name}'."
        )
    if present:
        return present.pop()
    return collector.require_image(next(iter(paths.values()), None) or task["file_upload"], file)


def _regions(results: Sequence[dict[str, Any]]) -> list[_Region]:
    """Each control that describes a region adds a result with the region's id, and mostly its geometry."""
    drawn = defaultdict(list)
    remarks = defaultdict(list)
    for number, result in enumerate(results):
        identity = result.get("id") or number
        value = result.get("value", {})
        if key := next((key for key in _KIND_BY_KEY if key in value), None):
            # Scripts that write annotations may give all regions one id.
            geometry = repr([value[key], value.get("x"), value.get("y"), result.get("item_index")])
            drawn[identity, _KIND_BY_KEY[key], geometry].append(result)
        else:
            remarks[identity].append(result)
    regions = [
        _Region(kind, _class_names(own + remarks[identity]), own[0])
        for (identity, kind, _), own in drawn.items()
    ]
    for identity, _, _ in drawn:
        remarks.pop(identity, None)
    return regions + [_Region(result["type"], [], result) for own in remarks.values() for result in own]


def _class_names(results: Sequence[dict[str, Any]]) -> list[str]:
    """Return the labels of the control that drew a region, or else those of a separate <Labels> control."""
    own: set[str] = set()
    separate: set[str] = set()
    for result in results:
        if result["type"].endswith("labels"):
            names = separate if result["type"] == "labels" else own
            names.update(map(str, result["value"].get(result["type"]) or ()))
    return sorted(own or separate)


def _size(result: dict[str, Any]) -> tuple[int, int]:
    return int(result["original_width"]), int(result["original_height"])


def _shape(region: _Region) -> Shape:
    if region.kind in _TAGS:
        return shapes.tag()
    if region.kind not in _KIND_BY_KEY.values():
        raise shapes.unknown_shape_error(region.kind)
    value = region.result["value"]
    # Positions are percentages of the image's width and height.
    pixels = partial(_to_pixels, size=_size(region.result))
    label = region.names[0] if region.names else None
    if region.kind == "keypoint":
        return shapes.point(label, pixels([(value["x"], value["y"])]))
    if region.kind == "vector" and not value.get("closed"):
        return shapes.polyline(label, pixels([_position(vertex) for vertex in value["vertices"]]))
    if label is None:
        raise ShapeError("a region without a class")
    if len(region.names) > 1:
        raise ShapeError(f"a region with several classes ({format_list(region.names)})")
    if region.kind == "brush":
        return Shape(label, "brush", bytes(value["rle"]).hex())
    if region.kind == "bitmask":
        return Shape(label, "bitmask", value["imageDataURL"].rpartition(",")[2])
    if region.kind == "polygon":
        return shapes.polygon(label, pixels(value["points"]))
    if region.kind == "vector":
        return shapes.polygon(label, pixels(_closed_curve(value["vertices"])))
    x, y = pixels([(value["x"], value["y"])])[0]
    if region.kind == "ellipse":
        radii = pixels([(value["radiusX"], value["radiusY"])])[0]
        corners = shapes.ellipse_points(x, y, radii[0], radii[1])
    else:
        end = pixels([(value["x"] + value["width"], value["y"] + value["height"])])[0]
        corners = shapes.rectangle_points(x, y, end[0], end[1])
    return shapes.polygon(label, shapes.rotate_points(corners, value.get("rotation") or 0, (x, y)))


def _to_pixels(points: shapes.Points, size: tuple[int, int]) -> shapes.Points:
    return [(x * size[0] / 100, y * size[1] / 100) for x, y in points]


def _position(vertex: dict[str, Any]) -> tuple[float, float]:
    return float(vertex["x"]), float(vertex["y"])


def _in_path_order(vertices: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each vertex names the one before it, so one that was inserted later may be listed anywhere."""
    if not any(vertex.get("prevPointId") for vertex in vertices):
        return vertices
    following = {vertex.get("prevPointId") or None: vertex for vertex in vertices}
    path = [following.pop(None, vertices[0])]
    while path[-1]["id"] in following and len(path) < len(vertices):
        path.append(following.pop(path[-1]["id"]))
    if len({vertex["id"] for vertex in path}) < len(vertices):
        raise ShapeError("a closed vector that branches")
    return path


def _closed_curve(vertices: list[dict[str, Any]]) -> shapes.Points:
    """Return points along a path whose sides are straight, or cubic Bezier curves."""
    path = _in_path_order(vertices)
    along = np.linspace(0, 1, _CURVE_STEPS, endpoint=False)[:, None]
    weights = np.array([1, 3, 3, 1]) * along ** np.arange(4) * (1 - along) ** np.arange(3, -1, -1)
    points: list[Sequence[float]] = []
    for first, second in pairwise([*path, *path[:1]]):
        if not (first.get("isBezier") or second.get("isBezier")):
            points.append(_position(first))
            continue
        start = np.array(_position(first))
        end = np.array(_position(second))
        # At a plain vertex, Label Studio puts the control point 30% along the straight side.
        controls = np.array([start, start + 0.3 * (end - start), end - 0.3 * (end - start), end])
        if first.get("isBezier"):
            controls[1] = _position(first["controlPoint2"])
        if second.get("isBezier"):
            controls[2] = _position(second["controlPoint1"])
        points += (weights @ controls).tolist()
    return points


FORMAT = Format(lambda source: bool(_files(source)), _read, settings=("uncovered",))
