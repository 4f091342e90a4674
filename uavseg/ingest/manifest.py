"""Builds a dataset's manifest from its validated and stored samples."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from uavseg.classes import LabelClass
from uavseg.data.dataset import Manifest, Sample
from uavseg.data.lineage import save_fingerprints
from uavseg.data.overlap.duplicates import find_duplicates
from uavseg.data.overlap.fingerprints import decode_fingerprints
from uavseg.data.pixels import pixel_digest
from uavseg.errors import UserError, format_list
from uavseg.imaging.bands import RGB, Bands, fit_bands
from uavseg.ingest.labels.colours import choose_colours
from uavseg.ingest.listing import Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.splits.assign import assign_splits
from uavseg.ingest.splits.graph import members_by_label
from uavseg.ingest.splits.history import SplitHistory
from uavseg.ingest.store import Store
from uavseg.ingest.validate import ValidatedSamples
from uavseg.storage.documents import json_digest
from uavseg.union_find import label_components


def build_manifest(
    checked: ValidatedSamples,
    listing: Listing,
    settings: IngestSettings,
    store: Store,
    history: SplitHistory,
    earlier: Sequence[LabelClass],
    **origin: Any,
) -> Manifest:
    """Split the samples and describe the dataset. `origin` holds its name, source and source format.

    `earlier` are the classes of the dataset that it replaces.
    """
    classes, notes = checked.label_map.classes, listing.notes
    if not checked.samples or len(classes) < 2:
        names = ", ".join(label.name for label in classes) if checked.samples else ""
        raise UserError(
            f"A model needs two classes, and the labels leave only: {names or 'none'}. "
            "Check the labels, the class table and `ignore`."
        )
    samples = describe_samples(checked)
    digests = [sample.image_digest for sample in samples]
    fingerprints = decode_fingerprints(stored.fingerprint for _, _, stored in checked.samples)
    pairs = find_duplicates(digests, fingerprints)
    items = [item for item, _, _ in checked.samples]
    samples = assign_splits(samples, items, fingerprints, pairs, settings, history, notes)
    stats = [stored.band_stats for _, _, stored in checked.samples]
    in_train = [each for each, sample in zip(stats, samples, strict=True) if sample.split == "train"]
    bands = fit_bands(in_train or stats, settings.white_level)
    duplicates = members_by_label(label_components(len(samples), pairs), range(len(samples))).values()
    unchosen = {row.name for row in checked.label_map.table.rows if not row.colour}
    return Manifest(
        **origin,
        # Without the colours that are chosen here, so that the same source always has the same digest.
        digest=content_digest(classes, bands, samples),
        classes=choose_colours(classes, unchosen, earlier),
        bands=bands,
        samples=tuple(samples),
        fingerprints=store_fingerprints(store, digests, fingerprints),
        split_key=history.key,
        skipped=tuple(sorted(listing.defects, key=lambda defect: defect.file)),
        unread=tuple(listing.unread),
        notes=(*notes, *_split_notes(samples, settings), *class_notes(samples, classes)),
        duplicates=tuple(tuple(samples[at].name for at in each) for each in duplicates if len(each) > 1),
    )


def describe_samples(checked: ValidatedSamples) -> list[Sample]:
    """Return the stored samples, all in the train split and without groups."""
    return [
        Sample(
            name=item.name,
            file=stored.file,
            image_digest=stored.image_digest,
            width=info.upright_size[0],
            height=info.upright_size[1],
            split="train",
            group="",
            class_pixels=stored.class_pixels,
            nodata_pixels=info.size[0] * info.size[1] - stored.valid_pixels,
            metres_per_pixel=info.metres_per_pixel or item.metres_per_pixel,
            exif_rotated=info.orientation != 1,
            footprint=info.footprint,
        )
        for item, info, stored in checked.samples
    ]


def content_digest(classes: Sequence[LabelClass], bands: Bands, samples: Sequence[Sample]) -> str:
    """Return a dataset's digest. What format version 1 could describe keeps the one that it had there."""
    content = sorted((sample.file, sample.split, *sample.buffer_boxes) for sample in samples)
    scaling = [] if bands == RGB else [band.model_dump() for band in bands]
    return json_digest([[label.model_dump() for label in classes], content, *scaling])


def store_fingerprints(store: Store, digests: Sequence[str], fingerprints: np.ndarray) -> str:
    """Write the images' fingerprints, and return the name of their file."""
    name = json_digest([digests, pixel_digest(fingerprints.view(np.uint8))])[:40]
    save_fingerprints(store.path(file := f"{name[:2]}/{name}.npz"), digests, fingerprints)
    return file


def _split_notes(samples: Sequence[Sample], settings: IngestSettings) -> list[str]:
    sizes, notes = Counter(sample.split for sample in samples), []
    if not sizes["train"]:
        notes.append("The source has no train split, so the dataset serves for evaluation only.")
    elif not sizes["val"] and settings.val_fraction:
        notes.append(
            "There is no val split, since every image overlaps or copies the training images. "
            "Add images of other ground."
        )
    if sizes["train"] and settings.test_fraction and not sizes["test"]:
        notes.append("There is no test split, since no further ground can be held out.")
    if sizes["buffer"]:
        notes.append(
            f"The buffer holds the {sizes['buffer']:,} images that overlap or border held-out ground. "
            "They are neither trained on nor scored."
        )
    return notes


def class_notes(samples: Sequence[Sample], classes: Sequence[LabelClass]) -> list[str]:
    """Return notes on the classes that a split lacks."""
    shown = np.array([sample.class_pixels for sample in samples]) > 0
    splits, anywhere = np.array([sample.split for sample in samples]), shown.any(axis=0)
    lacking = {"Classes without any pixel": ~anywhere} | {
        f"Classes missing from {split}": anywhere & ~shown[splits == split].any(axis=0)
        for split in ("train", "val", "test")
        if split in splits
    }
    return [
        f"{title}: {format_list([classes[at].name for at in np.flatnonzero(flags).tolist()], 10)}."
        for title, flags in lacking.items()
        if flags.any()
    ]
