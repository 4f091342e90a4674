"""Puts masks on their images' grids, and cuts rasters too large for memory into chips."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, product

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.bands import DType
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
CHIPS_ACROSS = 4
SMALLEST_SITE_CHIP = 512
LARGEST_SITE_CHIP = 2048
MAX_RASTER_PIXELS = 50 * 10**9


def chip_boxes(width: int, height: int, side: int, name: object) -> list[Box]:
    """Return boxes of nearly equal size, at most `side` long, that cover a raster once."""
    if width * height > MAX_RASTER_PIXELS:
        raise TooLargeError(f"{name} has more than {MAX_RASTER_PIXELS:,} pixels. Cut it into smaller parts.")

    def spans(length: int) -> list[tuple[int, int]]:
        count = math.ceil(length / side)
        return list(pairwise(length * step // count for step in range(count + 1)))

    return [(x0, y0, x1 - x0, y1 - y0) for (y0, y1), (x0, x1) in product(spans(height), spans(width))]


def chip_side(width: int, height: int) -> int:
    """Return the side of the chips into which a site's raster is cut."""
    return min(max(math.ceil(max(width, height) / CHIPS_ACROSS), SMALLEST_SITE_CHIP), LARGEST_SITE_CHIP)


def bytes_per_pixel(dtypes: Sequence[DType]) -> int:
    """Return the size of a decoded pixel with bands of these types. It is at least that of 8-bit RGB."""
    return max(3, len(dtypes) * np.result_type(*dtypes).itemsize)


def align_and_cut(listing: Listing, source: SourceFiles) -> None:
    """Give each georeferenced mask its image's grid, and replace each large pair of rasters by its chips."""
    whole, listing.items = listing.items, []
    grid_of = lru_cache(8)(source.grid)
    for item in whole:
        mask = item.labels
        if not isinstance(mask, MaskFile) or not all(_is_raster(source, n) for n in (mask.name, item.image)):
            listing.items.append(item)
            continue
        with listing.collect_defects(item.image):
            grid, mask_grid = grid_of(item.image), grid_of(mask.name)
            size = grid.width, grid.height
            have_transforms = not (grid.transform.is_identity or mask_grid.transform.is_identity)
            if have_transforms and not same_grid(mask_grid, grid):
                if box_in(mask_grid, grid, (0, 0, *size)):
                    item, mask_grid = replace(item, labels=replace(mask, grid=grid)), grid
                elif mask_grid.crs:  # Without one, the transform may not be georeferencing at all.
                    raise UserError(f"{mask.name} does not lie on {item.image}. Check their georeferencing.")
            is_site = grid.crs and item.split is None and max(size) > LARGEST_SITE_CHIP
            if item.box or not (is_site or _needs_cutting(source, item.image, grid)):
                listing.items.append(item)
            elif size != (mask_grid.width, mask_grid.height):
                raise size_mismatch_error(item.image, mask.name, size, (mask_grid.width, mask_grid.height))
            else:
                side = chip_side(*size) if is_site else CHIP_SIDE
                listing.items += [replace(item, box=box) for box in chip_boxes(*size, side, item.image)]


def _is_raster(source: SourceFiles, name: RelPath) -> bool:
    return name.suffix.lower() in RASTER_SUFFIXES or bool(source.side_files(name))


def _needs_cutting(source: SourceFiles, name: RelPath, grid: Grid) -> bool:
    if grid.width * grid.height <= CHIP_SIDE**2:
        return False
    with open_imagery(source.scene_paths(name), str(name)) as image:
        size = grid.width * grid.height * bytes_per_pixel(image.dtypes)
        return image.orientation == 1 and size > MAX_UNCUT_BYTES
