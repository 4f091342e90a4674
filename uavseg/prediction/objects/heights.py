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
from uavseg.imaging.reader import Imagery, open_imagery
from uavseg.imaging.scenes import HEIGHT_ROLES
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.settings import PredictSettings
from uavseg.storage.paths import storage_path

TOP_PERCENTILE = 95
"""The highest values of a photogrammetric surface are often spikes."""
SAMPLES_A_SIDE = 64


@dataclass(frozen=True)
class Heights:
    """Heights above the ground on a raster's grid."""

    above_ground: Imagery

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
        return round(max(0, float(np.nanpercentile(inside, TOP_PERCENTILE))), 2)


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
        above_ground.check_terrain()
        yield Heights(above_ground)
