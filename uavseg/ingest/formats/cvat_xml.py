"""CVAT's "CVAT for images 1.1" export, with its images.

    annotations.xml  images/a.jpg             a project has images/<subset>/a.jpg

Classes are the task's labels. Polygons, boxes, ellipses and brush masks are painted in their z-order, and
what they do not cover is background.
"""

from xml.etree import ElementTree

from uavseg.classes import name_key
from uavseg.errors import UserError
from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels.class_rows import Row, parse_colour
from uavseg.ingest.labels.rasterize import ellipse_points, polygon, rectangle_points, rotated
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import Name, SourceFiles, read_document
from uavseg.ingest.source.listing import Drawing, Format, Listing, Shape, parsing
from uavseg.ingest.source.names import split_named

_AREAS = ("polygon", "box", "ellipse", "mask")


def _files(tree: SourceFiles) -> list[Name]:
    return [name for name in tree.with_suffix(".xml") if b"<annotations>" in tree.head(name)]


def _read(tree: SourceFiles, settings: IngestSettings) -> Listing:
    export = AnnotationCollector(tree)
    rows: dict[str, Row] = {}
    for file in _files(tree):
        with parsing(file):
            root = ElementTree.fromstring(read_document(tree.files[file], file))
            if root.find("track") is not None:
                raise UserError(f"{file} is a video export. Export it as 'CVAT for images 1.1'.")
            for label in root.iterfind("meta//labels/label"):
                name, colour = label.findtext("name", ""), label.findtext("color")
                if (label.findtext("type") or "any") in ("any", "rectangle", *_AREAS):
                    export.class_lists.setdefault(file, set()).add(name_key(name))
                    rows.setdefault(name_key(name), Row(name, None, parse_colour(colour) if colour else None))
        for frame in root.iterfind("image"):
            with export.listing.checking(file, frame.get("name")):
                _read_frame(export, file, frame)
    return export.finish(rows.values())


def _read_frame(export: AnnotationCollector, file: Name, frame: ElementTree.Element) -> None:
    subset = frame.get("subset", "")
    image = export.require(f"{subset}/{frame.attrib['name']}", file, split_named(subset))
    export.without_area.update(element.tag for element in frame if element.tag not in _AREAS)
    areas = sorted((e for e in frame if e.tag in _AREAS), key=lambda e: int(e.get("z_order", 0)))
    size = int(frame.attrib["width"]), int(frame.attrib["height"])
    export.add(image, Drawing(file, [_shape(element) for element in areas], size), split_named(subset))


def _shape(element: ElementTree.Element) -> Shape:
    values, label = element.attrib, element.attrib["label"]
    if element.tag == "polygon":
        return polygon(label, [[*map(float, point.split(","))] for point in values["points"].split(";")])
    if element.tag == "mask":
        place = {key: int(float(values[key])) for key in ("left", "top", "width", "height")}
        return Shape(label, "cvat-mask", {**place, "rle": values["rle"]})
    if element.tag == "box":
        left, top, right, bottom = (float(values[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        centre, points = ((left + right) / 2, (top + bottom) / 2), rectangle_points(left, top, right, bottom)
    else:
        x, y, radius_x, radius_y = (float(values[key]) for key in ("cx", "cy", "rx", "ry"))
        centre, points = (x, y), ellipse_points(x, y, radius_x, radius_y)
    return polygon(label, rotated(points, float(values.get("rotation", 0)), centre))


FORMAT = Format(lambda tree: bool(_files(tree)), _read)
