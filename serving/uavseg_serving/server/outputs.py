"""The forms in which a caller can have a segmentation."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import orjson

from uavseg.classes import LabelClass
from uavseg.errors import UserError, choose
from uavseg.imaging.encode import encode_jpeg, encode_png
from uavseg.imaging.overlay import count_class_pixels, overlay_mask
from uavseg.imaging.types import Photo
from uavseg.inference.rle import run_lengths, run_starts

IMAGE_NAME = "The request's image"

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

    @cached_property
    def class_pixels(self) -> np.ndarray:
        return count_class_pixels(self.ids, self.classes)

    def _picture(self, pixels: Any, media_type: str, encode: Callable[[Any], Any]) -> File | np.ndarray:
        return File(bytes(encode(pixels)), media_type) if isinstance(self.source, bytes) else pixels

    def mask(self) -> File | np.ndarray:
        """A palette PNG of class ids. Transparent pixels get 255, or the highest id that no class has."""
        return self._picture(self.ids, "image/png", lambda ids: encode_png(ids, self.classes))

    def confidence(self) -> File | np.ndarray:
        """A grey PNG of the chosen class's probability, where 255 is 1. It is not calibrated."""
        return self._picture(self.probability, "image/png", lambda grey: cv2.imencode(".png", grey)[1])

    def overlay(self) -> File | np.ndarray:
        """A JPEG of the photo, tinted by class."""
        return self._picture(overlay_mask(self.photo.rgb, self.ids, self.classes), "image/jpeg", encode_jpeg)

    def shares(self) -> list[dict[str, Any]]:
        """Each class's id, name, colour, pixels and share."""
        total = max(1, int(self.class_pixels.sum()))
        return [
            label.model_dump() | {"pixels": pixels, "share": pixels / total}
            for label, pixels in zip(self.classes, self.class_pixels.tolist(), strict=True)
        ]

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
    "overlay": Segmentation.overlay,
    "confidence": Segmentation.confidence,
    "rle": Segmentation.rle,
    "geojson": Segmentation.geojson,
    "shares": Segmentation.shares,
}


def output_names(asked: Sequence[Any]) -> list[str]:
    """Return the checked output names in texts such as `mask,shares`. The default is the mask."""
    if not all(isinstance(text, str) for text in asked):
        raise UserError('Name the outputs in one text, such as "mask,shares".')
    names = list(dict.fromkeys(name.strip() for text in asked for name in text.split(",")))
    for name in names:
        choose("output", name[:40], OUTPUTS)
    return names or ["mask"]
