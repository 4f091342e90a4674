"""LabelMe, MIT's web tool, whose XML is also what CVAT exports as "LabelMe 3.0".

    a.jpg  a.xml  Masks/a_mask_0.png

Classes are the objects' names. Later objects cover earlier ones, and the rest is background.

Russell et al., "LabelMe: a database and web-based tool for image annotation", IJCV 2008.
"""

import base64
from xml.etree import ElementTree

from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels.rasterize import polygon
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import Name, SourceFiles, read_document
from uavseg.ingest.source.listing import Drawing, Format, Listing, Shape


def _files(tree: SourceFiles) -> list[Name]:
    # Pascal VOC's files have the same root element, with <size> in place of <imagesize>.
    return [
        name
        for name in tree.with_suffix(".xml")
        if b"<annotation>" in tree.head(name) and tree.contains(name, b"<imagesize>")
    ]


def _read(tree: SourceFiles, settings: IngestSettings) -> Listing:
    export = AnnotationCollector(tree)
    for file in _files(tree):
        with export.listing.checking(file):
            root = ElementTree.fromstring(read_document(tree.files[file], file))
            objects = [
                entry for entry in root.iterfind("object") if entry.findtext("deleted", "").strip() != "1"
            ]
            width, height = (root.findtext(f"imagesize/{key}", "").strip() for key in ("ncols", "nrows"))
            size = (int(width), int(height)) if width and height else None
            image = export.require(root.findtext("filename", "").strip(), file)
            export.add(image, Drawing(file, [_shape(export, file, entry) for entry in objects], size))
    return export.finish()


def _shape(export: AnnotationCollector, file: Name, entry: ElementTree.Element) -> Shape:
    label = entry.findtext("name", "").strip()
    if reference := entry.findtext("segm/mask"):
        mask = export.require(reference.strip(), file)
        export.leave_out([mask])
        png = base64.b64encode(read_document(export.tree.files[mask], mask)).decode()
        return Shape(label, "png", {"left": 0, "top": 0, "png": png})
    points = entry.iterfind("polygon/pt")
    return polygon(label, [[float(point.findtext(axis, "")) for axis in "xy"] for point in points])


FORMAT = Format(lambda tree: bool(_files(tree)), _read)
