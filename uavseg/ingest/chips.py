"""Rasters too large to hold in memory are cut into chips, each of which is a sample."""

import math
from dataclasses import replace
from itertools import pairwise, product

from uavseg.imaging import decode, reader
from uavseg.imaging.decode import TooLargeError
from uavseg.imaging.rasters import Box
from uavseg.ingest.labels.types import MaskFile, size_mismatch_error
from uavseg.ingest.listing import Listing
from uavseg.ingest.source.files import SourceFiles

MAX_UNCUT_PIXELS = 64_000_000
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


def cut_large_rasters(listing: Listing, source: SourceFiles) -> None:
    """Replace each large pair of TIFFs by its chips."""
    whole, listing.items = listing.items, []
    for item in whole:
        pair = item.image, item.labels.name
        if not isinstance(item.labels, MaskFile) or any(
            name.suffix.lower() not in decode.TIFF_SUFFIXES for name in pair
        ):
            listing.items.append(item)
            continue
        with listing.collect_defects(item.image):
            image, mask = (reader.read_header(source.paths[name], str(name)) for name in pair)
            if image.width * image.height <= MAX_UNCUT_PIXELS or image.orientation != 1:
                listing.items.append(item)
            elif (image.width, image.height) != (mask.width, mask.height):
                raise size_mismatch_error(*pair, (image.width, image.height), (mask.width, mask.height))
            else:
                boxes = chip_boxes(image.width, image.height, CHIP_SIDE, item.image)
                listing.items += [replace(item, box=box) for box in boxes]
