"""The forms in which a caller can have a segmentation."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import cv2
import numpy as np
import orjson

from uavseg.classes import LabelClass, indices_by_id
from uavseg.errors import UserError, choose
from uavseg.imaging.encode import encode_jpeg, encode_png
from uavseg.imaging.grid import NO_GRID, Grid
from uavseg.imaging.layers.files import open_layer
from uavseg.imaging.overlay import count_class_pixels, overlay_mask
from uavseg.imaging.types import Photo
from uavseg.inference.rle import run_lengths, run_starts
from uavseg.inference.unfamiliar import Unfamiliarity
from uavseg.prediction.raster import cog
from uavseg.reports.viewer import make_view

IMAGE_NAME = "The upload"

Image = bytes | np.ndarray
"""A file, or an array of height x width x bands."""

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["uavseg.inference.polygons"])


@dataclass(frozen=True)
class File:
    """An encoded picture."""

    content: bytes
    media_type: str


@dataclass(frozen=True)
class Segmentation:
    """One image's result. Each output is JSON or a picture: a file if the image was one, else an array."""

    source: Image
    photo: Photo
    ids: np.ndarray
    probability: np.ndarray | None
    classes: Sequence[LabelClass]
    judged: Unfamiliarity | None = None

    @cached_property
    def class_pixels(self) -> np.ndarray:
        return count_class_pixels(self.ids, self.classes)

    def _picture(self, pixels: Any, media_type: str, encode: Callable[[Any], Any]) -> File | np.ndarray:
        return File(bytes(encode(pixels)), media_type) if isinstance(self.source, bytes) else pixels

    @cached_property
    def _grid(self) -> Grid:
        if not isinstance(self.source, bytes):
            return NO_GRID
        with open_layer(self.source, IMAGE_NAME) as layer:
            return layer.grid

    def _geotiff(self, values: np.ndarray, classes: Sequence[LabelClass] | None) -> File:
        whole = 0, 0, self._grid.width, self._grid.height
        with TemporaryDirectory() as folder:
            cog.write(path := Path(folder, "result.tif"), self._grid, [(whole, values)], 1, classes)
            return File(path.read_bytes(), "image/tiff")

    def mask(self) -> File | np.ndarray:
        """Class ids with a palette, as a GeoTIFF for a GeoTIFF and otherwise as a PNG. Pixels without data
        get 255, or the highest id that no class has."""
        return self._geotiff(self.ids, self.classes) if self._grid.is_georeferenced else self.png()

    def png(self) -> File | np.ndarray:
        """The mask as a palette PNG, even for a GeoTIFF."""
        return self._picture(self.ids, "image/png", lambda ids: encode_png(ids, self.classes))

    def confidence(self) -> File | np.ndarray:
        """The chosen class's probability in the mask's format, where 255 is 1. It is not calibrated."""
        if self._grid.is_georeferenced:
            return self._geotiff(cast(np.ndarray, self.probability), None)
        return self._picture(self.probability, "image/png", lambda grey: cv2.imencode(".png", grey)[1])

    def overlay(self) -> File | np.ndarray:
        """A JPEG of the photo, tinted by class, with a legend."""
        return self._picture(overlay_mask(self.photo.rgb, self.ids, self.classes), "image/jpeg", encode_jpeg)

    def view(self) -> dict[str, Any]:
        """The upright picture and its classes, as the web page draws them. The form may change."""
        return make_view(
            IMAGE_NAME,
            self.photo.rgb,
            {"Class": cv2.LUT(self.ids, indices_by_id(self.classes))},
            self.classes,
            metres_per_pixel=self.photo.metres_per_pixel,
            max_pixels=self.ids.size,
            preview_side=0,
        ).model_dump()

    def shares(self) -> list[dict[str, Any]]:
        """Each class's id, name, colour, pixels and share."""
        total = max(1, int(self.class_pixels.sum()))
        return [
            label.model_dump() | {"pixels": pixels, "share": pixels / total}
            for label, pixels in zip(self.classes, self.class_pixels.tolist(), strict=True)
        ]

    def verdict(self) -> dict[str, Any] | None:
        """The image's `unfamiliar`, `unfamiliarity` and unfamiliar `share`, or null if it was not judged."""
        if not (judged := self.judged):
            return None
        return {
            "unfamiliar": judged.unfamiliar,
            "unfamiliarity": judged.score,
            "share": judged.share,
        }

    def rle(self) -> list[dict[str, Any]]:
        """COCO's uncompressed run lengths, for each class that occurs."""
        return run_lengths(self.ids, self.classes)

    def geojson(self) -> dict[str, Any]:
        """A polygon for each region: in longitude and latitude for a GeoTIFF, else in pixels."""
        from uavseg.inference import polygons

        run_starts(self.ids)  # Refuses a mask that is mostly noise, before GDAL fills the memory with it.
        place = polygons.place_of(self.source, IMAGE_NAME) if isinstance(self.source, bytes) else None
        # GDAL traces without releasing the interpreter lock, which in this process would stall the probes.
        with ProcessPoolExecutor(1, _processes) as tracer:
            features = tracer.submit(polygons.features_json, self.ids, self.classes, place).result()
        units = "degrees" if place else "pixels"
        return {"type": "FeatureCollection", "units": units, "features": orjson.Fragment(features)}


OUTPUTS: dict[str, Callable[[Segmentation], Any]] = {
    "mask": Segmentation.mask,
    "png": Segmentation.png,
    "overlay": Segmentation.overlay,
    "view": Segmentation.view,
    "confidence": Segmentation.confidence,
    "rle": Segmentation.rle,
    "geojson": Segmentation.geojson,
    "shares": Segmentation.shares,
    "verdict": Segmentation.verdict,
}


def output_names(asked: Sequence[Any]) -> list[str]:
    """Return the checked output names in texts such as `mask,shares`. The default is the mask."""
    if not all(isinstance(text, str) for text in asked):
        raise UserError('Name the outputs in one string, such as "mask,shares".')
    names = list(dict.fromkeys(name.strip() for text in asked for name in text.split(",")))
    for name in names:
        choose("output", name[:40], OUTPUTS)
    return names or ["mask"]
