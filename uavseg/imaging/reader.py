"""The one reader of imagery, behind ingest, prediction and REST.

`open_imagery` settles a file's bands, validity, value range and place once. `Imagery.read` then gives any
window of it.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging import decode
from uavseg.imaging.bands import (
    COLOURS,
    GREY,
    HEIGHT,
    RGB,
    Band,
    DType,
    find_channels,
    require_known_order,
    take_channels,
)
from uavseg.imaging.grid import Grid, ground_resolution
from uavseg.imaging.layers import height
from uavseg.imaging.layers.files import open_layer
from uavseg.imaging.layers.layer import Layer, Pixels, both_valid, computed_once
from uavseg.imaging.layers.naming import (
    ALPHA,
    CHM,
    DSM,
    DTM,
    SKIP,
    apply_names,
    model_name,
    standard_order,
)
from uavseg.imaging.layers.warped import needs_warping, read_warped
from uavseg.imaging.model_input import fit_to_model, scale_and_blank
from uavseg.imaging.settings import DEFAULT_SETTINGS, ReadSettings
from uavseg.imaging.types import Box, ImageFile, Photo, Reduction, Resolution, Shape
from uavseg.retry import UnavailableError

IMAGE = "image"
"""The role of a scene's file that holds several bands."""

MAX_BYTES = 16 * decode.MAX_PIXELS
"""Of the pixels of an image that is read whole."""


class _Channel(NamedTuple):
    """Where a band comes from. `kind` is its name there, which tells a DSM from a canopy height model."""

    role: str
    number: int
    kind: str


