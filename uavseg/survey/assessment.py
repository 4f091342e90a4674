"""A mask's areas and accuracy, corrected by labelled check points."""

from typing import ClassVar

import numpy as np

from uavseg.classes import IGNORE, name_key
from uavseg.errors import UserError
from uavseg.evaluation.metrics import confusion_matrix
from uavseg.imaging.grid import same_grid
from uavseg.storage.documents import Document, Record
from uavseg.survey import estimator
from uavseg.survey.estimator import Estimate
from uavseg.survey.mask import NONE_OF_THESE, Mask


class Accuracy(Record):
    """A fraction of 1, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:.0f} ({100 * self.low:.0f} to {100 * self.high:.0f})"


class ClassArea(Record):
    """One class's area in square metres, and how well it is mapped."""

    name: str
    mapped_m2: float
    """The area of the class's pixels, which includes the model's errors."""
    estimated_m2: float
    """The area corrected by the check points. Its 95% confidence interval runs from `low_m2` to `high_m2`."""
    low_m2: float
    high_m2: float
    users_accuracy: Accuracy | None
    """How much of what is mapped as the class truly is (precision). None if the map has none of it."""
    producers_accuracy: Accuracy | None
    """How much of the class the map has found (recall). None if no point shows it, or the map cannot."""
    points_to_halve: int
    """About how many more points would halve the interval."""


class Comparison(Record):
    """Another mask of the same ground, judged at the same points."""

    mask: str
    overall_accuracy: float
    gain: Accuracy
    """The assessed mask's overall accuracy minus this one's."""

    @property
    def summary(self) -> str:
        verdict = "better" if self.gain.low > 0 else "worse" if self.gain.high < 0 else "not shown to differ"
        return (
            f"At the same points, {self.mask} has an overall accuracy of {100 * self.overall_accuracy:.0f}%. "
            f"This map gains {self.gain} percentage points, so it is {verdict}."
        )


class Assessment(Document):
    """What check points say of a mask."""

    FILE: ClassVar[str] = "assessment.json"
    MADE_BY: ClassVar[str] = "uavseg assess"

    mask: str
    points: int
    total_m2: float
    areas: tuple[ClassArea, ...]
    """A row for each class of the map, and a last one for `none of these` if any point was named so."""
    overall_accuracy: Accuracy
    error_matrix: tuple[tuple[int, ...], ...]
    """The numbers of points, with a row for each mapped class and a column for each true one."""
    comparison: Comparison | None = None

    @property
    def summary(self) -> str:
        return f"Overall accuracy {self.overall_accuracy} in %, from {self.points:,} check points."

    @property
    def biased_classes(self) -> dict[str, list[str]]:
        """The classes whose mapped area lies outside its interval, under `much` or `little`."""
        rows = [row for row in self.areas if row.mapped_m2 or row.name != NONE_OF_THESE.name]
        return {
            "much": [row.name for row in rows if round(row.mapped_m2 - row.high_m2, 6) > 0],
            "little": [row.name for row in rows if round(row.low_m2 - row.mapped_m2, 6) > 0],
        }

    def format_area(self, square_metres: float) -> str:
        """Return square metres, with decimals only on a site that is small enough to need them."""
        return f"{square_metres:,.{0 if self.total_m2 >= 1000 else 1 if self.total_m2 >= 100 else 2}f}"

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header, and a row for each class."""
        header = ["class", "mapped m²", "estimated m²", "95% interval", "user's %", "producer's %"]
        return [*header, "more points to halve"], [
            [
                row.name,
                *map(self.format_area, (row.mapped_m2, row.estimated_m2)),
                " to ".join(map(self.format_area, (row.low_m2, row.high_m2))),
                *(str(each or "n/a") for each in (row.users_accuracy, row.producers_accuracy)),
                f"{row.points_to_halve:,}",
            ]
            for row in self.areas
        ]


def _accuracy(estimate: Estimate | None) -> Accuracy | None:
    return Accuracy(**estimate._asdict()) if estimate else None


def _right_in(other: Mask, mask: Mask, pixels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return at which points of `mask` the `other` one has the true class, going by the classes' names."""
    if not same_grid(other.raster, mask.raster):
        raise UserError(
            f"{other.path} does not have the pixel grid of {mask.path}. Predict the same imagery."
        )
    if IGNORE in (indices := other.indices_at(pixels)):
        raise UserError(f"{other.path} covers less ground than {mask.path}. Predict with the same boundary.")
    ours = {name_key(label.name): index for index, label in enumerate(mask.true_classes)}
    # A class that only the other map has is none of this one's.
    theirs = np.array([ours.get(name_key(label.name), ours[NONE_OF_THESE.name]) for label in other.classes])
    return np.asarray(theirs[indices] == truth)


def assess(mask: Mask, pixels: np.ndarray, truth: np.ndarray, other: Mask | None = None) -> Assessment:
    """Assess a mask by the true class indices at its check points, and compare an `other` mask there."""
    classes = mask.classes if truth.max() < len(mask.classes) else mask.true_classes
    mapped_areas = np.pad(mask.tally.areas, (0, len(classes) - len(mask.classes)))
    total = mapped_areas.sum()
    weights = mapped_areas / total
    mapped = mask.indices_at(pixels)
    counts = confusion_matrix(mapped, truth, len(classes))
    if IGNORE in mapped or not counts.sum(1)[weights > 0].all():
        raise UserError(
            f"The points' codes do not fit {mask.path}. Restore them as `uavseg sample` wrote them."
        )
    areas = []
    for index, label in enumerate(classes):
        estimated, low, high = total * np.array(estimator.area_share(weights, counts, index))
        is_a_class = index < len(mask.classes)
        found = estimator.producers_accuracy(weights, counts, index) if is_a_class else None
        areas.append(
            ClassArea(
                name=label.name,
                mapped_m2=mapped_areas[index],
                estimated_m2=estimated,
                low_m2=low,
                high_m2=high,
                users_accuracy=_accuracy(estimator.users_accuracy(counts, index)),
                producers_accuracy=_accuracy(found),
                points_to_halve=estimator.points_to_halve(weights, counts, index),
            )
        )
    overall, comparison = estimator.overall_accuracy(weights, counts), None
    if other:
        right = _right_in(other, mask, pixels, truth)
        agreed = confusion_matrix(mapped[right], truth[right], len(classes))
        gain = estimator.accuracy_gain(weights, counts, agreed)
        comparison = Comparison(
            mask=f"{other.path.parent.name}/{other.path.name}",
            overall_accuracy=overall.value - gain.value,
            gain=_accuracy(gain),
        )
    return Assessment(
        mask=mask.path.name,
        points=len(truth),
        total_m2=total,
        areas=tuple(areas),
        overall_accuracy=_accuracy(overall),
        error_matrix=counts.tolist(),
        comparison=comparison,
    )
