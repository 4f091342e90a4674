"""The values that pass between the reader of imagery and its callers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uavseg.imaging.bands import COLOURS, DType, fit_bands, measure_bands, scale_pixels, to_rgb
from uavseg.imaging.camera import Camera
from uavseg.storage.paths import StoragePath

Box = tuple[int, int, int, int]
"""Left, top, width, height."""

Shape = tuple[int, int]
"""Height, width."""

ImageFile = Path | StoragePath | bytes
"""A file on a disk or in S3, or a file's content."""


class Resolution(NamedTuple):
    """The size and shape of a pixel on the ground."""

    metres_per_pixel: float | None = None
    """The side of a square of the pixel's area, if it is known."""
    pixel_aspect: float = 1
    """The pixel's width over its height. In a raster in degrees, it falls with the latitude."""

    @property
    def stretch(self) -> tuple[float, float]:
        """The pixel's width and height, as multiples of `metres_per_pixel`."""
        return self.pixel_aspect**0.5, self.pixel_aspect**-0.5


@dataclass(frozen=True)
class Reduction:
    """How a photo's pixels relate to its image, when each is the mean of a square of the image's."""

    factor: int
    box: Box
    """Where the image lies on the pixels once they are enlarged by `factor`. Squares overhang its edges."""
    read_full: Callable[[], "Photo"]


@dataclass(frozen=True)
class Photo:
    """Upright pixels in memory: a whole image, or a window of one."""

    pixels: np.ndarray
    """Height x width x bands."""
    valid: np.ndarray | None = None
    """Height x width, False where the file holds no data; None when every pixel is valid."""
    metres_per_pixel: float | None = None
    band_names: tuple[str, ...] = COLOURS
    is_scaled: bool = True
    """Whether the values run from 0 to 255, as a network takes them, or are the file's own."""
    has_unmarked_border: bool = False
    """Whether the image has a black or white border that is taken for no-data without the file saying so."""
    camera: Camera = field(default_factory=Camera)
    """What the file's tags say of where the photo was taken."""
    reduction: Reduction | None = None
    """Set if `pixels` are fewer than the image's. All of them are valid then."""
    pixel_aspect: float = 1
    """A pixel's width over its height, on the ground."""

    @property
    def resolution(self) -> Resolution:
        return Resolution(self.metres_per_pixel, self.pixel_aspect)

    @property
    def shape(self) -> Shape:
        """The height and width of the image, and so of its mask."""
        if self.reduction:
            return self.reduction.box[3], self.reduction.box[2]
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def rgb(self) -> np.ndarray:
        """An 8-bit picture at the image's full size. For that, a reduced photo is decoded again."""
        return self.reduction.read_full().rgb if self.reduction else self.preview

    @property
    def preview(self) -> np.ndarray:
        """An 8-bit picture of `pixels`. Values that no model has scaled are stretched to their own range."""
        if self.is_scaled or self.pixels.dtype == np.uint8:
            return to_rgb(self.pixels, self.band_names)
        dtypes: list[DType] = ["float32"] * len(self.band_names)
        bands = fit_bands([measure_bands(self, dtypes)])
        return to_rgb(scale_pixels(self.pixels, dtypes, bands), self.band_names)

    def window(self, box: Box) -> "Photo":
        """Return a view of `box` in `pixels`."""
        left, top, width, height = box
        part = np.s_[top : top + height, left : left + width]
        return replace(self, pixels=self.pixels[part], valid=None if self.valid is None else self.valid[part])
