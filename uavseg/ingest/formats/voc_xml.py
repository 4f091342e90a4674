"""Pascal VOC's XML with outlines, as Roboflow and X-AnyLabeling write it.

    a.jpg  a.xml                              or JPEGImages/a.jpg and Annotations/a.xml

Classes are the names of the objects that have a `polygon`. The ground of a bare bounding box is ignored.
"""

import re
from xml.etree.ElementTree import Element

from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels import shapes
from uavseg.ingest.labels.types import Annotation, Shape, ShapeError
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles

_OPENING = re.compile(rb"<annotation[\s>].*<size>", re.DOTALL)


def annotation_files(source: SourceFiles) -> list[RelPath]:
    """Return the XML files that describe one image each."""
    heads = {name: source.head(name) for name in source.with_suffix(".xml")}
    return [name for name, head in heads.items() if _OPENING.search(head)]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    for file in annotation_files(source):
        with collector.listing.collect_defects(file):
            root = source.read_xml(file)
            found = collector.read_shapes(_parts(root), _shape)
            # Renaming a pair of files leaves the old name in the XML.
            image = collector.find_image(f"{file.stem}.jpg", file)
            image = image or collector.require_image(root.findtext("filename", "").strip(), file)
            width, height = (int(root.findtext(f"size/{key}") or 0) for key in ("width", "height"))
            collector.add(image, Annotation(file, found, (width, height) if width else None))
    return collector.finish()


def bounding_box(entry: Element) -> Shape:
    """Return the box around an object, which CVAT may have rotated."""
    if entry.find("bndbox") is None:
        raise ShapeError("an object with neither a polygon nor a box")
    keys = "xmin", "ymin", "xmax", "ymax"
    left, top, right, bottom = (float(entry.findtext(f"bndbox/{key}", "")) for key in keys)
    degrees = float(entry.findtext("attributes/attribute[name='rotation']/value") or 0)
    return shapes.enclosure(_name(entry), shapes.rectangle_points(left, top, right, bottom, degrees))


def _name(entry: Element) -> str:
    return entry.findtext("name", "").strip()


def _parts(root: Element) -> list[tuple[Element, Element | None]]:
    """Return each object with each of its outlines, or once if it has none."""
    parts: list[tuple[Element, Element | None]] = []
    for entry in root.iterfind("object"):
        parts += [(entry, outline) for outline in entry.iterfind("polygon")] or [(entry, None)]
    return parts


def _shape(part: tuple[Element, Element | None]) -> Shape:
    entry, outline = part
    if outline is None:
        return bounding_box(entry)
    values = {element.tag: float(element.text or "") for element in outline}
    corners = [(values[f"x{tag[1:]}"], values[f"y{tag[1:]}"]) for tag in values if tag.startswith("x")]
    return shapes.polygon(_name(entry), corners)


FORMAT = Format(lambda source: bool(annotation_files(source)), _read, settings=("uncovered", "empty_images"))
