"""An 8-bit graph for CPUs, kept only if it scores as well as the float one."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from uavseg.data.dataset import Dataset
from uavseg.errors import short_error
from uavseg.evaluation.metrics import Scores, confusion_matrix, score
from uavseg.export.int8_graph import quantise
from uavseg.inference.bundle import BundleInfo, Int8Check
from uavseg.inference.engines.engine import FloatEngine, Int8Engine
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.tiling import round_up
from uavseg.progress import track
from uavseg.training.data.sampler import TrainingBatches, ValidationBatches
from uavseg.training.settings import TrainSettings

logger = logging.getLogger(__name__)

CALIBRATION_CROPS = 32
# First every layer is rounded, then only those that it hardly disturbs, as MobileNet needs.
NOISE_LIMITS = (1, 0.002)
MOST_MIOU_LOST = 0.005
MOST_IOU_LOST_BY_A_CLASS = 0.03


def _training_crops(dataset: Dataset, settings: TrainSettings) -> Iterator[np.ndarray]:
    single = settings.model_copy(update={"batch_size": 1, "crop_size": round_up(settings.crop_size)})
    batches = TrainingBatches([dataset], single)
    for number in track(range(CALIBRATION_CROPS), "Calibrating INT8", CALIBRATION_CROPS):
        yield batches[number][0][0]


def _scores(segmenter: Segmenter, batches: ValidationBatches) -> Scores:
    matrix = np.zeros((batches.classes, batches.classes), np.int64)
    for number in track(range(len(batches)), f"Scoring {segmenter.engine.name}", len(batches)):
        for rgb, truth in zip(*batches[number], strict=True):
            matrix += confusion_matrix(truth, segmenter.class_indices(rgb), batches.classes)
    return score(matrix, [label.name for label in segmenter.info.classes])


def compare(floats: Scores, int8: Scores) -> Int8Check:
    """Over the classes in the truth: a stray pixel of another would add a zero to one mean only."""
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


def try_int8(graph: Path, info: BundleInfo, dataset: Dataset, settings: TrainSettings) -> Int8Check | None:
    """Replace `graph` by its 8-bit form if that passes the check. None where there is nothing to try."""
    settings = settings.model_copy(update={"scale": info.tiling.scale})
    held_out = ValidationBatches(dataset, settings, settings.scale)
    # Transformers gain little from 8-bit convolutions, and OpenVINO resizes a ViT's positions wrongly.
    if not len(held_out) or any(node.op_type == "Softmax" for node in onnx.load(graph).graph.node):
        return None
    # The crops come already scaled.
    unscaled = info.model_copy(update={"tiling": info.tiling.model_copy(update={"scale": (1, 1)})})
    floats = _scores(Segmenter(unscaled, FloatEngine(graph)), held_out)
    if not any(each.pixels for each in floats.per_class):
        return None
    with tempfile.TemporaryDirectory(dir=graph.parent) as scratch:
        candidate = Path(scratch, graph.name)
        for most_noise in NOISE_LIMITS:
            onnx.save(quantise(onnx.load(graph), _training_crops(dataset, settings), most_noise), candidate)
            try:
                check = compare(floats, _scores(Segmenter(unscaled, Int8Engine(candidate)), held_out))
            except RuntimeError as error:
                logger.info(
                    f"CPUs run the float graph, as OpenVINO cannot run this network ({short_error(error)})."
                )
                return None
            if check.passed:
                candidate.replace(graph)
                break
    return check
