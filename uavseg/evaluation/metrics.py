"""Segmentation metrics, all computed from one confusion matrix."""

from collections.abc import Collection, Sequence

import numpy as np

from uavseg.classes import IGNORE
from uavseg.storage.documents import Record

PIXELS_AT_ONCE = 1 << 20


class ClassScore(Record):
    """One class's metrics as fractions of 1, and its number of true pixels."""

    name: str
    pixels: int
    iou: float | None
    """None for a class that is neither in the truth nor predicted."""
    f1: float | None
    precision: float | None
    recall: float | None
    in_mean: bool


class Scores(Record):
    """Mean IoU, mean pixel accuracy, pixel accuracy and Cohen's kappa, with each class's metrics."""

    miou: float
    mpa: float
    pixel_accuracy: float
    kappa: float | None
    """None when truth and prediction are all one class, so that chance agrees perfectly too."""
    per_class: tuple[ClassScore, ...]

    @property
    def headline(self) -> dict[str, float]:
        """The overall metrics that are defined, by name."""
        return self.model_dump(include={"miou", "mpa", "pixel_accuracy", "kappa"}, exclude_none=True)


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Count pixels, with a row per true class and a column per predicted one. Ignored pixels are skipped."""
    truth, predicted = truth.ravel(), predicted.ravel()
    counts = np.zeros((IGNORE + 1) * classes, np.int64)
    for start in range(0, truth.size, PIXELS_AT_ONCE):
        span = np.s_[start : start + PIXELS_AT_ONCE]
        counts += np.bincount(truth[span].astype(np.intp) * classes + predicted[span], minlength=counts.size)
    return counts.reshape(-1, classes)[:classes]


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _mean(values: Sequence[float | None]) -> float:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else 0.0


def score(matrix: np.ndarray, names: Sequence[str], unscored: Collection[int] = ()) -> Scores:
    """Compute all metrics. A missed class counts as 0; one that is absent or `unscored` is in no mean."""
    # Python's integers, since the products in kappa overflow 64 bits on a large dataset.
    hits, true, predicted = matrix.diagonal().tolist(), matrix.sum(1).tolist(), matrix.sum(0).tolist()
    per_class = tuple(
        ClassScore(
            name=name,
            pixels=true[i],
            iou=_ratio(hits[i], true[i] + predicted[i] - hits[i]),
            f1=_ratio(2 * hits[i], true[i] + predicted[i]),
            precision=_ratio(hits[i], predicted[i]),
            recall=_ratio(hits[i], true[i]),
            in_mean=i not in unscored and true[i] + predicted[i] > 0,
        )
        for i, name in enumerate(names)
    )
    total, chance = sum(true), sum(t * p for t, p in zip(true, predicted, strict=True))
    return Scores(
        miou=_mean([row.iou for row in per_class if row.in_mean]),
        mpa=_mean([row.recall for row in per_class if row.in_mean]),
        pixel_accuracy=_ratio(sum(hits), total) or 0.0,
        kappa=_ratio(total * sum(hits) - chance, total * total - chance),
        per_class=per_class,
    )
