"""Adds an annotation tool's corrected exports to a dataset, whose own samples keep their splits.

Corrections cost someone's time, and their exports are often deleted afterwards. So a dataset records which of
its images are corrected, and an ingest into its folder takes those over from the stored pixels.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from uavseg.classes import name_key
from uavseg.data.dataset import Dataset, Manifest, Sample, Skipped
from uavseg.data.lineage import read_fingerprints
from uavseg.data.overlap.fingerprints import decode_fingerprints
from uavseg.errors import UserError, format_list
from uavseg.ingest.exports import Export
from uavseg.ingest.manifest import content_digest, describe_samples, split_notes, store_fingerprints
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath
from uavseg.ingest.splits.assign import TEST_FRACTION, SplitResult, split_images
from uavseg.ingest.splits.groups import find_groups
from uavseg.ingest.splits.history import ImageSide, SplitHistory, sides_of
from uavseg.ingest.store import Store

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SET_BY_THE_SPLIT = {
    "split", "place", "place_kind", "shared_ground", "buffer_boxes", "blocks", "laid_at", "labelled",
}  # fmt: skip
# Only by these notes does a dataset of release 0.2.0 show that it has corrections.
_ADDED = "The corrections add"
_RELABELLED = "Images that took corrected labels"


@dataclass(frozen=True)
class _Frame:
    sample: Sample
    fingerprint: np.ndarray
    """An array with one record."""


@dataclass(frozen=True, kw_only=True)
class _Unfinished(Dataset):
    """A dataset whose files may still wait to be committed to its store."""

    store: Store

    def use_file(self, file: Sample | str, reader: Callable[[Path], T]) -> T:
        return reader(self.store.path(file if isinstance(file, str) else file.file))


def has_corrections(manifest: Manifest) -> bool:
    """Return whether some of a dataset's labels came from corrected exports."""
    return bool(manifest.corrected or _has_added(manifest) or _relabelled_count(manifest))


def _has_added(manifest: Manifest) -> bool:
    return any(note.startswith(_ADDED) for note in manifest.notes)


def _relabelled_count(manifest: Manifest) -> int:
    matches = [re.match(rf"{_RELABELLED} \(([\d,]+)\)", note) for note in manifest.notes]
    return max((int(match[1].replace(",", "")) for match in matches if match), default=0)


def _kept_images(earlier: Dataset, base: Manifest, exports: Sequence[Export]) -> list[Sample]:
    """Return the corrected images of the dataset that is replaced, unless newer corrections have them."""
    old = earlier.manifest
    newer = {stored.image_digest for export in exports for *_, stored in export.checked.samples}
    digests = {image.image_digest for image in base.images}
    wanted = set(old.corrected)
    if _has_added(old):
        added = {image.image_digest for image in old.images if image.name.startswith("corrections/")}
        wanted |= added - digests
    wanted -= newer | set(base.corrected)
    kept = list({image.image_digest: image for image in old.images if image.image_digest in wanted}.values())
    is_same_source = old.source == base.source or any(image.image_digest in digests for image in old.images)
    relabelled_again = sum(image.image_digest in newer for image in base.images)
    if not old.corrected and not has_corrections(base) and _relabelled_count(old) > relabelled_again:
        cause = "uavseg 0.2.0 did not record which they are"
    elif kept and not is_same_source:
        cause = f"they belong to another source, {old.source}"
    elif kept and _stored_as(old) != _stored_as(base):
        cause = "they are stored with other classes or bands"
    else:
        # The source may now have another image under a corrected one's name.
        taken = {image.name for image in base.images}
        return [each if each.image_digest in digests else _named(each, each.name, taken) for each in kept]
    raise UserError(
        f"{earlier.folder} holds corrected images, which would be lost, since {cause}. Give their exports "
        "again as --corrections, or ingest into another folder."
    )


def _named(sample: Sample, name: str, taken: set[str]) -> Sample:
    """Return the sample under a name that is not `taken` yet, and take it."""
    if name in taken:
        name = f"{name}#{sample.image_digest[:8]}"
    taken.add(name)
    return sample.model_copy(update={"name": name})


def _stored_as(manifest: Manifest) -> object:
    """What the values in a dataset's pixel files mean."""
    return [name_key(label.name) for label in manifest.classes], [(b.name, b.dtype) for b in manifest.bands]


def _kept_frames(earlier: Dataset, kept: Sequence[Sample], store: Store) -> dict[str, _Frame]:
    """Return stored images as the frames of an export, which are not split yet."""
    fingerprints = read_fingerprints(earlier, kept)
    store.take_over(earlier, [image.file for image in kept])
    return {
        image.image_digest: _Frame(
            Sample(split="train", **image.model_dump(exclude=_SET_BY_THE_SPLIT)),
            fingerprints[number : number + 1],
        )
        for number, image in enumerate(kept)
    }


def _frames(exports: Sequence[Export], taken: Sequence[Sample]) -> dict[str, _Frame]:
    """Return the exports' frames by their images' digests. The last export with an image has its labels."""
    frames = {}
    names = {sample.name for sample in taken}
    for export in exports:
        checked = export.checked
        # Taken together, the names would make each export one group, to be held out whole.
        groups = find_groups([item for item, _, _ in checked.samples])
        for sample, (item, _, stored), group in zip(
            describe_samples(checked), checked.samples, groups, strict=True
        ):
            # Picked frames are no unbroken sequence, so only a scene's name or shared ground ties them.
            scene = f"{export.name}/{group.name if group.kind == 'scene' else item.image}"
            item = replace(item, image=RelPath(export.name, item.image))
            frames[sample.image_digest] = _Frame(
                _named(sample, item.name, names).model_copy(update={"group": scene}),
                decode_fingerprints([stored.fingerprint]),
            )
    return frames


