"""Mask files, read as stored: grey values, palette indices or colours. Nothing is ever converted to grey."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.classes import Colour
from uavseg.errors import UserError
from uavseg.imaging import decode, rasters
from uavseg.imaging.grid import Grid, box_in, warp_box
from uavseg.imaging.types import Box
from uavseg.ingest.labels.types import MaskFile
from uavseg.storage.documents import Record

MaskMode = Literal["grey", "palette", "colour"]

NODATA_FLAG = 1 << 24
"""Added to the code of a transparent or nodata pixel. Below it, a code is a value or a packed colour."""
_OUTSIDE = NODATA_FLAG + 255
"""The code of an image's pixels that its mask does not reach."""
_TILE_WIDTH = 512
GREY = 0x010101
STRIP_PIXELS = 2_000_000
MAX_CODES_COUNTED = 300
MID_GREYS = range(32, 224)


@dataclass(frozen=True)
class Mask:
    """An open mask file. A pixel's *code* is its grey value, palette index or packed colour."""

    mode: MaskMode
    palette: list[int]
    width: int
    height: int
    orientation: int
    lossy: bool
    strips: Iterator[np.ndarray]
    """Codes, a few rows at a time, so that a large mask never takes four bytes a pixel twice."""


class MaskRuns(NamedTuple):
    """A decoded mask, in a form that is small enough to be kept."""

    mask: Mask
    strips: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    """What `run_length_encode` gives for each strip."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for strip in self.strips for array in strip)


class MaskStats(Record):
    """The size of one mask and the histogram of its codes."""

    mode: MaskMode
    size: tuple[int, int]
    codes: list[tuple[int, int, int]]
    """Code, its packed colour (-1 if it has none) and its pixel count, commonest first."""
    grey_palette: bool
    lossy: bool
    soft_edge_pixels: int
    """Mid-greys that lie between something darker and something brighter, as on a soft edge."""


def pack_colour(colour: Colour) -> int:
    """Pack a colour into one integer."""
    return colour[0] | colour[1] << 8 | colour[2] << 16


def unpack_colour(code: int) -> Colour:
    """Undo `pack_colour`."""
    return code & 255, code >> 8 & 255, code >> 16 & 255


def code_colours(codes: np.ndarray, mode: MaskMode, palette: list[int]) -> np.ndarray:
    """Return the packed colour that each code shows, or -1."""
    values = codes.astype(np.int64) % NODATA_FLAG
    if mode == "palette":
        return np.array([*palette, -1])[np.minimum(values, len(palette))]
    return np.where(values <= 255, values * GREY, -1) if mode == "grey" else values


def run_length_encode(strip: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct codes and, for each run of equal pixels, its index into them and its length."""
    flat = strip.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    codes, run_codes = np.unique(flat[starts], return_inverse=True)
    return codes, run_codes, np.diff(starts, append=flat.size)


def read_runs(path: Path, file: MaskFile, box: Box | None) -> MaskRuns:
    """Decode a mask, or its `box`."""
    strips = []
    with open_mask(path, file, box) as mask:
        for strip in mask.strips:
            codes, run_codes, lengths = run_length_encode(strip)
            strips.append((codes, run_codes.astype(np.min_scalar_type(len(codes))), lengths.astype(np.int32)))
    return MaskRuns(replace(mask, strips=iter(())), strips)


