"""Gives every sample its group, split and place, and measures what the splits share."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from uavseg.data.dataset import Sample, Split
from uavseg.data.overlap.ground import MIN_SHARE, Ground
from uavseg.data.overlap.layouts import Offset
from uavseg.ingest.listing import Item
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.names import natural_order, shared_depth, split_of
from uavseg.ingest.splits import leaks
from uavseg.ingest.splits.footprints import chip_offsets
from uavseg.ingest.splits.graph import OverlapGraph, tie
from uavseg.ingest.splits.groups import find_groups, identity
from uavseg.ingest.splits.history import SplitHistory
from uavseg.ingest.splits.holdout import (
    PLACES_FOR_AN_INTERVAL,
    apply_val_groups,
    fractions_to_hold_out,
    hold_out,
)
from uavseg.union_find import label_components

logger = logging.getLogger(__name__)

LARGEST_CHIP = 1024
"""Up to this side, a file that borders held-out ground joins the buffer whole."""


def assign_splits(
    samples: Sequence[Sample],
    items: Sequence[Item],
    fingerprints: np.ndarray,
    duplicates: Sequence[tuple[int, int]],
    settings: IngestSettings,
    history: SplitHistory,
    notes: list[str],
) -> list[Sample]:
    """Return the samples with their groups, splits and places, and add to `notes`."""
    depth, groups = shared_depth(item.image for item in items), find_groups(items)
    names = [identity(item, depth) for item in items]
    # Readers skip the folders that all files share, since those do not tell the splits apart.
    default = None if any(item.split for item in items) else split_of(items[0].image.parts[:depth])
    samples = [
        sample.model_copy(update={"group": group.name, "split": item.split or default or "train"})
        for sample, item, group in zip(samples, items, groups, strict=True)
    ]
    if settings.val_groups:
        samples = apply_val_groups(samples, settings.val_groups)
    sizes = [(sample.width, sample.height) for sample in samples]
    logger.info("Finding the images that share ground")
    offsets = _offsets(samples, items, names)
    ground = Ground(fingerprints, sizes, [s.footprint for s in samples], offsets)
    # Each supplied split may number its files afresh.
    augmented = tie((f"{samples[at].split}/{name.casefold()}", at) for at, name in enumerate(names))
    graph = OverlapGraph(
        ground,
        groups,
        order=sorted(range(len(names)), key=lambda at: natural_order(names[at])),
        copies=[*duplicates, *augmented],
        may_touch=np.array([bool(item.box) for item in items]) | (np.max(sizes, axis=1) > LARGEST_CHIP),
    )
    splits = np.array(_choose_splits(samples, graph, settings, history, notes))
    assigned = _describe(samples, splits, graph, label_components(len(samples), duplicates))
    notes += leaks.ground_leaks(assigned) + leaks.duplicate_leaks(samples, duplicates)
    # A split that the source or the user chose has no buffer.
    chosen, train = [at for at, sample in enumerate(samples) if sample.is_held_out], splits == "train"
    bordering = [at for at in chosen if not assigned[at].shared_ground and ground.buffer_boxes(at, train)]
    notes += leaks.border_leaks([samples[at].name for at in bordering], len(chosen))
    placed = {sample.name for at, sample in enumerate(samples) if at in offsets or _is_georeferenced(sample)}
    notes += leaks.name_leaks(samples, names, groups, placed)
    return assigned


def _is_georeferenced(sample: Sample) -> bool:
    return sample.footprint is not None and sample.footprint.kind == "raster"


def _offsets(samples: Sequence[Sample], items: Sequence[Item], names: Sequence[str]) -> dict[int, Offset]:
    """The places of the blocks and chips that have no georeferencing."""
    unplaced = [at for at, s in enumerate(samples) if not _is_georeferenced(s)]
    blocks = {at: Offset(str(items[at].image), *box) for at in unplaced if (box := items[at].box)}
    chips = {at: names[at] for at in unplaced if at not in blocks}
    return blocks | chip_offsets(chips, [(sample.width, sample.height) for sample in samples])


def _choose_splits(
    samples: Sequence[Sample],
    graph: OverlapGraph,
    settings: IngestSettings,
    history: SplitHistory,
    notes: list[str],
) -> list[Split]:
    if not (fractions := fractions_to_hold_out(samples, settings)):
        return [sample.split for sample in samples]
    splits = hold_out(samples, graph, settings, history.recall(samples))
    expected = min(history.count("val"), fractions.get("val", 0) * len(samples))
    if "train" not in splits or splits.count("val") < expected / 4:
        notes.append(
            "The images are split afresh, since those that were held out before are gone or share ground "
            "with training images. Earlier models may have trained on images that are now held out."
        )
        history.forget()
        splits = hold_out(samples, graph, settings, [None] * len(samples))
    history.keep(samples, splits)
    return splits


def _describe(
    samples: Sequence[Sample], splits: np.ndarray, graph: OverlapGraph, duplicates: np.ndarray
) -> list[Sample]:
    """The samples in their new `splits`, with their places and what they share with training."""
    train = splits == "train"
    has_trained_copy = np.isin(duplicates, duplicates[train])
    leaders = {at: first for split in set(splits) for at, first in _places(graph, splits == split).items()}
    places_in_group = Counter((samples[first].group, splits[first]) for first in set(leaders.values()))
    described = []
    for at, (sample, split) in enumerate(zip(samples, splits.tolist(), strict=True)):
        first = samples[leaders[at]]
        place = first.group if places_in_group[first.group, split] == 1 else first.name
        update: dict[str, Any] = {"split": split, "place": place}
        if sample.is_held_out:  # by the source or the user, whose choice stands as it is
            share = 1 if has_trained_copy[at] else graph.ground.shared(at, train)
            update["shared_ground"] = round(share, 3) if share >= MIN_SHARE else 0.0
        elif split in ("val", "test"):
            update["buffer_boxes"] = graph.ground.buffer_boxes(at, train)
        described.append(sample.model_copy(update=update))
    return described


def _places(graph: OverlapGraph, flags: np.ndarray) -> dict[int, int]:
    """A split's places are its scenes and patches, or their parts where those are too few for an interval."""
    return graph.places(flags, divide=graph.count_places(flags) < PLACES_FOR_AN_INTERVAL)