def _split(
    images: Sequence[Sample],
    frames: Sequence[_Frame],
    fingerprints: np.ndarray,
    base: Manifest,
    store: Store,
    settings: IngestSettings,
    history: SplitHistory,
    kept_sides: Mapping[str, ImageSide],
) -> SplitResult:
    """Split the new frames into the splits that the dataset has. Those on its ground follow that ground."""
    added = [frame.sample for frame in frames]
    val = settings.val_fraction if "val" in base.split_sizes else 0
    test = (settings.test_fraction or TEST_FRACTION) if "test" in base.split_sizes else 0
    everything = [image.model_copy(update={"split": "train"}) for image in (*images, *added)]
    is_scene = [True] * len(everything)
    # The dataset's own images get no further blocks, since the corrections' history would not keep them.
    settled = [image.model_copy(update={"labelled": None}) for image in images]
    earlier = (history.recall(added) if added else {}) | dict(kept_sides) | sides_of(settled)
    split = split_images(
        everything, is_scene, fingerprints, (val, test), settings, store.read_labels, earlier
    )
    history.keep(split.images[len(images) :])
    # The dataset's whole images stay as they are, with their places.
    kept = {image.name: image for image in images if not image.blocks}
    samples = [kept.get(sample.name, sample) for sample in split.samples]
    own = [
        now.model_copy(update={"labelled": was.labelled})
        for was, now in zip(images, split.images, strict=False)
    ]
    return split._replace(images=[*own, *split.images[len(images) :]], samples=samples)


def _relabelled(sample: Sample, frame: _Frame | None) -> Sample:
    if frame is None or frame.sample.file == sample.file:
        return sample
    # The corrected labels may lie anywhere in the image.
    fields = frame.sample.model_dump(include={"file", "class_pixels", "nodata_pixels"})
    return sample.model_copy(update=fields | {"labelled": None})


def _within(export: Export, entries: Sequence[Skipped]) -> list[Skipped]:
    return [Skipped(file=f"{export.name}/{entry.file}", reason=entry.reason) for entry in entries]


def join_corrections(
    base: Manifest,
    exports: Sequence[Export],
    store: Store,
    settings: IngestSettings,
    history: SplitHistory,
    earlier: Dataset | None,
) -> Manifest:
    """Return the manifest of the dataset with the exports' frames, and the corrections in `earlier`.

    An image that the dataset has already takes the new labels. Some of the other frames are held out, so that
    a comparison of models shows what was gained on their kind of imagery.
    """
    originals = base.images
    kept = _kept_images(earlier, base, exports) if earlier else []
    frames = _kept_frames(earlier, kept, store) if earlier and kept else {}
    frames |= _frames(exports, [*originals, *kept])
    annotations = earlier.manifest.annotations.copy() if earlier and kept else {}
    annotations.pop("source", None)
    annotations = base.annotations | annotations
    annotations |= {each.name: each.checked.annotations for each in exports if each.checked.annotations}
    known = {image.image_digest for image in originals}
    new = [frame for digest, frame in frames.items() if digest not in known]
    images = [_relabelled(image, frames.get(image.image_digest)) for image in originals]
    notes = [f"{export.name}: {note}" for export in exports for note in export.listing.notes]
    if kept:
        notes.append(
            f"The {len(kept):,} corrected images that the dataset had are kept. To leave them out, ingest "
            "into another folder."
        )
    changed = [now.name for now, was in zip(images, originals, strict=True) if now != was]
    if changed:
        notes.append(f"{_RELABELLED} ({len(changed):,}): {format_list(changed)}.")
    fields: dict[str, Any] = {"samples": base.samples}
    if new or changed:
        stored = read_fingerprints(_Unfinished(Path(), base, store=store), originals)
        fingerprints = np.concatenate([stored, *(frame.fingerprint for frame in new)])
        kept_sides = sides_of([image for image in kept if image.image_digest not in known])
        split = _split(images, new, fingerprints, base, store, settings, history, kept_sides)
        file = store_fingerprints(store, [image.image_digest for image in split.images], fingerprints)
        fields = split.manifest_fields | {"fingerprints": file}
        sizes = Counter(image.split for image in split.images[len(images) :])
        if new:
            counts = ", ".join(f"{size:,} {side}" for side, size in sizes.most_common())
            notes.append(f"{_ADDED} {len(new):,} images: {counts}.")
    if settings.corrections and not exports:
        notes.append(f"There is no corrected export at {settings.corrections} yet.")
        logger.warning(notes[-1])
    outdated = split_notes(base.samples, base.classes, settings)
    notes = [
        *(note for note in base.notes if note not in outdated),
        *notes,
        *split_notes(fields["samples"], base.classes, settings),
    ]
    return base.model_copy(
        update={
            **fields,
            "digest": content_digest(base.classes, base.bands, fields["samples"]),
            "skipped": (*base.skipped, *(e for each in exports for e in _within(each, each.listing.defects))),
            "unread": (*base.unread, *(e for each in exports for e in _within(each, each.listing.unread))),
            "annotations": annotations,
            "corrected": tuple(sorted({*base.corrected, *frames})),
            "notes": tuple(dict.fromkeys(notes)),
        }
    )
