"""The promotion gate: when a challenger may replace the champion. Importing this does not load MLflow."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from uavseg.classes import name_key
from uavseg.data.dataset import Sample
from uavseg.evaluation.metrics import Scores
from uavseg.inference.bundle import BundleInfo
from uavseg.registry.names import SERVED_ALIAS, version_address
from uavseg.reports.html import percent
from uavseg.reports.markdown import escape, table
from uavseg.storage.documents import Record

# Resampling fewer images than this gives an interval that is far too narrow; one image gives a point.
IMAGES_FOR_AN_INTERVAL = 10


class GateSettings(Record):
    """The gate's limits. Scores are fractions of 1."""

    min_miou: float = Field(0, ge=0, le=1, description="What every champion must reach, the first one too.")
    min_gain: float = Field(0, ge=0, le=1, description="The gain in mIoU must be above this.")
    significant: bool = Field(False, description="Also hold the bootstrap interval's low end to `min_gain`.")
    max_class_drop: float = Field(0.05, ge=0, le=1, description="How far one class's IoU may fall.")
    max_slowdown: float = Field(2, gt=0, description="The challenger's time as a multiple of the champion's.")
    max_seconds_per_megapixel: float | None = Field(
        None, gt=0, description="The challenger's time on the machine that runs the gate."
    )


class ModelResult(Record):
    """One version's scores and speed in a comparison."""

    version: int
    scores: Scores
    seconds_per_megapixel: float


class GateComparison(Record):
    """The challenger, and the champion if there is one, scored on the same images."""

    conditions: str
    images: int
    challenger: ModelResult
    champion: ModelResult | None = None
    gain: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% confidence interval of the gain in mIoU."""

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and rows of IoU and speed, with a column per model."""
        models = {"champion": self.champion, "challenger": self.challenger}
        shown = {f"{role} v{model.version}": model for role, model in models.items() if model}
        ious = [_ious(model.scores) for model in shown.values()]
        names = [row.name for row in self.challenger.scores.per_class]
        return ["IoU %", *shown], [
            *([name, *(percent(each[name_key(name)]) for each in ious)] for name in names),
            ["mean", *(percent(model.scores.miou) for model in shown.values())],
            ["seconds per MP", *(f"{model.seconds_per_megapixel:.3g}" for model in shown.values())],
        ]

    @property
    def summary(self) -> str:
        basis = f"on {self.images} images ({self.conditions})"
        if self.gain is None or self.interval is None:
            return f"mIoU {percent(self.challenger.scores.miou)}% {basis}."
        low, high = (100 * end for end in self.interval)
        doubt = " So few images make the interval too narrow." * (self.images < IMAGES_FOR_AN_INTERVAL)
        return f"mIoU {100 * self.gain:+.2f} points, 95% interval {low:+.2f} to {high:+.2f}, {basis}.{doubt}"


class Decision(Record):
    """The outcome of putting a version to the gate."""

    name: str
    version: int
    previous: int | None
    """The champion that the version met."""
    promoted: bool
    """Whether the version is the champion now."""
    reasons: tuple[str, ...] = ()
    """Why it was not promoted."""
    comparison: GateComparison | None = None

    @property
    def verdict(self) -> str:
        outcome = f"is the {SERVED_ALIAS}." if self.promoted else "is not promoted."
        return " ".join([version_address(self.name, self.version), outcome, *self.reasons])

    def markdown(self) -> str:
        """Return the verdict and the comparison as Markdown."""
        scores = [escape(self.comparison.summary), table(*self.comparison.table())] if self.comparison else []
        return "\n\n".join([escape(self.verdict), *scores]) + "\n"


def _ious(scores: Scores) -> dict[str, float | None]:
    return {name_key(row.name): row.iou for row in scores.per_class}


def precondition_failures(models: dict[str, BundleInfo], samples: Sequence[Sample]) -> Iterator[str]:
    """Yield each reason why comparing these models, given by role, would mislead."""
    tables = [{f"{name_key(c.name)}={c.id}" for c in info.classes} for info in models.values()]
    if changed := sorted(tables[0] ^ tables[-1]):
        yield (
            f"The classes changed ({', '.join(changed)} are not in both models), so callers would misread "
            "the masks. Register it under a new name, or promote it with --force."
        )
    for role, info in models.items():
        trained_on = set(info.lineage.trained_on)
        if seen := [sample.name for sample in samples if sample.image_digest in trained_on]:
            yield (
                f"The {role} trained on {len(seen)} of the {len(samples)} held-out images, such as "
                f"{seen[0]}. Compare on images that neither model has seen."
            )


def gate_failures(comparison: GateComparison, limits: GateSettings) -> Iterator[str]:
    """Yield each limit that the challenger fails."""
    new, old = comparison.challenger, comparison.champion
    if new.scores.miou < limits.min_miou:
        yield f"Its mIoU of {percent(new.scores.miou)}% is under min_miou={limits.min_miou:g}."
    if new.seconds_per_megapixel > (budget := limits.max_seconds_per_megapixel or float("inf")):
        yield f"It takes {new.seconds_per_megapixel:.3g} s, over max_seconds_per_megapixel={budget:g}."
    if old is None or comparison.gain is None or comparison.interval is None:
        return
    if comparison.gain <= limits.min_gain:
        yield f"Its gain in mIoU, {comparison.gain:+.4f}, is not above min_gain={limits.min_gain:g}."
    elif limits.significant and comparison.images < IMAGES_FOR_AN_INTERVAL:
        yield f"No gain is significant on {comparison.images} images. Use {IMAGES_FOR_AN_INTERVAL} or more."
    elif limits.significant and comparison.interval[0] <= limits.min_gain:
        yield f"Its gain may be as low as {comparison.interval[0]:+.4f}. Compare on more images."
    before = _ious(old.scores)
    for row in new.scores.per_class:
        was, now = before[name_key(row.name)] or 0, row.iou or 0
        if row.in_mean and was - now > limits.max_class_drop:
            yield (
                f"The IoU of '{row.name}' falls from {percent(was)}% to {percent(now)}%, past "
                f"max_class_drop={limits.max_class_drop:g}."
            )
    if (slowdown := new.seconds_per_megapixel / old.seconds_per_megapixel) > limits.max_slowdown:
        yield f"It takes {slowdown:.2f} times the champion's time, over max_slowdown={limits.max_slowdown:g}."
