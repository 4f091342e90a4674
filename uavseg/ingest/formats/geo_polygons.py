"""GIS polygons as labels: their classes, and what they cover of each block of a raster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely

from uavseg.classes import name_key
from uavseg.errors import UserError, format_list
from uavseg.imaging import rasters
from uavseg.imaging.vectors import Layer, in_pixels, parts_within, read_layers, texts
from uavseg.ingest.chips import chip_boxes
from uavseg.ingest.labels.rasterize import polygon
from uavseg.ingest.labels.types import Annotation
from uavseg.ingest.listing import Listing
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.progress import track

LAYER_NAME = "layer"
"""As `label_field`: the class is the layer's name."""
_ID_FIELDS = ("class id", "classvalue")
_CLASS_FIELDS = (
    "class name",
    "classname",
    "class",
    "label",
    "category",
    "landcover",
    "land cover",
    *_ID_FIELDS,
)
_NO_LABELS = "If it holds no labels, such as a boundary or parcels, move it out of the source."
_BLOCKS_ACROSS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 4, 512, 2048


@dataclass
class PolygonLayer:
    """The polygons of one layer, and their classes."""

    file: RelPath
    layer: Layer
    classes: list[str] | None
    """Each polygon's; None when the class is the layer's name."""
    _indexes: dict[str, shapely.STRtree] = field(default_factory=dict)

    def index(self, crs: str) -> shapely.STRtree:
        """Return a spatial index of the polygons, projected to `crs`."""
        if crs not in self._indexes:
            self._indexes[crs] = shapely.STRtree(self.layer.projected(crs))
        return self._indexes[crs]


def read_polygon_layers(
    source: SourceFiles, files: Sequence[RelPath], label_field: str | None, listing: Listing
) -> list[PolygonLayer]:
    """Read the layers that have polygons, and find their classes."""
    found = []
    for file in files:
        for layer in read_layers(source.paths[file], str(file)):
            kept = layer.is_polygon
            if not kept.all():
                listing.notes.append(
                    f"{(~kept).sum():,} features of {file} are no polygons and are left out."
                )
            if kept.any():
                fields = {name: column[kept] for name, column in layer.fields.items()}
                polygons = replace(layer, ids=layer.ids[kept], shapes=layer.shapes[kept], fields=fields)
                found.append(PolygonLayer(file, polygons, _classes(polygons, label_field)))
    bare = [labels for labels in found if labels.classes is None]
    if not label_field and 0 < len(bare) < len(found):
        raise UserError(
            f"The layer '{bare[0].layer.name}' of {bare[0].file} has no class attribute, unlike the other "
            f"polygons. Give it one. {_NO_LABELS}"
        )
    return found


def _classes(layer: Layer, wanted: str | None) -> list[str] | None:
    by_key, present = (
        {name_key(name): name for name in layer.fields},
        format_list([*layer.fields], 20) or "none",
    )
    if wanted and name_key(wanted) not in by_key:
        if wanted == LAYER_NAME:
            return None
        raise UserError(f"{layer.file} has no attribute '{wanted}'; it has: {present}. {_NO_LABELS}")
    keys = [name_key(wanted)] if wanted else [key for key in _CLASS_FIELDS if key in by_key]
    if not keys:
        if by_key.keys() <= {"id", "fid", "objectid"}:
            return None
        raise UserError(
            f"It is not clear which attribute of {layer.file} holds the class: {present}. Name it with "
            f"--set label_field=NAME, or use label_field={LAYER_NAME} if the whole layer is one class. "
            f"{_NO_LABELS}"
        )
    classes = texts(layer.fields[by_key[keys[0]]])
    if blank := classes.count(""):
        raise UserError(
            f"{blank:,} polygons of {layer.file} have no '{by_key[keys[0]]}'. Fill it in, or delete them."
        )
    return classes


def annotate_blocks(
    source: SourceFiles, name: RelPath, layers: Sequence[PolygonLayer]
) -> Iterator[tuple[rasters.Box, Annotation]]:
    """Yield each block of a raster that polygons touch, with the polygons in its pixels."""
    with rasters.open_raster(source.paths[name], str(name)) as raster:
        if not raster.crs or raster.transform.is_degenerate:
            raise UserError(f"{name} is not georeferenced. Export it as a GeoTIFF with a reference system.")
        crs, to_map, width, height = raster.crs.to_wkt(), raster.transform, raster.width, raster.height
    side = min(max(-(-max(width, height) // _BLOCKS_ACROSS), _SMALLEST_BLOCK), _LARGEST_BLOCK)
    boxes = chip_boxes(width, height, side, name)
    outline = shapely.affinity.affine_transform(shapely.box(0, 0, width, height), to_map.to_shapely())
    found = [
        (
            labels.index(crs).geometries[at],
            labels.classes[at] if labels.classes else labels.layer.name,
            labels,
        )
        for labels in layers
        for at in sorted(labels.index(crs).query(outline, predicate="intersects"))
    ]
    if not found:
        raise UserError(f"No polygon lies on {name}. Check that both have the right reference system.")
    found.sort(key=lambda entry: -entry[0].area)
    index = shapely.STRtree(in_pixels(np.array([entry[0] for entry in found]), to_map))
    for box in track(boxes, f"Laying polygons on {name.name}", len(boxes)):
        near = sorted(index.query(shapely.box(*box[:2], box[0] + box[2], box[1] + box[3])))
        shapes = [
            polygon(found[at][1], *map(shapely.get_coordinates, shapely.get_rings(part)))
            for at in near
            for part in parts_within(index.geometries[at], box)
        ]
        if shapes:
            yield box, Annotation(found[near[0]][2].file, shapes)
