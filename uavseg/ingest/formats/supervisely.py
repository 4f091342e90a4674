"""Supervisely's JSON format, in which Dataset Ninja also publishes.

    meta.json  <dataset>/img/a.jpg  <dataset>/ann/a.jpg.json      a dataset named train or val is that split

Classes are those of meta.json. Polygons, rectangles and bitmaps are drawn as Supervisely draws them, with
their outlines. Later objects cover earlier ones, and the rest is background.
"""

from typing import Any

from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels.class_table import find_class_table
from uavseg.ingest.labels.rasterize import rectangle_points
from uavseg.ingest.labels.types import Annotation, Shape
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import in_folder

_WITHOUT_AREA = ("point", "line", "graph", "cuboid", "cuboid_2d")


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
            collector.non_area_shapes.update(
                entry["geometryType"]
                for entry in content["objects"]
                if entry["geometryType"] in _WITHOUT_AREA
            )
            shapes = [shape for entry in content["objects"] for shape in _shapes(entry)]
            size = int(content["size"]["width"]), int(content["size"]["height"])
            collector.add(collector.require_image(f"img/{file.stem}", file), Annotation(file, shapes, size))
    metas = [name for name in source.with_suffix(".json") if name.name == "meta.json"]
    table = find_class_table(source, [name for name in metas if source.contains(name, b'"classes"')])
    return collector.finish(table.rows if table else ())


def _shapes(entry: dict[str, Any]) -> list[Shape]:
    label, kind = str(entry["classTitle"]), entry["geometryType"]
    if kind in _WITHOUT_AREA:
        return []
    if kind in ("bitmap", "alpha_mask"):
        left, top = map(int, entry["bitmap"]["origin"])
        return [Shape(label, "zipped-png", {"left": left, "top": top, "png": entry["bitmap"]["data"]})]
    if kind == "rectangle":
        first, second = entry["points"]["exterior"]
        return [Shape(label, "pixel-polygon", [rectangle_points(*first, *second)])]
    if kind in ("polygon", "multipolygon"):
        parts = entry["parts"] if kind == "multipolygon" else [entry["points"]]
        return [
            Shape(label, "pixel-polygon", [part["exterior"], *part.get("interior", [])]) for part in parts
        ]
    raise ValueError(f"the shape '{kind}' cannot be read; convert it to a polygon")


FORMAT = Format(lambda source: bool(_files(source)), _read, overrides=("folders",), settings=("uncovered",))
