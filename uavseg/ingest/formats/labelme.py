"""LabelMe, the desktop application: one JSON file per image.

    a.jpg  a.json  [labels.txt]               the image may also be embedded in the JSON

Classes are those of labels.txt, or the names on the shapes. Later shapes cover earlier ones, `__ignore__`
shapes are not labelled, and the rest is background.

Wada, "Labelme: Image Polygonal Annotation with Python".
"""

import base64
import math
from typing import Any

from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels.rasterize import ellipse_points, polygon, rectangle_points
from uavseg.ingest.labels.types import Annotation, Shape
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles

_AREAS = ("polygon", "oriented_rectangle", "rectangle", "circle", "mask")


def _files(source: SourceFiles) -> list[RelPath]:
    return [name for name in source.with_suffix(".json") if source.contains(name, b'"shapes"')]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    for file in _files(source):
        with collector.listing.collect_defects(file):
            content = source.read_json(file)
            kinds = [shape.get("shape_type") or "polygon" for shape in content["shapes"]]
            collector.non_area_shapes.update(kind for kind in kinds if kind not in _AREAS)
            shapes = [
                _shape(*pair) for pair in zip(kinds, content["shapes"], strict=True) if pair[0] in _AREAS
            ]
            size = (content["imageWidth"], content["imageHeight"]) if content.get("imageWidth") else None
            collector.add(_image(collector, file, content), Annotation(file, shapes, size))
    return collector.finish()


def _image(collector: AnnotationCollector, file: RelPath, content: dict[str, Any]) -> RelPath:
    # Renaming a pair of files leaves the old name in imagePath.
    beside = collector.find_image(f"{file.stem}.jpg", file)
    if image := beside or collector.find_image(content["imagePath"], file):
        return image
    if content.get("imageData"):
        return collector.source.add_file(file.with_suffix(".jpg"), base64.b64decode(content["imageData"]))
    return collector.require_image(content["imagePath"], file)


def _shape(kind: str, shape: dict[str, Any]) -> Shape:
    label, points = str(shape["label"]), shape["points"]
    if kind == "mask":
        return Shape(
            label, "png", {"left": int(points[0][0]), "top": int(points[0][1]), "png": shape["mask"]}
        )
    if kind == "circle":
        radius = math.dist(*points)
        points = ellipse_points(points[0][0], points[0][1], radius, radius)
    elif kind == "rectangle" and len(points) == 2:
        points = rectangle_points(*points[0], *points[1])
    return polygon(label, points)


FORMAT = Format(lambda source: bool(_files(source)), _read, settings=("uncovered",))
