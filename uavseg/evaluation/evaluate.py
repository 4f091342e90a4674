"""Scoring a model on a dataset, at full resolution, through the segmenter that serves it."""

import logging
from pathlib import Path
from typing import ClassVar, NamedTuple

from uavseg.data.dataset import Dataset, Sample
from uavseg.data.lineage import Seen, describe_untraced, find_seen, untraced_images
from uavseg.errors import UserError
from uavseg.evaluation.examples import BestWorstExamples
from uavseg.evaluation.intervals import describe_uncertainty
from uavseg.evaluation.metrics import Scores, commonest_class_miou
from uavseg.evaluation.protocols import Protocol
from uavseg.evaluation.scoring import score_samples
from uavseg.inference.bundle import Bundle, DatasetOrigin
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.tta import TTAConfig
from uavseg.reports.html import render
from uavseg.storage.atomic import require_own_folder
from uavseg.storage.documents import Document, json_digest
from uavseg.storage.workspace import workspace

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


class Evaluation(Scores, Document):
    """A model's scores on one split, with the conditions under which they were measured."""

    FILE: ClassVar[str] = "evaluation.json"
    MADE_BY: ClassVar[str] = "uavseg evaluate"

    format_version: int = 3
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
    """How many of the scored images copy or overlap one that the model's lineage trained on."""
    images_left_out: int = 0
    """How many of the split's images were not scored for that reason."""
    images_untraced: int = 0
    """How many of the lineage's training images could not be compared with the scored ones."""

    @property
    def conditions(self) -> str:
        """The dataset, split, protocol and test-time augmentation, to be quoted beside a score."""
        return f"{self.dataset.name} {self.split}, protocol {self.protocol.name}, {self.views}"

    @property
    def summary(self) -> str:
        """The overall scores with their intervals, and their conditions, in one line."""
        return (
            f"mIoU {self.format('miou')}, MPA {self.format('mpa')} and pixel accuracy "
            f"{self.format('pixel_accuracy')} in %, kappa {self.format('kappa')}, on {self.conditions}."
        )

    @property
    def notes(self) -> list[str]:
        """Sentences on how far the scores can be trusted."""
        notes = describe_uncertainty(self)
        if self.images_left_out:
            notes.append(
                f"{self.images_left_out:,} of the split's images were left out, because they copy or overlap "
                "images that the model trained on."
            )
        if self.images_untraced:
            notes.append(f"The scores may overstate the model. {describe_untraced(self.images_untraced)}")
        if self.images_trained_on:
            notes.append(
                f"The model trained on {self.images_trained_on:,} of the scored images, or on their copies "
                "or their ground, so the scores overstate it."
            )
        elif self.split == "val":
            notes.append("A validation split also chooses the checkpoint, so its scores tend to be too high.")
        return notes

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header, and a row of scores for each class."""
        rows = [[row.name, row.format("iou"), row.format("f1")] for row in self.per_class]
        return ["class", "IoU %", "F1 %"], rows


class EvaluationResult(NamedTuple):
    """An evaluation, and the folder that holds it."""

    evaluation: Evaluation
    folder: Path

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.folder.absolute() / REPORT_FILE


def _evaluations_folder(bundle_digest: str) -> Path:
    """Return the workspace folder for a model's evaluations."""
    return workspace() / "evaluations" / bundle_digest[:12]


