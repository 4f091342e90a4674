"""Each object's height above the ground, from a surface model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import shapely

from uavseg.errors import UserError
from uavseg.imaging.bands import HEIGHT
from uavseg.imaging.layers.naming import DSM, DTM
from uavseg.imaging.rasters import open_raster
from uavseg.imaging.reader import Imagery, open_imagery
from uavseg.imaging.scenes import HEIGHT_ROLES
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.settings import PredictSettings
from uavseg.storage.paths import StoragePath, storage_path

TOP_PERCENTILE = 95
"""The highest values of a photogrammetric surface are often spikes."""
SAMPLES_A_SIDE = 64


@dataclass(frozen=True)
class Heights:
    """Heights above the ground on a raster's grid."""

    above_ground: Imagery
    metres_per_unit: float

    def of(self, outline: shapely.Geometry) -> float:
        """Return the metres from the ground to an object's top, or NaN if most of it has no height."""
        left, top, right, bottom = map(int, outline.bounds)
        shape = min(bottom - top, SAMPLES_A_SIDE), min(right - left, SAMPLES_A_SIDE)
        values = self.above_ground.read((left, top, right - left, bottom - top), shape).pixels[..., 0]
        rows, columns = (
            np.linspace(start, end, 2 * count + 1)[1::2]
            for start, end, count in ((top, bottom, shape[0]), (left, right, shape[1]))
        )
        inside = values[shapely.intersects_xy(outline, columns, rows[:, None])]
        if 2 * np.isnan(inside).sum() >= len(inside):
            return math.nan
        return round(max(0, float(np.nanpercentile(inside, TOP_PERCENTILE))) * self.metres_per_unit, 2)


@contextmanager
def open_heights(job: PredictJob, settings: PredictSettings) -> Iterator[Heights | None]:
    """Open the settings' surface model, if there is one, refusing one that does not lie on the raster."""
    if not settings.dsm:
        yield None
        return
    models = {role: storage_path(file) for role, file in ((DSM, settings.dsm), (DTM, settings.dtm)) if file}
    if missing := [path for path in models.values() if not path.info()]:
        raise UserError(f"There is no file {missing[0]}. Check the path.")
    imagery = {role: path for role, path in job.source.paths.items() if role not in HEIGHT_ROLES}
    with open_imagery(imagery | models, job.source.location, settings, [HEIGHT]) as above_ground:
        yield Heights(above_ground, _metres_per_unit(models[DSM]))


def _metres_per_unit(dsm: StoragePath) -> float:
    """A surface model that names no unit has that of its reference system, which in the US is often feet."""
    with open_raster(dsm, str(dsm)) as raster:
        if unit := (raster.units[0] or "").casefold():
            return 0.3048 if any(word in unit for word in ("ft", "foot", "feet")) else 1
        return raster.crs.linear_units_factor[1] if raster.crs and raster.crs.is_projected else 1
