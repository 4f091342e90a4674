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
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import Name, SourceFiles
from uavseg.ingest.source.listing import Drawing, Format, Listing, Shape

_AREAS = ("polygon", "oriented_rectangle", "rectangle", "circle", "mask")


def _files(tree: SourceFiles) -> list[Name]:
    return [name for name in tree.with_suffix(".json") if tree.contains(name, b'"shapes"')]


def _read(tree: SourceFiles, settings: IngestSettings) -> Listing:
    export = AnnotationCollector(tree)
    for file in _files(tree):
        with export.listing.checking(file):
            content = export.json(file)
            kinds = [shape.get("shape_type") or "polygon" for shape in content["shapes"]]
            export.without_area.update(kind for kind in kinds if kind not in _AREAS)
            shapes = [
                _shape(*pair) for pair in zip(kinds, content["shapes"], strict=True) if pair[0] in _AREAS
            ]
            size = (content["imageWidth"], content["imageHeight"]) if content.get("imageWidth") else None
            export.add(_image(export, file, content), Drawing(file, shapes, size))
    return export.finish()


def _image(export: AnnotationCollector, file: Name, content: dict[str, Any]) -> Name:
    # Renaming a pair of files leaves the old name in imagePath.
    if image := export.find(f"{file.stem}.jpg", file) or export.find(content["imagePath"], file):
        return image
    if content.get("imageData"):
        return export.tree.add_file(file.with_suffix(".jpg"), base64.b64decode(content["imageData"]))
    return export.require(content["imagePath"], file)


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


FORMAT = Format(lambda tree: bool(_files(tree)), _read)
