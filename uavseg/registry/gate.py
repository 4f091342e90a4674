"""The promotion gate: when a challenger may replace the champion. Importing this does not load MLflow."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from pydantic import Field, field_validator

from uavseg.classes import is_void_name, name_key
from uavseg.data.dataset import MIN_PLACES, Sample
from uavseg.data.lineage import Seen
from uavseg.evaluation.intervals import describe_uncertainty
from uavseg.evaluation.metrics import ClassScore, Interval, Scores, commonest_class_miou, random_guess_miou
from uavseg.imaging.bands import band_names
from uavseg.inference.bundle import BundleInfo
from uavseg.registry.names import CHAMPION, version_address
from uavseg.reports.html import percent
from uavseg.reports.markdown import escape, table
from uavseg.storage.documents import Record


class GateSettings(Record):
    """The gate's limits. Scores are fractions of 1."""

    min_miou: float = Field(
        0, ge=0, le=1, description="The lowest mIoU that a champion may have, as a fraction of 1."
    )
    min_gain: float = Field(
        0, ge=0, le=1, description="The challenger's mIoU must exceed the champion's by more than this."
    )
    significant: bool = Field(
        True, description="The low end of the gain's 95% confidence interval must be above `min_gain` too."
    )
    max_class_drop: float = Field(
        0.05, ge=0, le=1, description="The most by which the IoU of any one class may fall."
    )
    max_slowdown: float = Field(
        2, gt=0, description="The longest time that the challenger may take, as a multiple of the champion's."
    )
    max_seconds_per_megapixel: float | None = Field(
        None,
        gt=0,
        description="The longest time that the challenger may take on the machine that runs the gate.",
    )
    trained_on: tuple[str, ...] = Field(
        (),
        description="Other datasets that a model without a record of its images trained on, with commas "
        "between them.",
    )
    allow_untraced: bool = Field(
        False, description="Accept a challenger whose training images cannot all be checked for copies."
    )

    @field_validator("trained_on", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> list[str]:
        parts = value if isinstance(value, list | tuple) else str(value or "").split(",")
        return [text for part in parts if (text := str(part).strip())]


class ModelResult(Record):
    """One version's scores and speed in a comparison."""

    version: int
    scores: Scores
    seconds_per_megapixel: float


class GateComparison(Record):
    """The challenger, and the champion if there is one, scored on the same images."""

    conditions: str
    images: int
    images_left_out: int = 0
    """How many of the split's images were not scored, as they copy or overlap a model's training images."""
    images_seen_by_champion: int = 0
    challenger: ModelResult
    champion: ModelResult | None = None
    gain: float | None = None
    interval: Interval | None = None
    """The 95% confidence interval of the gain in mIoU, if there are enough places for one."""

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and rows of IoU and speed, with a column per model."""
        models = {"champion": self.champion, "challenger": self.challenger}
        shown = {f"{role} v{model.version}": model for role, model in models.items() if model}
        rows = [_by_name(model.scores) for model in shown.values()]
        names = [row.name for row in self.challenger.scores.per_class if name_key(row.name) in rows[0]]
        return ["IoU %", *shown], [
            *([name, *(each[name_key(name)].format("iou") for each in rows)] for name in names),
            ["mean", *(model.scores.format("miou") for model in shown.values())],
            ["seconds per MP", *(f"{model.seconds_per_megapixel:.3g}" for model in shown.values())],
        ]

    @property
    def summary(self) -> str:
        """The gain or the score, and what it was measured on, in one sentence."""
        basis = f"on {self.images} images ({self.conditions})"
        scores = self.challenger.scores
        if scores.place_kind != "site":
            basis += (
                f" in {scores.places} {scores.place_kind}{'s' if scores.places != 1 else ''} of this site"
            )
        if self.images_left_out:
            basis += f", leaving out {self.images_left_out} that a model has seen"
        if self.gain is None:
            return f"mIoU {self.challenger.scores.format('miou')} in %, {basis}."
        ends = " to ".join(f"{100 * end:+.2f}" for end in self.interval or ())
        interval = f"95% interval {ends}" if ends else "no interval"
        return f"mIoU {100 * self.gain:+.2f} points, {interval}, {basis}."

    @property
    def notes(self) -> list[str]:
        """Sentences on how far the scores can be trusted."""
        notes = describe_uncertainty(self.challenger.scores)
        if count := self.images_seen_by_champion:
            notes.append(f"The champion has seen {count} of the scored images, which favours it.")
        return notes


class Decision(Record):
    """The outcome of putting a version to the gate."""

    name: str
    version: int
    previous: int | None
    """The version that was the champion before."""
    promoted: bool
    """Whether the version is the champion now."""
    reasons: tuple[str, ...] = ()
    """Why it was not promoted."""
    comparison: GateComparison | None = None

    @property
    def verdict(self) -> str:
        outcome = f"is the {CHAMPION}." if self.promoted else "is not promoted."
        return " ".join([version_address(self.name, self.version), outcome, *self.reasons])

    def markdown(self) -> str:
        """Return the verdict and the comparison as Markdown."""
        parts = [escape(self.verdict)]
        if comparison := self.comparison:
            parts += [escape(comparison.summary), table(*comparison.table()), *map(escape, comparison.notes)]
        return "\n\n".join(parts) + "\n"


def _by_name(scores: Scores) -> dict[str, ClassScore]:
    return {name_key(row.name): row for row in scores.per_class}


def interface_changes(challenger: BundleInfo, champion: BundleInfo) -> Iterator[str]:
    """Yield each difference between the models that would break the champion's callers."""
    remedy = "Register it under a new name, or run `uavseg promote --force`."
    new, old = (
        {f"{name_key(c.name)}={c.id}" for c in info.classes if not is_void_name(c.name)}
        for info in (challenger, champion)
    )
    if changed := sorted(new ^ old):
        difference = f"The classes changed ({', '.join(changed)} are not in both models)"
        if challenger.is_copy_of(champion):
            yield f"{difference}. The masks are the same, but callers may go by the names. {remedy}"
        elif [label.name for label in challenger.classes] in map(list, champion.former_names):
            yield f"{difference}, as the champion's were renamed. Do the same with `uavseg export --rename`."
        else:
            yield f"{difference}, so callers would misread the masks. {remedy}"
    if added := [name for name in band_names(challenger.bands) if name not in band_names(champion.bands)]:
        yield f"It needs bands that the champion's callers may not send: {', '.join(added)}. {remedy}"


def leak_failures(samples: Sequence[Sample], seen: Mapping[str, Seen]) -> Iterator[str]:
    """Yield each way in which the challenger's training data leaks into the held-out `samples`."""
    # Overlaps that ingest found in a user's split are just left out. Other copies suggest undetected ones.
    foreign = [sample.name for sample in samples if sample.name in seen and not sample.shared_ground]
    if copies := [name for name in foreign if seen[name].kind != "shared ground"]:
        yield (
            f"The challenger trained on {len(copies)} of the {len(samples)} held-out images, such as "
            f"{copies[0]}, or on copies of them. Compare on images that it has not seen."
        )
    elif len(seen) == len(samples):
        yield (
            f"All {len(samples)} held-out images show ground that the challenger trained on. Compare on a "
            "dataset of other places."
        )
    elif len(foreign) > len(samples) / 2:
        yield (
            f"{len(foreign)} of the {len(samples)} held-out images show ground that the challenger trained "
            "on, and the others may too. Compare on a dataset of other places."
        )


def fair_samples(
    samples: Sequence[Sample], by_challenger: Container[str], by_champion: Container[str]
) -> list[Sample]:
    """Return the samples to compare on, given the names of those that each model has seen.

    Those that only the champion has seen favour it, so they are kept if too few places would remain.
    """
    allowed = [sample for sample in samples if sample.name not in by_challenger]
    unseen = [sample for sample in allowed if sample.name not in by_champion]
    return unseen if len({sample.place for sample in unseen}) >= MIN_PLACES else allowed


def gate_failures(comparison: GateComparison, limits: GateSettings) -> Iterator[str]:
    """Yield each limit that the challenger fails."""
    new, old = comparison.challenger, comparison.champion
    commonest, random = commonest_class_miou(new.scores), random_guess_miou(new.scores)
    if new.scores.miou <= max(commonest, random):
        how, miou = "at random", random
        if new.scores.miou <= commonest:
            how, miou = "the commonest class", commonest
        yield (
            f"Its mIoU of {percent(new.scores.miou)}% does not beat the {percent(miou)}% of guessing {how}. "
            "Train it for longer, or on more images."
        )
    if new.scores.miou < limits.min_miou:
        yield f"Its mIoU of {percent(new.scores.miou)}% is under min_miou={limits.min_miou:g}."
    if new.seconds_per_megapixel > (budget := limits.max_seconds_per_megapixel or float("inf")):
        yield f"It takes {new.seconds_per_megapixel:.3g} s, over max_seconds_per_megapixel={budget:g}."
    if old is None or comparison.gain is None:
        return
    if comparison.gain <= limits.min_gain:
        yield f"Its gain in mIoU, {comparison.gain:+.4f}, is not above min_gain={limits.min_gain:g}."
    elif limits.significant and not (comparison.interval and comparison.interval[0] > limits.min_gain):
        doubt = f"Its gain cannot be told from chance on fewer than {MIN_PLACES} independent places."
        if comparison.interval:
            doubt = f"Its gain may be as low as {comparison.interval[0]:+.4f}."
        yield f"{doubt} Compare on more places, or accept the risk with significant=false."
    before = {name: row.iou for name, row in _by_name(old.scores).items()}
    for row in new.scores.per_class:
        was, now = before.get(name_key(row.name)) or 0, row.iou or 0
        if row.in_mean and was - now > limits.max_class_drop:
            yield (
                f"The IoU of '{row.name}' falls from {percent(was)}% to {percent(now)}%, past "
                f"max_class_drop={limits.max_class_drop:g}."
            )
    if (slowdown := new.seconds_per_megapixel / old.seconds_per_megapixel) > limits.max_slowdown:
        yield f"It takes {slowdown:.2f} times the champion's time, over max_slowdown={limits.max_slowdown:g}."
