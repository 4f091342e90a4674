"""The desktop applications LabelMe, AnyLabeling and X-AnyLabeling: one JSON file per image.

    a.jpg  a.json  [labels.txt]               the image may also be embedded in the JSON

Classes are those of labels.txt, or the names on the polygons, rectangles, rotated rectangles,
quadrilaterals, circles and masks. The ground of cuboids and of `__ignore__` shapes is ignored.

Wada, "Labelme: Image Polygonal Annotation with Python".
"""

import base64
import math
from typing import Any

from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels import shapes
from uavseg.ingest.labels.types import Annotation, Shape, ShapeError
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles


def _files(source: SourceFiles) -> list[RelPath]:
    return [name for name in source.with_suffix(".json") if source.contains(name, b'"shapes"')]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    for file in _files(source):
        with collector.listing.collect_defects(file):
            content = source.read_json(file)
            found = collector.read_shapes(content["shapes"], _shape)
            size = (content["imageWidth"], content["imageHeight"]) if content.get("imageWidth") else None
            collector.add(_image(collector, file, content), Annotation(file, found, size))
    return collector.finish()


def _image(collector: AnnotationCollector, file: RelPath, content: dict[str, Any]) -> RelPath:
    # Renaming a pair of files leaves the old name in imagePath.
    beside = collector.find_image(f"{file.stem}.jpg", file)
    if image := beside or collector.find_image(content["imagePath"], file):
        return image
    if content.get("imageData"):
        return collector.source.add_file(file.with_suffix(".jpg"), base64.b64decode(content["imageData"]))
    return collector.require_image(content["imagePath"], file)


def _shape(entry: dict[str, Any]) -> Shape:
    label = str(entry["label"])
    points = entry["points"]
    kind = entry.get("shape_type") or "polygon"
    match kind:
        case "polygon":
            return shapes.polygon(label, points)
        case "rectangle" if len(points) == 2:
            return shapes.polygon(label, shapes.rectangle_points(*points[0], *points[1]))
        case "rectangle" | "oriented_rectangle" | "rotation" | "quadrilateral":
            if len(points) != 4:
                raise ShapeError(f"a shape of the type '{kind}' with {len(points)} corners")
            return shapes.polygon(label, points)
        case "circle":
            radius = math.dist(*points)
            return shapes.polygon(label, shapes.ellipse_points(points[0][0], points[0][1], radius, radius))
        case "mask":
            corner = {"left": int(points[0][0]), "top": int(points[0][1])}
            return Shape(label, "png", corner | {"png": entry["mask"]})
        case "cuboid":
            return shapes.enclosure(label, points)
        case "point" | "points":
            return shapes.point(label, points)
        case "line" | "linestrip":
            return shapes.polyline(label, points)
    raise shapes.unknown_shape_error(kind)


FORMAT = Format(lambda source: bool(_files(source)), _read, settings=("uncovered",))
