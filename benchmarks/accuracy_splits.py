"""Three splits from two: choices are made on a quarter of the training images, and reported on the rest."""

from pathlib import Path

import numpy as np
from PIL import Image

from uavseg.data.dataset import Dataset, Sample
from uavseg.storage.documents import json_digest

EVERY = 4


def three_way(dataset: Dataset, folder: Path, most_training: int | None = None) -> Dataset:
    """What the dataset holds out becomes `test`. Whole scenes become `val`, if there are enough of them."""
    training = dataset.split("train")
    by_scene = len({sample.group for sample in training}) >= EVERY
    units = [sample.group if by_scene else sample.name for sample in training]
    choosing = set(sorted(set(units))[1::EVERY])
    kept = [sample for sample, unit in zip(training, units, strict=True) if unit not in choosing]
    if most_training and len(kept) > most_training:
        kept = [kept[round(place)] for place in np.linspace(0, len(kept) - 1, most_training)]
    samples = (
        *kept,
        *(
            s.model_copy(update={"split": "val"})
            for s, u in zip(training, units, strict=True)
            if u in choosing
        ),
        *(s.model_copy(update={"split": "test"}) for s in dataset.held_out),
    )
    return _with_samples(dataset, samples, folder)


def _with_samples(dataset: Dataset, samples: tuple[Sample, ...], folder: Path) -> Dataset:
    digest = json_digest([dataset.manifest.digest, [(sample.name, sample.split) for sample in samples]])
    changes = {"samples": samples, "digest": digest, "pixel_store": str(dataset.pixel_store)}
    dataset.manifest.model_copy(update=changes).write(folder)
    return Dataset.open(folder)


def _others(dataset: Dataset, main: Dataset) -> tuple[Sample, ...]:
    used = {sample.image_digest for sample in main.manifest.samples}
    return tuple(sample for sample in dataset.split("train") if sample.image_digest not in used)


def without(dataset: Dataset, main: Dataset, folder: Path) -> Dataset:
    """The training images of `dataset` that are in no split of `main`."""
    return _with_samples(dataset, _others(dataset, main), folder)


def unlabelled_rest(whole: Dataset, few: Dataset, folder: Path) -> None:
    """Write the training images that `few` leaves out as plain photos."""
    folder.mkdir(exist_ok=True)
    for sample in _others(whole, few):
        if not (file := folder / f"{sample.image_digest}.bmp").exists():
            Image.fromarray(whole.read(sample)[0]).save(file)
