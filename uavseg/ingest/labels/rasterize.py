"""Rasterizes the shapes of all label formats into masks of class indices.

A shape with an area is drawn in its class, or its ground is ignored if it has none. One that lies outside
its image is a defect. Where shapes overlap, the higher z-order wins, then the smaller shape, and then the
later one, but a bounding box never hides its own class. A polygon covers the pixels whose centres it
contains; COCO's and Supervisely's follow their tools' rules. Points, lines and tags cover no pixel, and a
closed line of a class is a defect, since it may be an outline. The rest is background, unless something is
marked and nothing is covered: then the objects' extent is unknown, and so is the background.
"""

import base64
import math
import zlib
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from rasterio import Affine
from rasterio.features import rasterize

from uavseg.classes import IGNORE
from uavseg.imaging import decode
from uavseg.ingest.labels import masks
from uavseg.ingest.labels.label_map import BACKGROUND, LabelMap
from uavseg.ingest.labels.shapes import Points, is_closed
from uavseg.ingest.labels.types import Annotation, MaskFile, Shape, ShapeError, size_mismatch_error

Patch = tuple[int, int, np.ndarray]
"""A shape's pixels: the left and top of a boolean mask, and that mask."""

_UNCOVERED = 256
_EMPTY: Patch = 0, 0, np.zeros((0, 0), bool)


class Drawing(NamedTuple):
    """A rasterized annotation."""

    indices: np.ndarray
    covered: np.ndarray
    """Where any shape lies."""
    shape_pixels: tuple[int, ...]
    """How many pixels each shape covers, including those under other shapes."""


def rasterize_annotation(annotation: Annotation, width: int, height: int, label_map: LabelMap) -> Drawing:
    """Draw an image's shapes. A malformed one raises an error that `label_errors` knows."""
    shapes = annotation.shapes
    for shape in shapes:
        if shape.kind == "polyline" and label_map.find_index(shape.label) != IGNORE and is_closed(shape.data):
            raise ShapeError(f"a closed line of the class '{shape.label}'")
    canvas = np.full((height, width), _UNCOVERED, np.uint16)
    segments = _segment_ids(annotation, canvas.shape) if annotation.panoptic_png else None
    # The area of the top shape at each pixel. Sorting by area would mean holding all shapes' masks at once.
    top_area = np.full(canvas.shape, np.inf, np.float32)
    shape_pixels = [0] * len(shapes)
    in_order = [number for number, shape in enumerate(shapes) if shape.has_area]
    in_order.sort(key=lambda number: (shapes[number].z_order, shapes[number].holds is not None))
    for _, level in groupby(in_order, lambda number: shapes[number].z_order):
        windows = []
        for number in level:
            shape = shapes[number]
            index = IGNORE if shape.label is None else label_map.index_of_name(shape.label, annotation.name)
            window, covered = _place(shape, width, height, segments)
            shape_pixels[number] = int(np.count_nonzero(covered))
            area = np.float32(shape.whole_area or shape_pixels[number])
            on_top = covered & (area <= top_area[window])
            if shape.holds:
                on_top &= canvas[window] != label_map.find_index(shape.holds)
            canvas[window][on_top] = index
            top_area[window][on_top] = area
            windows.append(window)
        for window in windows:
            top_area[window] = np.inf
    del top_area
    indices = canvas.astype(np.uint8)
    covered = canvas != _UNCOVERED
    is_only_marked = not any(shape_pixels) and any(shape.kind != "tag" for shape in shapes)
    # A panoptic raster leaves out only what nobody labelled.
    indices[~covered] = IGNORE if annotation.panoptic_png or is_only_marked else label_map.uncovered_index
    return Drawing(indices, covered, tuple(shape_pixels))


def ignore_bare_boxes(
    indices: np.ndarray, boxes: Sequence[Shape], corner: Sequence[int], label_map: LabelMap
) -> tuple[int, ...]:
    """Ignore the background in each box in which the mask lacks the box's class, and return those pixels.

    `corner` is where the mask lies in the whole image.
    """
    background = label_map.find_index(BACKGROUND)
    ignored = []
    for box in boxes:
        left, top, covered = _polygon([np.subtract(box.data[0], corner).tolist()], *indices.shape[::-1])
        window = indices[top : top + covered.shape[0], left : left + covered.shape[1]]
        own = label_map.find_index(box.holds)
        if own == IGNORE or (window[covered] == own).any():
            ignored.append(0)
            continue
        unknown = covered & (window == background)
        window[unknown] = IGNORE
        ignored.append(int(np.count_nonzero(unknown)))
    return tuple(ignored)


