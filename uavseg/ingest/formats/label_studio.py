"""Label Studio's JSON export, with the images in any folder beside it.

    project-1-at-2024-05-01.json  images/a.jpg

Classes are the names on the polygons, rectangles, ellipses and brush strokes; the rest is background. Of a
task's annotations, the one marked as ground truth counts, or else the latest. Predictions never do.
"""

import re
from typing import Any
from urllib.parse import unquote

from uavseg.imaging.scenes import IMAGE_SUFFIXES
from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels.rasterize import ellipse_points, polygon, rectangle_points, rotate_points
from uavseg.ingest.labels.types import Annotation, Shape, label_errors
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles

_AREAS = ("polygon", "brush", "rectangle", "ellipse")
# A match may start only at the beginning or after `=`. Otherwise a long text would take quadratic time.
_IMAGE_PATH = re.compile(
    rf"(?:^|=)([^=]*(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))(?:$|[?&])", re.IGNORECASE
)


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
            for task in source.read_json(file):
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
    paths = [match[1] for value in task["data"].values() if (match := _IMAGE_PATH.search(str(value)))]
    image = collector.require_image(unquote(paths[0]) if paths else task["file_upload"], file)
    # With a separate <Labels> control, a region's class is in a second result of the same id.
    labels = {
        result.get("id"): result["value"]["labels"]
        for result in latest["result"]
        if result["type"] == "labels"
    }
    shapes, size = [], None
    for result in latest["result"]:
        if (kind := result["type"].removesuffix("labels")) in _AREAS:
            size = int(result["original_width"]), int(result["original_height"])
            if not (names := result["value"].get(result["type"]) or labels.get(result.get("id"))):
                raise ValueError(f"a region on {image} has no class")
            shapes.append(_shape(kind, str(names[0]), result["value"], *size))
        elif kind:
            collector.non_area_shapes[kind] += 1
    collector.add(image, Annotation(file, shapes, size))


def _shape(kind: str, label: str, value: dict[str, Any], width: int, height: int) -> Shape:
    def pixels(x: float, y: float) -> tuple[float, float]:
        return x * width / 100, y * height / 100

    if kind == "brush":
        return Shape(label, "brush", bytes(value["rle"]).hex())
    if kind == "polygon":
        return polygon(label, [pixels(*point) for point in value["points"]])
    pivot = pixels(value["x"], value["y"])
    if kind == "ellipse":
        points = ellipse_points(*pivot, *pixels(value["radiusX"], value["radiusY"]))
    else:
        points = rectangle_points(*pivot, *pixels(value["x"] + value["width"], value["y"] + value["height"]))
    return polygon(label, rotate_points(points, value.get("rotation", 0), pivot))


FORMAT = Format(lambda source: bool(_files(source)), _read, settings=("uncovered",))
