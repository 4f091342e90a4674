"""Photos without labels, stored as a dataset so that crops of them can be shown to a teacher."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset, Sample
from uavseg.data.pixels import pixel_digest, pixel_writer
from uavseg.errors import UserError
from uavseg.images import read_photo
from uavseg.progress import say, track
from uavseg.resources import cpu_budget
from uavseg.surveys.sources import Source, find_sources

MOST_DECODED_AT_ONCE = 4


def store_unlabelled(address: str, labelled: Dataset, folder: Path) -> Dataset:
    """Write pixel files into `folder`. Their labels only tell pixels with data, class 0, from the rest."""
    manifest, sources = labelled.manifest, find_sources(address)[0]
    held_out = {sample.image_digest for sample in manifest.samples if sample.split != "train"}

    def store(number: int, source: Source) -> Sample | None:
        photo = read_photo(source.photo_file(), source.location, manifest.white_level)
        if (digest := pixel_digest(photo.rgb)) in held_out:
            return None
        height, width = photo.rgb.shape[:2]
        labels = np.zeros((height, width), np.uint8)
        if photo.valid is not None:
            labels[~photo.valid] = IGNORE
        with pixel_writer(folder / f"{number}.tif", width, height) as write:
            write(photo.rgb, labels)
        return Sample(
            name=source.name,
            file=f"{number}.tif",
            image_digest=digest,
            width=width,
            height=height,
            split="train",
            group="",
            class_pixels=(np.count_nonzero(labels == 0),),
        )

    with ThreadPoolExecutor(min(cpu_budget(), MOST_DECODED_AT_ONCE)) as pool:
        stored = track(
            pool.map(store, range(len(sources)), sources), "Reading unlabelled photos", len(sources)
        )
        samples = tuple(sample for sample in stored if sample and sample.class_pixels[0])
    if not samples:
        raise UserError(f"Every photo in {address} is empty, or held out by the dataset. Give others.")
    if left_out := len(sources) - len(samples):
        say(f"Left out {left_out} unlabelled photos that are empty, or that the dataset holds out.")
    return Dataset(folder, manifest.model_copy(update={"samples": samples, "pixel_store": "."}))