class Imagery:
    """An opened image, or a scene of several files on the grid of the first. Any thread may read it."""

    def __init__(
        self,
        layer_of: Callable[[str], Layer],
        roles: Sequence[str],
        name: str,
        settings: ReadSettings,
        bands: Sequence[Band] | Sequence[str] | None,
    ) -> None:
        self.name, self._lock = name, threading.RLock()
        roles = sorted(standard_order(roles), key=lambda role: (role != IMAGE, role in (DSM, CHM, DTM)))
        self._main = main = layer_of(roles[0])
        self.orientation, self.camera = main.orientation, main.camera
        self.width, self.height = main.size[::-1] if self.orientation >= 5 else main.size
        self.grid: Grid = replace(main.grid, width=self.width, height=self.height)
        self.crs, self.transform, self.gcps = self.grid.crs, self.grid.transform, self.grid.gcps
        self.is_georeferenced = self.grid.is_georeferenced
        measured, self.pixel_aspect = ground_resolution(self.grid)
        self.metres_per_pixel = measured or settings.metres_per_pixel or self.camera.metres_per_pixel
        self.resolution = Resolution(self.metres_per_pixel, self.pixel_aspect)

        wanted = [band if isinstance(band, str) else band.name for band in bands or ()]
        offered = _offered_channels(main, roles, name, settings.bands, HEIGHT in wanted)
        self.band_names = tuple(wanted) or standard_order(list(offered))
        found = find_channels(list(offered), self.band_names, name)
        self._channels = channels = [
            # A single band without a name is a surface model to a model of heights.
            channel._replace(kind=DSM) if band == HEIGHT and channel.kind == GREY else channel
            for band, channel in zip(
                self.band_names, (list(offered.values())[at] for at in found), strict=True
            )
        ]
        main.keep_borders |= all(channel.kind in (DSM, CHM) for channel in channels)
        self.is_paletted = main.is_paletted
        self.is_grey = self.band_names == COLOURS and (len(set(found)) == 1 or main.is_paletted)
        needed = [channel.role for channel in channels]
        needed += [DTM] * (DTM in roles and DSM in (channel.kind for channel in channels))
        self._layers = {role: layer_of(role) for role in needed}
        self._warped = {role for role, layer in self._layers.items() if needs_warping(layer, main)}
        self.files = list(
            dict.fromkeys(file for each in (main, *self._layers.values()) for file in each.files)
        )
        self.dtypes: tuple[DType, ...] = tuple(
            "float32" if channel.kind in (DSM, CHM) else self._layers[channel.role].dtype
            for channel in channels
        )
        self._terrain = _Channel(DTM, 0, DTM) if DTM in self._layers else None
        self._metres_per_unit = {
            channel: self._height_unit(channel)
            for channel in (*channels, self._terrain)
            if channel and channel.kind in (DSM, CHM, DTM)
        }
        self._bands = None
        if of_model := tuple(band for band in bands or () if isinstance(band, Band)):
            require_known_order(list(offered), wanted, name)
            self._bands = fit_to_model(of_model, self.dtypes, self._sample, name, settings.white_level)

    def read(self, box: Box | None = None, out_shape: Shape | None = None) -> Photo:
        """Return `box` or the whole image, upright, and thinned out to `out_shape` if that is given.

        No-data is 0, or NaN among a file's own floats.
        """
        box = box or (0, 0, self.width, self.height)
        if self.orientation == 1:
            return self._read_stored(box, out_shape)
        photo = self._upright.window(box)
        if out_shape is None:
            return photo
        part = np.ix_(
            *(np.linspace(0, a - 1, b, dtype=int) for a, b in zip(box[:1:-1], out_shape, strict=True))
        )
        return replace(
            photo, pixels=photo.pixels[part], valid=None if photo.valid is None else photo.valid[part]
        )

    def read_reduced(self, scale: float, read_full: Callable[[], Photo]) -> Photo | None:
        """Return the whole image with fewer pixels, but at least `scale` of its size, if that is cheaper."""
        if list(self._layers.values()) != [self._main] or HEIGHT in self.band_names:
            return None
        reduced = self._main.reduced(1 / scale)
        if reduced is None:
            return None
        stored, factor = reduced
        pixels = take_channels(stored, [channel.number for channel in self._channels])
        pixels, _ = scale_and_blank(pixels, None, self.dtypes, self._bands)
        # The last squares overhang, and turning the image can make them the first.
        left = -self.width % factor if self.orientation in decode.MIRRORED_ACROSS else 0
        top = -self.height % factor if self.orientation in decode.MIRRORED_DOWN else 0
        return Photo(
            decode.turn_upright(pixels, self.orientation),
            metres_per_pixel=self.metres_per_pixel,
            pixel_aspect=self.pixel_aspect,
            band_names=self.band_names,
            is_scaled=self._bands is not None,
            camera=self.camera,
            reduction=Reduction(factor, (left, top, self.width, self.height), read_full),
        )

    def valid(self, box: Box) -> np.ndarray | None:
        """Return `read(box).valid`, without reading the values where it does not depend on them."""
        if list(self._layers.values()) != [self._main] or self.orientation != 1:
            return self.read(box).valid
        with self._lock:
            valid = self._main.valid([channel.number for channel in self._channels], box)
        return None if valid is None or valid.all() else valid

    @property
    def has_unmarked_border(self) -> bool:
        """Whether a black or white border is taken for no-data without the file saying so."""
        with self._lock:
            return any(self._layers[channel.role].has_unmarked_border for channel in self._channels)

    def check_terrain(self) -> None:
        """Refuse a terrain model with another vertical datum than its surface model. Reading does so too."""
        with self._lock:
            if self._datum_fault:
                raise UserError(self._datum_fault)

    def require_within_limit(self) -> None:
        """Refuse an image that is too large to be read whole."""
        decode.require_within_limit(self.width, self.height, self.name)
        pixel_bytes = len(self.dtypes) * (1 if set(self.dtypes) == {"uint8"} else 4)
        if self.width * self.height * pixel_bytes > MAX_BYTES:
            raise decode.TooLargeError(
                f"{self.name} has too many pixels for its {len(self.dtypes)} bands to be read whole. "
                "Cut it into smaller parts, or give it as a GeoTIFF to `uavseg predict` or the `batch` "
                "pipeline."
            )

    @computed_once
    def _upright(self) -> Photo:
        self.require_within_limit()
        photo = self._read_stored((0, 0, *self._main.size), None)
        valid = None if photo.valid is None else decode.turn_upright(photo.valid, self.orientation)
        return replace(photo, pixels=decode.turn_upright(photo.pixels, self.orientation), valid=valid)

    def _read_stored(self, box: Box, shape: Shape | None) -> Photo:
        parts, order, valid = [], list[_Channel](), None
        for role in dict.fromkeys(channel.role for channel in self._channels):
            channels = list(dict.fromkeys(channel for channel in self._channels if channel.role == role))
            values, known = self._read_layer(role, [channel.number for channel in channels], box, shape)
            for at, channel in enumerate(channels):
                if channel.kind in (DSM, CHM):
                    values = values.astype(np.float32)
                    values[..., at] *= self._metres_per_unit[channel]
                if channel.kind == DSM:
                    ground, has_ground = self._read_ground(box, shape)
                    values[..., at] -= ground
                    known = both_valid(known, has_ground)
            parts.append(values)
            order += channels
            valid = both_valid(valid, known)
        pixels = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        pixels = take_channels(pixels, [order.index(channel) for channel in self._channels])
        photo = scale_and_blank(pixels, valid, self.dtypes, self._bands)
        return Photo(
            *photo,
            metres_per_pixel=self.metres_per_pixel,
            pixel_aspect=self.pixel_aspect,
            band_names=self.band_names,
            is_scaled=self._bands is not None,
            has_unmarked_border=self.has_unmarked_border,
            camera=self.camera,
        )

    def _read_layer(self, role: str, channels: Sequence[int], box: Box, shape: Shape | None) -> Pixels:
        with self._lock:
            if role in self._warped:
                return read_warped(self._layers[role], channels, self._main.grid, box, shape)
            return self._layers[role].read(channels, box, shape)

    def _height_unit(self, channel: _Channel) -> float:
        layer = self._layers[channel.role]
        return height.metres_per_unit(layer.unit(channel.number), layer.grid.crs or self.crs)

    def _read_metres(self, channel: _Channel, box: Box, shape: Shape | None) -> np.ndarray:
        """One band of heights, with NaN for no-data."""
        return self._in_metres(channel, self._read_layer(channel.role, [channel.number], box, shape))

    def _in_metres(self, channel: _Channel, pixels: Pixels) -> np.ndarray:
        values, valid = pixels
        metres = values[..., 0].astype(np.float32) * self._metres_per_unit[channel]
        return metres if valid is None else np.where(valid, metres, np.nan)

    def _read_ground(self, box: Box, shape: Shape | None) -> Pixels:
        if self._terrain:
            self.check_terrain()
            terrain = self._read_metres(self._terrain, box, shape)
            return terrain, np.isfinite(terrain)
        ground, (left, top, *size) = self._ground
        within = box[0] - left, box[1] - top, box[2], box[3]
        return height.ground_under(ground, size, within, shape or (box[3], box[2])), None

    @property
    def _surface(self) -> _Channel:
        return next(channel for channel in self._channels if channel.kind == DSM)

    def _overview(self, *channels: _Channel) -> height.Overview:
        # A chip may show nothing but roof, while its site's surface model shows the ground around it.
        with_margin = all(channel.role in self._warped for channel in channels)
        return height.plan_overview(self._main.size, self.resolution, with_margin)

    @computed_once
    def _ground(self) -> tuple[np.ndarray, Box]:
        """An overview of the ground, and the box that it covers."""
        box, shape, cell = self._overview(self._surface)
        return height.estimate_ground(self._read_metres(self._surface, box, shape), cell), box

    @computed_once
    def _datum_fault(self) -> str | None:
        if not self._terrain:
            return None
        box, shape, _ = self._overview(self._surface, self._terrain)
        heights = self._read_metres(self._surface, box, shape) - self._read_metres(self._terrain, box, shape)
        models = self._layers[self._surface.role], self._layers[DTM]
        fault = height.datum_fault(*models, heights)
        if fault and {self._surface.role, DTM} <= self._warped:
            # A chip may lie deep in a wood or a pit, while its site shows bare ground elsewhere.
            return height.datum_fault(*models, self._site_heights(self._surface, self._terrain))
        return fault

    def _site_heights(self, surface: _Channel, terrain: _Channel) -> np.ndarray:
        """An overview of the whole surface model, in metres above the terrain model."""
        site = self._layers[surface.role].grid
        box = 0, 0, site.width, site.height
        shape = min(site.height, height.SITE_CELLS), min(site.width, height.SITE_CELLS)
        top = self._layers[surface.role].read([surface.number], box, shape)
        ground = read_warped(self._layers[terrain.role], [terrain.number], site, box, shape)
        return self._in_metres(surface, top) - self._in_metres(terrain, ground)

    def _sample(self, at: int) -> np.ndarray:
        role, number, _ = self._channels[at]
        return self._layers[role].sample([number]).ravel()


