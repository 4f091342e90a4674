"""Georeferenced rasters whose labels are found by place: polygons drawn in a GIS, or a raster of classes.

    site.tif  labels.gpkg        or .geojson, .shp, .kml, .kmz, .gdb or .fgb; any number of each
    site.tif  labels.tif         a mask on any grid, which may span several rasters

A polygon's class is an attribute (`class`, `label`, ... or `label_field`), or its layer's name. Smaller
polygons lie on top. A raster is cut into blocks, and those that no label touches are left out, as nobody may
have looked at them.
"""

import zipfile
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from uavseg.errors import UserError, format_list
from uavseg.imaging import rasters
from uavseg.imaging.grid import Grid, box_in
from uavseg.imaging.reader import open_imagery
from uavseg.imaging.scenes import RASTER_SUFFIXES
from uavseg.imaging.types import Box
from uavseg.ingest.chips import chip_boxes, read_grid
from uavseg.ingest.labels.class_table import find_class_table
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Format, Item, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import GIS_SUFFIXES, UNREAD_GIS_SUFFIXES, RelPath, SourceFiles
from uavseg.ingest.source.names import MASK_WORDS, shared_depth, split_of, words

_BLOCKS_ACROSS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 4, 512, 2048
_CLASS_RASTER_WORDS = MASK_WORDS | {"classes", "classified", "classification", "landcover"}
_DERIVED_WORDS = {"dsm", "dtm", "dem", "chm", "ndsm", "elevation", "hillshade", "ndvi", "ndre", "vari"}


@dataclass(frozen=True)
class _Raster:
    name: RelPath
    grid: Grid
    is_grey: bool
    is_paletted: bool


def _map_images(source: SourceFiles) -> list[RelPath]:
    """The images that can be georeferenced: GDAL's raster formats, and photos with a world file."""
    sides = {name.with_suffix("") for name in source.with_suffix(".prj", ".wld", ".jgw", ".pgw")}
    sides |= {
        name.with_suffix("").with_suffix("") for name in source.with_suffix(".xml") if ".aux" in name.suffixes
    }
    names = [n for n in source.images() if n.suffix.lower() in RASTER_SUFFIXES or n.with_suffix("") in sides]
    return [name for name in names if name not in source.vrt_sheets]


def _vector_files(source: SourceFiles) -> list[RelPath]:
    as_json = [name for name in source.with_suffix(".json") if b'"FeatureCollection"' in source.head(name)]
    return source.with_suffix(*GIS_SUFFIXES) + as_json


def _class_rasters(source: SourceFiles) -> list[RelPath]:
    names = _map_images(source)
    depth = shared_depth(names)
    return [name for name in names if _CLASS_RASTER_WORDS & {*words(" ".join(name.parts[depth:]))}]


def _read_polygons(source: SourceFiles, settings: IngestSettings) -> Listing:
    from uavseg.ingest.formats import geo_polygons

    listing, depth = Listing(asks_uncovered=True), shared_depth(source.paths)
    _refuse_unread_polygons(source)
    owners = _owners(_vector_files(source), _map_images(source))
    found = _open_rasters(source, _map_images(source), listing)
    photos = _choose_photos(source, found, listing)
    files = [file for file, meant_for in owners.items() if not meant_for or not meant_for.isdisjoint(photos)]
    listing.leave_out("Polygons of those rasters, left out too", sorted(owners.keys() - files))
    # A broken label file stops the ingest even with --skip-bad: its polygons would become background.
    layers = geo_polygons.read_polygon_layers(source, files, settings.label_field, listing)
    untouched = 0
    for name, grid in photos.items():
        with listing.collect_defects(name):
            own, boxes = (
                [layer for layer in layers if name in (owners[layer.file] or [name])],
                _blocks(name, grid),
            )
            annotations = geo_polygons.annotate_blocks(name, grid, boxes, own)
            split, untouched = split_of(name.parts[depth:-1]), untouched + len(boxes) - len(annotations)
            listing.items += [Item(name, labels, split, box=box) for box, labels in annotations.items()]
    if listing.items:
        geo_polygons.require_on_rasters(layers, [raster.grid for raster in found])
    if untouched:
        listing.notes.append(f"Blocks of the rasters that no polygon touches are left out: {untouched:,}.")
    listing.table = lambda: find_class_table(source) or geo_polygons.class_table(layers, listing)
    return listing


