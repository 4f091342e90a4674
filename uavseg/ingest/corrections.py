"""Adds an annotation tool's corrected exports to a dataset, whose own samples keep their splits."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from uavseg.data.dataset import Dataset, Manifest, Sample, Skipped
from uavseg.data.lineage import read_fingerprints
from uavseg.data.overlap.fingerprints import decode_fingerprints
from uavseg.errors import format_list
from uavseg.ingest.exports import Export
from uavseg.ingest.manifest import content_digest, describe_samples, split_notes, store_fingerprints
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath
from uavseg.ingest.splits.assign import TEST_FRACTION, SplitResult, split_images
from uavseg.ingest.splits.groups import find_groups
from uavseg.ingest.splits.history import SplitHistory, sides_of
from uavseg.ingest.store import Store

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class _Frame:
    sample: Sample
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class _Unfinished(Dataset):
    """A dataset whose files may still wait to be committed to its store."""

    store: Store

    def use_file(self, file: Sample | str, reader: Callable[[Path], T]) -> T:
        return reader(self.store.path(file if isinstance(file, str) else file.file))


def _frames(exports: Sequence[Export], base: Manifest) -> dict[str, _Frame]:
    """Return the exports' frames by their images' digests. The last export with an image has its labels."""
    frames, names = {}, {sample.name for sample in base.images}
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
            names.add(name := f"{item.name}#{sample.image_digest[:8]}" if item.name in names else item.name)
            frames[sample.image_digest] = _Frame(
                sample.model_copy(update={"name": name, "group": scene}), stored.fingerprint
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
) -> SplitResult:
    """Split the new frames into the splits that the dataset has. Those on its ground follow that ground."""
    added = [frame.sample for frame in frames]
    val = settings.val_fraction if "val" in base.split_sizes else 0
    test = (settings.test_fraction or TEST_FRACTION) if "test" in base.split_sizes else 0
    everything = [image.model_copy(update={"split": "train"}) for image in (*images, *added)]
    is_scene = [True] * len(everything)
    # The dataset's own images get no further blocks, since the corrections' history would not keep them.
    settled = [image.model_copy(update={"labelled": None}) for image in images]
    earlier = (history.recall(added) if added else {}) | sides_of(settled)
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
    base: Manifest, exports: Sequence[Export], store: Store, settings: IngestSettings, history: SplitHistory
) -> Manifest:
    """Return the manifest of the dataset with the exports' frames.

    An image that the dataset has already takes the new labels. Some of the other frames are held out, so that
    a comparison of models shows what was gained on their kind of imagery.
    """
    frames = _frames(exports, base)
    originals = base.images
    known = {image.image_digest for image in originals}
    new = [frame for digest, frame in frames.items() if digest not in known]
    images = [_relabelled(image, frames.get(image.image_digest)) for image in originals]
    notes = [f"{export.name}: {note}" for export in exports for note in export.listing.notes]
    changed = [now.name for now, was in zip(images, originals, strict=True) if now != was]
    if changed:
        notes.append(f"Images that took corrected labels ({len(changed):,}): {format_list(changed)}.")
    fields: dict[str, Any] = {"samples": base.samples}
    if new or changed:
        stored = read_fingerprints(_Unfinished(Path(), base, store=store), originals)
        fingerprints = np.concatenate([stored, decode_fingerprints(frame.fingerprint for frame in new)])
        split = _split(images, new, fingerprints, base, store, settings, history)
        file = store_fingerprints(store, [image.image_digest for image in split.images], fingerprints)
        fields = split.manifest_fields | {"fingerprints": file}
        sizes = Counter(image.split for image in split.images[len(images) :])
        if new:
            counts = ", ".join(f"{size:,} {side}" for side, size in sizes.most_common())
            notes.append(f"The corrections add {len(new):,} images: {counts}.")
    if not exports:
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
            "notes": tuple(dict.fromkeys(notes)),
        }
    )