def _offered_channels(
    main: Layer, roles: Sequence[str], name: str, given: Sequence[str], wants_height: bool
) -> dict[str, _Channel]:
    """A scene's bands by name. Its further files are not opened for this."""
    others = {
        model_name(role): _Channel(role, 0, role) for role in sorted(roles[1:], key=CHM.__eq__) if role != DTM
    }
    if not wants_height and HEIGHT not in map(model_name, given):
        others.pop(HEIGHT, None)
    for_main = [DSM if band == HEIGHT else band for band in given if model_name(band) not in others]
    main.band_names = apply_names(main.band_names, for_main if roles[0] == IMAGE else roles[:1])
    own = [
        _Channel(roles[0], at, kind) for at, kind in enumerate(main.band_names) if kind not in (ALPHA, SKIP)
    ]
    offered = {model_name(channel.kind): channel for channel in own}
    offered |= {band: channel for band, channel in others.items() if band not in offered}
    if not (kept := [model_name(band) for band in given if band not in (ALPHA, SKIP)]):
        return offered
    kept += [HEIGHT] * (HEIGHT in others and HEIGHT not in kept)
    channels = list(offered.values())
    return {
        band: channels[at] for band, at in zip(kept, find_channels(list(offered), kept, name), strict=True)
    }


@contextmanager
def open_imagery(
    source: ImageFile | Mapping[str, ImageFile],
    name: str,
    settings: ReadSettings = DEFAULT_SETTINGS,
    bands: Sequence[Band] | Sequence[str] | None = None,
    gpu_decoder: decode.JpegDecoder | None = None,
) -> Iterator[Imagery]:
    """Open a file, or a scene's files by role. `name` is what errors call it.

    With a model's `bands`, those are picked by name and scaled to its range. With plain names, or with None
    for all spectral bands, the values are the file's own.
    """
    files = source if isinstance(source, Mapping) else {IMAGE: source}
    with ExitStack() as stack:

        @cache
        def layer_of(role: str) -> Layer:
            file = files[role]
            own_name = name if role == IMAGE or isinstance(file, bytes) else f"{file.name} (of {name})"
            layer = stack.enter_context(open_layer(file, own_name, gpu_decoder))
            layer.require_processed()
            if role != IMAGE and sum(band != ALPHA for band in layer.band_names) != 1:
                raise UserError(f"{own_name} stands for the {role} band, and has several. Export that one.")
            # A height of 0 is the ground, and water can be as dark in the infrared.
            layer.keep_borders = settings.keep_borders or (role not in (IMAGE, *COLOURS) and len(files) > 1)
            return layer

        yield Imagery(layer_of, list(files), name, settings, bands)


def read_photo(
    source: ImageFile | Mapping[str, ImageFile],
    name: str,
    settings: ReadSettings = DEFAULT_SETTINGS,
    bands: Sequence[Band] | Sequence[str] | None = RGB,
    gpu_decoder: decode.JpegDecoder | None = None,
    scale_at: Callable[[Resolution], float] | None = None,
) -> Photo:
    """Read a whole image. The first arguments are those of `open_imagery`.

    `scale_at` gives, for the image's resolution, the share of its size that the caller needs. The photo
    may then be reduced.
    """
    with open_imagery(source, name, settings, bands, gpu_decoder) as image:
        image.require_within_limit()
        scale = scale_at(image.resolution) if scale_at else 1
        read_full = partial(read_photo, source, name, settings, bands, gpu_decoder)
        return image.read_reduced(scale, read_full) or image.read()


def has_one_band(source: ImageFile, name: str) -> bool:
    """Return whether a file is readable and has one band besides transparency."""
    try:
        with open_layer(source, name) as layer:
            return len(layer.tags) <= 2 and sum(band != ALPHA for band in layer.band_names) == 1
    except UnavailableError:
        raise
    except UserError:  # Reading it will name the fault.
        return False
