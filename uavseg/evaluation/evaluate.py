"""Scoring a model on a dataset, at full resolution, through the segmenter that serves it."""

import logging
from pathlib import Path
from typing import ClassVar

import numpy as np

from uavseg.data.dataset import Dataset
from uavseg.evaluation.examples import BestWorstExamples
from uavseg.evaluation.metrics import Scores, score
from uavseg.evaluation.protocols import Protocol, indices_of
from uavseg.evaluation.scoring import scored_images
from uavseg.inference.bundle import DatasetOrigin
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.tta import TTAConfig
from uavseg.reports.html import render
from uavseg.storage.atomic import require_own_folder
from uavseg.storage.documents import Document, json_digest
from uavseg.storage.workspace import workspace

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


class Evaluation(Scores, Document):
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
        """What must be stated beside a score."""
        return f"{self.dataset.name} {self.split}, protocol {self.protocol.name}, {self.views}"


def evaluations_of(bundle_digest: str) -> Path:
    """Where a model's evaluations are kept when no folder is given."""
    return workspace() / "evaluations" / bundle_digest[:12]


def default_split(dataset: Dataset) -> str:
    """The test split if there is one, since the validation split chose the checkpoint."""
    return "test" if any(sample.split == "test" for sample in dataset.manifest.samples) else "val"


def evaluate(
    segmenter: Segmenter, dataset: Dataset, protocol: Protocol, split: str | None, out: Path | None
) -> tuple[Evaluation, Path]:
    """Write `evaluation.json` and `report.html`, and return the scores and their folder."""
    info, manifest, split = segmenter.info, dataset.manifest, split or default_split(dataset)
    samples = dataset.split(split)
    conditions = json_digest([manifest.digest, protocol.model_dump(), segmenter.views.model_dump()])
    out = out or evaluations_of(info.digest) / f"{split}-{protocol.name}-{conditions[:8]}"
    require_own_folder(out, Evaluation.FILE)

    names = [label.name for label in info.classes]
    unscored = indices_of(protocol.ignored + protocol.unscored, info.classes)
    matrix = np.zeros((len(names), len(names)), np.int64)
    extremes, pixels, seconds = BestWorstExamples(info.classes, unscored), 0, 0.0
    for image in scored_images(segmenter, dataset, split, protocol):
        pixels, seconds = pixels + image.predicted.size, seconds + image.seconds
        matrix += image.matrix
        extremes.offer(image.name, image.matrix, image.rgb, image.truth, image.predicted)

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
    page = render("evaluation.html", result=evaluation, model=info, groups=extremes.groups())
    evaluation.write(out, {REPORT_FILE: page})
    return evaluation, out
