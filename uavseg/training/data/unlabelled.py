"""Photos without labels, stored as a dataset so that crops of them can be shown to a teacher."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset, Sample
from uavseg.data.lineage import without_ground
from uavseg.data.pixels import pixel_digest, pixel_writer
from uavseg.errors import UserError
from uavseg.imaging.bands import Band, band_names, input_dtype
from uavseg.imaging.reader import open_imagery
from uavseg.ingest.source.names import MASK_WORDS, words
from uavseg.ingest.splits.footprints import read_footprint
from uavseg.prediction.sources import InputFile, find_sources
from uavseg.progress import track
from uavseg.resources import cpu_budget

logger = logging.getLogger(__name__)

MOST_DECODED_AT_ONCE = 4
LEFT_OUT = "videos, georeferenced rasters, masks, empty photos and those of ground that the dataset holds out"


def _store(folder: Path, labelled: Dataset, number: int, source: InputFile) -> Sample:
    """The labels only tell pixels with data, class 0, from the rest."""
    with open_imagery(source.photo_file(), source.location, bands=labelled.bands) as image:
        image.require_within_limit()
        photo = image.read()
        footprint = read_footprint(image, None)
    height, width, channels = photo.pixels.shape
    labels = np.zeros((height, width), np.uint8)
    if photo.valid is not None:
        labels[~photo.valid] = IGNORE
    with pixel_writer(folder / f"{number}.tif", width, height, channels, photo.pixels.dtype) as write:
        write(photo.pixels, labels)
    return Sample(
        name=source.name,
        file=f"{number}.tif",
        image_digest=pixel_digest(photo.pixels),
        width=width,
        height=height,
        split="train",
        group="",
        class_pixels=(np.count_nonzero(labels == 0), *[0] * (len(labelled.manifest.classes) - 1)),
        # As in prediction, a photo is resampled only if the model's resolution is known too.
        metres_per_pixel=photo.metres_per_pixel if labelled.metres_per_pixel else None,
        footprint=footprint,
    )


def store_unlabelled(address: str, labelled: Dataset, folder: Path) -> Dataset:
    """Store the photos at `address` as a dataset in `folder`, less the ground that `labelled` holds out."""
    found, held_out = find_sources(address, bands=band_names(labelled.bands))[0], labelled.held_out
    # An image that was cut into chips looks like none of them.
    cut = {
        PurePosixPath(image.name.rpartition("#")[0]).name for image in labelled.manifest.images_of(held_out)
    }
    sources = [
        source
        for source in found
        if source.kind() == "photo"
        and MASK_WORDS.isdisjoint(words(source.name))
        and PurePosixPath(source.name).name not in cut
    ]
    with ThreadPoolExecutor(min(cpu_budget(), MOST_DECODED_AT_ONCE)) as pool:
        storing = pool.map(partial(_store, folder, labelled), range(len(sources)), sources)
        stored = list(track(storing, "Reading unlabelled photos", len(sources)))
    # The photos are stored as they were scaled.
    scaled = tuple(Band(name=band.name, dtype=input_dtype(labelled.bands).name) for band in labelled.bands)
    changes = {"samples": stored, "pixel_store": ".", "bands": scaled, "fingerprints": None, "uncut": ()}
    manifest = labelled.manifest.model_copy(update=changes)
    photos = Dataset(folder, manifest, blanks_held_out=True, resampled_to=labelled.metres_per_pixel)
    if stored:
        photos, _ = without_ground(photos, labelled, held_out)
    samples = tuple(s for s in photos.manifest.samples if s.split == "train" and s.class_pixels[0])
    if not samples:
        raise UserError(f"{address} has nothing but {LEFT_OUT}. Give a folder of other photos.")
    logger.info(f"Using {len(samples)} of the {len(found)} unlabelled files. Any {LEFT_OUT} are left out.")
    return replace(photos, manifest=photos.manifest.model_copy(update={"samples": samples}))
