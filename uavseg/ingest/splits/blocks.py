"""Lays blocks over a site, and cuts images into the parts that are trained on and scored.

A block is a cell of a square grid, less a margin. A training image loses the labels of every held-out block
that it shows, with the margin. Each block is scored once, on a mosaic: the image that shows most of it comes
first, and others fill in what is left.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from uavseg.classes import IGNORE
from uavseg.data.dataset import SPLITS, Block, MapArea, Sample, Split
from uavseg.data.overlap.layout import Layout, label_patches, members_by_label
from uavseg.data.parts import ReadLabels, count_classes, cut_part, read_once, repaired
from uavseg.ingest.source.names import natural_order
from uavseg.ingest.workers import map_or_raise
from uavseg.storage.documents import json_digest

CELLS = 324
"""On all ground together, unless they would be too small."""
MIN_CELL_PIXELS = 32
MARGIN_PIXELS = 32
CONTEXT_PIXELS = 64
"""How much of its image a model is shown around a scored part."""
_CELL_IN_ERRORS = 5
_MARGIN_SHARE = 0.08
_SLIVER = 0.02
_FULLY_LABELLED = 0.9
_LABEL_TILES = 32
"""Along the longer side of an image."""
_MOST_MAPS = 24


class Grid(NamedTuple):
    """The cells over some ground, in an order that keeps neighbours close, and their margins."""

    cells: np.ndarray
    margins: np.ndarray

    @property
    def blocks(self) -> np.ndarray:
        return np.asarray(shapely.buffer(self.cells, -self.margins, join_style="mitre"))


class HeldBlock(NamedTuple):
    """Held-out ground on the plane."""

    name: str
    split: Split
    shape: shapely.Geometry
    margin: float


def lay_grid(layout: Layout, members: np.ndarray) -> Grid:
    """Return the cells over the ground of these images."""
    if not len(members):
        return Grid(np.zeros(0, object), np.zeros(0))
    patches = [members[rows] for rows in members_by_label(label_patches(layout.outlines[members])).values()]
    grounds = [shapely.union_all(layout.outlines[patch]) for patch in patches]
    scales = [np.median(layout.scales[patch]) for patch in patches]
    pixels = sum(ground.area / scale**2 for ground, scale in zip(grounds, scales, strict=True))
    cell_pixels = max(MIN_CELL_PIXELS, math.sqrt(pixels / CELLS))
    cells: list[shapely.Geometry] = []
    margins: list[float] = []
    for patch, ground, scale in zip(patches, grounds, scales, strict=True):
        error = float(np.median(layout.errors[patch]))
        side = max(cell_pixels * scale, _CELL_IN_ERRORS * error)
        # The grid follows the first image, so that the blocks of a raster are upright in it.
        left, top, right, bottom = layout.to_pixels(patch[0], ground).bounds
        xs = _edges(left, right, side / layout.scales[patch[0]])
        ys = _edges(top, bottom, side / layout.scales[patch[0]])
        corners = sorted(np.ndindex(len(xs) - 1, len(ys) - 1), key=lambda corner: z_order(*corner))
        boxes = np.array([shapely.box(xs[x], ys[y], xs[x + 1], ys[y + 1]) for x, y in corners])
        boxes = layout.to_plane(patch[0], boxes)
        shown = boxes[shapely.intersects(ground, boxes)]
        cells += shown.tolist()
        margins += [max(error, min(MARGIN_PIXELS * scale, side * _MARGIN_SHARE))] * len(shown)
    return Grid(np.array(cells), np.array(margins))


def _edges(low: float, high: float, side: float) -> np.ndarray:
    return np.linspace(low, high, max(1, round((high - low) / side)) + 1).round()


def z_order(x: int, y: int) -> int:
    """Return a key that sorts cells along a curve which keeps neighbours close."""
    return int(f"{x:b}", 4) + 2 * int(f"{y:b}", 4)


def mosaic(
    shape: shapely.Geometry, layout: Layout, images: Sequence[Sample], candidates: Sequence[int]
) -> Iterator[tuple[int, shapely.Geometry]]:
    """Yield images, and the pieces of a shape that they show, so that no ground comes twice."""
    # Ties go by chance, so that every flight over a site is scored somewhere.
    rng = np.random.default_rng(int(json_digest([images[at].image_digest for at in candidates])[:8], 16))
    order = rng.permutation(np.array(candidates, int))
    order = order[layout.errors[order] <= 2 * np.median(layout.errors[order])] if len(order) else order
    least = _SLIVER * min(shape.area, shapely.area(layout.outlines[order]).min(initial=np.inf))
    pieces = shapely.intersection(layout.outlines[order], shape)
    areas = shapely.area(pieces)
    while areas.max(initial=0) > least:
        best = np.argmax(areas >= (1 - _SLIVER) * areas.max())
        yield int(order[best]), pieces[best]
        outline = layout.outlines[order[best]]
        touched = (areas > least) & shapely.intersects(outline, pieces)
        pieces[touched] = shapely.difference(pieces[touched], outline)
        pieces[best] = shapely.Polygon()
        areas = shapely.area(pieces)


def count_cells(
    grid: Grid, layout: Layout, images: Sequence[Sample], members: np.ndarray, read: ReadLabels
) -> np.ndarray:
    """Return each class's pixels in every cell, and in its block, as an array of 2 x cells x classes."""
    tree = shapely.STRtree(layout.outlines[members])
    blocks = grid.blocks
    pieces = defaultdict(list)
    for number, cell in enumerate(grid.cells):
        for at, piece in mosaic(cell, layout, images, sorted(members[tree.query(cell, "intersects")])):
            pieces[at].append((number, piece))

    def count(at: int) -> np.ndarray:
        shapes = layout.to_pixels(at, [(piece, piece & blocks[number]) for number, piece in pieces[at]])
        reader = read_once(images[at], shapes[:, 0], read)
        return np.array([[count_classes(images[at], shape, reader) for shape in both] for both in shapes])

    counts = np.zeros((2, len(blocks), len(images[0].class_pixels)))
    for at, found in zip(pieces, map_or_raise(count, list(pieces), "Laying blocks"), strict=True):
        for (number, _), both in zip(pieces[at], found, strict=True):
            counts[:, number] += both
    return counts


