"""Supervisely's JSON format, in which Dataset Ninja also publishes.

    meta.json  <dataset>/img/a.jpg  <dataset>/ann/a.jpg.json      a dataset named train or val is that split

Classes are those of meta.json. Polygons, rectangles, oriented boxes, bitmaps and alpha masks are drawn as
Supervisely draws them, with their outlines. The ground of a cuboid is ignored.
"""

import math
from typing import Any

from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels import shapes
from uavseg.ingest.labels.class_table import find_class_table
from uavseg.ingest.labels.types import Annotation, Shape
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import in_folder


def _files(source: SourceFiles) -> list[RelPath]:
    return [
        name
        for name in source.with_suffix(".json")
        if name.parent.name.casefold() == "ann" and source.contains(name, b'"objects"')
    ]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    collector.exclude(name for name in source.images() if in_folder(name, r"masks_\w+"))
    for file in _files(source):
        with collector.listing.collect_defects(file):
            content = source.read_json(file)
            found = collector.read_shapes(content["objects"], _shape)
            size = int(content["size"]["width"]), int(content["size"]["height"])
            collector.add(collector.require_image(f"img/{file.stem}", file), Annotation(file, found, size))
    metas = [name for name in source.with_suffix(".json") if name.name == "meta.json"]
    table = find_class_table(source, [name for name in metas if source.contains(name, b'"classes"')])
    return collector.finish(table.rows if table else ())


def _shape(entry: dict[str, Any]) -> Shape:
    label = str(entry["classTitle"])
    match entry["geometryType"]:
        case "bitmap" | "alpha_mask":
            x, y = map(int, entry["bitmap"]["origin"])
            return Shape(label, "zipped-png", {"left": x, "top": y, "png": entry["bitmap"]["data"]})
        case "polygon":
            return Shape(label, "pixel-polygon", [_rings(entry["points"])])
        case "multipolygon":
            return Shape(label, "pixel-polygon", [_rings(part) for part in entry["parts"]])
        case "rectangle" | "oriented_bbox":
            (left, top), (right, bottom) = _corners(entry)
            degrees = math.degrees(entry.get("angle") or 0)
            # A corner must not drop to the next pixel for a rounding error of the rotation.
            corners = shapes.rectangle_points(left, top, right, bottom, degrees)
            return Shape(label, "pixel-polygon", [[[(round(x, 6), round(y, 6)) for x, y in corners]]])
        case "cuboid":
            return shapes.enclosure(label, _corners(entry))
        case "cuboid_2d":
            return shapes.enclosure(label, [vertex["loc"] for vertex in entry["vertices"].values()])
        case "point":
            return shapes.point(label, _corners(entry))
        case "graph":
            return shapes.point(label, [node["loc"] for node in entry["nodes"].values()])
        case "line":
            return shapes.polyline(label, _corners(entry))
    raise shapes.unknown_shape_error(entry["geometryType"])


def _rings(part: dict[str, Any]) -> list[shapes.Points]:
    return [part["exterior"], *part.get("interior", [])]


def _corners(entry: dict[str, Any]) -> shapes.Points:
    """Oriented boxes and cuboids may list their points directly."""
    points: shapes.Points | dict[str, shapes.Points] = entry["points"]
    return points["exterior"] if isinstance(points, dict) else points


FORMAT = Format(
    lambda source: bool(_files(source)), _read, overrides=("folders",), settings=("uncovered", "empty_images")
)
