"""Builds a dataset's manifest from its validated and stored samples."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from uavseg.classes import LabelClass
from uavseg.data.dataset import MIN_PLACES, Manifest, Sample, place_kind
from uavseg.data.lineage import save_fingerprints
from uavseg.data.overlap.fingerprints import decode_fingerprints
from uavseg.data.overlap.layout import MIN_SHARE
from uavseg.data.pixels import pixel_digest
from uavseg.errors import UserError, format_list
from uavseg.imaging.bands import RGB, Bands, fit_bands
from uavseg.ingest.labels.colours import choose_colours
from uavseg.ingest.listing import Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.names import shared_depth, split_of
from uavseg.ingest.splits.assign import SplitResult, fractions_to_hold_out, split_images
from uavseg.ingest.splits.groups import apply_val_groups, find_groups
from uavseg.ingest.splits.history import ImageSide, SplitHistory
from uavseg.ingest.store import RECIPE, Store
from uavseg.ingest.validate import ValidatedSamples
from uavseg.storage.documents import json_digest

PLACES_FOR_THE_GATE = 20
_REMEDIES = {
    "site": "Label more sites, or hold out more of them with a larger test_fraction.",
    "block": "Label more ground, or hold out more of it with a larger test_fraction.",
    "run": "These images could not be laid out, so the splits may also share ground. Give the original "
    "photos with their GPS tags or an orthomosaic, or put each separate site into its own folder.",
}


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
    items = [item for item, _, _ in checked.samples]
    groups = find_groups(items)
    # Readers skip the folders that all files share, since those do not tell the splits apart.
    shared_folders = items[0].image.parts[: shared_depth(item.image for item in items)]
    default = None if any(item.split for item in items) else split_of(shared_folders)
    images = [
        image.model_copy(update={"group": group.name, "split": item.split or default or "train"})
        for image, item, group in zip(describe_samples(checked), items, groups, strict=True)
    ]
    if settings.val_groups:
        images = apply_val_groups(images, settings.val_groups)
    fingerprints = decode_fingerprints(stored.fingerprint for _, _, stored in checked.samples)
    is_scene = [group.kind == "scene" for group in groups]
    split = _split(images, is_scene, fingerprints, settings, store, history)
    stats = [stored.band_stats for _, _, stored in checked.samples]
    in_train = [each for each, image in zip(stats, split.images, strict=True) if image.split == "train"]
    bands = fit_bands(in_train or stats, settings.white_level)
    unchosen = {row.name for row in checked.label_map.table.rows if not row.colour}
    return Manifest(
        **origin,
        **split.manifest_fields,
        # Without the colours that are chosen here, so that the same source always has the same digest.
        digest=content_digest(classes, bands, split.samples),
        classes=choose_colours(classes, unchosen, earlier),
        bands=bands,
        fingerprints=store_fingerprints(store, [image.image_digest for image in images], fingerprints),
        split_key=history.key if history.split.images else "supplied",
        skipped=tuple(sorted(listing.defects, key=lambda defect: defect.file)),
        unread=tuple(listing.unread),
        annotations={"source": checked.annotations} if checked.annotations else {},
        notes=(*notes, *split.notes, *split_notes(split.samples, classes, settings)),
    )


def _split(
    images: Sequence[Sample],
    is_scene: Sequence[bool],
    fingerprints: np.ndarray,
    settings: IngestSettings,
    store: Store,
    history: SplitHistory,
) -> SplitResult:
    """Split the images as before, unless that leaves nothing to train or to validate on."""
    fractions = fractions_to_hold_out(images, settings)
    if settings.split_from and not any(fractions):
        raise UserError(
            "split_from cannot apply, since ingest holds out nothing of this source. Leave it out."
        )
    earlier = history.recall(images) if any(fractions) else {}
    task = partial(split_images, images, is_scene, fingerprints, fractions, settings, store.read_labels)
    split = task(earlier)
    if history.given:
        split = _follow_given(split, task, history, settings)
    needed = {"train", "val"} if fractions[0] else {"train"}
    if earlier and not settings.split_from and not needed <= {sample.split for sample in split.samples}:
        afresh = task({})
        if afresh.samples != split.samples:
            split = afresh
            history.split.images.clear()
            split.notes.append(
                "The images are split afresh, since those that were held out before are gone or share ground "
                "with training images. Earlier models may have trained on ground that is now held out."
            )
    if split.moved_share > MIN_SHARE:
        split.notes.append(
            f"The remembered splits of these images conflict: {split.moved_share:.0%} of their held-out "
            "ground was trained on in other images, and is no longer scored. To follow one earlier dataset, "
            "add --set split_from=DATASET."
        )
    if any(fractions):
        history.keep(split.images)
    return split


def _follow_given(
    split: SplitResult,
    task: Callable[[Mapping[str, ImageSide]], SplitResult],
    history: SplitHistory,
    settings: IngestSettings,
) -> SplitResult:
    """Check that `split_from` applies, and let it overrule the remembered splits that contradict it."""
    alone = split if history.split.images == history.given else task(history.given)
    if not alone.follows_earlier:
        raise UserError(
            f"split_from cannot apply, since {settings.split_from} shares no image and no georeferenced "
            "ground with this source. Name a dataset of the same site, or leave it out."
        )
    if split.moved_share <= max(MIN_SHARE, alone.moved_share):
        return split
    history.split.images.clear()
    history.split.images.update(history.given)
    alone.notes.append(
        f"The remembered split of these images conflicts with that of {settings.split_from}, which replaces "
        "it. Earlier models of these images may have trained on ground that is now held out."
    )
    return alone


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
            pixel_aspect=info.pixel_aspect,
            exif_rotated=info.orientation != 1,
            footprint=info.footprint,
        )
        for item, info, stored in checked.samples
    ]


def content_digest(classes: Sequence[LabelClass], bands: Bands, samples: Sequence[Sample]) -> str:
    """Return a dataset's digest. Plain RGB images of unknown resolution keep that of format version 1."""
    content = sorted(
        (sample.file + (sample.image_digest if sample.part else ""), sample.split, *sample.buffer_boxes)
        for sample in samples
    )
    scaling = [] if bands == RGB else [band.model_dump() for band in bands]
    resolutions = sorted((sample.file, *sample.resolution) for sample in samples if sample.metres_per_pixel)
    return json_digest([[label.model_dump() for label in classes], content, *scaling, *resolutions])