def labelled_shape(image: Sample, read: ReadLabels) -> shapely.Geometry:
    """Return the tiles of an image that hold labels, or all of it if hardly any are missing."""
    if sum(image.class_pixels) >= _FULLY_LABELLED * image.width * image.height:
        return image.shape
    has_label = read(image, (0, 0, image.width, image.height)) != IGNORE
    side = math.ceil(max(image.width, image.height) / _LABEL_TILES)
    rows = np.logical_or.reduceat(has_label, np.arange(0, image.height, side), axis=0)
    tiles = np.logical_or.reduceat(rows, np.arange(0, image.width, side), axis=1)
    tops, lefts = side * np.array(np.nonzero(tiles))
    boxes = shapely.box(lefts, tops, lefts + side, tops + side)
    return (shapely.union_all(boxes) & image.shape).simplify(0)


def held_blocks(layout: Layout, images: Sequence[Sample]) -> list[HeldBlock]:
    """Return the blocks that the images record, each where the best-placed of them has it."""
    found: dict[str, HeldBlock] = {}
    for at in np.argsort(layout.errors[: len(images)], kind="stable").tolist():
        for block in images[at].blocks:
            if block.split != "buffer" and block.name not in found:
                shape = layout.to_plane(at, shapely.from_wkt(block.outline))
                found[block.name] = HeldBlock(
                    block.name, block.split, shape, block.margin * layout.scales[at]
                )
    return sorted(found.values(), key=lambda block: natural_order(block.name))


def blocks_in(layout: Layout, at: int, blocks: Sequence[HeldBlock]) -> tuple[Block, ...]:
    """Return those of the blocks that lie in an image or within their margin of it, in its pixels."""
    found = []
    for block in blocks:
        margin = max(block.margin, layout.errors[at])
        shown = block.shape.buffer(margin, join_style="mitre") & layout.outlines[at]
        if shown.area > layout.scales[at] ** 2:
            outline = layout.to_pixels(at, block.shape).wkt
            pixels = round(margin / layout.scales[at], 2)
            found.append(Block(name=block.name, split=block.split, outline=outline, margin=pixels))
    return tuple(found)


def trained_shape(image: Sample) -> shapely.Geometry:
    """Return what is left of a training image without its blocks and their margins."""
    if not image.blocks:
        return image.shape
    outlines = shapely.from_wkt([block.outline for block in image.blocks])
    widened = shapely.buffer(outlines, [block.margin for block in image.blocks], join_style="mitre")
    return repaired(shapely.difference(image.shape, shapely.union_all(widened, grid_size=1), grid_size=1))


