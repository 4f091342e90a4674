"""Segmentation metrics, all computed from one confusion matrix."""

from collections.abc import Collection, Sequence

import numpy as np

from uavseg.classes import IGNORE, is_void_name
from uavseg.data.dataset import PlaceKind
from uavseg.storage.documents import Record

PIXELS_AT_ONCE = 1 << 20
METRICS = ("miou", "mpa", "pixel_accuracy", "kappa")
CLASS_METRICS = ("iou", "f1", "precision", "recall")

Interval = tuple[float, float]


class _WithIntervals(Record):
    intervals: dict[str, Interval | None] = {}
    """Each metric's 95% confidence interval, by name. It is None where there are too few places."""

    def format(self, metric: str) -> str:
        """Return a metric with its interval, such as `54.8 (51.2 to 58.0)`. All but kappa are in percent."""
        if (value := getattr(self, metric)) is None:
            return "n/a"
        values = value, *(self.intervals.get(metric) or ())
        text, *ends = (f"{each:.3f}" if metric == "kappa" else f"{100 * each:.1f}" for each in values)
        return f"{text} ({' to '.join(ends)})" if ends else text


class ClassScore(_WithIntervals):
    """One class's metrics as fractions of 1, and its number of true pixels."""

    name: str
    pixels: int
    iou: float | None
    """None for a class that is neither in the truth nor predicted."""
    f1: float | None
    precision: float | None
    recall: float | None
    in_mean: bool
    places: int | None = None
    """The number of places that show the class."""
    thin: bool = False
    """Whether the data holds too little of the class to judge it."""


class Scores(_WithIntervals):
    """Mean IoU, mean pixel accuracy, pixel accuracy and Cohen's kappa, with each class's metrics."""

    miou: float
    mpa: float
    pixel_accuracy: float
    kappa: float | None
    """None when truth and prediction are all one class, so that chance agrees perfectly too."""
    per_class: tuple[ClassScore, ...]
    places: int | None = None
    """The number of places that were scored."""
    place_kind: PlaceKind = "site"

    @property
    def headline(self) -> dict[str, float]:
        """The overall metrics that are defined, by name."""
        return self.model_dump(include=set(METRICS), exclude_none=True)

    @property
    def thin_classes(self) -> list[str]:
        """The names of the classes of which the data holds too little to judge them."""
        return [row.name for row in self.per_class if row.thin and (row.pixels or not is_void_name(row.name))]


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Count pixels, with a row per true class and a column per predicted one. Ignored pixels are skipped."""
    truth, predicted = truth.ravel(), predicted.ravel()
    counts = np.zeros((IGNORE + 1) * classes, np.int64)
    for start in range(0, truth.size, PIXELS_AT_ONCE):
        span = np.s_[start : start + PIXELS_AT_ONCE]
        counts += np.bincount(truth[span].astype(np.intp) * classes + predicted[span], minlength=counts.size)
    return counts.reshape(-1, classes)[:classes]


def class_counts(matrix: np.ndarray) -> np.ndarray:
    """Return three rows with a column per class: its correct, its true and its predicted pixels."""
    return np.stack([matrix.diagonal(), matrix.sum(1), matrix.sum(0)])


def compute_metrics(counts: np.ndarray, unscored: Collection[int] = ()) -> dict[str, np.ndarray]:
    """Compute each metric from `class_counts`, or from a stack of them. An undefined value is NaN."""
    # Floats, since the products in kappa overflow 64-bit integers on a large dataset.
    hits, true, predicted = np.moveaxis(counts.astype(np.float64), -2, 0)

    def mean(values: np.ndarray) -> np.ndarray:
        values = np.delete(values, list(unscored), axis=-1)
        return np.nansum(values, -1) / np.maximum(1, np.isfinite(values).sum(-1))

    total, chance = true.sum(-1), (true * predicted).sum(-1)
    with np.errstate(invalid="ignore"):
        iou, recall = hits / (true + predicted - hits), hits / true
        return {
            "iou": iou,
            "f1": 2 * hits / (true + predicted),
            "precision": hits / predicted,
            "recall": recall,
            "miou": mean(iou),
            "mpa": mean(recall),
            "pixel_accuracy": hits.sum(-1) / np.maximum(1, total),
            "kappa": (total * hits.sum(-1) - chance) / (total * total - chance),
        }


def score_counts(counts: np.ndarray, names: Sequence[str], unscored: Collection[int] = ()) -> Scores:
    """Return the Scores of `class_counts`, without intervals."""
    values = {
        name: np.where(np.isnan(value), None, value).tolist()  # type: ignore[call-overload]
        for name, value in compute_metrics(counts, unscored).items()
    }
    per_class = tuple(
        ClassScore(
            name=name,
            pixels=int(counts[1, index]),
            in_mean=index not in unscored and values["iou"][index] is not None,
            **{metric: values[metric][index] for metric in CLASS_METRICS},
        )
        for index, name in enumerate(names)
    )
    return Scores(per_class=per_class, **{metric: values[metric] for metric in METRICS})


def score(matrix: np.ndarray, names: Sequence[str], unscored: Collection[int] = ()) -> Scores:
    """Compute all metrics. A missed class counts as 0; one that is absent or `unscored` is in no mean."""
    return score_counts(class_counts(matrix), names, unscored)


def _class_shares(scores: Scores) -> tuple[float, list[float]]:
    """Return the commonest class's share of the true pixels, and the shares of the scored classes."""
    shares = np.array([row.pixels for row in scores.per_class]) / sum(row.pixels for row in scores.per_class)
    scored = [row.in_mean and row.pixels > 0 for row in scores.per_class]
    return (float(shares.max()) if scored[shares.argmax()] else 0.0), shares[scored].tolist()


def commonest_class_miou(scores: Scores) -> float:
    """Return the mIoU of predicting the commonest class everywhere, on the pixels behind `scores`."""
    commonest, shares = _class_shares(scores)
    return commonest / max(1, len(shares))


def random_guess_miou(scores: Scores) -> float:
    """Return the mIoU of drawing each pixel's class at random, by the classes' shares behind `scores`."""
    _, shares = _class_shares(scores)
    return sum(share / (2 - share) for share in shares) / max(1, len(shares))
