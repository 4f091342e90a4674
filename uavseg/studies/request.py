"""Turning the study pipeline's parameters into tables. Mistakes are found before any data is read."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from uavseg.errors import UserError, choose, unknown_name_error
from uavseg.evaluation.protocols import PROTOCOLS, Protocol
from uavseg.ingest.settings import IngestSettings
from uavseg.model_uri import model_folder
from uavseg.settings import NONE, parse_pairs, split_words, validate
from uavseg.storage.documents import Record
from uavseg.studies.definition import PaperDataset, PaperResults, Study, Variant, load_study
from uavseg.training.presets import resolve_settings
from uavseg.training.settings import TrainSettings

MAX_SEEDS = 20
# Whether the variants are made small at each `size`.
SIZES = {"full": False, "small": True}


@dataclass(frozen=True)
class Request:
    """The study pipeline's parameters."""

    study: str
    datasets: str
    classes: str = NONE
    ingest_settings: str = NONE
    variants: str = "all"
    seeds: int = 3
    size: str = "full"
    settings: str = NONE

    def sources(self) -> dict[str, str]:
        """Return each dataset's source, by name."""
        for word in (words := split_words(self.datasets)):
            if "=" not in word[1:]:
                raise UserError(f"'{word}' is not NAME=SOURCE. Quote a path with spaces: farm='my farm'.")
        if len(sources := parse_pairs(words)) < len(words):
            raise UserError("Two of `datasets` have the same name. Give each its own.")
        return sources

    def settings_by_dataset(self) -> dict[str, IngestSettings]:
        """Return each dataset's ingest settings, by name."""
        values: dict[str, dict[str, str]] = {name: {} for name in self.sources()}
        for name, table in parse_pairs(self.classes).items():
            choose("dataset", name, values)["classes"] = table
        for dotted, value in parse_pairs(self.ingest_settings).items():
            name, _, key = dotted.rpartition(".")
            choose("dataset", name, values)[key] = value
        return {name: validate(IngestSettings, given) for name, given in values.items()}


class PlannedRow(Record):
    """A variant with its resolved settings, and the keys of its trials."""

    name: str
    auxiliary: str | None
    settings: TrainSettings
    paper: dict[str, PaperResults]
    trials: tuple[str, ...] = ()


class PlannedTable(Record):
    """The variants to compare on one dataset."""

    title: str
    dataset: str
    protocols: tuple[Protocol, ...]
    rows: tuple[PlannedRow, ...]
    is_paper_dataset: bool
    """A paper's dataset is scored on its whole split, as in the paper, even where that overlaps training."""
    mlflow_run_id: str = ""


def _paper_results(
    variant: Variant, study: Study, main: str, auxiliary: str | None
) -> dict[str, PaperResults]:
    """Return the paper's figures for this row or, on other data, those for the paper's first dataset."""
    if main in study.datasets:
        key = f"{main}+{auxiliary}" if auxiliary else main
        return {key: variant.paper[key]} if key in variant.paper else {}
    first = next(iter(study.datasets), None)
    return {key: figures for key, figures in variant.paper.items() if key.partition("+")[0] == first}


def _require_distinct_variants(own: Mapping[str, Mapping[str, Any]], changes: Mapping[str, str]) -> None:
    """Refuse `changes` that would make two variants equal under different names."""
    for (name, one), (other_name, other) in combinations(own.items(), 2):
        if one != other and {**one, **changes} == {**other, **changes}:
            keys = ", ".join(key for key in changes if one.get(key) != other.get(key))
            raise UserError(
                f"With these settings, the variants '{name}' and '{other_name}' are the same. Leave out "
                f"{keys}, or choose `variants`."
            )


def _tables(
    study: Study, variants: Sequence[Variant], names: list[str], request: Request
) -> Iterator[PlannedTable]:
    small = choose("size", request.size, SIZES)
    for main in [name for name in study.datasets if name in names] or names[:1]:
        others = [name for name in names if name != main]
        auxiliaries = [name for name in study.auxiliary if name in others] or others
        role = study.datasets.get(main) or PaperDataset(protocols=study.protocols)
        # Rounding to 8 bits would blur the small differences that a study is after.
        common = {"int8": False} | study.settings | role.settings
        own = {v.name: common | v.settings | (study.small | v.small if small else {}) for v in variants}
        _require_distinct_variants(own, changes := parse_pairs(request.settings))
        rows = []
        for variant in variants:
            if variant.paired and not auxiliaries:
                raise UserError(
                    f"The variant '{variant.name}' needs a second dataset. Add one to `datasets`."
                )
            rows += [
                PlannedRow(
                    name=f"{variant.name} with {auxiliary}" if auxiliary else variant.name,
                    auxiliary=auxiliary,
                    settings=resolve_settings(None, own[variant.name] | changes, model_folder),
                    paper=_paper_results(variant, study, main, auxiliary),
                )
                for auxiliary in (auxiliaries if variant.paired else [None])
            ]
        protocols = tuple(choose("protocol", name, PROTOCOLS) for name in role.protocols)
        yield PlannedTable(
            title=study.title,
            dataset=main,
            protocols=protocols,
            rows=tuple(rows),
            is_paper_dataset=main in study.datasets,
        )


def _names(line: str, known: Sequence[str] = ()) -> list[str]:
    """Split a line at spaces and commas. A single name or file needs no quotes."""
    if line in known or os.path.isfile(line):  # noqa: PTH113 (Path raises on a long line)
        return [line]
    return split_words(line.replace(",", " "))


def requested_tables(request: Request, names: list[str]) -> list[PlannedTable]:
    """Return the tables that the request asks for, given the names of its datasets."""
    studies = [load_study(name) for name in _names(request.study)]
    if not studies or not names:
        raise UserError("Give at least one study, and datasets as NAME=SOURCE.")
    if not 1 <= request.seeds <= MAX_SEEDS:
        raise UserError(f"seeds={request.seeds} is out of range. Give 1 to {MAX_SEEDS}.")
    known = [variant.name for study in studies for variant in study.variants]
    wanted = known if request.variants == "all" else _names(request.variants, known)
    for name in wanted or [request.variants]:
        if name not in known:
            raise unknown_name_error("variant", name, known)
    chosen = [(study, [v for v in study.variants if v.name in wanted]) for study in studies]
    return [
        table for study, variants in chosen if variants for table in _tables(study, variants, names, request)
    ]