def find_evaluation(bundle: Bundle, folder: Path | None = None) -> EvaluationResult:
    """Return the evaluation to register with the model: that in `folder`, or the best in the workspace.

    In order, it prefers unseen images, a test split, no test-time augmentation, and the newest.
    """
    files = _evaluations_folder(bundle.info.digest).glob(f"*/{Evaluation.FILE}")
    newest_first = [file.parent for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns)]
    found = [EvaluationResult(Evaluation.read(each), each) for each in ([folder] if folder else newest_first)]
    if any(each.bundle_digest != bundle.info.digest for each, _ in found):
        raise UserError(f"{folder} holds the scores of another model. Evaluate this one first.")
    found = [each for each in found if each.evaluation.split in ("val", "test")]
    if not found:
        raise UserError(
            f"{folder or 'The workspace'} has no scores of {bundle.folder} on held-out images. Run `uavseg "
            "evaluate` on a test or val split first, and give its --out, if any, as --evaluation."
        )

    def flaws(result: EvaluationResult) -> tuple[bool, ...]:
        scores = result.evaluation
        return scores.images_trained_on > 0, scores.split != "test", scores.views != TTAConfig()

    return min(found, key=flaws)


def default_split(dataset: Dataset) -> str:
    """Return the test split's name if there is one, since the validation split chose the checkpoint."""
    return "test" if any(sample.split == "test" for sample in dataset.manifest.samples) else "val"


def samples_to_score(
    bundle: Bundle, dataset: Dataset, split: str, include_seen: bool = False
) -> tuple[list[Sample], dict[str, Seen]]:
    """Return the split's samples to score, and by name, those of the split that the model's lineage has seen.

    Seen samples of a held-out split are left out, unless `include_seen` or none would remain.
    """
    samples = dataset.split(split)
    seen = find_seen(bundle.folder, bundle.info.lineage.trained_on, dataset, samples)
    unseen = [sample for sample in samples if sample.name not in seen]
    return unseen if unseen and samples[0].is_held_out and not include_seen else samples, seen


def evaluate(
    segmenter: Segmenter,
    bundle: Bundle,
    dataset: Dataset,
    protocol: Protocol,
    split: str | None = None,
    out: Path | None = None,
    include_seen: bool = False,
) -> EvaluationResult:
    """Score a split, and write `evaluation.json` and `report.html` to `out` or the workspace."""
    info, manifest, split = bundle.info, dataset.manifest, split or default_split(dataset)
    samples = dataset.split(split)
    protocol = protocol.skipping_void(manifest.classes, info.classes)
    conditions = json_digest(
        [manifest.digest, protocol.model_dump(), segmenter.views.model_dump(), include_seen]
    )
    out = out or _evaluations_folder(info.digest) / f"{split}-{protocol.name}-{conditions[:8]}"
    require_own_folder(out, Evaluation.FILE)

    scored, seen = samples_to_score(bundle, dataset, split, include_seen)
    if info.lineage.settings.get("final_fit") and not include_seen and len(seen) == len(samples):
        raise UserError(
            f"{bundle.folder} is a final fit, which trained on these {split} images too. Evaluate the run "
            "before it for a held-out score, or check its map with `uavseg sample`. To score it here anyway, "
            "add --include-seen."
        )
    examples = BestWorstExamples(info, protocol.unscored_indices(info.classes_named_as(manifest)))
    result = score_samples(segmenter, dataset, scored, protocol, examples.add)
    evaluation = Evaluation(
        **dict(result.scores),
        bundle_digest=info.digest,
        dataset=DatasetOrigin.of(manifest),
        split=split,
        images=result.images,
        protocol=protocol,
        views=segmenter.views,
        engine=segmenter.engine.name,
        megapixels_per_second=result.megapixels_per_second,
        confusion_matrix=result.matrix.tolist(),
        commonest_class_miou=commonest_class_miou(result.scores),
        images_trained_on=sum(sample.name in seen for sample in scored),
        images_left_out=len(samples) - len(scored),
        images_untraced=len(untraced_images(bundle.folder, info.lineage.trained_on, [dataset])),
    )
    if seen:
        logger.warning(
            f"The model has seen {len(seen):,} of these {len(samples):,} images, or their ground. "
            + ("They are left out." if evaluation.images_left_out else "The scores overstate it.")
        )
    page = render("evaluation.html", result=evaluation, model=info, groups=examples.groups())
    evaluation.write(out, {REPORT_FILE: page})
    return EvaluationResult(evaluation, out)
