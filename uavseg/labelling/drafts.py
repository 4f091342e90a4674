"""Drafts: a frame's picture with its model-labelled mask, as an annotation tool is to show them."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from uavseg.classes import LabelClass
from uavseg.data.overlap.fingerprints import decode_fingerprints, encode_fingerprint
from uavseg.errors import UserError
from uavseg.imaging.bands import RGB
from uavseg.imaging.decode import require_within_limit
from uavseg.imaging.reader import open_imagery
from uavseg.imaging.resampling import resampling_factors, resize_pixels
from uavseg.imaging.types import Photo
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.scale import ground_factor, scaled_size
from uavseg.labelling.selection import Frame

_JPEG, _PNG = b"\xff\xd8", b"\x89PNG"
_DECODERS_DIFFER = 2.0
"""By how much a GPU's JPEG decoder may differ from a CPU's, on average."""
_FLAT = 1.0
"""The standard deviation of the grey values below which an image shows nothing."""


@dataclass(frozen=True)
class Draft:
    """A frame's picture, as a JPEG or PNG file, and the class ids that the model gave its pixels."""

    frame: Frame
    classes: tuple[LabelClass, ...]
    picture: bytes
    ids: np.ndarray

    @classmethod
    def of(cls, frame: Frame, info: BundleInfo, file: bytes | None, photo: Photo, ids: np.ndarray) -> Self:
        """Make the draft of the `photo` that a model read from `file`.

        Its picture is that file, with its GPS position, if every program reads it as the model did. Otherwise
        it is a PNG, which cannot state a ground resolution and so is resized to the model's.
        """
        if file and _shows(file, frame.name, photo, info):
            return cls(frame, info.classes, file, ids)
        factors = resampling_factors(photo.resolution, info.metres_per_pixel)
        width, height = scaled_size((ids.shape[1], ids.shape[0]), factors)
        require_within_limit(width, height, frame.name)
        ids = cv2.resize(ids, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        return cls(frame, info.classes, encode_rgb_png(resize_pixels(photo.rgb, width, height)), ids)

    @property
    def file_name(self) -> str:
        return self.frame.name + (".png" if self.picture.startswith(_PNG) else ".jpg")


def _shows(file: bytes, name: str, photo: Photo, info: BundleInfo) -> bool:
    """Tools disagree on rotated and 16-bit images, and do not know the settings that a model was given."""
    if not file.startswith((_JPEG, _PNG)):
        return False
    with open_imagery(file, name) as image:
        is_to_scale = image.metres_per_pixel == photo.metres_per_pixel
        if image.orientation != 1 or not (is_to_scale or ground_factor(info, photo.metres_per_pixel) == 1):
            return False
        shown, seen = image.read().pixels, photo.rgb
    if (shown.shape, shown.dtype) != (seen.shape, seen.dtype):
        return False
    return cv2.norm(shown, seen, cv2.NORM_L1) <= _DECODERS_DIFFER * seen.size


def encode_rgb_png(rgb: np.ndarray) -> bytes:
    """Return an RGB picture as a PNG file."""
    return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def describe_picture(rgb: np.ndarray) -> np.void | None:
    """Return the overview by which near-duplicates are known, or None for a picture of one flat colour."""
    step = max(1, min(rgb.shape[:2]) // 1024)
    reduced = np.ascontiguousarray(rgb[::step, ::step])
    if cv2.meanStdDev(cv2.cvtColor(reduced, cv2.COLOR_RGB2GRAY))[1].item() < _FLAT:
        return None
    overview: np.void = decode_fingerprints([encode_fingerprint(reduced)])["overview"][0]
    return overview


def require_rgb(info: BundleInfo) -> None:
    """Refuse to capture for a model whose imagery an annotation tool's export cannot bring back."""
    if info.bands != RGB:
        raise UserError(
            f"Capture keeps 8-bit colour pictures, and the model takes {', '.join(map(str, info.bands))}. "
            "Serve it without capture."
        )
