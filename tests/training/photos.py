"""Datasets that are written straight from arrays, with the splits that a test gives them."""

import numpy as np

from uavseg.classes import LabelClass
from uavseg.data.dataset import OWN_STORE, Dataset, Manifest, Sample
from uavseg.data.pixels import pixel_digest, pixel_writer


def dataset_of(folder, training, validation=(), classes=2, names=None, metres_per_pixel=None):
    samples = []
    for number, (rgb, labels) in enumerate([*training, *validation]):
        height, width = labels.shape
        with pixel_writer(folder / OWN_STORE / f"{number}.tif", width, height) as write:
            write(rgb, labels)
        sample = Sample(
            name=str(number),
            file=f"{number}.tif",
            image_digest=pixel_digest(rgb),
            width=width,
            height=height,
            split="train" if number < len(training) else "val",
            group=str(number),
            class_pixels=np.bincount(labels.ravel(), minlength=classes)[:classes].tolist(),
            metres_per_pixel=metres_per_pixel,
        )
        samples.append(sample)
    names = names or [str(index) for index in range(classes)]
    Manifest(
        name=folder.name,
        source=folder.name,
        source_format="test",
        digest=samples[0].image_digest,
        classes=[LabelClass(id=index, name=name, colour=(index, 0, 0)) for index, name in enumerate(names)],
        samples=samples,
    ).write(folder)
    return Dataset.open(folder)