def _read_class_rasters(source: SourceFiles, settings: IngestSettings) -> Listing:
    listing, depth = Listing(table=lambda: find_class_table(source)), shared_depth(source.paths)
    masks = {name: read_grid(source, name) for name in _class_rasters(source)}
    found = _open_rasters(source, [n for n in _map_images(source) if n not in masks], listing)
    for name, grid in _choose_photos(source, found, listing).items():
        with listing.collect_defects(name):
            boxes = _blocks(name, grid)
            own = [mask for mask, place in masks.items() if _overlap(place, grid) or _overlap(grid, place)]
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
        if zipfile.is_zipfile(source.paths[archive]):
            with zipfile.ZipFile(source.paths[archive]) as zipped:
                parts = {part for member in zipped.namelist() for part in RelPath(member).parts} - present
            if any(part.lower().endswith(GIS_SUFFIXES) and not part.startswith(".") for part in parts):
                unread.append(archive)
    if unread:
        raise UserError(
            f"The polygons in {format_list(unread)} cannot be read with the others. Unpack them or export "
            "them as a GeoPackage, or move them out of the source if they are no labels."
        )


def _open_rasters(source: SourceFiles, names: list[RelPath], listing: Listing) -> list[_Raster]:
    source.opened |= source.vrt_sheets
    found = []
    for name in names:
        with listing.collect_defects(name), open_imagery(source.scene_paths(name), str(name)) as image:
            found.append(_Raster(name, image.grid, len(image.band_names) == 1, image.is_grey))
    return found


def _choose_photos(source: SourceFiles, found: list[_Raster], listing: Listing) -> dict[RelPath, Grid]:
    """A survey's folder also holds heights, indices and earlier predictions, raw or coloured."""
    ranks = [2 if raster.is_paletted else int(raster.is_grey) for raster in found]
    best = [raster for raster, rank in zip(found, ranks, strict=True) if rank == min(ranks)]
    listing.leave_out(
        "Rasters of one band, which are left out", [raster.name for raster in found if raster not in best]
    )
    derived = [raster for raster in best if len(best) > 1 and _is_derived(source, raster)]
    photos = [raster for raster in best if raster not in derived]
    hidden = [raster.name for raster in derived if any(_overlap(other.grid, raster.grid) for other in photos)]
    listing.leave_out("Heights or indices over the ground of another raster, which are left out", hidden)
    return {raster.name: raster.grid for raster in best if raster.name not in hidden}


def _is_derived(source: SourceFiles, raster: _Raster) -> bool:
    """Whether a raster is named for a height or an index, or is drawn in the few vivid colours of a ramp."""
    if _DERIVED_WORDS.intersection(words(f"{raster.name.parent.name} {raster.name.stem}")):
        return True
    with rasters.open_raster(source.paths[raster.name], str(raster.name)) as file:
        if file.count < 3 or file.dtypes[0] != "uint8":
            return False
        left, top = max(0, file.width // 2 - 256), max(0, file.height // 2 - 256)
        with rasters.decoding(str(raster.name)):
            middle = file.read([1, 2, 3], window=((top, top + 512), (left, left + 512)))
    codes = np.unique(np.tensordot([1, 1 << 8, 1 << 16], middle[:, ::2, ::2], 1))
    colours = codes[:, None] >> [0, 8, 16] & 255
    return 64 <= len(codes) <= 1024 and np.median(np.ptp(colours, axis=1)) >= 128


def _overlap(grid: Grid, target: Grid) -> bool:
    """Whether `target` covers at least half of `grid`."""
    if not (grid.is_georeferenced and target.is_georeferenced):
        return False
    part = box_in(grid, target, (0, 0, target.width, target.height))
    return part is not None and 2 * part[2] * part[3] >= grid.width * grid.height


def _blocks(name: RelPath, grid: Grid) -> list[Box]:
    if not grid.crs or grid.transform.is_degenerate or grid.transform.is_identity:
        raise UserError(f"{name} is not georeferenced. Export it as a GeoTIFF with a reference system.")
    side = min(max(-(-max(grid.width, grid.height) // _BLOCKS_ACROSS), _SMALLEST_BLOCK), _LARGEST_BLOCK)
    return chip_boxes(grid.width, grid.height, side, name)


def _owners(files: list[RelPath], images: list[RelPath]) -> dict[RelPath, set[RelPath]]:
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
    return 0 < len(masks) < len(_map_images(source)) and read_grid(source, masks[0]).is_georeferenced


FORMAT = Format(
    lambda source: bool(_vector_files(source) and _map_images(source)),
    _read_polygons,
    settings=("label_field", "uncovered"),
)
CLASS_RASTER = Format(_has_class_raster, _read_class_rasters)
