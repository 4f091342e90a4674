"""Rasters too large to hold are ingested as pieces, each of which is a sample."""

import math
from dataclasses import replace
from itertools import pairwise, product

from uavseg.errors import UserError
from uavseg.imaging import decode
from uavseg.imaging.decode import TooLargeError
from uavseg.imaging.rasters import Box
from uavseg.ingest.source.files import SourceFiles
from uavseg.ingest.source.listing import Listing, MaskFile

WHOLE_UP_TO = 64_000_000
PIECE_SIDE = 4096
MAX_RASTER_PIXELS = 50 * 10**9


def grid(width: int, height: int, side: int, name: object) -> list[Box]:
    """Boxes of nearly equal size, at most `side` long, that cover a raster once."""
    if width * height > MAX_RASTER_PIXELS:
        raise TooLargeError(f"{name} has more than {MAX_RASTER_PIXELS:,} pixels. Cut it into smaller parts.")

    def spans(length: int) -> list[tuple[int, int]]:
        count = math.ceil(length / side)
        return list(pairwise(length * step // count for step in range(count + 1)))

    return [(x0, y0, x1 - x0, y1 - y0) for (y0, y1), (x0, x1) in product(spans(height), spans(width))]


def cut_large_rasters(listing: Listing, tree: SourceFiles) -> None:
    """Replace each large pair of TIFFs by its pieces."""
    whole, listing.items = listing.items, []
    for item in whole:
        pair = item.image, item.labels.name
        if not isinstance(item.labels, MaskFile) or any(
            name.suffix.lower() not in decode.TIFF_SUFFIXES for name in pair
        ):
            listing.items.append(item)
            continue
        with listing.checking(item.image):
            image, mask = (decode.read_header(tree.files[name], str(name)) for name in pair)
            if image.width * image.height <= WHOLE_UP_TO or image.orientation != 1:
                listing.items.append(item)
            elif (image.width, image.height) != (mask.width, mask.height):
                raise size_mismatch(*pair, (image.width, image.height), (mask.width, mask.height))
            else:
                boxes = grid(image.width, image.height, PIECE_SIDE, item.image)
                listing.items += [replace(item, box=box) for box in boxes]


def size_mismatch(image: object, labels: object, size: tuple[int, ...], theirs: tuple[int, ...]) -> UserError:
    return UserError(
        f"{image} is {size[0]}x{size[1]}, but its labels in {labels} are {theirs[0]}x{theirs[1]}. "
        "Export both at the same size."
    )
