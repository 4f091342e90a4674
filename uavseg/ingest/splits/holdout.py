"""Holds out whole groups for validation."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from uavseg.data.dataset import Sample
from uavseg.errors import UserError, unknown_name_error
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.splits.duplicates import clusters
from uavseg.storage.documents import json_digest

_ATTEMPTS = 24


def hold_out(
    samples: Sequence[Sample], duplicates: Sequence[tuple[int, int]], settings: IngestSettings
) -> list[Sample]:
    """The samples with a val split: the groups that the user names, the source's own, or a seeded choice."""
    if settings.val_groups:
        return _hold_out_named(samples, settings.val_groups)
    if any(sample.split == "val" for sample in samples) or not settings.val_fraction:
        return list(samples)
    first_in_group: dict[str, int] = {}
    links = [(first_in_group.setdefault(sample.group, at), at) for at, sample in enumerate(samples)]
    units = defaultdict(list)
    for position, unit in enumerate(clusters(len(samples), [*links, *duplicates])):
        if samples[position].split == "train":
            units[unit].append(position)
    if len(units) < 2:
        return list(samples)
    members = list(units.values())
    chosen = _choose(
        [min(samples[position].group.casefold() for position in unit) for unit in members],
        np.array([len(unit) for unit in members]),
        np.array([np.any([samples[position].class_pixels for position in unit], axis=0) for unit in members]),
        settings,
    )
    held = {position for unit in np.flatnonzero(chosen) for position in members[unit]}
    return [
        sample.model_copy(update={"split": "val"}) if position in held else sample
        for position, sample in enumerate(samples)
    ]


def _hold_out_named(samples: Sequence[Sample], names: Sequence[str]) -> list[Sample]:
    groups = {sample.group.casefold(): sample.group for sample in samples if sample.split != "test"}
    for name in names:
        if name.casefold() not in groups:
            raise unknown_name_error("group", name, groups.values())
    held = {name.casefold() for name in names}
    if held == groups.keys():
        raise UserError("val_groups names every group, which leaves nothing to train on. Name fewer.")
    return [
        sample
        if sample.split == "test"
        else sample.model_copy(update={"split": "val" if sample.group.casefold() in held else "train"})
        for sample in samples
    ]


def _choose(names: list[str], sizes: np.ndarray, has: np.ndarray, settings: IngestSettings) -> np.ndarray:
    """Which units to hold out. `has` says which classes each unit shows."""
    target, spread = settings.val_fraction * sizes.sum(), has.sum(axis=0)
    rarest_first = [index for index in np.argsort(spread, kind="stable") if spread[index] > 1]

    def attempt(number: int) -> np.ndarray:
        # Ranking by a hash of the name keeps most of the split when groups are added.
        order = sorted(range(len(names)), key=lambda unit: json_digest([settings.seed, number, names[unit]]))
        chosen, shown, size = np.zeros(len(names), bool), np.zeros_like(spread), 0
        for index in [*rarest_first, None]:
            for unit in order:
                if index is not None and shown[index]:
                    break
                wanted = size + sizes[unit] / 2 < target if index is None else has[unit, index]
                if wanted and not chosen[unit] and (shown + 1 < spread)[has[unit]].all():
                    chosen[unit], shown, size = True, shown + has[unit], size + sizes[unit]
        if not chosen.any() or chosen.all():
            chosen = np.arange(len(names)) == order[0]
        return chosen

    def faults(chosen: np.ndarray) -> tuple[bool, int, int, float]:
        shown, size = has[chosen].sum(axis=0), sizes[chosen].sum()
        return (
            bool(size > max(sizes.sum() / 2, 1.25 * target)),
            int(((shown == spread) & (spread > 0)).sum()),
            int(((shown == 0) & (spread > 1)).sum()),
            max(0.1, abs(size - target) / target),
        )

    # Attempts keep every class in train, which with few groups can leave only a huge one to hold out.
    nearest_in_size = np.arange(len(names)) == np.argmin(abs(sizes - target))
    return min([*map(attempt, range(_ATTEMPTS)), nearest_in_size], key=faults)
