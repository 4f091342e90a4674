"""Adds an annotation tool's corrected exports to a dataset, whose own samples keep their splits."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from uavseg.data.dataset import SPLITS, Dataset, Manifest, Sample, Skipped, Split
from uavseg.data.lineage import find_shared, read_fingerprints
from uavseg.data.overlap.duplicates import find_duplicates
from uavseg.data.overlap.fingerprints import decode_fingerprints
from uavseg.errors import format_list
from uavseg.ingest.exports import Export
from uavseg.ingest.listing import Item
from uavseg.ingest.manifest import class_notes, content_digest, describe_samples, store_fingerprints
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath
from uavseg.ingest.splits.assign import assign_splits
from uavseg.ingest.splits.groups import find_groups
from uavseg.ingest.splits.history import SplitHistory
from uavseg.ingest.splits.holdout import TEST_FRACTION
from uavseg.ingest.store import Store

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class _Frame:
    sample: Sample
    item: Item
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class _Unfinished(Dataset):
    """A dataset whose files may still wait to be committed to its store."""

    store: Store

    def use_file(self, file: Sample | str, reader: Callable[[Path], T]) -> T:
        return reader(self.store.path(file if isinstance(file, str) else file.file))


def _frames(exports: Sequence[Export], base: Manifest) -> dict[str, _Frame]:
    """Return the exports' frames by their images' digests. The last export with an image has its labels."""
    frames, names = {}, {sample.name for sample in base.samples}
    for export in exports:
        checked = export.checked
        # Taken together, the names would make each export one group, to be held out whole.
        groups = find_groups([item for item, _, _ in checked.samples])
        for sample, (item, _, stored), group in zip(
            describe_samples(checked), checked.samples, groups, strict=True
        ):
            # Picked frames are no unbroken sequence, so only a scene's name or shared ground ties them.
            scene = f"{export.name}/{group.name if group.kind == 'scene' else item.image}"
            item = replace(item, image=RelPath(export.name, item.image), group=scene, split="train")
            names.add(name := f"{item.name}#{sample.image_digest[:8]}" if item.name in names else item.name)
            frames[sample.image_digest] = _Frame(
                sample.model_copy(update={"name": name}), item, stored.fingerprint
            )
    return frames


def _split(
    frames: Sequence[_Frame],
    base: Manifest,
    joined: Dataset,
    settings: IngestSettings,
    history: SplitHistory,
    notes: list[str],
) -> list[Sample]:
    """Split the new frames into the splits that the dataset has. Those on its ground follow that ground."""
    samples = [frame.sample for frame in frames]
    on_ground: dict[Split, Container[str]] = {
        split: find_shared(joined, samples, joined, [s for s in base.samples if s.split == split])
        for split in SPLITS
        if split != "buffer"
    }
    sides = {
        sample.name: [split for split in on_ground if sample.name in on_ground[split]] for sample in samples
    }
    following = [sample for sample in samples if len(sides[sample.name]) == 1]
    history.keep(following, [sides[sample.name][0] for sample in following])
    items = [replace(f.item, split="buffer") if len(sides[f.sample.name]) > 1 else f.item for f in frames]
    test_fraction = settings.test_fraction or TEST_FRACTION
    shares = IngestSettings(
        seed=settings.seed,
        val_fraction=settings.val_fraction * ("val" in base.split_sizes),
        test_fraction=test_fraction * ("test" in base.split_sizes),
    )
    fingerprints = decode_fingerprints(frame.fingerprint for frame in frames)
    pairs = find_duplicates([sample.image_digest for sample in samples], fingerprints)
    return [
        # The dataset may have grown onto a frame's ground since that frame was first split.
        sample if set(sides[sample.name]) <= {sample.split} else sample.model_copy(update={"split": "buffer"})
        for sample in assign_splits(samples, items, fingerprints, pairs, shares, history, notes)
    ]


def _relabelled(sample: Sample, frame: _Frame | None) -> Sample:
    fields = {"file", "class_pixels", "nodata_pixels"}
    return sample.model_copy(update=frame.sample.model_dump(include=fields)) if frame else sample


def _within(export: Export, entries: Sequence[Skipped]) -> list[Skipped]:
    return [Skipped(file=f"{export.name}/{entry.file}", reason=entry.reason) for entry in entries]


def join_corrections(
    base: Manifest, exports: Sequence[Export], store: Store, settings: IngestSettings, history: SplitHistory
) -> Manifest:
    """Return the manifest of the dataset with the exports' frames.

    An image that the dataset has already takes the new labels. Some of the other frames are held out, so that
    a comparison of models shows what was gained on their kind of imagery.
    """
    frames, known = _frames(exports, base), {sample.image_digest for sample in base.samples}
    new = [frame for digest, frame in frames.items() if digest not in known]
    samples = [_relabelled(sample, frames.get(sample.image_digest)) for sample in base.samples]
    notes = [f"{export.name}: {note}" for export in exports for note in export.listing.notes]
    if changed := [now.name for now, was in zip(samples, base.samples, strict=True) if now != was]:
        notes.append(f"Images that took corrected labels ({len(changed):,}): {format_list(changed)}.")
    fingerprints = base.fingerprints
    if new:
        everything = [*samples, *(frame.sample for frame in new)]
        prints = [
            read_fingerprints(_Unfinished(Path(), base, store=store), base.samples),
            decode_fingerprints(frame.fingerprint for frame in new),
        ]
        fingerprints = store_fingerprints(store, [s.image_digest for s in everything], np.concatenate(prints))
        unsplit = base.model_copy(update={"samples": tuple(everything), "fingerprints": fingerprints})
        added = _split(new, base, _Unfinished(Path(), unsplit, store=store), settings, history, notes)
        sizes = ", ".join(
            f"{size:,} {split}" for split, size in Counter(s.split for s in added).most_common()
        )
        notes.append(f"The corrections add {len(added):,} images: {sizes}.")
        samples += added
    if not exports:
        logger.warning(note := f"There is no corrected export at {settings.corrections} yet.")
        notes.append(note)
    outdated = class_notes(base.samples, base.classes)
    notes = [
        *(note for note in base.notes if note not in outdated),
        *notes,
        *class_notes(samples, base.classes),
    ]
    return base.model_copy(
        update={
            "digest": content_digest(base.classes, base.bands, samples),
            "samples": tuple(samples),
            "fingerprints": fingerprints,
            "skipped": (*base.skipped, *(e for each in exports for e in _within(each, each.listing.defects))),
            "unread": (*base.unread, *(e for each in exports for e in _within(each, each.listing.unread))),
            "notes": tuple(dict.fromkeys(notes)),
        }
    )
