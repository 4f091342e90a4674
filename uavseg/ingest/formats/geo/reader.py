"""Georeferenced rasters whose labels are matched by location: polygons from a GIS, or a raster of classes.

    site.tif  labels.gpkg        or .geojson, .shp, .kml, .kmz, .gdb or .fgb; any number of each
    site.tif  labels.tif         a mask on any grid, which may span several rasters

A polygon's class is an attribute (`class`, `label`, ... or `label_field`), or its layer's name. A raster is
cut into chips, and those that no label touches are left out, as nobody may have looked at them.
"""

import zipfile
from collections import defaultdict
from contextlib import suppress

from uavseg.errors import UserError, format_list
from uavseg.imaging.grid import Grid, box_in
from uavseg.imaging.types import Box
from uavseg.ingest.chips import chip_boxes, chip_side
from uavseg.ingest.formats.geo.photos import choose_photos, find_rasters, overlap
from uavseg.ingest.labels.class_table import find_class_table
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Format, Item, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import GIS_SUFFIXES, UNREAD_GIS_SUFFIXES, RelPath, SourceFiles
from uavseg.ingest.source.names import MASK_WORDS, shared_depth, split_of, words

_CLASS_RASTER_WORDS = MASK_WORDS | {"classes", "classified", "classification", "landcover"}
_MAX_CLASS_RASTERS = 64
"""More are the masks of chips, which are paired by name."""


def _vector_files(source: SourceFiles) -> list[RelPath]:
    as_json = [name for name in source.with_suffix(".json") if b'"FeatureCollection"' in source.head(name)]
    return source.with_suffix(*GIS_SUFFIXES) + as_json


def _class_rasters(source: SourceFiles) -> list[RelPath]:
    names = find_rasters(source)
    depth = shared_depth(names)
    return [name for name in names if _CLASS_RASTER_WORDS & {*words(" ".join(name.parts[depth:]))}]


def _read_polygons(source: SourceFiles, settings: IngestSettings) -> Listing:
    from uavseg.ingest.formats.geo import polygons

    listing, depth, names = (
        Listing(uncovered_is_ambiguous=True),
        shared_depth(source.paths),
        find_rasters(source),
    )
    _refuse_unread_polygons(source)
    rasters_of, photos = (
        _rasters_by_label_file(_vector_files(source), names),
        choose_photos(source, names, listing),
    )
    files = [
        file for file, meant_for in rasters_of.items() if not meant_for or not meant_for.isdisjoint(photos)
    ]
    listing.leave_out("Polygons of those rasters, left out too", sorted(rasters_of.keys() - files))
    # A broken label file stops the ingest even with --skip-bad: its polygons would become background.
    layers = polygons.read_polygon_layers(source, files, settings.label_field, listing)
    untouched = 0
    for name, grid in photos.items():
        with listing.collect_defects(name):
            own = [layer for layer in layers if name in (rasters_of[layer.file] or [name])]
            annotations = polygons.annotate_chips(name, grid, boxes := _chips(name, grid), own)
            split, untouched = split_of(name.parts[depth:-1]), untouched + len(boxes) - len(annotations)
            listing.items += [Item(name, labels, split, box=box) for box, labels in annotations.items()]
    labelled = {item.image for item in listing.items}
    defective = {defect.file for defect in listing.defects}
    bare = [name for name in photos if name not in labelled and str(name) not in defective]
    listing.leave_out("Rasters that polygons touch only at their edge, which are left out", bare)
    for layer in layers:
        listing.unplaced["outside"] += len(layer.classes) - len(layer.placed)
        if not layer.is_used and labelled & (rasters_of[layer.file] or labelled):
            raise UserError(
                f"No polygon in {layer} lies on a raster, so its objects would be learnt as background. Its "
                f"reference system, {str(layer.layer.crs)[:40]}, may be wrong, such as another UTM zone. "
                "Assign the right one in your GIS, add the raster that it labels, or move it away."
            )
    if untouched:
        listing.notes.append(f"Chips of the rasters that no polygon touches are left out: {untouched:,}.")
    listing.table = lambda: find_class_table(source) or polygons.class_table(layers, listing)
    return listing


def _read_class_rasters(source: SourceFiles, settings: IngestSettings) -> Listing:
    listing, depth = Listing(table=lambda: find_class_table(source)), shared_depth(source.paths)
    masks = {name: source.grid(name) for name in _class_rasters(source)}
    names = [name for name in find_rasters(source) if name not in masks]
    for name, grid in choose_photos(source, names, listing).items():
        with listing.collect_defects(name):
            boxes = _chips(name, grid)
            own = [mask for mask, mask_grid in masks.items() if overlap(mask_grid, grid)]
            if len(own) != 1:
                cause = f"The masks {format_list(own)} all lie" if own else "No mask lies"
                raise UserError(f"{cause} on {name}. Give it one, and check the reference systems.")
            split, mask = split_of(name.parts[depth:-1]), MaskFile(own[0])
            listing.items += [Item(name, mask, split, box=b) for b in boxes if box_in(masks[own[0]], grid, b)]
    return listing


def _refuse_unread_polygons(source: SourceFiles) -> None:
    """The objects in a label file that is passed over would be learnt as background."""
    unread, present = source.with_suffix(*UNREAD_GIS_SUFFIXES), {name.name for name in _vector_files(source)}
    for archive in source.with_suffix(".zip"):
        with (
            suppress(zipfile.BadZipFile, OSError, ValueError),
            zipfile.ZipFile(source.paths[archive]) as zipped,
        ):
            parts = {part for member in zipped.namelist() for part in RelPath(member).parts} - present
            if any(part.lower().endswith(GIS_SUFFIXES) and not part.startswith(".") for part in parts):
                unread.append(archive)
    if unread:
        raise UserError(
            f"The polygons in {format_list(unread)} cannot be read with the others. Unpack them or export "
            "them as a GeoPackage, or move them out of the source if they are not labels."
        )


def _chips(name: RelPath, grid: Grid) -> list[Box]:
    if not grid.crs or grid.transform.is_degenerate or grid.transform.is_identity:
        raise UserError(f"{name} is not georeferenced. Export it as a GeoTIFF with a reference system.")
    return chip_boxes(grid.width, grid.height, chip_side(grid.width, grid.height), name)


def _rasters_by_label_file(files: list[RelPath], images: list[RelPath]) -> dict[RelPath, set[RelPath]]:
    """The rasters that a label file is meant for: those of its name, or else those in its folder."""
    by_stem, by_folder = defaultdict(set), defaultdict(set)
    for image in images:
        by_stem[image.stem.casefold()].add(image)
        by_folder[image.parent].add(image)
    named = {file: by_stem[file.stem.casefold()] for file in files}
    return {
        file: named[file] & by_folder[file.parent] or named[file] or by_folder[file.parent] for file in files
    }


def _has_class_raster(source: SourceFiles) -> bool:
    masks = _class_rasters(source)
    is_few = 0 < len(masks) < min(len(find_rasters(source)), _MAX_CLASS_RASTERS + 1)
    return is_few and source.grid(masks[0]).is_georeferenced


FORMAT = Format(
    lambda source: bool(_vector_files(source) and find_rasters(source)),
    _read_polygons,
    settings=("label_field", "uncovered"),
)
CLASS_RASTER = Format(_has_class_raster, _read_class_rasters, settings=("uncovered",))
