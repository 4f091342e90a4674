"""The INT8 check: CPUs get an 8-bit graph only if it scores as well as the float one."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from uavseg.errors import short_error
from uavseg.evaluation.metrics import Scores, confusion_matrix, score
from uavseg.export.int8_graph import quantise
from uavseg.inference.bundle import BundleInfo, Int8Check
from uavseg.inference.engines.engine import FloatEngine, Int8Engine
from uavseg.inference.segmenter import Segmenter
from uavseg.progress import track

logger = logging.getLogger(__name__)

CALIBRATION_CROPS = 32
# First every layer is rounded, then only those that it hardly disturbs, as MobileNet needs.
NOISE_LIMITS = (1, 0.002)
MOST_MIOU_LOST = 0.005
MOST_IOU_LOST_BY_A_CLASS = 0.03


class Int8Crops(NamedTuple):
    """Crops at the network's scale, for calibrating an 8-bit graph and for checking it."""

    calibration: Callable[[int], np.ndarray]
    """Gives the training crop with this number."""
    validation: Any
    """A sequence of batches, each of them pixels and labels."""


def _evaluate(segmenter: Segmenter, batches: Sequence[tuple[np.ndarray, np.ndarray]]) -> Scores:
    names = [label.name for label in segmenter.info.classes]
    matrix = np.zeros((len(names), len(names)), np.int64)
    for number in track(range(len(batches)), f"Scoring {segmenter.engine.name}", len(batches)):
        for pixels, truth in zip(*batches[number], strict=True):
            matrix += confusion_matrix(truth, segmenter.class_indices(pixels), len(names))
    return score(matrix, names)


def compare(floats: Scores, int8: Scores) -> Int8Check:
    """Judge the 8-bit graph's scores against the float graph's."""
    # Only classes in the truth count: a stray pixel of another would add a zero to one mean only.
    pairs = [(a, b) for a, b in zip(floats.per_class, int8.per_class, strict=True) if a.pixels]
    before, after = np.array([(a.iou, b.iou) for a, b in pairs], float).T
    worst = int((before - after).argmax())
    lost, lost_by_worst = before.mean() - after.mean(), before[worst] - after[worst]
    return Int8Check(
        passed=lost < MOST_MIOU_LOST and lost_by_worst < MOST_IOU_LOST_BY_A_CLASS,
        float_miou=before.mean(),
        int8_miou=after.mean(),
        worst_class=pairs[worst][0].name,
        worst_loss=lost_by_worst,
    )


def try_int8(graph: Path, info: BundleInfo, crops: Int8Crops) -> Int8Check | None:
    """Replace `graph` by its 8-bit form if that passes the check. Return None if it cannot be tried."""
    # Transformers gain little from 8-bit convolutions, and OpenVINO resizes a ViT's positions wrongly.
    if any(node.op_type == "Softmax" for node in onnx.load(graph).graph.node):
        return None
    # The crops come already scaled.
    unscaled = info.model_copy(update={"tiling": info.tiling.model_copy(update={"scale": (1, 1)})})
    floats = _evaluate(Segmenter(unscaled, FloatEngine(graph)), crops.validation)
    if not any(each.pixels for each in floats.per_class):
        logger.info("The model is not quantised, as no validation crop has labels. Raise validation_patches.")
        return None
    with tempfile.TemporaryDirectory(dir=graph.parent) as scratch:
        candidate = Path(scratch, graph.name)
        for most_noise in NOISE_LIMITS:
            numbers = track(range(CALIBRATION_CROPS), "Calibrating INT8", CALIBRATION_CROPS)
            onnx.save(quantise(onnx.load(graph), map(crops.calibration, numbers), most_noise), candidate)
            try:
                check = compare(
                    floats, _evaluate(Segmenter(unscaled, Int8Engine(candidate)), crops.validation)
                )
            except RuntimeError as error:
                logger.info(
                    f"The model is not quantised, as OpenVINO cannot run this network ({short_error(error)})."
                )
                return None
            if check.passed:
                candidate.replace(graph)
                break
    return check