def _place(
    shape: Shape, width: int, height: int, segments: np.ndarray | None
) -> tuple[tuple[slice, slice], np.ndarray]:
    """Return the window of the image that a shape lies in, and what it covers of that."""
    if shape.kind == "segment":
        return (slice(None), slice(None)), segments == shape.data
    left, top, whole = RASTERIZERS[shape.kind](shape.data, width, height)
    covered = whole[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    if not covered.any() and (whole.any() or _is_outside(shape, width, height)):
        raise ShapeError("a shape that lies outside its image")
    rows = slice(max(0, top), max(0, top) + covered.shape[0])
    columns = slice(max(0, left), max(0, left) + covered.shape[1])
    return (rows, columns), covered


def _is_outside(shape: Shape, width: int, height: int) -> bool:
    """Tell an outline that misses the image from one that is too thin to cover a pixel."""
    if shape.kind == "relative-polygon":
        corners = np.multiply(shape.data, (width, height))
    elif shape.kind == "pixel-polygon":
        corners = np.concatenate([rings[0] for rings in shape.data])
    elif shape.kind in ("polygon", "coco") and isinstance(shape.data, list):
        corners = np.concatenate(shape.data).reshape(-1, 2)
    else:
        return False
    return bool((corners.max(axis=0) < 0).any() or (corners.min(axis=0) > (width, height)).any())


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


def _pixel_polygon(parts: list[list[Points]], width: int, height: int) -> Patch:
    """Rasterize polygons as Supervisely does: their corners are pixels, and their outlines are covered."""
    polygons = [[np.floor(np.array(ring, float)).reshape(len(ring), 2) for ring in rings] for rings in parts]
    corners = np.concatenate([ring for rings in polygons for ring in rings])
    if not (abs(corners) < 10 * max(width, height)).all():
        raise ValueError("a polygon lies far outside its image")
    start, end = np.clip([corners.min(axis=0), corners.max(axis=0) + 1], 0, (width, height)).astype(int)
    covered = np.zeros((end - start)[::-1], bool)
    if not covered.size:
        return _EMPTY
    for outline, *holes in polygons:
        part = np.zeros(covered.shape, np.uint8)
        cv2.fillPoly(part, [(outline - start).astype(np.int32)], (1,))
        for hole in holes:
            cv2.fillPoly(part, [(hole - start).astype(np.int32)], (0,))
        covered |= part > 0
    return int(start[0]), int(start[1]), covered


def _from_runs(lengths: Sequence[int], pixels: int) -> np.ndarray:
    """Decode run lengths that alternate between uncovered and covered."""
    if sum(lengths) != pixels:
        raise ValueError(f"a run-length mask has {sum(lengths):,} pixels in place of {pixels:,}")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


def _coco(segmentation: Any, width: int, height: int) -> Patch:
    if isinstance(segmentation, list):
        distinct = dict.fromkeys(tuple(outline) for outline in segmentation if len(outline) >= 6)
        return _coco_outlines([list(outline) for outline in distinct], width, height)
    if list(segmentation["size"]) != [height, width]:
        raise ValueError(f"a mask's height and width are {segmentation['size']}, not {[height, width]}")
    counts = segmentation["counts"]
    lengths = [*map(int, counts)] if isinstance(counts, list) else _coco_run_lengths(counts)
    # COCO counts down the columns. Those before the first and after the last covered pixel are left out.
    covered = _from_runs(lengths, width * height).reshape(width, height)
    left = lengths[0] // height
    right = width - (lengths[-1] // height if len(lengths) % 2 else 0)
    return left, 0, covered[left:right].T


def _coco_outlines(outlines: list[list[float]], width: int, height: int) -> Patch:
    """Join the outlines. COCO has no holes, so programs that trace masks write them as further outlines."""
    from pycocotools import mask as coco

    # pycocotools walks every edge pixel by pixel, wherever it lies.
    if not all(abs(value) < 10 * max(width, height) for outline in outlines for value in outline):
        raise ValueError("a polygon lies far outside its image")
    if not outlines:
        return _EMPTY
    runs = coco.frPyObjects(outlines, height, width)
    depths = _nesting_depths(outlines)
    left, top, covered = _coco(coco.merge(runs), width, height)
    for depth in sorted(set(depths) - {0}):
        inner = coco.merge([each for each, own in zip(runs, depths, strict=True) if own == depth])
        start, _, inside = _coco(inner, width, height)
        covered[:, start - left : start - left + inside.shape[1]][inside] = depth % 2 == 0
    return left, top, covered


def _nesting_depths(outlines: list[list[float]]) -> list[int]:
    """Return how many of the other outlines each one lies in."""
    if len(outlines) == 1:
        return [0]
    rings = [shapely.Polygon(np.reshape(outline, (-1, 2))) for outline in outlines]
    areas = shapely.make_valid(rings, method="structure", keep_collapsed=False)
    inner, outer = shapely.STRtree(areas).query(areas, predicate="within")
    is_nested = shapely.area(areas[inner]) < shapely.area(areas[outer])
    return list(np.bincount(inner[is_nested], minlength=len(areas)).tolist())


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
    return data["left"], data["top"], _opacity(png) > 0


def _bitmask(encoded: str, width: int, height: int) -> Patch:
    """Label Studio's PNG of the whole image, whose soft rim counts from half on."""
    opacity = _opacity(base64.b64decode(encoded))
    if opacity.shape != (height, width):
        raise ValueError(f"a bitmask is {opacity.shape[1]}x{opacity.shape[0]}, not {width}x{height}")
    return 0, 0, opacity >= 128


def _opacity(png: bytes) -> np.ndarray:
    with decode.open_image(png, "An embedded mask") as image:
        plane = image.convert("RGBA").getchannel("A") if image.has_transparency_data else image.convert("L")
    return np.asarray(plane)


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
    "bitmask": _bitmask,
}
