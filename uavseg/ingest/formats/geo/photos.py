"""Picks the orthophotos out of a survey's folder, which also holds heights, indices and predictions."""

from collections.abc import Sequence

import numpy as np

from uavseg.imaging import rasters
from uavseg.imaging.grid import Grid, box_in
from uavseg.imaging.reader import open_imagery
from uavseg.imaging.scenes import RASTER_SUFFIXES
from uavseg.ingest.listing import Listing
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import words

_DERIVED_WORDS = {"dsm", "dtm", "dem", "chm", "ndsm", "elevation", "hillshade", "ndvi", "ndre", "vari"}


def find_rasters(source: SourceFiles) -> list[RelPath]:
    """Return the images in GDAL's raster formats, and the photos that have a world file."""
    with_world_file = {
        name.with_suffix("") for name in source.with_suffix(".wld", ".jgw", ".jpgw", ".pgw", ".pngw")
    }
    names = [
        n
        for n in source.images()
        if n.suffix.lower() in RASTER_SUFFIXES or n.with_suffix("") in with_world_file
    ]
    return [name for name in names if name not in source.vrt_sheets]


def choose_photos(source: SourceFiles, names: Sequence[RelPath], listing: Listing) -> dict[RelPath, Grid]:
    """Return the grids of those rasters that show the ground, and list the others."""
    source.opened |= source.vrt_sheets
    grids, ranks = {}, {}
    for name in names:
        with listing.collect_defects(name), open_imagery(source.scene_paths(name), str(name)) as image:
            # Several bands come before one band, and that before a palette, which masks have.
            grids[name], ranks[name] = image.grid, 2 if image.is_grey else len(image.band_names) == 1
    best = min(ranks.values(), default=0)
    listing.leave_out("Rasters of one band, which are left out", [n for n in grids if ranks[n] > best])
    grids = {name: grid for name, grid in grids.items() if ranks[name] == best}
    derived = {name for name in grids if len(grids) > 1 and _is_derived(source, name)}
    photos = [grid for name, grid in grids.items() if name not in derived]
    hidden = {name for name in derived if any(overlap(photo, grids[name]) for photo in photos)}
    listing.leave_out("Heights or indices over the ground of a photo, which are left out", sorted(hidden))
    return {name: grid for name, grid in grids.items() if name not in hidden}


def overlap(first: Grid, second: Grid) -> bool:
    """Return whether one raster covers at least half of the other."""
    if first.transform.is_identity or second.transform.is_identity:
        return False
    parts = ((a, box_in(a, b, (0, 0, b.width, b.height))) for a, b in ((first, second), (second, first)))
    return any(part and 2 * part[2] * part[3] >= grid.width * grid.height for grid, part in parts)


def _is_derived(source: SourceFiles, name: RelPath) -> bool:
    """Whether a raster is named for a height or an index, or is drawn in the few vivid colours of a ramp."""
    if _DERIVED_WORDS.intersection(words(f"{name.parent.name} {name.stem}")):
        return True
    with rasters.open_raster(source.paths[name], str(name)) as raster, rasters.decoding(str(name)):
        if raster.count < 3 or raster.dtypes[0] != "uint8":
            return False
        left, top = max(0, raster.width // 2 - 256), max(0, raster.height // 2 - 256)
        middle = raster.read([1, 2, 3], window=((top, top + 512), (left, left + 512)))
    codes = np.unique(np.tensordot([1, 1 << 8, 1 << 16], middle[:, ::2, ::2], 1))
    return 64 <= len(codes) <= 1024 and np.median(np.ptp(codes[:, None] >> [0, 8, 16] & 255, axis=1)) >= 128
