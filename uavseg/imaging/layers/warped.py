"""A file of a scene that lies on a grid of its own, such as a coarser surface model."""

from collections.abc import Sequence

import numpy as np
from rasterio.enums import Resampling

from uavseg.errors import UserError
from uavseg.imaging.grid import Grid, box_in, same_grid, warp_box
from uavseg.imaging.layers.layer import Layer, Pixels
from uavseg.imaging.rasters import local_gdal
from uavseg.imaging.types import Box, Shape


def needs_warping(layer: Layer, main: Layer) -> bool:
    """Return whether `layer` lies on another grid than `main`, and refuse one that cannot be put on it."""
    if layer is main:
        return False
    grid, target = layer.grid, main.grid
    if grid.transform.is_identity or target.transform.is_identity:
        if layer.size != main.size:
            raise UserError(
                f"{layer.name} is {layer.size[0]}x{layer.size[1]} and {main.name} is {main.size[0]}x"
                f"{main.size[1]}, and no georeferencing says how they lie. Export both at one size."
            )
        return False
    if box_in(layer.grid, target, (0, 0, *main.size)) is None:
        raise UserError(f"{layer.name} does not lie on {main.name}. Check their georeferencing.")
    return not same_grid(grid, target)


def read_warped(layer: Layer, channels: Sequence[int], target: Grid, box: Box, shape: Shape | None) -> Pixels:
    """Return `layer` interpolated bilinearly at a box of the `target` grid."""
    height, width = shape or (box[3], box[2])
    warped = np.full((len(channels), height, width), np.nan, np.float32)
    if part := box_in(layer.grid, target, box):
        thinned = shape and (min(part[3], 2 * height), min(part[2], 2 * width))
        values, valid = layer.read(channels, part, thinned)
        planes = np.moveaxis(values, 2, 0).astype(np.float32, order="C")
        if valid is not None:
            planes[:, ~valid] = np.nan
        # With fixed scales, the kernel's width does not depend on the window.
        options = {"resampling": Resampling.bilinear, "XSCALE": 1, "YSCALE": 1}
        with local_gdal():
            warp_box(
                planes, warped, layer.grid, part, target, box, src_nodata=np.nan, dst_nodata=np.nan, **options
            )
    values, valid = np.moveaxis(warped, 0, 2), ~np.isnan(warped[0])
    return values if layer.dtype == "float32" else np.nan_to_num(values).round().astype(layer.dtype), valid
