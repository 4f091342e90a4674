"""Puts masks on their images' grids, and cuts rasters too large for memory into chips."""

import math
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise, product

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.imaging.decode import TooLargeError
from uavseg.imaging.grid import Grid, box_in, same_grid
from uavseg.imaging.reader import open_imagery
from uavseg.imaging.scenes import RASTER_SUFFIXES
from uavseg.imaging.types import Box
from uavseg.ingest.labels.types import MaskFile, size_mismatch_error
from uavseg.ingest.listing import Listing
from uavseg.ingest.source.files import RelPath, SourceFiles

MAX_UNCUT_BYTES = 3 * 64_000_000
CHIP_SIDE = 4096
MAX_RASTER_PIXELS = 50 * 10**9


def chip_boxes(width: int, height: int, side: int, name: object) -> list[Box]:
    """Return boxes of nearly equal size, at most `side` long, that cover a raster once."""
    if width * height > MAX_RASTER_PIXELS:
        raise TooLargeError(f"{name} has more than {MAX_RASTER_PIXELS:,} pixels. Cut it into smaller parts.")

    def spans(length: int) -> list[tuple[int, int]]:
        count = math.ceil(length / side)
        return list(pairwise(length * step // count for step in range(count + 1)))

    return [(x0, y0, x1 - x0, y1 - y0) for (y0, y1), (x0, x1) in product(spans(height), spans(width))]


def read_grid(source: SourceFiles, name: RelPath) -> Grid:
    """Return an image's size and georeferencing."""
    with rasters.open_raster(source.paths[name], str(name)) as raster:
        return rasters.read_grid(raster, source.paths[name])


def align_and_cut(listing: Listing, source: SourceFiles) -> None:
    """Give each georeferenced mask its image's grid, and replace each large pair of rasters by its chips."""
    whole, listing.items = listing.items, []
    grid_of = lru_cache(8)(partial(read_grid, source))
    for item in whole:
        mask = item.labels
        if not isinstance(mask, MaskFile) or not all(_is_raster(source, n) for n in (mask.name, item.image)):
            listing.items.append(item)
            continue
        with listing.collect_defects(item.image):
            grid, own = grid_of(item.image), grid_of(mask.name)
            size = grid.width, grid.height
            if not (grid.transform.is_identity or own.transform.is_identity or same_grid(own, grid)):
                if box_in(own, grid, (0, 0, *size)):
                    item, own = replace(item, labels=replace(mask, grid=grid)), grid
                elif own.crs:  # Without one, the transform may be no place at all.
                    raise UserError(f"{mask.name} does not lie on {item.image}. Check their georeferencing.")
            if item.box or not _needs_cutting(source, item.image, grid):
                listing.items.append(item)
            elif size != (own.width, own.height):
                raise size_mismatch_error(item.image, mask.name, size, (own.width, own.height))
            else:
                listing.items += [replace(item, box=box) for box in chip_boxes(*size, CHIP_SIDE, item.image)]


def _is_raster(source: SourceFiles, name: RelPath) -> bool:
    return name.suffix.lower() in RASTER_SUFFIXES or bool(source.side_files(name))


def _needs_cutting(source: SourceFiles, name: RelPath, grid: Grid) -> bool:
    if grid.width * grid.height <= CHIP_SIDE**2:
        return False
    with open_imagery(source.scene_paths(name), str(name)) as image:
        depth = max(3, len(image.dtypes) * np.result_type(*image.dtypes).itemsize)
        return image.orientation == 1 and grid.width * grid.height * depth > MAX_UNCUT_BYTES
