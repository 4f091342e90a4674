"""Scoring a model on a dataset, at full resolution, through the segmenter that serves it."""

import logging
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from uavseg.data.dataset import Dataset
from uavseg.evaluation.examples import BestWorstExamples
from uavseg.evaluation.metrics import Scores, score
from uavseg.evaluation.protocols import Protocol
from uavseg.evaluation.scoring import scored_images
from uavseg.inference.bundle import DatasetOrigin
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.tta import TTAConfig
from uavseg.reports.html import percent, render
from uavseg.storage.atomic import require_own_folder
from uavseg.storage.documents import Document, json_digest
from uavseg.storage.workspace import workspace

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


class Evaluation(Scores, Document):
    """A model's scores on one split, with the conditions under which they were measured."""

    FILE: ClassVar[str] = "evaluation.json"
    MADE_BY: ClassVar[str] = "uavseg evaluate"

    bundle_digest: str
    dataset: DatasetOrigin
    split: str
    images: int
    protocol: Protocol
    views: TTAConfig
    engine: str
    megapixels_per_second: float
    confusion_matrix: tuple[tuple[int, ...], ...]
    commonest_class_miou: float
    """What predicting the commonest class everywhere would score."""
    images_trained_on: int

    @property
    def conditions(self) -> str:
        """The dataset, split, protocol and test-time augmentation, to be quoted beside a score."""
        return f"{self.dataset.name} {self.split}, protocol {self.protocol.name}, {self.views}"

    @property
    def summary(self) -> str:
        """The overall scores and their conditions, in one line."""
        kappa = "n/a" if self.kappa is None else f"{self.kappa:.3f}"
        return (
            f"mIoU {percent(self.miou)}%, MPA {percent(self.mpa)}%, "
            f"pixel accuracy {percent(self.pixel_accuracy)}%, kappa {kappa} ({self.conditions})"
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header, and a row of scores for each class."""
        return ["class", "IoU %", "F1 %"], [[c.name, percent(c.iou), percent(c.f1)] for c in self.per_class]


class EvaluationResult(NamedTuple):
    """An evaluation, and the folder that holds it."""

    evaluation: Evaluation
    folder: Path

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.folder.absolute() / REPORT_FILE


def evaluations_of(bundle_digest: str) -> Path:
    """Return the workspace folder for a model's evaluations."""
    return workspace() / "evaluations" / bundle_digest[:12]


def default_split(dataset: Dataset) -> str:
    """Return the test split's name if there is one, since the validation split chose the checkpoint."""
    return "test" if any(sample.split == "test" for sample in dataset.manifest.samples) else "val"


def evaluate(
    segmenter: Segmenter, dataset: Dataset, protocol: Protocol, split: str | None, out: Path | None
) -> EvaluationResult:
    """Score a split, and write `evaluation.json` and `report.html` to `out` or the workspace."""
    info, manifest, split = segmenter.info, dataset.manifest, split or default_split(dataset)
    samples = dataset.split(split)
    conditions = json_digest([manifest.digest, protocol.model_dump(), segmenter.views.model_dump()])
    out = out or evaluations_of(info.digest) / f"{split}-{protocol.name}-{conditions[:8]}"
    require_own_folder(out, Evaluation.FILE)

    names = [label.name for label in info.classes]
    unscored = protocol.unscored_indices(info.classes)
    matrix = np.zeros((len(names), len(names)), np.int64)
    examples, pixels, seconds = BestWorstExamples(info.classes, unscored), 0, 0.0
    for image in scored_images(segmenter, dataset, split, protocol):
        pixels, seconds = pixels + image.predicted.size, seconds + image.seconds
        matrix += image.matrix
        examples.add(image)

    always_commonest = np.zeros_like(matrix)
    always_commonest[:, matrix.sum(1).argmax()] = matrix.sum(1)
    trained_on = set(info.lineage.trained_on)
    evaluation = Evaluation(
        **dict(score(matrix, names, unscored)),
        bundle_digest=info.digest,
        dataset=DatasetOrigin(name=manifest.name, source=manifest.source, digest=manifest.digest),
        split=split,
        images=protocol.distorted_crops or len(samples),
        protocol=protocol,
        views=segmenter.views,
        engine=segmenter.engine.name,
        megapixels_per_second=pixels / 1e6 / seconds,
        confusion_matrix=matrix.tolist(),
        commonest_class_miou=score(always_commonest, names, unscored).miou,
        images_trained_on=sum(sample.image_digest in trained_on for sample in samples),
    )
    if evaluation.images_trained_on:
        logger.warning(f"The model trained on {evaluation.images_trained_on} of these {len(samples)} images.")
    page = render("evaluation.html", result=evaluation, model=info, groups=examples.groups())
    evaluation.write(out, {REPORT_FILE: page})
    return EvaluationResult(evaluation, out)
