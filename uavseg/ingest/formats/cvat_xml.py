"""CVAT's "CVAT for images 1.1" export, with its images.

    annotations.xml  images/a.jpg             a project has images/<subset>/a.jpg

Classes are the task's labels. Polygons, boxes, ellipses and brush masks are painted in their z-order, and
what they do not cover is background.
"""

from xml.etree import ElementTree

from uavseg.classes import name_key
from uavseg.errors import UserError
from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels.class_rows import ClassRow, parse_colour
from uavseg.ingest.labels.rasterize import ellipse_points, polygon, rectangle_points, rotate_points
from uavseg.ingest.labels.types import Annotation, Shape, label_errors
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import split_named

_AREAS = ("polygon", "box", "ellipse", "mask")


def _files(source: SourceFiles) -> list[RelPath]:
    return [name for name in source.with_suffix(".xml") if b"<annotations>" in source.head(name)]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    rows: dict[str, ClassRow] = {}
    for file in _files(source):
        with label_errors(file):
            root = source.read_xml(file)
            if root.find("track") is not None:
                raise UserError(f"{file} is a video export. Export it as 'CVAT for images 1.1'.")
            for label in root.iterfind("meta//labels/label"):
                name, colour = label.findtext("name", ""), label.findtext("color")
                if (label.findtext("type") or "any") in ("any", "rectangle", *_AREAS):
                    collector.class_lists.setdefault(file, set()).add(name_key(name))
                    rows.setdefault(
                        name_key(name), ClassRow(name, None, parse_colour(colour) if colour else None)
                    )
        for frame in root.iterfind("image"):
            with collector.listing.collect_defects(file, frame.get("name")):
                _read_frame(collector, file, frame)
    return collector.finish(rows.values())


def _read_frame(collector: AnnotationCollector, file: RelPath, frame: ElementTree.Element) -> None:
    subset = frame.get("subset", "")
    image = collector.require_image(f"{subset}/{frame.attrib['name']}", file, split_named(subset))
    collector.non_area_shapes.update(element.tag for element in frame if element.tag not in _AREAS)
    areas = sorted((e for e in frame if e.tag in _AREAS), key=lambda e: int(e.get("z_order", 0)))
    size = int(frame.attrib["width"]), int(frame.attrib["height"])
    collector.add(image, Annotation(file, [_shape(element) for element in areas], size), split_named(subset))


def _shape(element: ElementTree.Element) -> Shape:
    values, label = element.attrib, element.attrib["label"]
    if element.tag == "polygon":
        return polygon(label, [[*map(float, point.split(","))] for point in values["points"].split(";")])
    if element.tag == "mask":
        box = {key: int(float(values[key])) for key in ("left", "top", "width", "height")}
        return Shape(label, "cvat-mask", {**box, "rle": values["rle"]})
    if element.tag == "box":
        left, top, right, bottom = (float(values[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        centre, points = ((left + right) / 2, (top + bottom) / 2), rectangle_points(left, top, right, bottom)
    else:
        x, y, radius_x, radius_y = (float(values[key]) for key in ("cx", "cy", "rx", "ry"))
        centre, points = (x, y), ellipse_points(x, y, radius_x, radius_y)
    return polygon(label, rotate_points(points, float(values.get("rotation", 0)), centre))


FORMAT = Format(lambda source: bool(_files(source)), _read, settings=("uncovered",))