def store_fingerprints(store: Store, digests: Sequence[str], fingerprints: np.ndarray) -> str:
    """Write the images' fingerprints, and return the name of their file."""
    name = json_digest([RECIPE, digests, pixel_digest(fingerprints["overview"].copy().view(np.uint8))])[:40]
    file = f"{name[:2]}/{name}.npz"
    save_fingerprints(store.path(file), digests, fingerprints)
    return file


def split_notes(
    samples: Sequence[Sample], classes: Sequence[LabelClass], settings: IngestSettings
) -> list[str]:
    """Return notes on what the splits lack, and on whether the gate can judge by them."""
    sizes = Counter(sample.split for sample in samples)
    notes = []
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
            f"The buffer holds {sizes['buffer']:,} images, which are neither trained on nor scored. They may "
            "show held-out ground, or show only ground that other images are scored on. Photos of another "
            "site that have no position need a folder of their own."
        )
    judged = [sample for sample in samples if sample.split == ("test" if sizes["test"] else "val")]
    places = len({sample.place for sample in judged})
    if judged and places < PLACES_FOR_THE_GATE:
        kind = place_kind(judged)
        verdict = "can confirm only a large gain" if places >= MIN_PLACES else "cannot confirm any gain"
        weak = "weak" if places >= MIN_PLACES else "too weak"
        notes.append(
            f"The split is {weak} for the promotion gate, which {verdict} on the {places} "
            f"{kind}{'' if places == 1 else 's'} in {judged[0].split}. It needs {MIN_PLACES}, and does well "
            f"from {PLACES_FOR_THE_GATE}. {_REMEDIES[kind]}"
        )
    return notes + _class_notes(samples, classes)


def _class_notes(samples: Sequence[Sample], classes: Sequence[LabelClass]) -> list[str]:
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
