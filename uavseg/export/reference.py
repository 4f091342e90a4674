"""Fits the reference by which a bundle flags unfamiliar imagery, with a threshold from held-out places."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset, Sample
from uavseg.export.graph_editor import extract
from uavseg.imaging.resampling import rescaled
from uavseg.imaging.types import Box, Photo
from uavseg.inference.bundle import Tiling
from uavseg.inference.engines.engine import Engine, FloatEngine, Int8Engine
from uavseg.inference.scale import scaled_size
from uavseg.inference.tiling import Axis, Tile, cut_tiles
from uavseg.inference.unfamiliar import Reference, describe, image_distance, pool
from uavseg.progress import track

logger = logging.getLogger(__name__)

WINDOW_TILES, MOST_WINDOWS = 2, 192
"""Images are read in windows of up to so many tiles a side, each of which stands for a frame."""
FLOAT_SHARE = 0.25
"""Of the windows of a quantised model. The float graph takes several times as long."""
FEWEST_PLACES, FEWEST_TILES, FOLDS = 3, 16, 8
FAMILIAR_SHARE = 0.93
MOST_TIMES_THE_MEDIAN = 1.5
"""A few odd places lie far out when they are held out, and must not make everything familiar."""
SHRINKAGE, FLOOR = 0.05, 0.01


class Window(NamedTuple):
    """The pooled features of a window's tiles, and the place that it lies in."""

    pooled: np.ndarray
    """Tiles x 2 x channels."""
    place: tuple[str, str]


def _boxes(dataset: Dataset, tiling: Tiling) -> Iterator[tuple[Sample, Box]]:
    """Yield windows at the network's scale, from each group in turn, so that a small new flight counts."""
    side, rng, boxes = WINDOW_TILES * tiling.size, np.random.default_rng(0), []
    for sample in dataset.manifest.samples:
        if sample.split in ("train", "val"):
            width, height = _scaled_size(dataset, sample, tiling)
            lefts, tops = (
                np.linspace(0, max(0, each - side), -(-each // side), dtype=int) for each in (width, height)
            )
            boxes += [
                (sample, (x, y, min(side, width), min(side, height)))
                for y in tops.tolist()
                for x in lefts.tolist()
            ]
    taken, turns = Counter[str](), list[tuple[int, int, int]]()
    for number in rng.permutation(len(boxes)):
        taken[group := boxes[number][0].group] += 1
        turns.append((taken[group], len(turns), number))
    return (boxes[number] for *_, number in sorted(turns))


def _scaled_size(dataset: Dataset, sample: Sample, tiling: Tiling) -> tuple[int, int]:
    return scaled_size(
        (sample.width, sample.height), (dataset.ground_factors(sample) * tiling.scale).tolist()
    )


def _tiles(dataset: Dataset, sample: Sample, box: Box, tiling: Tiling) -> list[Tile]:
    """Resample and cut a window as the segmenter would."""

    def read(part: Box) -> Photo:
        pixels, labels = dataset.read(sample, part)
        # A dataset stores no-data as zeros without a label.
        return Photo(pixels, pixels.any(2) | (labels != IGNORE) if sample.nodata_pixels else None)

    photo = rescaled(read, (sample.width, sample.height), _scaled_size(dataset, sample, tiling))(box)
    axes = Axis.cover(box[2], tiling), Axis.cover(box[3], tiling)
    columns, rows = (range(len(axis.starts)) for axis in axes)
    return [
        tile for row in rows for tile in cut_tiles(photo.window, box[2:], axes, tiling.stride, columns, row)
    ]


def feature_engine(graph: Path, kind: type[FloatEngine | Int8Engine]) -> Engine:
    """Load only the early layers of a graph, so that its features take the place of its logits."""
    model = onnx.load(graph)
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(extract(model, ["features"], model.graph.node), early := Path(scratch, graph.name))
        return kind(early)


def read_windows(floats: Engine, int8: Engine | None, dataset: Dataset, tiling: Tiling) -> list[Window]:
    """Run windows of the train and val images through the `feature_engine` of each form of a model.

    CPUs run the 8-bit graph and GPUs the float weights. A reference that has seen both fits both.
    """
    boxes, windows = list(islice(_boxes(dataset, tiling), MOST_WINDOWS)), []
    for number, (sample, box) in enumerate(track(boxes, "Describing the imagery", len(boxes))):
        engine = int8 if int8 and number >= FLOAT_SHARE * len(boxes) else floats
        tiles = _tiles(dataset, sample, box, tiling)
        features = engine([tile.pixels for tile in tiles]) if tiles else ()
        pooled = (pool(each, tile.valid) for each, tile in zip(features, tiles, strict=True))
        if usable := [each for each in pooled if each is not None]:
            windows.append(Window(np.array(usable), (sample.split, sample.place)))
    return windows


def _gaussian(layers: tuple[str, ...], windows: Sequence[Window]) -> Reference:
    """The floors and the shrinkage keep dead channels and few tiles from giving huge distances."""
    pooled = np.concatenate([each.pooled for each in windows], dtype=float)
    typical = pooled[:, 1].mean(0)
    floor = FLOOR * (typical + np.median(typical)) + 1e-12
    vectors = describe(pooled, floor)
    mean = vectors.mean(0)
    spread = np.sqrt(vectors.var(0) + np.concatenate([floor, np.full_like(floor, FLOOR)]))
    variances, directions = np.linalg.eigh(np.cov((vectors - mean) / spread, rowvar=False))
    whitening = directions / np.sqrt(variances + SHRINKAGE) / spread[:, None]
    return Reference(layers, *(each.astype(np.float32) for each in (floor, mean, whitening)))


def fit_reference(layers: tuple[str, ...], windows: Sequence[Window]) -> Reference | None:
    """Fit to all windows, and take thresholds from their distances under fits that left their place out."""
    places = sorted({each.place for each in windows})
    tiles = sum(len(each.pooled) for each in windows)
    if len(places) < FEWEST_PLACES or tiles < FEWEST_TILES:
        logger.warning(
            f"The model will not flag unfamiliar imagery. That takes {FEWEST_TILES} tiles from "
            f"{FEWEST_PLACES} separate places, and the train and val splits have {tiles} from {len(places)}."
        )
        return None
    distances = []
    for fold in range(min(FOLDS, len(places))):
        held_out = set(places[fold::FOLDS])
        others = _gaussian(layers, [each for each in windows if each.place not in held_out])
        vectors = (others.whiten(each.pooled) for each in windows if each.place in held_out)
        distances += [np.linalg.norm(each, axis=-1) for each in vectors]
    thresholds = np.array([_threshold(distances, count + 1) for count in range(WINDOW_TILES**2)], np.float32)
    logger.info(f"The threshold for unfamiliar imagery comes from {len(places)} places, held out in turn.")
    whole = _gaussian(layers, windows)
    return replace(
        whole, whitening=whole.whitening / thresholds[0], thresholds=(thresholds / thresholds[0]).tolist()
    )


def _threshold(distances: Sequence[np.ndarray], count: int) -> float:
    """Return the threshold for images of `count` tiles, from the tiles' distances in each held-out window."""
    images = [
        image_distance(np.roll(each, start)[:count]) for each in distances for start in range(len(each))
    ]
    return max(min(np.quantile(images, FAMILIAR_SHARE), MOST_TIMES_THE_MEDIAN * np.median(images)), 1e-6)
