"""A study's figures: means and spreads over seeds, beside each network's cost."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, Self

from uavseg.classes import LabelClass
from uavseg.evaluation.metrics import Interval
from uavseg.evaluation.protocols import Protocol
from uavseg.storage.documents import Document, Record
from uavseg.studies.definition import PaperResults
from uavseg.studies.request import PlannedRow
from uavseg.studies.trial import TRAINED_WITH, TrialResult


class MeanStd(Record):
    """One score over a variant's seeds."""

    mean: float
    deviation: float | None
    """The sample standard deviation; None with one seed."""
    values: tuple[float, ...]

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        known = tuple(value for value in values if value is not None)
        if not known:
            return None
        deviation = statistics.stdev(known) if len(known) > 1 else None
        return cls(mean=statistics.fmean(known), deviation=deviation, values=known)


class NetworkCost(Record):
    """A network's size, arithmetic and speed."""

    parameters: int
    gflops: float
    images_per_second: float


class ResultRow(Record):
    """One variant's results under one protocol."""

    name: str
    settings: dict[str, object]
    trained_with: dict[str, tuple[int | float, ...]]
    """The steps, crops and batches that its seeds used. A setting of 0 is chosen on each trial's machine."""
    seeds: int
    errors: tuple[str, ...]
    scores: dict[str, MeanStd | None]
    miou_interval: Interval | None = None
    """The mean over the seeds of each end of their 95% confidence intervals."""
    notes: tuple[str, ...] = ()
    iou: tuple[MeanStd | None, ...]
    f1: tuple[MeanStd | None, ...]
    cost: NetworkCost | None
    paper: dict[str, PaperResults]
    bundles: tuple[str | None, ...]

    @property
    def is_open_ended(self) -> bool:
        return self.settings["schedule"] == "wsd" and not self.settings["steps"]

    @classmethod
    def of(
        cls,
        row: PlannedRow,
        results: Mapping[str, TrialResult],
        protocol: int,
        cost: Callable[[], NetworkCost],
    ) -> Self:
        finished = [results[key] for key in row.trials if not results[key].error]
        runs = [result.evaluations[protocol] for result in finished]
        by_class = list(zip(*(run.per_class for run in runs), strict=True))
        intervals = [ends for run in runs if (ends := run.intervals.get("miou"))]
        trained_with = {}
        for key in TRAINED_WITH:
            trained_with[key] = tuple(sorted({each.trained_with[key] for each in finished}))
        return cls(
            name=row.name,
            settings=row.settings.recipe(),
            trained_with=trained_with,
            seeds=len(runs),
            errors=tuple(dict.fromkeys(error for key in row.trials if (error := results[key].error))),
            scores={
                name: MeanStd.of(getattr(run, name) for run in runs) for name in ("miou", "mpa", "kappa")
            },
            miou_interval=tuple(map(statistics.fmean, zip(*intervals, strict=True))) or None,
            notes=runs[0].notes if runs else (),
            iou=tuple(MeanStd.of(each.iou for each in seeds) for seeds in by_class),
            f1=tuple(MeanStd.of(each.f1 for each in seeds) for seeds in by_class),
            cost=cost() if runs else None,
            paper=row.paper,
            bundles=tuple(result.bundle for result in finished),
        )


class ScoredTable(Record):
    """The variants' results on one dataset under one protocol."""

    title: str
    dataset: str
    dataset_digest: str
    split: str
    protocol: Protocol
    classes: tuple[LabelClass, ...]
    lines: tuple[ResultRow, ...]

    @property
    def unequal_auto_settings(self) -> list[str]:
        """The automatically chosen settings whose values differ between the trials."""
        unequal = []
        for key in TRAINED_WITH:
            # Runs that go on until they level off are alike, however long each takes.
            if key == "steps" and all(line.is_open_ended for line in self.lines):
                continue
            is_chosen = any(line.settings[key] in (0, "auto") for line in self.lines)
            values = {value for line in self.lines for value in line.trained_with[key]}
            if is_chosen and len(values) > 1:
                unequal.append(key)
        return unequal


class Comparison(Document):
    """The results of a study, as stored beside its report."""

    FILE: ClassVar[str] = "comparison.json"
    MADE_BY: ClassVar[str] = "uavseg run study"

    timed_on: str
    failed_trials: int
    tables: tuple[ScoredTable, ...]
