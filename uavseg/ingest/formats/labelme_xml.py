"""LabelMe, MIT's web tool, whose XML is also what CVAT exports as "LabelMe 3.0".

    a.jpg  a.xml  Masks/a_mask_0.png

Classes are the names of the polygons, boxes and masks.

Russell et al., "LabelMe: a database and web-based tool for image annotation", IJCV 2008.
"""

import base64
import re
from functools import partial
from xml.etree import ElementTree

from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels import shapes
from uavseg.ingest.labels.types import Annotation, Shape
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles


def _files(source: SourceFiles) -> list[RelPath]:
    # Pascal VOC's files have the same root element, with <size> in place of <imagesize>.
    return [
        name
        for name in source.with_suffix(".xml")
        if b"<annotation>" in source.head(name) and source.contains(name, b"<imagesize>")
    ]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    for file in _files(source):
        with collector.listing.collect_defects(file):
            root = source.read_xml(file)
            objects = [
                entry for entry in root.iterfind("object") if entry.findtext("deleted", "").strip() != "1"
            ]
            found = collector.read_shapes(objects, partial(_shape, collector, file))
            width, height = (root.findtext(f"imagesize/{key}", "").strip() for key in ("ncols", "nrows"))
            size = (int(width), int(height)) if width and height else None
            image = collector.require_image(root.findtext("filename", "").strip(), file)
            collector.add(image, Annotation(file, found, size))
    return collector.finish()


def _shape(collector: AnnotationCollector, file: RelPath, entry: ElementTree.Element) -> Shape:
    label = entry.findtext("name", "").strip()
    if reference := entry.findtext("segm/mask"):
        mask = collector.require_image(reference.strip(), file)
        collector.exclude([mask])
        png = base64.b64encode(collector.source.read_bytes(mask)).decode()
        return Shape(label, "png", {"left": 0, "top": 0, "png": png})
    corners = [[float(point.findtext(axis, "")) for axis in "xy"] for point in entry.iterfind("polygon/pt")]
    # CVAT writes a rotated box upright, with the angle among its attributes.
    rotation = re.search(r"\brotation=(-?[\d.]+(e-\d+)?)", entry.findtext("attributes", ""))
    if rotation and entry.findtext("type") == "bounding_box":
        xs, ys = zip(*corners, strict=True)
        turned = shapes.rectangle_points(min(xs), min(ys), max(xs), max(ys), float(rotation[1]))
        return shapes.polygon(label, turned)
    return shapes.polygon(label, corners)


FORMAT = Format(lambda source: bool(_files(source)), _read, settings=("uncovered", "empty_images"))
