"""Small rasters for the reader's tests."""

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.enums import ColorInterp

GRID = {"crs": "EPSG:32633", "transform": Affine(0.1, 0, 500_000, 0, -0.1, 5_000_000)}


def ground(bands, dtype=np.uint8, side=96):
    """Blocks of 8 pixels with values from 60 to 200."""
    blocks = np.random.default_rng(bands).integers(60, 200, (side // 8, side // 8, bands))
    return blocks.repeat(8, 0).repeat(8, 1).astype(dtype)


def save(path, pixels, tags=None, descriptions=None, driver="GTiff", **profile):
    """Write height x width x bands. Without `tags`, no band is tagged as a colour."""
    planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = GRID | ({"photometric": "minisblack"} if driver == "GTiff" else {}) | profile
    count, height, width = planes.shape
    with rasterio.open(path, "w", driver, width, height, count, dtype=planes.dtype, **profile) as raster:
        if tags:
            raster.colorinterp = [ColorInterp[tag] for tag in tags.split()]
        if descriptions:
            raster.descriptions = descriptions
        raster.write(planes)
    return path
