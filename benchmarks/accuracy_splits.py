"""Three splits from two: choices are made on a quarter of the training images, and reported on the rest."""

from pathlib import Path

import numpy as np

from uavseg.data.dataset import Dataset
from uavseg.storage import json_digest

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
        *(s.model_copy(update={"split": "val"}) for s, u in zip(training, units, strict=True) if u in choosing),
        *(s.model_copy(update={"split": "test"}) for s in dataset.manifest.samples if s.split != "train"),
    )
    digest = json_digest([dataset.manifest.digest, [(sample.name, sample.split) for sample in samples]])
    changes = {"samples": samples, "digest": digest, "pixel_store": str(dataset.pixel_store)}
    dataset.manifest.model_copy(update=changes).write(folder)
    return Dataset.open(folder)
