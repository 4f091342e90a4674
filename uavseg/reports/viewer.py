"""Pictures and their classes, packed for the zooming viewer in `assets/viewer.js`."""

import base64
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass
from uavseg.imaging.overlay import THUMBNAIL_SIDE, overlay, thumbnail
from uavseg.imaging.types import Box
from uavseg.reports.html import data_uri
from uavseg.storage.documents import Record

MAX_PIXELS = 2_500_000
"""What a report holds of one image, which comes to about 1 MB of the page."""
DETAIL_SIDE = 1024


class Mark(NamedTuple):
    """Something drawn on a picture, in its pixels. One point is drawn as a ring, and more as an outline."""

    points: Sequence[tuple[float, float]]
    shaded: bool = False


class Label(NamedTuple):
    """A text that names a point of a picture, in its pixels."""

    text: str
    anchor: tuple[float, float]
    centre: tuple[float, float]
    """Where it is printed. A leader line joins that to the anchor, if they differ."""
    size: tuple[float, float]


class View(Record):
    """One picture, with maps of classes to draw over it."""

    name: str
    note: str = ""
    width: int
    height: int
    image: str
    """A data URI."""
    layers: tuple[tuple[str, str], ...] = ()
    """Each map's name and class indices, deflated and in base64."""
    marks: tuple[Mark, ...] = ()
    labels: tuple[Label, ...] = ()
    metres_per_pixel: float | None = None
    preview: str = ""
    """A data URI of the picture tinted by its last layer: the thumbnail, and what is printed."""

    @property
    def scale_bar(self) -> tuple[float, float]:
        """A round length in metres, and its share of the picture's width."""
        across = self.width * (self.metres_per_pixel or 1)
        power = 10 ** math.floor(math.log10(across / 4))
        metres = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= across / 4)
        return metres, metres / across


def _pack_layer(indices: np.ndarray) -> str:
    """Return a map of class indices for `View.layers`. A browser may alter the values of a PNG."""
    stream = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(stream.compress(np.ascontiguousarray(indices).data) + stream.flush()).decode()


def make_view(
    name: str,
    rgb: np.ndarray,
    layers: Mapping[str, np.ndarray],
    classes: Sequence[LabelClass],
    *,
    metres_per_pixel: float | None = None,
    marks: Sequence[Mark] = (),
    max_pixels: int = MAX_PIXELS,
    preview_side: int = THUMBNAIL_SIDE,
    full_width: int | None = None,
) -> View:
    """Pack a picture and its maps of class indices, reduced to `max_pixels` if they hold more.

    `full_width` is the width of the original, if the caller has read it at a lower resolution.
    """
    height, width = rgb.shape[:2]
    side = int(max(height, width) * math.sqrt(max_pixels / (height * width)))
    rgb, maps = thumbnail(rgb, side), {key: thumbnail(indices, side) for key, indices in layers.items()}
    shrink, shown = rgb.shape[1] / width, rgb.shape[1] / (full_width or width)
    preview = thumbnail(rgb, preview_side)
    if maps and preview_side:
        preview = overlay(preview, thumbnail([*maps.values()][-1], preview_side), classes)
    return View(
        name=name,
        note=f"Reduced to {100 * shown:.2g}% of its resolution." if shown < 0.995 else "",
        width=rgb.shape[1],
        height=rgb.shape[0],
        image=data_uri(rgb),
        layers=tuple((key, _pack_layer(indices)) for key, indices in maps.items()),
        marks=tuple(Mark((shrink * np.array(points)).round(1).tolist(), shaded) for points, shaded in marks),
        metres_per_pixel=metres_per_pixel and metres_per_pixel / shrink,
        preview=data_uri(preview) if preview_side else "",
    )


def image_views(
    name: str,
    size: tuple[int, int],
    read: Callable[[Box | None], tuple[np.ndarray, Mapping[str, np.ndarray]]],
    classes: Sequence[LabelClass],
    metres_per_pixel: float | None = None,
) -> list[View]:
    """Pack an image at full resolution or, if it is too large, reduced and with one part at full resolution.

    `read` returns the picture and layers of a window, or for None those of the whole, at any resolution.
    """
    rgb, layers = read(None)
    if size[0] * size[1] <= MAX_PIXELS and rgb.shape[1] == size[0]:
        return [make_view(name, rgb, layers, classes, metres_per_pixel=metres_per_pixel)]
    left, top, width, height = box = _busiest_window([*layers.values()], *size)
    scale = rgb.shape[1] / size[0]
    corners = scale * np.add((left, top), [(0, 0), (width, 0), (width, height), (0, height)])
    whole = make_view(
        name,
        rgb,
        layers,
        classes,
        metres_per_pixel=metres_per_pixel and metres_per_pixel / scale,
        marks=[Mark(corners.tolist())],
        max_pixels=MAX_PIXELS - DETAIL_SIDE**2,
        full_width=size[0],
    )
    note = f"{whole.note} The next picture shows the framed part at full resolution."
    detail = make_view(f"Detail of {name}", *read(box), classes, metres_per_pixel=metres_per_pixel)
    return [whole.model_copy(update={"note": note}), detail]


def array_views(
    name: str,
    rgb: np.ndarray,
    layers: Mapping[str, np.ndarray],
    classes: Sequence[LabelClass],
    metres_per_pixel: float | None = None,
) -> list[View]:
    """Return the `image_views` of an image that is in memory."""
    size = rgb.shape[1], rgb.shape[0]

    def read(box: Box | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        left, top, width, height = box or (0, 0, *size)
        part = np.s_[top : top + height, left : left + width]
        return rgb[part], {key: indices[part] for key, indices in layers.items()}

    return image_views(name, size, read, classes, metres_per_pixel)


def _busiest_window(layers: Sequence[np.ndarray], width: int, height: int) -> Box:
    """Return the window in which two layers differ most, or in which a single one has most borders."""
    first, *others = map(thumbnail, layers)
    busy = (first != (others[-1] if others else cv2.dilate(first, np.ones((3, 3))))) & (first != IGNORE)
    size, scale = np.minimum(DETAIL_SIDE, (width, height)), np.divide(first.shape[::-1], (width, height))
    window = np.maximum(1, size * scale).astype(int).tolist()
    sums = cv2.boxFilter(busy.astype(np.float32), -1, window, borderType=cv2.BORDER_CONSTANT)
    middle = np.divide(cv2.minMaxLoc(sums)[3], scale)
    left, top = np.clip(middle - size / 2, 0, (width, height) - size).astype(int).tolist()
    return left, top, int(size[0]), int(size[1])