def mask_stats(runs: MaskRuns) -> MaskStats:
    """Count the codes of a mask."""
    mask = runs.mask
    counts: Counter[int] = Counter()
    soft_edge_pixels = 0
    for codes, run_codes, lengths in runs.strips:
        pixels = np.bincount(run_codes, lengths).astype(np.int64)
        top = np.argsort(-pixels, kind="stable")[:MAX_CODES_COUNTED]
        counts.update(dict(zip(codes[top].tolist(), pixels[top].tolist(), strict=True)))
        colours = code_colours(codes, mask.mode, mask.palette)
        if (colours % GREY == 0).all() and np.isin(colours // GREY, MID_GREYS).any():
            greys = np.repeat((colours // GREY).astype(np.uint8)[run_codes], lengths)
            soft_edge_pixels += _soft_edge_pixels(greys.reshape(-1, mask.width))
    commonest = counts.most_common(MAX_CODES_COUNTED)
    shown = code_colours(np.array([code for code, _ in commonest]), mask.mode, mask.palette).tolist()
    return MaskStats(
        mode=mask.mode,
        size=(mask.height, mask.width) if mask.orientation >= 5 else (mask.width, mask.height),
        codes=[(code, colour, count) for (code, count), colour in zip(commonest, shown, strict=True)],
        grey_palette=all(colour % GREY == 0 for colour in mask.palette),
        lossy=mask.lossy,
        soft_edge_pixels=soft_edge_pixels,
    )


@contextmanager
def open_mask(path: Path, file: MaskFile, box: Box | None = None) -> Iterator[Mask]:
    """Open a mask, or a `box` of it in its image's pixels, to be read in strips."""
    name = str(file.name)
    mode: MaskMode
    if box or file.grid or decode.needs_gdal(decode.read_head(path, name), name):
        with rasters.open_raster(path, name) as raster, rasters.decoding(name):
            grid = rasters.read_grid(raster, path)
            box = box or (0, 0, (file.grid or grid).width, (file.grid or grid).height)
            decode.require_within_limit(*box[2:], name)
            paletted = raster.colorinterp[0] == ColorInterp.palette
            palette = list(map(pack_colour, rasters.palette_of(raster).tolist())) if paletted else []
            mode = "palette" if paletted else "colour" if raster.count >= 3 else "grey"
            read = partial(_resampled_codes, grid, file.grid) if file.grid else _raster_codes
            strips = (read(raster, part, file) for part in _strips(box))
            orientation = 1 if grid.is_georeferenced else _orientation(path, name)
            yield Mask(mode, palette, *box[2:], orientation, raster.driver == "JPEG", strips)
        return
    with decode.open_image(path, name) as image:
        mode = "palette" if image.mode == "P" else "grey" if image.mode in ("1", "L", "LA") else "colour"
        entries = (image.getpalette() or []) if mode == "palette" else []
        palette = [pack_colour(colour) for colour in np.reshape(entries, (-1, 3)).tolist()]
        parts = _strips((0, 0, *image.size))
        strips = (_image_codes(image.crop((x, y, x + w, y + h)), file) for x, y, w, h in parts)
        yield Mask(mode, palette, *image.size, _orientation(path, name), image.format == "JPEG", strips)


def _orientation(path: Path, name: str) -> int:
    return decode.exif_orientation(decode.read_tags(path, name)[0])


def _resampled_codes(grid: Grid, target: Grid, raster: DatasetReader, box: Box, file: MaskFile) -> np.ndarray:
    """Return the code at the centre of each pixel in a box of the `target` grid."""
    left, top, width, height = box
    tiles = []
    # Narrow tiles keep the part that is read small, also of a finer or rotated mask.
    for start in range(0, width, _TILE_WIDTH):
        tile = left + start, top, min(_TILE_WIDTH, width - start), height
        tiles.append(np.full((1, height, tile[2]), _OUTSIDE, np.uint32))
        if part := box_in(grid, target, tile):
            decode.require_within_limit(*part[2:], str(file.name))
            codes = _raster_codes(raster, part, file).astype(np.uint32)[None]
            warp_box(codes, tiles[-1], grid, part, target, tile, dst_nodata=_OUTSIDE)
    return np.concatenate(tiles, axis=2)[0]


def _strips(box: Box) -> Iterator[Box]:
    left, top, width, height = box
    rows = max(1, STRIP_PIXELS // width)
    for start in range(0, height, rows):
        yield left, top + start, width, min(rows, height - start)


def _image_codes(image: Image.Image, file: MaskFile) -> np.ndarray:
    if image.mode in ("1", "L", "P"):
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    if image.mode == "LA":
        grey, alpha = cv2.split(np.asarray(image))
        return np.where(alpha > 0, grey, grey.astype(np.uint32) + NODATA_FLAG)
    return _colour_codes(np.asarray(image.convert("RGBA")), file)


def _colour_codes(rgba: np.ndarray, file: MaskFile) -> np.ndarray:
    if file.saturate:
        rgba = (rgba >= 128) * np.uint8(255)
    # Flipping the alpha byte leaves 0 in it where the pixel is opaque.
    codes = np.ascontiguousarray(rgba).view("<u4")[..., 0] ^ np.uint32(0xFF000000)
    if codes.max() < NODATA_FLAG:
        return codes
    return np.where(rgba[..., 3] > 0, codes % NODATA_FLAG, codes % NODATA_FLAG + NODATA_FLAG)


def _raster_codes(raster: DatasetReader, box: Box, file: MaskFile) -> np.ndarray:
    window = Window(*box)
    bands, valid = raster.read(window=window), raster.dataset_mask(window=window)
    colour_bands = sum(meaning != ColorInterp.alpha for meaning in raster.colorinterp)
    if colour_bands == 3 and bands.dtype == np.uint8:
        return _colour_codes(cv2.merge([*bands[:3], valid.astype(np.uint8)]), file)
    if colour_bands != 1:
        raise UserError(
            f"{file.name} has {raster.count} {bands.dtype} bands. Save it as one band of class ids."
        )
    values = bands[0]
    if values.dtype == np.uint8 and valid.all():
        return np.asarray(values)
    usable = (values >= 0) & (values < 2**16) & (values == np.floor(values))
    if (wrong := ~usable & (valid > 0)).any():
        raise UserError(
            f"{file.name} holds {values[wrong][0]}, which is not a class id. Save whole numbers from 0."
        )
    codes = np.where(usable, values, 255).astype(np.uint32)
    return np.where(valid > 0, codes, codes + NODATA_FLAG)


def _soft_edge_pixels(grey: np.ndarray) -> int:
    around = np.ones((5, 5), np.uint8)
    middle = (grey >= MID_GREYS.start) & (grey < MID_GREYS.stop)
    is_between = (cv2.erode(grey, around) < grey) & (grey < cv2.dilate(grey, around))
    return int(np.count_nonzero(middle & is_between))
