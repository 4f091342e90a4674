"""The earlier models that a run builds on: the one that it starts from, and its teacher."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from uavseg.classes import name_key
from uavseg.data.dataset import Dataset
from uavseg.data.lineage import describe_untraced, find_seen, record_path, untraced_images
from uavseg.errors import UserError
from uavseg.imaging.bands import band_names, has_bands, inherit_bands, select_bands
from uavseg.imaging.layers.naming import standard_order
from uavseg.imaging.types import Resolution
from uavseg.inference.bundle import Bundle
from uavseg.inference.scale import scale_for
from uavseg.settings import NONE
from uavseg.training.settings import TrainSettings

logger = logging.getLogger(__name__)

Locate = Callable[[str], Path]
"""Gives the local folder of a model's address."""

MOST_TEACHER_ZOOM = 4


class SourceModels(NamedTuple):
    """The starting model and the teacher, each under the name of its setting."""

    start_from: Bundle | None
    teacher: Bundle | None

    @classmethod
    def open(cls, settings: TrainSettings, locate: Locate) -> Self:
        """Open the models that the settings name."""
        addresses = (getattr(settings, role) for role in cls._fields)
        return cls(*(None if address == NONE else Bundle.open(locate(address)) for address in addresses))

    @property
    def given(self) -> dict[str, Bundle]:
        return {role: bundle for role, bundle in self._asdict().items() if bundle}

    @property
    def digests(self) -> dict[str, str]:
        """The models' digests, by which a run knows them even if an alias moves."""
        return {role: bundle.info.digest for role, bundle in self.given.items()}

    @property
    def trained_on(self) -> set[str]:
        """The digests of the images that the models trained on."""
        return {digest for bundle in self.given.values() for digest in bundle.info.lineage.trained_on}

    @property
    def records(self) -> list[Path]:
        """The files that say what the models trained on."""
        return [record_path(bundle.folder, bundle.info.lineage.trained_on) for bundle in self.given.values()]

    def choose_bands(self, datasets: Sequence[Dataset], settings: TrainSettings) -> list[Dataset]:
        """Return the datasets with the bands that the run learns from, scaled as these models expect."""
        main, *paired = datasets
        main = replace(main, blanks_held_out=self.teacher is not None)
        names = settings.bands or (self.start_from and self.start_from.info.lineage.settings.get("bands"))
        bands = select_bands(main.bands, standard_order(names), str(main.folder)) if names else main.bands
        for bundle in filter(None, (self.teacher, self.start_from)):
            bands = inherit_bands(bundle.info.bands, bands, str(main.folder))
        if lacking := [each for each in paired if not has_bands(band_names(each.bands), band_names(bands))]:
            raise UserError(
                f"{lacking[0].folder} lacks some of the bands {', '.join(band_names(bands))}. "
                "Train on those that the paired datasets share, as in --set bands=red,green,blue."
            )
        return [
            main.with_bands(bands),
            *(each.with_bands(select_bands(each.bands, band_names(bands))) for each in paired),
        ]

    def check(self, dataset: Dataset, settings: TrainSettings) -> None:
        """Refuse a model that does not suit the dataset, or that trained on its held-out images."""
        # What the dataset trains on itself is no new leak.
        own = {sample.image_digest for sample in dataset.split("train")}
        for role, bundle in self.given.items():
            trained_on = bundle.info.lineage.trained_on
            leaked = list(find_seen(bundle.folder, trained_on, dataset, dataset.held_out, beside=own))
            if leaked:
                raise UserError(
                    f"{role}={getattr(settings, role)} trained on {len(leaked)} images that this dataset "
                    f"holds out, or on their ground, such as {leaked[0]}. That would inflate its scores. "
                    "Ingest with --set split_from=DATASET, naming the dataset that it trained on, or hold "
                    "out other ground."
                )
            untraced = untraced_images(bundle.folder, trained_on, [dataset])
            if untraced:
                logger.warning(f"{role}={getattr(settings, role)}: {describe_untraced(len(untraced))}")
        if self.teacher:
            teacher_order(self.teacher, dataset)
            if settings.scale != "auto":
                teacher_zoom(self.teacher, dataset, settings)


def teacher_order(teacher: Bundle, dataset: Dataset) -> list[int]:
    """Return the teacher's index of each of the dataset's classes."""
    known, wanted = (
        [name_key(label.name) for label in classes]
        for classes in (teacher.info.classes_named_as(dataset.manifest), dataset.manifest.classes)
    )
    if set(known) != set(wanted):
        lacking, extra = (
            ", ".join(sorted(set(these) - set(those))) or "none"
            for these, those in ((wanted, known), (known, wanted))
        )
        raise UserError(
            f"The teacher's classes are not the dataset's (it lacks: {lacking}; it adds: {extra}). "
            "Fine-tune it on this dataset first, with start_from."
        )
    return [known.index(name) for name in wanted]


def teacher_zoom(teacher: Bundle, dataset: Dataset, settings: TrainSettings) -> tuple[float, float]:
    """Return the factors that resize a crop to the scale that the teacher was trained at."""
    own = scale_for(teacher.info, Resolution(dataset.manifest.metres_per_pixel))
    zoom = own[0] / settings.factors[0], own[1] / settings.factors[1]
    if not all(1 / MOST_TEACHER_ZOOM <= factor <= MOST_TEACHER_ZOOM for factor in zoom):
        raise UserError(
            f"The teacher sees this imagery at scale={own[0]:g}x{own[1]:g}, more than "
            f"{MOST_TEACHER_ZOOM} times off this run's. Set `scale` nearer to that."
        )
    return zoom
