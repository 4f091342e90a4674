"""One opened file of a scene: its bands' names and values, and where it holds no data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice, product
from typing import Any, Generic, TypeVar

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.bands import DType, are_bytes, take_channels
from uavseg.imaging.camera import Camera
from uavseg.imaging.grid import NO_GRID, Grid
from uavseg.imaging.layers import borders
from uavseg.imaging.layers.naming import ALPHA, name_bands, standard_name
from uavseg.imaging.types import Box, Shape
from uavseg.storage.paths import StoragePath

T = TypeVar("T")

Pixels = tuple[np.ndarray, np.ndarray | None]
"""Height x width x bands, and where they are valid; None if everywhere."""

LOWEST_VALUE = -9999
"""Programs fill gaps with this, or with less, also where they do not tag it as no-data."""
HIGHEST_FLOAT = 1e30
"""Others fill them with the top of the type's range, or for floats with more than this."""
BORDER_OF_A_PHOTO = (0.01, 0.8)
"""Without georeferencing, a black area is a border only if its share of the image lies in this range."""

_SAMPLED_WHOLE_UP_TO = 2**20
_PATCH, _PATCHES_A_SIDE, _PATCHES = 32, 16, 24


class computed_once(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, under which threads would decode in turn."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type) -> T:
        value = vars(instance)[self._method.__name__] = self._method(instance)
        return value


def both_valid(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Return where two validity masks both hold. None stands for everywhere."""
    return first if second is None else second if first is None else first & second


class Layer(ABC):
    """An image file as it is stored, before any turning. Subclasses supply the values."""

    name: str
    size: tuple[int, int]
    tags: Sequence[str]
    descriptions: Sequence[str | None]
    stored_dtype = "uint8"
    nodata: float | None = None
    gains: np.ndarray | None = None
    """Each band's scale and offset, where the file has any."""
    grid: Grid = NO_GRID
    camera = Camera()
    orientation = 1
    files: Sequence[StoragePath] = ()
    is_radiometric = False
    """Whether the picture only illustrates a thermal sensor's values, which the file holds apart."""
    is_lossy = is_paletted = is_decoded_whole = keep_borders = False

    @abstractmethod
    def values(self, channels: Sequence[int], box: Box, shape: Shape | None = None) -> np.ndarray:
        """Return the stored values of `box`, as height x width x channels, thinned out to `shape`."""

    def reduced(self, most: float) -> tuple[np.ndarray, int] | None:
        """Return the means of squares of up to `most` pixels a side, and that side.

        It is None if that saves no work, or if any pixel holds no data.
        """
        return None

    def unit(self, channel: int) -> str:
        """Return the unit that the file states for a band's values, or empty text."""
        return ""

    def mask(self, box: Box, shape: Shape | None) -> np.ndarray | None:
        """Return the validity that the file keeps apart from its bands."""
        return None

    @computed_once
    def band_names(self) -> list[str]:
        """The name of each channel, with `alpha` for transparency."""
        return name_bands(
            self.tags,
            self.camera.bands if len(self.camera.bands) == len(self.tags) else self.descriptions,
            lambda: self.stored_dtype.startswith("uint") or self._holds_bytes,
            lambda: self._sample_values([len(self.tags) - 1]).ravel(),
        )

    def require_processed(self) -> None:
        """Refuse a camera's file whose pixels cannot be taken as they are."""
        if self.is_radiometric:
            raise UserError(
                f"{self.name} is a radiometric thermal JPEG. Its colours stand for other temperatures in "
                "every frame. Convert it to a TIFF of temperatures, for example with the DJI Thermal SDK or "
                "FLIR Thermal Studio. If the camera's palette had a fixed range, a PNG copy will do."
            )
        if len(self.camera.bands) == len(self.tags) == 1 and standard_name(self.camera.bands[0]) != "thermal":
            raise UserError(
                f"{self.name} is the raw {self.camera.bands[0][:32]} frame of a multispectral camera. Its "
                "bands are neither aligned nor equally exposed. Make an orthomosaic of the flight, for "
                "example with OpenDroneMap. If the frames are aligned already, stack them into one file "
                "with `gdal_merge -separate`."
            )

    @computed_once
    def dtype(self) -> DType:
        """The type in which values are given out."""
        if self.gains is None and self.stored_dtype in ("uint8", "uint16"):
            return self.stored_dtype  # type: ignore[return-value]
        return "uint8" if self._holds_bytes else "float32"

    @computed_once
    def _holds_bytes(self) -> bool:
        """Some programs save 8-bit colour as floats."""
        if self.gains is not None or len(self.tags) not in (3, 4) or self.stored_dtype == "int8":
            return False
        values = self._sample_values(range(len(self.tags)))
        values = values[(values > LOWEST_VALUE) & (values != self.nodata)]
        return bool(values.max(initial=0) > 1 and are_bytes(values))

    def _patches(self) -> Iterator[tuple[Box, Shape | None]]:
        width, height = self.size
        if width * height <= _SAMPLED_WHOLE_UP_TO or self.is_decoded_whole:
            yield (0, 0, width, height), (min(height, 256), min(width, 256))
            return
        sides = min(width, _PATCH), min(height, _PATCH)
        starts = (
            np.linspace(0, a - b, _PATCHES_A_SIDE + 2, dtype=int)[1:-1]
            for a, b in zip(self.size, sides, strict=True)
        )
        for left, top in np.random.default_rng(0).permutation(list(product(*starts))).tolist():
            yield (left, top, *sides), None

    def _sample_values(self, channels: Sequence[int]) -> np.ndarray:
        patches = (self.values(channels, *patch).reshape(-1, len(channels)) for patch in self._patches())
        return _first_with_data((patch[(patch > 0).any(axis=1)] for patch in patches), len(channels))

    def sample(self, channels: Sequence[int]) -> np.ndarray:
        """Return pixels x channels of valid values from all over the image. They are the same every time."""
        patches = (self.read(channels, *patch) for patch in self._patches())
        return _first_with_data(
            (p.reshape(-1, len(channels)) if v is None else p[v] for p, v in patches), len(channels)
        )

    def read(self, channels: Sequence[int], box: Box, shape: Shape | None = None) -> Pixels:
        """Return these channels of `box` in `dtype`, and their validity."""
        border, (left, top, width, height) = self._border, box
        if border and border.lossy and not shape:
            first = max(0, left - borders.MARGIN), max(0, top - borders.MARGIN)
            end = (
                min(self.size[0], left + width + borders.MARGIN),
                min(self.size[1], top + height + borders.MARGIN),
            )
            box = (*first, end[0] - first[0], end[1] - first[1])
        # Pure red has nodata's 0 in two bands and is still data, so a pixel is judged by several bands.
        judged = self._judged_channels if self._gaps_are_in_values else []
        loaded = list(dict.fromkeys([*channels, *judged]))
        values, valid = self.values(loaded, box, shape), self.stated_validity(box, shape)
        if judged:
            planes = np.moveaxis(values, 2, 0)
            valid = both_valid(valid, self._has_value(planes))
            if (
                border
                and (covered := border.covers([planes[loaded.index(at)] for at in judged], box)) is not None
            ):
                valid = both_valid(valid, ~covered)
        values = self._convert(take_channels(values, [loaded.index(at) for at in channels]), channels)
        if not shape:
            inner = np.s_[top - box[1] :, left - box[0] :]
            values, valid = (
                values[inner][:height, :width],
                None if valid is None else valid[inner][:height, :width],
            )
        return values, None if valid is None or valid.all() else valid

    def valid(self, channels: Sequence[int], box: Box) -> np.ndarray | None:
        """Return the validity of `read`, without the values where it does not need them."""
        return self.read(channels, box)[1] if self._gaps_are_in_values else self.stated_validity(box, None)

    def stated_validity(self, box: Box, shape: Shape | None) -> np.ndarray | None:
        """Return the validity by the alpha band and the mask."""
        valid = self.mask(box, shape)
        if ALPHA in self.band_names:
            alpha = self.values([self.band_names.index(ALPHA)], box, shape)[..., 0]
            valid = both_valid(valid, alpha > borders.NOISE * self.is_lossy)
        return valid

    @property
    def has_unmarked_border(self) -> bool:
        """Whether a border was found by its colour alone."""
        return self._border is not None and self._border.value != self.nodata

    @property
    def _gaps_are_in_values(self) -> bool:
        return self.nodata is not None or not self.stored_dtype.startswith("uint") or bool(self._border)

    @property
    def _judged_channels(self) -> list[int]:
        return [at for at, name in enumerate(self.band_names) if name != ALPHA][:4]

    def _has_value(self, planes: np.ndarray) -> np.ndarray | None:
        unsigned, valid = self.stored_dtype.startswith("uint"), None
        if not unsigned:
            top = np.iinfo(planes.dtype).max if planes.dtype.kind == "i" else HIGHEST_FLOAT
            valid = reduce(np.logical_and, ((plane > LOWEST_VALUE) & (plane < top) for plane in planes))
        if self.nodata is not None:
            # A value that a sensor can give marks a gap only if all bands have it.
            combine = np.logical_or if unsigned or self.nodata in (0, 255) else np.logical_and
            valid = both_valid(valid, reduce(combine, (plane != self.nodata for plane in planes)))
        return valid

    def _convert(self, values: np.ndarray, channels: Sequence[int]) -> np.ndarray:
        if values.dtype == self.dtype and self.gains is None:
            return values
        if self.dtype == "uint8":
            return np.fmin(np.fmax(values, 0), 255).astype(np.uint8)
        with np.errstate(over="ignore", invalid="ignore"):  # Nodata is often the lowest float there is.
            if self.gains is not None:
                values = values * self.gains[0, list(channels)] + self.gains[1, list(channels)]
            return values.astype(np.float32)

    @property
    def _may_have_border(self) -> bool:
        if self.keep_borders:
            return False
        # A camera's frame has no border, and its sky may well be pure white.
        is_export = len(self._judged_channels) >= 3 and not self.camera.make and not self.is_paletted
        return self.grid.is_georeferenced or is_export

    @computed_once
    def _border(self) -> borders.Border | None:
        white = {"uint8": [255], "uint16": [65535]}.get(self.dtype, [])
        if self.is_lossy and self.nodata in (0, *white):
            return borders.Border(int(self.nodata or 0), True, self.size, np.ones((1, 1), bool))
        if self.dtype == "float32" and self.nodata is not None:  # Its zeros are measurements.
            return None
        if not self._may_have_border:
            return None
        is_map = self.grid.is_georeferenced
        return borders.find_border(
            partial(self._planes, self._judged_channels),
            self.size,
            [0, *white] if is_map else [0],
            self.is_lossy,
            (0, 1) if is_map else BORDER_OF_A_PHOTO,
        )

    def _planes(
        self, channels: Sequence[int], box: Box, shape: Shape | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        planes = np.moveaxis(self.values(channels, box, shape), 2, 0)
        return planes, both_valid(self.stated_validity(box, shape), self._has_value(planes))


def _first_with_data(patches: Iterator[np.ndarray], channels: int) -> np.ndarray:
    return np.concatenate(list(islice(filter(len, patches), _PATCHES)) or [np.empty((0, channels))])
