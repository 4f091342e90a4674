"""GIS polygons as labels: their classes, and what they cover of each chip of a raster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import shapely

from uavseg.classes import name_key
from uavseg.errors import UserError, format_list
from uavseg.imaging.grid import Grid
from uavseg.imaging.types import Box
from uavseg.imaging.vectors import VectorLayer, in_pixels, parts_within, read_layers, texts
from uavseg.ingest.formats.annotations import table_from_shapes
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.label_map import BACKGROUND
from uavseg.ingest.labels.shapes import is_closed, polygon
from uavseg.ingest.labels.types import Annotation, Shape
from uavseg.ingest.listing import Listing
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.progress import track

LAYER_NAME = "layer"
"""As `label_field`: the class is the layer's name."""
_ID_FIELDS = ("class id", "classid", "classvalue", "class value")
_NAME_FIELDS = ("class name", "classname", "class", "label", "category", "landcover", "land cover")
# What QGIS and ArcGIS add to a layer by themselves.
_AUTOMATIC_FIELD = re.compile(r"id|fid|objectid|globalid|shape (leng(th)?|area)")
_NO_LABELS = "If it holds no labels, such as a boundary or parcels, move it out of the source."


@dataclass
class PolygonLayer:
    """The polygons of one layer, and each one's class."""

    file: RelPath
    layer: VectorLayer
    classes: list[str]
    class_field: str | None
    """The attribute that gave the classes; None if the layer or its placemarks are named for them."""
    number: int = 0
    """Its position among all layers that were read."""
    placed: set[int] = field(default_factory=set)
    """The numbers of the polygons that cover a part of a chip."""
    is_used: bool = False
    """Whether any of the polygons has been found to lie on a raster."""
    _indexes: dict[str, shapely.STRtree] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"the layer '{self.layer.name}' of {self.file}"

    def index(self, crs: str) -> shapely.STRtree:
        """Return a spatial index of the polygons, projected to `crs`."""
        if crs not in self._indexes:
            self._indexes[crs] = shapely.STRtree(self.layer.projected(crs))
        return self._indexes[crs]

    def touching(self, grid: Grid) -> list[int]:
        """Return the numbers of the polygons that lie on a raster."""
        frame = shapely.box(0, 0, grid.width, grid.height)
        outline = shapely.affinity.affine_transform(frame, grid.transform.to_shapely())
        found = sorted(self.index(str(grid.crs)).query(outline, predicate="intersects"))
        self.is_used |= bool(found)
        return found


def read_polygon_layers(
    source: SourceFiles, files: Sequence[RelPath], label_field: str | None, listing: Listing
) -> list[PolygonLayer]:
    """Read the layers that have polygons, and find their classes."""
    found: list[PolygonLayer] = []
    layers = []
    for file in files:
        for layer in read_layers(source.paths[file], str(file)):
            source.opened.add(file)
            layers.append(layer)
            kept = layer.is_polygon
            listing.annotations_met += len(kept)
            listing.unplaced.update(map(_kind_without_area, layer.shapes[~kept]))
            if kept.any():
                fields = {name: column[kept] for name, column in layer.fields.items()}
                polygons = replace(layer, ids=layer.ids[kept], shapes=layer.shapes[kept], fields=fields)
                found.append(PolygonLayer(file, polygons, *_classes(polygons, label_field), len(found)))
    if not label_field:
        _refuse_boundaries(found)
    classes = {name_key(name) for each in found for name in each.classes}
    for layer in layers:
        _refuse_closed_lines(layer, classes, label_field)
    return found


def _refuse_closed_lines(layer: VectorLayer, classes: set[str], label_field: str | None) -> None:
    """Drawings from CAD outline objects with lines, whose inside would be learnt as background."""
    chosen = _class_field(layer, label_field)
    names = texts(layer.fields[chosen]) if chosen else [layer.name] * len(layer.ids)
    for number in np.flatnonzero(shapely.get_dimensions(layer.shapes) == 1):
        lines = map(shapely.get_coordinates, shapely.get_parts(layer.shapes[number]))
        if name_key(names[number]) in classes and any(map(is_closed, lines)):
            raise UserError(
                f"{layer.file} holds closed lines of the class '{names[number]}'. Convert them to polygons "
                "in your GIS, or delete them."
            )


def _kind_without_area(shape: shapely.Geometry | None) -> str:
    if shape is None or shape.is_empty:
        return "empty shape"
    return "polyline" if shape.length else "point"


def _is_kml(layer: VectorLayer) -> bool:
    return layer.file.lower().endswith((".kml", ".kmz"))


def _class_field(layer: VectorLayer, wanted: str | None) -> str | None:
    by_key = {name_key(name): name for name in layer.fields}
    keys = map(name_key, wanted.split(",")) if wanted else (*_NAME_FIELDS, *_ID_FIELDS)
    return next((by_key[key] for key in keys if key in by_key), None)


