"""A study file: variants to compare, and the figures that a paper gives for them."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from uavseg.errors import unknown_name_error
from uavseg.settings import read_yaml, validate
from uavseg.storage.documents import Record
from uavseg.storage.mirror import local_path

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.yaml"))}


class PaperResults(Record):
    """A paper's figures. Scores are fractions of one."""

    miou: float | None = None
    mpa: float | None = None
    kappa: float | None = None
    parameters: float | None = None
    gflops: float | None = None
    images_per_second: float | None = None
    iou: dict[str, float] = {}
    f1: dict[str, float] = {}


class Variant(Record):
    """One row of a study: settings that differ from the study's, and what the paper reports for them."""

    name: str
    settings: dict[str, Any] = {}
    small: dict[str, Any] = {}
    paired: bool = False
    """Whether it trains on a pairing. It then gets one row for each auxiliary dataset."""
    paper: dict[str, PaperResults] = {}
    """The paper's figures, by the dataset's name or by `main+auxiliary`."""


class PaperDataset(Record):
    """The protocols and settings that the paper uses on one of its datasets."""

    protocols: tuple[str, ...] = Field(min_length=1)
    settings: dict[str, Any] = {}


class Study(Record):
    """The content of a study file."""

    title: str
    datasets: dict[str, PaperDataset] = {}
    """The paper's main datasets, each of which gets a table if it is given."""
    auxiliary: tuple[str, ...] = ()
    protocols: tuple[str, ...] = Field(("standard",), min_length=1)
    """The protocols for a dataset that is not one of the paper's."""
    settings: dict[str, Any] = {}
    small: dict[str, Any] = {}
    """The settings that change with `size=small`."""
    variants: tuple[Variant, ...] = Field(min_length=1)

    @field_validator("variants")
    @classmethod
    def _unique_names(cls, variants: tuple[Variant, ...]) -> tuple[Variant, ...]:
        if len({variant.name for variant in variants}) < len(variants):
            raise ValueError("two have the same name")
        return variants


def load_study(name: str) -> Study:
    """Read a built-in study by its name, or a study file by its path."""
    path = BUILT_IN.get(name) or local_path(name)
    if not path.is_file():
        raise unknown_name_error("study", name, [*BUILT_IN, "or the path of a study file"])
    return validate(Study, read_yaml(path))
