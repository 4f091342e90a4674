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

from uavseg.classes import IGNORE, LabelClass
from uavseg.errors import UserError, choose
from uavseg.imaging.encode import encode_png
from uavseg.imaging.overlay import overlay
from uavseg.inference.rle import run_lengths, run_starts

IMAGE_NAME = "The request's image"
ROWS_AT_ONCE = 128

Image = bytes | np.ndarray
"""A file, or RGB pixels."""

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["uavseg.inference.polygons"])


@dataclass(frozen=True)
class File:
    content: bytes
    media_type: str


@dataclass(frozen=True)
class Segmentation:
    """Each output is JSON, or a picture: a file if the image came as one, else an array."""

    source: Image
    rgb: np.ndarray
    ids: np.ndarray
    probability: np.ndarray | None
    classes: Sequence[LabelClass]

    def _strips(self) -> list[slice]:
        return [np.s_[top : top + ROWS_AT_ONCE] for top in range(0, len(self.ids), ROWS_AT_ONCE)]

    @cached_property
    def class_pixels(self) -> np.ndarray:
        # OpenCV counts in float32, which is exact for a strip and not for a whole photo.
        strips = [cv2.calcHist([self.ids[rows]], [0], None, [256], [0, 256]) for rows in self._strips()]
        return np.sum(strips, axis=0, dtype=np.int64).ravel()[[label.id for label in self.classes]]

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
        indices, tinted = np.full(256, IGNORE, np.uint8), np.empty_like(self.rgb)
        indices[[label.id for label in self.classes]] = range(len(self.classes))
        for rows in self._strips():
            tinted[rows] = overlay(self.rgb[rows], cv2.LUT(self.ids[rows], indices), self.classes)
        return self._picture(
            tinted,
            "image/jpeg",
            lambda rgb: cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR, rgb))[1],
        )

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
    """Checked names, from texts that each hold one or several with commas. Nothing asked means the mask."""
    if not all(isinstance(text, str) for text in asked):
        raise UserError('Name the outputs in one text, such as "mask,shares".')
    names = list(dict.fromkeys(name.strip() for text in asked for name in text.split(",")))
    for name in names:
        choose("output", name[:40], OUTPUTS)
    return names or ["mask"]
