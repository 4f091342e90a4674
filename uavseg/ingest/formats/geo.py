"""Orthophotos with polygons drawn in a GIS.

    site.tif  labels.geojson                  or .gpkg, or .shp with its side files; any number of each

Polygons are reprojected onto every raster that they touch. Their class is an attribute (`class`, `label`, ...
or `label_field`), or the layer's name. Smaller polygons lie on top, and the rest is background. A raster is
cut into blocks, and those that no polygon touches are left out, as nobody may have looked at them.
"""

from collections import defaultdict

from uavseg.imaging import rasters
from uavseg.imaging.decode import TIFF_SUFFIXES
from uavseg.ingest.formats.annotations import names_on
from uavseg.ingest.labels.class_rows import Row
from uavseg.ingest.labels.class_table import ClassTable, find_table
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import Name, SourceFiles
from uavseg.ingest.source.listing import Format, Item, Listing
from uavseg.ingest.source.names import shared_depth, split_of


def _vector_files(tree: SourceFiles) -> list[Name]:
    as_json = [name for name in tree.with_suffix(".json") if b'"FeatureCollection"' in tree.head(name)]
    return tree.with_suffix(".geojson", ".gpkg", ".shp") + as_json


def _read(tree: SourceFiles, settings: IngestSettings) -> Listing:
    from uavseg.ingest.labels.polygons import blocks, read_labels

    listing, depth = Listing(), shared_depth(tree.files)
    owners = _owners(_vector_files(tree), tree.with_suffix(*TIFF_SUFFIXES))
    photos = _photos(tree, listing)
    files = [file for file, meant_for in owners.items() if not meant_for or not meant_for.isdisjoint(photos)]
    listing.note_files("Polygons of those rasters, left out too", sorted(owners.keys() - files))
    # A broken label file stops the ingest even with --skip-bad: its polygons would become background.
    layers = read_labels(tree, files, settings.label_field, listing)
    for name in photos:
        with listing.checking(name):
            own = [layer for layer in layers if name in (owners[layer.file] or [name])]
            for box, drawing in blocks(tree, name, own):
                listing.items.append(Item(name, drawing, split_of(name.parts[depth:-1]), box=box))
    listing.table = lambda: find_table(tree) or _table(listing.items)
    return listing


def _photos(tree: SourceFiles, listing: Listing) -> list[Name]:
    """A survey's folder also holds heights, indices and earlier predictions, all of one band."""
    photos, grey, others = list[Name](), list[Name](), list[Name]()
    for name in tree.with_suffix(*TIFF_SUFFIXES):
        with listing.checking(name), rasters.open_raster(tree.files[name], str(name)) as raster:
            if raster.count > 2:
                photos.append(name)
            else:
                (others if raster.dtypes[0].startswith("float") else grey).append(name)
    listing.note_files("Rasters of one band, which are left out", sorted(others + (grey if photos else [])))
    return photos or grey


def _owners(files: list[Name], images: list[Name]) -> dict[Name, set[Name]]:
    """The rasters that a label file is meant for: those of its name, or else those in its folder."""
    by_stem, by_folder = defaultdict(set), defaultdict(set)
    for image in images:
        by_stem[image.stem.casefold()].add(image)
        by_folder[image.parent].add(image)
    named = {file: by_stem[file.stem.casefold()] for file in files}
    return {
        file: named[file] & by_folder[file.parent] or named[file] or by_folder[file.parent] for file in files
    }


def _table(items: list[Item]) -> ClassTable | None:
    table = names_on(items)
    if table and all(row.name.isdecimal() for row in table.rows):
        ids = sorted({int(row.name) for row in table.rows})
        return ClassTable(tuple(Row(f"class {number}", number) for number in ids), table.origin)
    return table


FORMAT = Format(
    lambda tree: bool(tree.with_suffix(*TIFF_SUFFIXES) and _vector_files(tree)),
    _read,
    settings=("label_field",),
)
