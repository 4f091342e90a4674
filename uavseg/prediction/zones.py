"""A user's polygons, such as fields or a site's boundary, laid on a raster's grid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import shapely
from rasterio import features

from uavseg.errors import UserError, format_list, unknown_name_error
from uavseg.imaging.grid import Placed
from uavseg.imaging.shapefile import SHAPEFILE_PARTS
from uavseg.imaging.types import Box
from uavseg.imaging.vectors import (
    VECTOR_SUFFIXES,
    VectorLayer,
    in_pixels,
    parts_within,
    read_layers,
    texts,
)
from uavseg.storage.documents import json_digest
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import S3Path, is_s3_uri, storage_path

_POINTS_PER_QUERY = 100_000
_NUDGE = np.array([1e-4, 1.618e-4])


@dataclass(frozen=True)
class Zones:
    """Named polygons on one raster's grid."""

    names: list[str]
    index: shapely.STRtree
    """The spatial index of the polygons, whose coordinates are pixels."""

    @property
    def digest(self) -> str:
        return json_digest([self.names, shapely.to_wkb(self.index.geometries, hex=True).tolist()])

    def rasterize(self, box: Box) -> Iterator[tuple[int, Box, np.ndarray]]:
        """Yield each zone in `box`: its number, its bounds there, and a mask of the pixel centres in it."""
        corners = np.array([box[:2], np.add(box[:2], box[2:])])
        for zone in self.index.query(shapely.box(*corners.ravel())):
            polygon = self.index.geometries[zone]
            bounds = shapely.bounds(polygon)
            start, end = np.clip([np.floor(bounds[:2]), np.ceil(bounds[2:])], *corners).astype(int)
            (left, top), (width, height) = start.tolist(), (end - start).tolist()
            if width and height and (parts := parts_within(polygon, (left, top, width, height))):
                inside = features.rasterize(parts, (height, width), dtype="uint8") > 0
                yield int(zone), (left, top, width, height), inside

    def mask(self, box: Box) -> np.ndarray:
        """Return which pixels of `box` have their centre in any zone."""
        mask = np.zeros((box[3], box[2]), bool)
        for _, (left, top, width, height), inside in self.rasterize(box):
            mask[top - box[1] :, left - box[0] :][:height, :width] |= inside
        return mask

    def columns_in(self, box: Box) -> Box | None:
        """Return `box` narrowed to the columns that zones reach into, or None if there are none."""
        left, top, width, height = box
        area = shapely.box(left, top, left + width, top + height)
        parts = shapely.intersection(self.index.geometries[self.index.query(area)], area)
        if not len(parts := parts[shapely.area(parts) > 0]):
            return None
        first, _, last, _ = shapely.total_bounds(parts)
        return math.floor(first), top, math.ceil(last) - math.floor(first), height

    def count_points(self, points: np.ndarray) -> list[int]:
        """Return how many of these N x 2 points, in pixels, lie in each zone."""
        counts = np.zeros(len(self.names), int)
        for some in np.split(points, range(_POINTS_PER_QUERY, len(points), _POINTS_PER_QUERY)):
            # The nudge gives a point on the border between two zones to one of them.
            _, zones = self.index.query(shapely.points(some + _NUDGE), "intersects")
            counts += np.bincount(zones, minlength=len(counts))
        return counts.tolist()

    def covered_share(self, zone: int, pixels: int) -> float:
        """Return the share of a zone that so many pixels make up."""
        return round(min(1, pixels / max(1, self.index.geometries[zone].area)), 3)


@dataclass(frozen=True)
class ZoneFile:
    """Named polygons in their own reference system."""

    layer: VectorLayer
    names: list[str]

    @classmethod
    def read(cls, location: str, field: str | None) -> Self:
        """Read a file with one layer of polygons, named by the attribute `field`."""
        if Path(location).suffix.lower() not in VECTOR_SUFFIXES:
            raise UserError(f"{location} is no {', '.join(VECTOR_SUFFIXES)}. Export its polygons as one.")
        layers = read_layers(local_copy(location), location)
        if len(layers) != 1:
            raise UserError(f"{location} has {len(layers)} layers with shapes. Export the right one alone.")
        layer = layers[0]
        if not len(layer.shapes):
            raise UserError(f"{location} holds no polygons. Export the layer with its features.")
        if others := layer.ids[~layer.is_polygon].tolist():
            raise UserError(
                f"{location} must hold polygons and nothing else. Correct or remove the features with the "
                f"ids {format_list(others)}."
            )
        fields = {name.casefold(): column for name, column in layer.fields.items()}
        if field and field.casefold() not in fields:
            raise unknown_name_error(f"attribute of {location}", field, layer.fields)
        names = texts(fields.get((field or "name").casefold(), layer.ids))
        return cls(layer, [name or str(number) for name, number in zip(names, layer.ids, strict=True)])

    def lies_on(self, raster: Placed) -> bool:
        """Return whether any polygon covers some of a raster."""
        return bool(self.project_onto(raster).columns_in((0, 0, raster.width, raster.height)))

    def project_onto(self, raster: Placed) -> Zones:
        """Return the zones on a raster's grid."""
        polygons = in_pixels(self.layer.projected(raster.crs.to_wkt()), raster.transform)
        return Zones(self.names, shapely.STRtree(polygons))


def local_copy(location: str) -> Path:
    """Return the local path of a GIS file, with a Shapefile's side files beside it."""
    path = local_path(location)
    if not path.exists():
        raise UserError(f"There is no file {location}. Check the path.")
    if is_s3_uri(location) and path.suffix.lower() == ".shp":
        for name in S3Path(location).sidecars().keys() - {path.name}:
            if Path(name).suffix.lower() in SHAPEFILE_PARTS:
                storage_path(f"{location.rpartition('/')[0]}/{name}").download(path.with_name(name))
    return path
