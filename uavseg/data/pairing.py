"""A main dataset and auxiliary ones, trained together with one head each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from uavseg.classes import name_key
from uavseg.data.dataset import Dataset, Manifest
from uavseg.data.leases import leased_version
from uavseg.data.lineage import without_ground
from uavseg.errors import UserError, unknown_name_error
from uavseg.reports.html import render
from uavseg.settings import NONE
from uavseg.storage.atomic import require_own_folder
from uavseg.storage.documents import Document, Record

PAIRING_PAGE = "pairing.html"
MOST_RESCALED = 4
"""Enlarging further adds no detail, and shrinking further leaves few pixels."""


def matching_scale(main: float | None, auxiliary: float | None) -> float | None:
    """Return the factor that takes the ground resolution `auxiliary` towards `main`, if both are known."""
    return min(max(auxiliary / main, 1 / MOST_RESCALED), MOST_RESCALED) if main and auxiliary else None


def _pixel_shares(manifest: Manifest) -> dict[str, float]:
    pixels = manifest.class_pixels("train")
    total = sum(pixels) or 1
    return {name_key(c.name): count / total for c, count in zip(manifest.classes, pixels, strict=True)}


def shared_classes(main: Manifest, other: Manifest) -> list[dict[str, Any]]:
    """Return the classes of one name in both, with their shares of the labelled training pixels."""
    in_main, in_other = _pixel_shares(main), _pixel_shares(other)
    return [
        {"name": label.name, "share": in_other[key], "main_share": in_main[key]}
        for label in other.classes
        if (key := name_key(label.name)) in in_main
    ]


class Member(Record):
    """One dataset of a pairing."""

    folder: str
    manifest: Manifest
    """A copy, so that a pipeline step needs the pairing alone."""
    cut: tuple[str, ...] = ()
    """The training samples from which the main dataset's held-out ground was taken out."""

    @property
    def dataset(self) -> Dataset:
        return Dataset(Path(self.folder), self.manifest)


class Pairing(Document):
    """The stored description of datasets that train together."""

    FILE: ClassVar[str] = "pairing.json"
    MADE_BY: ClassVar[str] = "uavseg pair"

    format_version: int = 2
    members: tuple[Member, ...]
    """The main dataset comes first."""

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> Self:
        return cls(members=tuple(Member(folder=str(d.folder), manifest=d.manifest) for d in datasets))

    def report(self, relations: Sequence[list[list[float]]] = ()) -> str:
        """Return the HTML report, with the `relations` between the classes once training has learnt them."""
        facts = {"members": self.summary(), "advice": self.advice(), "most_rescaled": MOST_RESCALED}
        return render("pairing.html", relations=relations, **facts)

    def summary(self) -> list[dict[str, Any]]:
        """Return a row of facts for each dataset, as the report and `--json` show them."""
        main = self.members[0].manifest
        return [
            {
                "name": member.manifest.name,
                "role": "auxiliary" if index else "main",
                "training_samples": len(member.dataset.split("train")),
                "held_out_ground_removed": list(member.cut),
                "classes": [label.name for label in member.manifest.classes],
                "shared_with_main": shared_classes(main, member.manifest),
                "metres_per_pixel": member.manifest.metres_per_pixel,
                "matching_scale": matching_scale(main.metres_per_pixel, member.manifest.metres_per_pixel),
            }
            for index, member in enumerate(self.members)
        ]

    def advice(self) -> str | None:
        """Return what to do about unknown ground resolutions, if there are any."""
        unknown = [member.manifest.name for member in self.members if not member.manifest.metres_per_pixel]
        if not unknown:
            return None
        return (
            f"The ground resolution of {', '.join(unknown)} is unknown, so scales cannot be matched. "
            "Ingest with the setting metres_per_pixel=0.05 for 5 cm, or train with aux_scale=FACTOR."
        )


def pair(main: Path, auxiliaries: Sequence[Path], out: Path) -> Pairing:
    """Pair datasets whatever their classes, image sizes and ground resolutions."""
    if not auxiliaries:
        raise UserError("A pairing needs a second dataset. Give at least one auxiliary dataset.")
    require_own_folder(out, Pairing.FILE)
    datasets = [Dataset.open(folder) for folder in (main, *auxiliaries)]
    members = []
    for index, dataset in enumerate(datasets):
        dataset.split("train")  # This refuses a dataset without one.
        if any(dataset.manifest.digest == earlier.manifest.digest for earlier in datasets[:index]):
            raise UserError(f"{dataset.folder} is given twice, or is a copy of another. Give each once.")
        left, cut = without_ground(dataset, datasets[0], datasets[0].held_out if index else [])
        if "train" not in left.manifest.split_sizes:
            raise UserError(
                f"{dataset.folder} shows only ground that the main dataset holds out. Pair another dataset."
            )
        members.append(Member(folder=str(dataset.folder), manifest=left.manifest, cut=tuple(cut)))
    pairing = Pairing(members=tuple(members))
    pairing.write(out, {PAIRING_PAGE: pairing.report()})
    return pairing


def stated_relations(statement: str, datasets: Sequence[Dataset]) -> list[np.ndarray]:
    """Read `MAIN:AUXILIARY,...` into a matrix of main by auxiliary classes for each auxiliary dataset."""
    main, *others = ([name_key(label.name) for label in dataset.manifest.classes] for dataset in datasets)
    matrices = [np.zeros((len(main), len(other)), np.float32) for other in others]
    for entry in [] if statement == NONE else filter(str.strip, statement.split(",")):
        part, colon, whole = (word.strip() for word in entry.partition(":"))
        if not colon:
            raise UserError(
                f"'{entry}' in `relation` names one class. Write it as MAIN_CLASS:AUXILIARY_CLASS."
            )
        for kind, name, members in (("main", part, datasets[:1]), ("auxiliary", whole, datasets[1:])):
            known = [label.name for dataset in members for label in dataset.manifest.classes]
            if name_key(name) not in map(name_key, known):
                raise unknown_name_error(f"{kind} class", name, known)
        for matrix, other in zip(matrices, others, strict=True):
            if name_key(whole) in other:
                matrix[main.index(name_key(part)), other.index(name_key(whole))] = 1
    return matrices


def _locate(member: Member, pairing: Path) -> Dataset:
    """Find a dataset where it was paired, or where it would be had it been moved along with the pairing."""
    parts = Path(member.folder).parts
    moved = (root.joinpath(*parts[start:]) for root in pairing.parents for start in range(1, len(parts)))
    for folder in (Path(member.folder), *moved):
        if (folder / Manifest.FILE).is_file():
            found = leased_version(Dataset.open(folder), [member.manifest.digest])
            if found.manifest.digest == member.manifest.digest:
                return Dataset(folder, member.manifest)
    if Path(member.folder, Manifest.FILE).is_file():
        raise UserError(f"{member.folder} has changed since it was paired. Run `uavseg pair` again.")
    # A pipeline step has the pairing alone, whose manifests point at the shared pixel store.
    return member.dataset


def open_training_data(folder: Path) -> list[Dataset]:
    """Open the dataset in `folder`, or the members of the pairing there, main first."""
    if not (folder / Pairing.FILE).is_file():
        return [Dataset.open(folder)]
    return [_locate(member, folder.absolute()) for member in Pairing.read(folder).members]
