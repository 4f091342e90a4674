"""A predicted raster, with the imagery that it was made from."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyproj
import shapely
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.classes import IGNORE, LabelClass, indices_by_id, name_key
from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.imaging.grid import metres_per_pixel, pixel_sides, same_grid
from uavseg.imaging.overlay import count_class_pixels
from uavseg.imaging.reader import IMAGE, Imagery, open_imagery
from uavseg.imaging.settings import DEFAULT_SETTINGS
from uavseg.imaging.types import Box
from uavseg.prediction.raster.areas import area_blocks
from uavseg.prediction.raster.cog import read_classes
from uavseg.prediction.raster.provenance import Provenance
from uavseg.reports.viewer import View, make_view
from uavseg.storage.paths import Location, StoragePath, storage_path

logger = logging.getLogger(__name__)

MAP_PIXELS = 9_000_000
PRINTED_SIDE = 1600
NONE_OF_THESE = LabelClass(name="none of these", id=0, colour=(255, 255, 255))
"""The true class of ground that the model has no class for. No mask holds it, so its id means nothing."""


class Tally(NamedTuple):
    """What one pass over a mask finds."""

    blocks: list[Box]
    pixels: np.ndarray
    """A row for each block, and a column for each class."""
    areas: np.ndarray
    """Each class's square metres."""
    checksum: str
    """Of the pixels' values, so it survives a GIS that adds overviews or compresses the file anew."""


@dataclass(frozen=True)
class Mask:
    """An opened mask. It is read in blocks, so its size does not matter."""

    path: StoragePath
    raster: DatasetReader
    classes: tuple[LabelClass, ...]
    metres_per_pixel: float
    provenance: Provenance | None

    @property
    def stem(self) -> str:
        return PurePosixPath(self.path.name).stem

    @property
    def frame(self) -> shapely.Polygon:
        return shapely.box(0, 0, self.raster.width, self.raster.height)

    @property
    def true_classes(self) -> tuple[LabelClass, ...]:
        """What a check point can show: the map's classes, and after them all other ground."""
        if any(name_key(label.name) == NONE_OF_THESE.name for label in self.classes):
            return self.classes
        return (*self.classes, NONE_OF_THESE)

    def latitude_longitude(self, column: float, row: float) -> tuple[float, float]:
        """Return where a point of the mask lies in WGS 84."""
        longitude, latitude = self._to_degrees.transform(*self.raster.transform @ (column, row))
        return latitude, longitude

    @cached_property
    def _to_degrees(self) -> pyproj.Transformer:
        return pyproj.Transformer.from_crs(self.raster.crs.to_wkt(), "EPSG:4326", always_xy=True)

    def beside(self, suffix: str) -> StoragePath:
        """Return the path of another output of the same prediction."""
        return self.path.parent / f"{self.stem}{suffix}"

    def read(self, box: Box) -> np.ndarray:
        """Return the class ids in `box`."""
        with rasters.decoding(str(self.path)):
            return self.raster.read(1, window=Window(*box))

    def indices_at(self, pixels: np.ndarray) -> np.ndarray:
        """Return the class index, or IGNORE, at each column and row."""
        ids = [self.read((column, row, 1, 1)).item() for column, row in pixels.tolist()]
        return indices_by_id(self.classes)[ids]

    @cached_property
    def tally(self) -> Tally:
        blocks, pixels, areas, checksum = [], [], np.zeros(len(self.classes)), 0
        for box, area in area_blocks(self.raster, "Reading the mask"):
            ids = self.read(box)
            blocks.append(box)
            pixels.append(count_class_pixels(ids, self.classes))
            areas += pixels[-1] * area
            checksum = zlib.crc32(ids.data, checksum)
        if not areas.any():
            raise UserError(f"{self.path} holds nothing but no-data. Check the imagery and the boundary.")
        return Tally(blocks, np.array(pixels), areas, f"{checksum:08x}")

    @contextmanager
    def open_imagery(self, image: Location | None) -> Iterator[Imagery | None]:
        """Open `image`, or else the imagery that was predicted. That is None if it is not to be found."""
        made = self.provenance
        locations = {IMAGE: image} if image else made.imagery if made else {}
        files = {role: storage_path(location) for role, location in locations.items()}
        if not image and not (files and all(file.info() for file in files.values())):
            logger.warning(f"The imagery of {self.path} was not found. To see it, give it as --image.")
            yield None
            return
        name = str(next(iter(files.values())))
        settings, bands = (made.reading, made.bands) if made else (DEFAULT_SETTINGS, None)
        with open_imagery(files, name, settings, bands) as imagery:
            if not same_grid(imagery.grid, self.raster):
                raise UserError(
                    f"{name} does not have the pixel grid of {self.path}. Give the imagery that was "
                    "predicted as --image."
                )
            yield imagery

    def view(self, imagery: Imagery | None) -> View:
        """Return the whole site for a page, with square pixels."""
        size = np.array([self.raster.width, self.raster.height])
        sides = np.linalg.norm(pixel_sides(self.raster, *size[:, None] / 2), axis=2).ravel()
        metres = max(*sides, np.sqrt((size * sides).prod() / MAP_PIXELS))
        width, height = np.maximum(1, size * sides / metres).round().astype(int).tolist()
        indices = indices_by_id(self.classes)[self.raster.read(1, out_shape=(height, width))]
        rgb = np.full((height, width, 3), 255, np.uint8)
        if imagery:
            np.copyto(rgb, imagery.read(None, (height, width)).rgb, where=(indices != IGNORE)[..., None])
        return make_view(
            f"Map of {self.stem}.",
            rgb,
            {"Map": indices},
            self.classes,
            metres_per_pixel=metres,
            max_pixels=width * height,
            preview_side=PRINTED_SIDE,
            full_width=self.raster.width,
        )


@contextmanager
def open_mask(location: Location) -> Iterator[Mask]:
    """Open a georeferenced mask that `uavseg predict` wrote."""
    path = storage_path(location)
    with rasters.open_raster(path, str(path)) as raster:
        if not (classes := read_classes(raster)):
            raise UserError(
                f"{path} is not a raster's mask. Give the NAME.tif that `uavseg predict` wrote for an "
                "orthomosaic."
            )
        if not (resolution := metres_per_pixel(raster)):
            raise UserError(
                f"{path} has no grid in a reference system on Earth, and so no areas. Give the orthomosaic "
                "one, and predict again."
            )
        yield Mask(path, raster, classes, resolution, Provenance.read(raster, path.uri))
