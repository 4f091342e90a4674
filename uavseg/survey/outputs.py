"""A GeoPackage for a user to work on, with a page beside it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.layer_writer import write_layer
from uavseg.imaging.vectors import move_to_map
from uavseg.storage.atomic import atomic_write, sole_writer, write_text
from uavseg.survey.mask import Mask


def new_layer_and_page(out: Path) -> Path:
    """Return the path of the page beside the layer `out`, which must not exist, since users edit it."""
    if out.suffix != ".gpkg":
        raise UserError(f"{out} is to be a GeoPackage. Give an --out that ends in .gpkg.")
    if out.exists():
        raise _taken(out)
    return out.with_suffix(".html")


def _taken(path: Path) -> UserError:
    return UserError(f"{path} exists already, and may hold your work. Delete it, or give another --out.")


def write_layer_and_page(
    out: Path, name: str, mask: Mask, shapes: np.ndarray, fields: Mapping[str, np.ndarray], text: str | None
) -> None:
    """Write `shapes`, which are in a mask's pixels, as a layer in its reference system, and their page.

    The layer gets its name last. A run that is cut short thus leaves at most the page, which a rerun accepts.
    """
    page = new_layer_and_page(out)
    if page.exists() and page.read_text("utf-8", "replace") != text:
        raise _taken(page)
    placed = move_to_map(shapes.copy(), mask.raster.transform)
    with sole_writer(out), sole_writer(page), atomic_write(out) as scratch:
        write_layer(scratch, name, mask.raster.crs.to_wkt(), shapes[0].geom_type, [(placed, fields)])
        if text:
            write_text(page, text)
