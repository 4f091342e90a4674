"""Rasterizes the shapes of annotation tools into masks of class indices.

A polygon covers the pixels whose centres it contains. COCO's and Supervisely's follow their tools' rules.
"""

import base64
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from rasterio import Affine
from rasterio.features import rasterize

from uavseg.classes import IGNORE
from uavseg.imaging import decode
from uavseg.ingest.labels import masks
from uavseg.ingest.labels.label_map import LabelMap
from uavseg.ingest.labels.types import Annotation, MaskFile, Shape, label_errors, size_mismatch_error

Patch = tuple[int, int, np.ndarray]
"""A shape's pixels: the left and top of a boolean mask, and that mask."""
Points = Sequence[Sequence[float]]

_UNCOVERED = 256
_EMPTY: Patch = 0, 0, np.zeros((0, 0), bool)


def rasterize_annotation(
    annotation: Annotation, width: int, height: int, label_map: LabelMap
) -> tuple[np.ndarray, np.ndarray]:
    """Return the class index of each pixel, and whether any shape covers it."""
    canvas = np.full((height, width), _UNCOVERED, np.uint16)
    segments = _segment_ids(annotation, canvas.shape) if annotation.panoptic_png else None
    for shape in annotation.shapes:
        index = IGNORE if shape.label is None else label_map.index_of_name(shape.label, annotation.name)
        if shape.kind == "segment":
            canvas[segments == shape.data] = index
            continue
        with label_errors(annotation.name):
            left, top, covered = RASTERIZERS[shape.kind](shape.data, width, height)
        covered = covered[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
        top, left = max(0, top), max(0, left)
        canvas[top : top + covered.shape[0], left : left + covered.shape[1]][covered] = index
    labels, covered = canvas.astype(np.uint8), canvas != _UNCOVERED
    # A panoptic raster leaves out only what nobody labelled.
    labels[~covered] = IGNORE if annotation.panoptic_png else label_map.uncovered_index
    return labels, covered


def polygon(label: str | None, *rings: Points) -> Shape:
    """Make a shape from an outline in pixels, followed by its holes."""
    return Shape(label, "polygon", [[(float(x), float(y)) for x, y in ring] for ring in rings])


def rectangle_points(left: float, top: float, right: float, bottom: float) -> Points:
    """Return a rectangle's corners."""
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def ellipse_points(x: float, y: float, radius_x: float, radius_y: float) -> Points:
    """Return points along an ellipse."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)], axis=1).tolist()


def rotate_points(points: Points, degrees: float, pivot: tuple[float, float]) -> Points:
    """Rotate points clockwise, as seen on the screen."""
    turn = Affine.rotation(degrees, pivot)
    return [turn @ (x, y) for x, y in points]


def _polygon(rings: list[Points], width: int, height: int) -> Patch:
    xs, ys = zip(*rings[0], strict=True)
    left, top = max(0, math.floor(min(xs))), max(0, math.floor(min(ys)))
    shape = min(height, math.ceil(max(ys))) - top, min(width, math.ceil(max(xs))) - left
    if min(shape) <= 0 or len(xs) < 3:
        return _EMPTY
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]] for ring in rings]}
    return left, top, rasterize([geometry], shape, transform=Affine.translation(left, top), dtype="uint8") > 0


def _relative_polygon(points: Points, width: int, height: int) -> Patch:
    return _polygon([[(x * width, y * height) for x, y in points]], width, height)


def _pixel_polygon(rings: list[Points], width: int, height: int) -> Patch:
    """Rasterize a polygon as Supervisely does: its corners are pixels, and its outline is covered."""
    outline, *holes = (np.floor(np.array(ring, float)).reshape(len(ring), 2) for ring in rings)
    if not all((abs(ring) < 10 * max(width, height)).all() for ring in (outline, *holes)):
        raise ValueError("a polygon lies far outside its image")
    start, end = np.clip([outline.min(axis=0), outline.max(axis=0) + 1], 0, (width, height)).astype(int)
    covered = np.zeros((end - start)[::-1], np.uint8)
    for ring, value in [(outline, 1), *((hole, 0) for hole in holes)] if covered.size else []:
        cv2.fillPoly(covered, [(ring - start).astype(np.int32)], (value,))
    return int(start[0]), int(start[1]), covered > 0


def _from_runs(lengths: Sequence[int], pixels: int) -> np.ndarray:
    """Decode run lengths that alternate between uncovered and covered."""
    if sum(lengths) != pixels:
        raise ValueError(f"a run-length mask has {sum(lengths):,} pixels in place of {pixels:,}")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


def _coco(segmentation: Any, width: int, height: int) -> Patch:
    from pycocotools import mask as coco

    if isinstance(segmentation, list):
        outlines = [outline for outline in segmentation if len(outline) >= 6]
        # pycocotools walks every edge pixel by pixel, wherever it lies.
        if not all(abs(value) < 10 * max(width, height) for outline in outlines for value in outline):
            raise ValueError("a polygon lies far outside its image")
        if not outlines:
            return _EMPTY
        segmentation = coco.merge(coco.frPyObjects(outlines, height, width))
    if list(segmentation["size"]) != [height, width]:
        raise ValueError(f"a mask's height and width are {segmentation['size']}, not {[height, width]}")
    counts = segmentation["counts"]
    lengths = [*map(int, counts)] if isinstance(counts, list) else _coco_run_lengths(counts)
    # COCO counts down the columns. Those before the first and after the last covered pixel are left out.
    covered = _from_runs(lengths, width * height).reshape(width, height)
    left = lengths[0] // height
    right = width - (lengths[-1] // height if len(lengths) % 2 else 0)
    return left, 0, covered[left:right].T


def _coco_run_lengths(text: str | bytes) -> list[int]:
    """Decode COCO's compressed counts. pycocotools leaves pixels unset when the runs end early."""
    lengths: list[int] = []
    value = shift = 0
    for byte in text.encode() if isinstance(text, str) else text:
        group = byte - ord("0")
        value, shift = value | (group & 0b11111) << shift, shift + 5
        if not group & 0b100000:
            signed = value - (1 << shift) if group & 0b10000 else value
            lengths.append(signed + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths


def _cvat_mask(data: dict[str, Any], width: int, height: int) -> Patch:
    decode.require_within_limit(data["width"], data["height"], "A mask")
    covered = _from_runs([int(run) for run in data["rle"].split(",")], data["width"] * data["height"])
    return data["left"], data["top"], covered.reshape(data["height"], data["width"])


def _embedded_png(data: dict[str, Any], width: int, height: int) -> Patch:
    with decode.open_image(base64.b64decode(data["png"]), "An embedded mask") as image:
        return data["left"], data["top"], np.asarray(image.convert("RGB")).max(axis=2) > 0


def _zipped_png(data: dict[str, Any], width: int, height: int) -> Patch:
    """Supervisely's bitmap, which covers its opaque pixels or, without transparency, its bright ones."""
    png = base64.b64decode(data["png"])
    if not png.startswith(b"\x89PNG"):
        try:
            png = zlib.decompressobj().decompress(png, 8 * width * height + 2**16)
        except zlib.error as error:
            raise ValueError("a bitmap is damaged") from error
    with decode.open_image(png, "An embedded mask") as image:
        plane = image.convert("RGBA").getchannel("A") if image.has_transparency_data else image.convert("L")
    return data["left"], data["top"], np.asarray(plane) > 0


def _brush(encoded: str, width: int, height: int) -> Patch:
    """Label Studio's run-length bit stream of RGBA values, of which alpha is the mask."""
    stream, position = bytes.fromhex(encoded), 0

    def take(bits: int) -> int:
        nonlocal position
        first, position = position // 8, position + bits
        if position > 8 * len(stream):
            raise ValueError("a brush mask is cut short")
        return int.from_bytes(stream[first : (position + 7) // 8]) >> -position % 8 & (1 << bits) - 1

    total, word = take(32), take(5) + 1
    if total != 4 * width * height:
        raise ValueError(f"a brush mask has {total // 4:,} pixels in place of {width * height:,}")
    run_bits = [take(4) + 1 for _ in range(4)]
    covered, done = np.zeros(width * height, bool), 0
    while done < total:
        repeats = take(1)
        length = take(run_bits[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            # Value 4n + 3 is the alpha of pixel n; the brush's soft rim counts from half on.
            covered[done // 4 : (done + step) // 4] = take(word) >= 128
            done += step
    return 0, 0, covered.reshape(height, width)


def _segment_ids(annotation: Annotation, shape: tuple[int, ...]) -> np.ndarray:
    assert annotation.panoptic_png
    with masks.open_mask(annotation.panoptic_png, MaskFile(annotation.name)) as mask:
        if (mask.height, mask.width) != shape:
            raise size_mismatch_error("An image", annotation.name, shape[::-1], (mask.width, mask.height))
        ids = [masks.code_colours(strip, mask.mode, mask.palette).astype(np.int32) for strip in mask.strips]
    return np.concatenate(ids)


RASTERIZERS: dict[str, Callable[[Any, int, int], Patch]] = {
    "polygon": _polygon,
    "relative-polygon": _relative_polygon,
    "pixel-polygon": _pixel_polygon,
    "zipped-png": _zipped_png,
    "coco": _coco,
    "cvat-mask": _cvat_mask,
    "png": _embedded_png,
    "brush": _brush,
}
