"""Where an image lies: its georeferencing, and the ground size of its pixels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS

from uavseg.imaging.resampling import resolution_factor
from uavseg.imaging.types import Box, Resolution

_EARTH_CENTRED = "EPSG:4978"


@dataclass(frozen=True)
class Grid:
    """An image's size and georeferencing, under the names that a rasterio dataset has for them."""

    width: int
    height: int
    crs: CRS | None
    transform: Affine
    gcps: tuple[list[Any], CRS | None]

    @property
    def is_georeferenced(self) -> bool:
        return bool(georeferencing(self))


Placed = Any
"""A Grid, an Imagery or a rasterio dataset."""

NO_GRID = Grid(0, 0, None, Affine.identity(), ([], None))


def georeferencing(raster: Placed) -> dict[str, Any]:
    """Return the arguments that put a new raster on the same grid; none for a plain picture."""
    points, points_crs = raster.gcps
    if points:
        return {"gcps": points, "crs": points_crs}
    if raster.crs or not raster.transform.is_identity:
        return {"transform": raster.transform, "crs": raster.crs}
    return {}


def is_on_earth(raster: Placed) -> bool:
    """Return whether a raster has a reference system that says where on Earth it lies."""
    return bool(raster.crs and (raster.crs.is_projected or raster.crs.is_geographic))


def pixel_sides(raster: Placed, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return 2 x points x 3: the steps, in metres through space, to the next column and to the next row."""
    xs, ys = raster.transform @ (np.r_[columns, columns + 1, columns], np.r_[rows, rows, rows + 1])
    points = np.transpose(warp.transform(raster.crs, _EARTH_CENTRED, xs, ys, np.zeros(len(xs))))
    start, *ends = points.reshape(3, -1, 3)
    return np.stack(ends) - start


def ground_resolution(raster: Placed) -> Resolution:
    """Return the central pixel's ground size. It is measured, since map units may be feet or degrees."""
    if raster.gcps[0] and raster.transform.is_identity:
        raster = _fitted_to_control_points(raster)
    if not is_on_earth(raster) or raster.transform.is_identity:
        return Resolution()
    try:
        sides = pixel_sides(raster, np.array([raster.width / 2]), np.array([raster.height / 2]))
    except Exception:  # The raster lies outside its reference system. GDAL's errors have no public base.
        return Resolution()
    across, down = np.linalg.norm(sides, axis=2).ravel().tolist()
    if not 0 < across * down < math.inf:
        return Resolution()
    size = math.sqrt(across * down)
    aspect = resolution_factor(across, down)
    return Resolution(float(f"{size:.4g}"), float(f"{aspect:.4g}"))


def metres_per_pixel(raster: Placed) -> float | None:
    """Return the side of a square of the central pixel's area, or None if the raster has no grid on Earth."""
    return None if raster.transform.is_identity else ground_resolution(raster).metres_per_pixel


def _fitted_to_control_points(raster: Placed) -> Grid:
    """The grid that fits a raster's ground control points best. It gives a scale, but no exact positions."""
    points, crs = raster.gcps
    pixels = [(point.col, point.row, 1) for point in points]
    terms, _, rank, _ = np.linalg.lstsq(pixels, [(point.x, point.y) for point in points])
    if rank < 3:
        return NO_GRID
    return Grid(raster.width, raster.height, crs, Affine(*terms.T.ravel()), ([], None))


def _same_crs(grid: Grid, target: Grid) -> bool:
    return not grid.crs or not target.crs or grid.crs == target.crs


def same_grid(grid: Grid, target: Grid) -> bool:
    """Return whether two grids have the same pixels. One without a reference system is in the other's."""
    aligned = (~grid.transform @ target.transform).almost_equals(Affine.identity(), 1e-7)
    return aligned and (grid.width, grid.height) == (target.width, target.height) and _same_crs(grid, target)


def box_in(grid: Placed, target: Placed, box: Box) -> Box | None:
    """Return the part of `grid` that a box of the `target` grid is interpolated from, if there is any."""
    columns, rows = np.meshgrid(*(np.linspace(box[i], box[i] + box[i + 2], 5) for i in (0, 1)))
    xs, ys = target.transform @ (columns.ravel(), rows.ravel())
    if not _same_crs(grid, target):
        try:
            xs, ys = np.array(warp.transform(target.crs, grid.crs, xs, ys))
        except Exception:  # GDAL's errors have no public base.
            return None
    (left, right), (top, bottom) = (
        (max(0, math.floor(at.min()) - 2), min(side, math.ceil(at.max()) + 2))
        for at, side in zip(np.nan_to_num(~grid.transform @ (xs, ys)), (grid.width, grid.height), strict=True)
    )
    return (left, top, right - left, bottom - top) if left < right and top < bottom else None


def warp_box(
    values: np.ndarray, out: np.ndarray, grid: Grid, part: Box, target: Grid, box: Box, **options: Any
) -> None:
    """Reproject `values`, which cover `part` of `grid`, into `out`, which covers `box` of `target`."""

    def transform(of: Grid, covered: Box, array: np.ndarray) -> Affine:
        scale = Affine.scale(covered[2] / array.shape[-1], covered[3] / array.shape[-2])
        return of.transform @ Affine.translation(*covered[:2]) @ scale

    # Where both share a reference system or have none, any one will do.
    source_crs, target_crs = ("EPSG:3857",) * 2 if _same_crs(grid, target) else (grid.crs, target.crs)
    warp.reproject(
        values,
        out,
        src_transform=transform(grid, part, values),
        dst_transform=transform(target, box, out),
        src_crs=source_crs,
        dst_crs=target_crs,
        **options,
    )
