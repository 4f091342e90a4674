"""Orthophotos with polygons drawn in a GIS.

    site.tif  labels.geojson                  or .gpkg, or .shp with its side files; any number of each

Polygons are reprojected onto every raster that they touch. Their class is an attribute (`class`, `label`, ...
or `label_field`), or the layer's name. Smaller polygons lie on top, and the rest is background. A raster is
cut into blocks, and those that no polygon touches are left out, as nobody may have looked at them.
"""

from collections import defaultdict

from uavseg.imaging import rasters
from uavseg.imaging.decode import TIFF_SUFFIXES
from uavseg.ingest.formats.annotations import table_from_shapes
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import ClassTable, find_class_table
from uavseg.ingest.listing import Format, Item, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import shared_depth, split_of


def _vector_files(source: SourceFiles) -> list[RelPath]:
    as_json = [name for name in source.with_suffix(".json") if b'"FeatureCollection"' in source.head(name)]
    return source.with_suffix(".geojson", ".gpkg", ".shp") + as_json


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    from uavseg.ingest.formats.geo_polygons import annotate_blocks, read_polygon_layers

    listing, depth = Listing(), shared_depth(source.paths)
    owners = _owners(_vector_files(source), source.with_suffix(*TIFF_SUFFIXES))
    photos = _photos(source, listing)
    files = [file for file, meant_for in owners.items() if not meant_for or not meant_for.isdisjoint(photos)]
    listing.note_files("Polygons of those rasters, left out too", sorted(owners.keys() - files))
    # A broken label file stops the ingest even with --skip-bad: its polygons would become background.
    layers = read_polygon_layers(source, files, settings.label_field, listing)
    for name in photos:
        with listing.collect_defects(name):
            own = [layer for layer in layers if name in (owners[layer.file] or [name])]
            for box, annotation in annotate_blocks(source, name, own):
                listing.items.append(Item(name, annotation, split_of(name.parts[depth:-1]), box=box))
    listing.table = lambda: find_class_table(source) or _table(listing.items)
    return listing


def _photos(source: SourceFiles, listing: Listing) -> list[RelPath]:
    """A survey's folder also holds heights, indices and earlier predictions, all of one band."""
    photos, grey, others = list[RelPath](), list[RelPath](), list[RelPath]()
    for name in source.with_suffix(*TIFF_SUFFIXES):
        with listing.collect_defects(name), rasters.open_raster(source.paths[name], str(name)) as raster:
            if raster.count > 2:
                photos.append(name)
            else:
                (others if raster.dtypes[0].startswith("float") else grey).append(name)
    listing.note_files("Rasters of one band, which are left out", sorted(others + (grey if photos else [])))
    return photos or grey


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


def _table(items: list[Item]) -> ClassTable | None:
    table = table_from_shapes(items)
    if table and all(row.name.isdecimal() for row in table.rows):
        ids = sorted({int(row.name) for row in table.rows})
        return ClassTable(tuple(ClassRow(f"class {number}", number) for number in ids), table.origin)
    return table


FORMAT = Format(
    lambda source: bool(source.with_suffix(*TIFF_SUFFIXES) and _vector_files(source)),
    _read,
    settings=("label_field",),
)