def _classes(layer: VectorLayer, wanted: str | None) -> tuple[list[str], str | None]:
    if chosen := _class_field(layer, wanted):
        classes = texts(layer.fields[chosen])
        if blank := classes.count(""):
            raise UserError(
                f"{blank:,} polygons of {layer.file} have no '{chosen}'. Fill it in, or delete them."
            )
        return classes, chosen
    by_key = {name_key(name): name for name in layer.fields}
    present = format_list([*layer.fields], 20)
    own = {key for key in by_key if not _AUTOMATIC_FIELD.fullmatch(key)}
    if LAYER_NAME in map(name_key, (wanted or "").split(",")) or not (wanted or own):
        return [layer.name] * len(layer.ids), None
    if wanted:
        raise UserError(
            f"{layer.file} has no attribute '{wanted}'; it has: {present or 'none'}. {_NO_LABELS}"
        )
    if _is_kml(layer) and own == {"name"} and _are_classes(names := texts(layer.fields[by_key["name"]])):
        return names, None
    raise UserError(
        f"It is not clear which attribute of {layer.file} holds the class: {present}. Name it with "
        f"--set label_field=NAME (NAME,NAME if files differ), or use label_field={LAYER_NAME} if the "
        f"whole layer is one class. {_NO_LABELS}"
    )


def _are_classes(names: list[str]) -> bool:
    """Placemarks' names that are numbered, as in 'Roof 1', or that all differ, are the objects' own."""
    distinct, numbered = len({*map(name_key, names)}), any(map(str.isdigit, "".join(names)))
    return all(names) and distinct <= (len(names) // 2 if numbered else max(1, len(names) - 1))


def _refuse_boundaries(layers: Sequence[PolygonLayer]) -> None:
    """A site's outline or a flight plan would otherwise become the class of all other ground."""
    for each in (each for each in layers if not each.class_field and len(layers) > 1):
        others = [other for other in layers if other is not each]
        is_odd = not _is_kml(each.layer) and any(other.class_field for other in others)
        if is_odd or (len(each.classes) == 1 and all(_surrounds(each, other) for other in others)):
            cause = ", unlike the other polygons" if is_odd else " and surrounds all other polygons"
            raise UserError(f"No class attribute is in {each}{cause}. Give it one. {_NO_LABELS}")


def _surrounds(outer: PolygonLayer, inner: PolygonLayer) -> bool:
    crs = outer.layer.crs or "EPSG:4326"
    points = shapely.point_on_surface(inner.index(crs).geometries)
    return bool(shapely.contains(outer.index(crs).geometries[0], points).all())


def annotate_chips(
    name: RelPath, grid: Grid, boxes: Sequence[Box], layers: Sequence[PolygonLayer]
) -> dict[Box, Annotation]:
    """Return the chips of a raster that polygons touch, each with those polygons in its own pixels."""
    found = [(layer, at) for layer in layers for at in layer.touching(grid)]
    if not found:
        files = format_list(sorted({layer.file for layer in layers})) or "the labels"
        raise UserError(f"No polygon lies on {name}. Check its reference system, and that of {files}.")
    geometries = [layer.index(str(grid.crs)).geometries[at] for layer, at in found]
    index = shapely.STRtree(in_pixels(np.array(geometries), grid.transform))
    annotations = {}
    for box in track(boxes, f"Laying polygons on {name.name}", len(boxes)):
        near = sorted(index.query(shapely.box(*box[:2], box[0] + box[2], box[1] + box[3])))
        shapes: list[Shape] = []
        for number in near:
            layer, at = found[number]
            whole = index.geometries[number]
            for part in parts_within(whole, box):
                piece = polygon(layer.classes[at], *map(shapely.get_coordinates, shapely.get_rings(part)))
                shapes.append(replace(piece, feature=(layer.number, int(at)), whole_area=whole.area))
                layer.placed.add(at)
        if shapes:
            annotations[box] = Annotation(found[near[0]][0].file, shapes)
    return annotations


def class_table(layers: Sequence[PolygonLayer], listing: Listing) -> ClassTable | None:
    """Make a table of the polygons' classes, with the ids of an attribute such as ArcGIS's `Classvalue`."""
    table = table_from_shapes(listing.items, numbers_are_ids=True)
    if table is None or table.rows[0].id is not None or not (ids := _class_ids(layers)):
        return table
    free = (number for number in count(1) if number not in ids.values())
    ids.setdefault(BACKGROUND, next(free) if 0 in ids.values() else 0)
    rows = [
        replace(row, id=ids[key] if (key := name_key(row.name)) in ids else next(free)) for row in table.rows
    ]
    return ClassTable(tuple(sorted(rows, key=lambda row: row.id or 0)), "the polygons' attributes")


def _class_ids(layers: Sequence[PolygonLayer]) -> dict[str, int]:
    ids: dict[str, int] = {}
    for layer in layers:
        columns = [name for name in layer.layer.fields if name_key(name) in _ID_FIELDS]
        values = texts(layer.layer.fields[columns[0]]) if columns else []
        for name, value in zip(layer.classes, values, strict=False):
            if value.isdecimal() and (first := ids.setdefault(name_key(name), int(value))) != int(value):
                raise UserError(
                    f"The class '{name}' has the {columns[0]} {value} in {layer}, and also {first}. Give it "
                    "one value, or list the classes in a file and give --classes."
                )
    return ids
