"""Where a source says that its images lie: georeferencing, GPS tags, and offsets in the names of chips."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from rasterio import warp

from uavseg.data.dataset import Footprint
from uavseg.data.overlap.layout import EARTH_RADIUS, Offset
from uavseg.imaging.grid import metres_per_pixel
from uavseg.imaging.reader import Imagery
from uavseg.imaging.types import Box
from uavseg.ingest.splits.groups import CHIP_NAME, identity

GUESSED_SIDE = 40
"""The metres that a photo is taken to span when its tags give a position and no ground resolution."""

_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_TWO_NUMBERS = re.compile(r"(?P<scene>.*?)(?<!\d)(\d{1,7})(?P<between>[^\d/]+)(\d{1,7})(?P<end>\D*)")
_GRID_LETTERS = re.compile(r"[\W_]*(c|col|column|r|row|x|y)[\W_]*")


def read_footprint(image: Imagery, box: Box | None) -> Footprint | None:
    """Return the footprint of an image or of its `box`, from its georeferencing or else its GPS tags."""
    if metres_per_pixel(image):  # which it has only if it lies on Earth
        return _raster_footprint(image, box or (0, 0, image.width, image.height))
    if image.camera.longitude is None or image.camera.latitude is None:
        return None
    latitude = image.camera.latitude
    resolution = image.metres_per_pixel
    steps = (_CORNERS - 0.5) @ (1, 1j)
    kind: Literal["oriented", "camera", "position"] = "position"
    if not resolution:
        steps *= GUESSED_SIDE
    elif image.camera.heading is None or image.orientation != 1:
        kind = "camera"
        steps *= math.sqrt(image.width * image.height) * resolution
    else:
        kind = "oriented"
        steps = (steps.real * image.width + 1j * steps.imag * image.height) * resolution
        steps *= np.exp(1j * math.radians(image.camera.heading))
    longitudes = image.camera.longitude + np.degrees(steps.real / EARTH_RADIUS) / math.cos(
        math.radians(latitude)
    )
    latitudes = latitude - np.degrees(steps.imag / EARTH_RADIUS)
    return Footprint(kind=kind, corners=np.column_stack([longitudes, latitudes]).round(9).tolist())


def _raster_footprint(image: Imagery, box: Box) -> Footprint | None:
    columns, rows = (box[:2] + _CORNERS * box[2:]).T
    xs, ys = np.reshape(image.transform[:6], (2, 3)) @ np.stack([columns, rows, np.ones(4)])
    corners = np.transpose(warp.transform(image.crs, "EPSG:4326", xs, ys)).round(9)
    is_valid = (abs(corners) <= (360, 90)).all() and len(np.unique(corners, axis=0)) == len(corners)
    return Footprint(kind="raster", corners=corners.tolist()) if is_valid else None


def chip_offsets(names: Mapping[int, str], sizes: Sequence[tuple[int, int]]) -> dict[int, Offset]:
    """Read chips' positions from names such as `scene_512_256`, `scene_x512_y256` or `scene_r2_c3`.

    Two numbers count as pixel offsets when they advance by steps that suit the chips' size, and as a row and
    a column when letters say so.
    """
    scenes = defaultdict(list)
    offsets = {}
    for image, name in names.items():
        own_chip = CHIP_NAME.fullmatch(name)
        match = _TWO_NUMBERS.fullmatch(identity(name).casefold())
        if own_chip:
            offsets[image] = Offset(own_chip[1], int(own_chip[2]), int(own_chip[3]))
        elif match:
            scenes[match["scene"], match["between"], match["end"]].append((image, *match.group(2, 4)))
    for (scene, between, end), chips in scenes.items():
        images, numbers = np.hsplit(np.array(chips, int), [1])
        size = np.max([sizes[image] for image in images.flat], axis=0)
        letter = _GRID_LETTERS.fullmatch(between)
        if letter and letter[1][0] in "xc":
            numbers = numbers[:, ::-1]
        steps = np.concatenate([np.diff(np.unique(column)) for column in numbers.T])
        if not len(steps):
            continue
        if letter and np.median(steps) == 1:
            numbers = numbers * size
        elif not all(_suits(column, size.max()) for column in numbers.T):
            continue
        for image, (left, top) in zip(images.ravel().tolist(), numbers.tolist(), strict=True):
            offsets[image] = Offset(f"{scene}{between}{end}", left, top)
    return offsets


def _suits(values: np.ndarray, side: int) -> bool:
    """Whether the values could be the offsets of chips along one axis. A single row of chips lies at 0."""
    steps = np.diff(np.unique(values))
    return bool(side / 8 <= np.median(steps) <= side) if len(steps) else not values[0]