def with_border_strips(layout: Layout, images: Sequence[Sample], is_chosen: np.ndarray) -> list[Sample]:
    """Give held-out chips a margin of their own beside chips that train up to their edge, as 0.2.0's do."""
    whole = [at for at, image in enumerate(images) if layout.is_exact[at] and not image.blocks]
    trained = shapely.STRtree(layout.outlines[[at for at in whole if images[at].split == "train"]])
    described = list(images)
    for at in whole:
        image = images[at]
        if not (image.is_held_out and is_chosen[at]):
            continue
        margin = min(MARGIN_PIXELS, min(image.width, image.height) / 8)
        near = trained.geometries[trained.query(layout.outlines[at], "dwithin", margin * layout.scales[at])]
        bounds = shapely.bounds(layout.to_pixels(at, near)) + margin * np.array([-1, -1, 1, 1])
        corners = bounds.round().clip(0, [image.width, image.height] * 2).astype(int).tolist()
        strips = {(left, top, right - left, bottom - top) for left, top, right, bottom in corners}
        boxes = tuple(sorted(strip for strip in strips if all(strip[2:])))
        described[at] = image.model_copy(update={"buffer_boxes": boxes})
    return described


def cut_images(layout: Layout, images: Sequence[Sample], read: ReadLabels) -> list[Sample]:
    """Return the samples: the images without blocks as they are, and the parts of the others."""
    trained = {at: trained_shape(image) for at, image in enumerate(images) if image.split == "train"}
    on_plane = np.array([layout.to_plane(at, shape) for at, shape in trained.items()], object)
    tree = shapely.STRtree(on_plane)
    showing = defaultdict(list)
    for at, image in enumerate(images):
        for shown in image.blocks:
            showing[shown.name].append(at)
    pieces = defaultdict(list)
    held = held_blocks(layout, images)
    shapes = np.array([block.shape for block in held], object)
    for number, block in enumerate(held):
        # Added images can reveal that a block lies on ground which was trained on before.
        taken = on_plane[tree.query(block.shape, "dwithin", block.margin / 2)]
        shape = block.shape - shapely.union_all(taken).buffer(block.margin / 2, join_style="mitre")
        shape -= shapely.union_all(shapes[:number][shapely.intersects(shape, shapes[:number])])
        for at, piece in mosaic(shape, layout, images, showing[block.name]):
            pieces[at].append((block, layout.to_pixels(at, piece)))

    def cut(at: int) -> list[Sample]:
        image = images[at]
        if not image.blocks:
            return [image]
        reader = read_once(image, [trained.get(at), *(shape for _, shape in pieces[at])], read)
        parts = [cut_part(image, trained[at], reader)] if at in trained else []
        for block, shape in pieces[at]:
            part = cut_part(image, shape, reader, CONTEXT_PIXELS)
            changes: dict[str, Any] = {"split": block.split, "footprint": layout.footprint(at, shape)}
            if image.split == "train" or image.place_kind == "block":
                changes |= {"place": block.name, "place_kind": "block"}
            if part.part:
                changes["name"] = f"{image.name}@{block.name}"
            parts.append(part.model_copy(update=changes))
        unused = image.model_copy(update={"split": "buffer", "blocks": ()})
        return [part for part in parts if any(part.class_pixels)] or [unused]

    samples = []
    for parts in map_or_raise(cut, range(len(images)), "Cutting out held-out ground"):
        samples += parts
    return samples


def draw_map(layout: Layout, images: Sequence[Sample], members: np.ndarray) -> list[MapArea]:
    """Return the ground of each split, on a map for each of the largest sites."""
    held = held_blocks(layout, images)
    near = shapely.buffer(layout.outlines[members], layout.sides[members], join_style="mitre")
    areas = []
    for rows in sorted(members_by_label(label_patches(near)).values(), key=len, reverse=True)[:_MOST_MAPS]:
        site = members[rows]
        ground = shapely.union_all(layout.outlines[site])
        shapes = defaultdict(list)
        for at in site:
            shapes[images[at].split].append(layout.to_plane(at, trained_shape(images[at])))
        for block in held:
            shapes[block.split].append(block.shape & ground)
        shapes["buffer"] = [ground]
        corner = np.array(ground.bounds[:2])
        scale = 1000 / (ground.bounds[2:] - corner).max()
        for split in SPLITS[::-1]:
            shape = shapely.transform(shapely.union_all(shapes[split]), lambda xy: (xy - corner) * scale)  # noqa: B023
            outline = repaired(shapely.set_precision(repaired(shape.simplify(1)), 1, "pointwise"))
            if outline.area:
                areas.append(MapArea(site=images[site[0]].name, split=split, outline=outline.wkt))
    return areas
