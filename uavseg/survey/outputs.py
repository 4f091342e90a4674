"""A GeoPackage for a user to work on, with a page beside it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.layer_writer import write_layer
from uavseg.imaging.vectors import move_to_map
from uavseg.storage.atomic import atomic_write
from uavseg.survey.mask import Mask


def new_layer_and_page(out: Path) -> Path:
    """Return the path of the page beside `out`. Neither may exist, since a user may have edited the layer."""
    if out.suffix != ".gpkg":
        raise UserError(f"{out} is to be a GeoPackage. Give an --out that ends in .gpkg.")
    if taken := [path for path in (out, out.with_suffix(".html")) if path.exists()]:
        raise UserError(
            f"{taken[0]} exists already, and may hold your work. Delete it, or give another --out."
        )
    return out.with_suffix(".html")


def write_shapes(
    out: Path, name: str, mask: Mask, shapes: np.ndarray, fields: Mapping[str, np.ndarray]
) -> None:
    """Write `shapes`, which are in a mask's pixels, as a layer in its reference system."""
    placed = move_to_map(shapes.copy(), mask.raster.transform)
    with atomic_write(out) as scratch:
        write_layer(scratch, name, mask.raster.crs.to_wkt(), shapes[0].geom_type, [(placed, fields)])
