"""Chooses the validation and test images by place, and sets aside the buffer between them and training."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uavseg.data.dataset import Sample, Split
from uavseg.errors import UserError, unknown_name_error
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.splits.graph import OverlapGraph, members_by_label
from uavseg.storage.documents import json_digest

TEST_FRACTION = 0.15
MIN_IMAGES_FOR_TEST, MIN_PLACES_FOR_TEST = 20, 5
PLACES_FOR_AN_INTERVAL = 3
MIN_TRAIN_SHARE = 0.4
_ATTEMPTS = 24
_CELLS_PER_SPLIT = (4, 2, 1)
"""More patches represent a site better, and fewer need less buffer."""


def apply_val_groups(samples: Sequence[Sample], names: Sequence[str]) -> list[Sample]:
    """Return the samples with exactly the named groups as the val split. A test split stays."""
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


def fractions_to_hold_out(samples: Sequence[Sample], settings: IngestSettings) -> dict[Split, float]:
    """Return the splits that ingest is to take from the training images, with the share of each."""
    supplied = {sample.split for sample in samples}
    val = 0 if "val" in supplied else settings.val_fraction
    if settings.test_fraction and "test" in supplied:
        raise UserError("test_fraction cannot apply, since the source has a test split. Leave it out.")
    by_default = TEST_FRACTION if val and "test" not in supplied else 0
    test = by_default if settings.test_fraction is None else settings.test_fraction
    if settings.test_fraction and val + test >= 1:
        raise UserError("val_fraction and test_fraction leave nothing to train on. Give smaller ones.")
    fractions: dict[Split, float] = {"val": val, "test": test}
    return {split: share for split, share in fractions.items() if share and "train" in supplied}


def hold_out(
    samples: Sequence[Sample], graph: OverlapGraph, settings: IngestSettings, earlier: Sequence[Split | None]
) -> list[Split]:
    """Return each sample's split. Only training samples move.

    One with an `earlier` split keeps it, except that a held-out image joins the buffer if it turns out to
    overlap an earlier training image.
    """
    fractions = fractions_to_hold_out(samples, settings)
    splits = _Splitter(samples, graph, settings, earlier).run(fractions)
    if "val" in fractions and "val" not in splits and graph.has_edges:
        # A site too small for a buffer may still have images that do not overlap.
        return _Splitter(samples, graph.unbuffered(), settings, earlier).run(fractions)
    return splits


@dataclass(frozen=True)
class _Units:
    """Sets of images that are held out whole or not at all."""

    members: list[np.ndarray]
    names: list[str]
    classes: np.ndarray
    """Which classes each set shows."""
    neighbours: list[np.ndarray]


class _Splitter:
    def __init__(
        self,
        samples: Sequence[Sample],
        graph: OverlapGraph,
        settings: IngestSettings,
        earlier: Sequence[Split | None],
    ) -> None:
        self._samples, self._graph, self._settings = samples, graph, settings
        self._classes = np.array([sample.class_pixels for sample in samples]) > 0
        self._splits = np.array([sample.split for sample in samples], "<U6")
        self._pool = self._splits == "train"
        self._fixed = self._pool & np.array([split is not None for split in earlier])
        self._splits[self._fixed] = np.array(earlier)[self._fixed]
        self._trained_before = self._fixed & (self._splits == "train")
        self._is_trained_ground = graph.surroundings(self._trained_before)

    def run(self, fractions: dict[Split, float]) -> list[Split]:
        for split in fractions:
            self._extend(split)
        for split, fraction in fractions.items():
            before = self._splits.copy()
            self._splits[self._choose(split, fraction)] = split
            self._separate(split, self._splits != before)
            if not self._is_affordable(split, before):
                self._splits = before
        return list(self._splits.tolist())

    def _in(self, split: str) -> np.ndarray:
        return np.asarray(self._pool & (self._splits == split))

    def _free(self) -> np.ndarray:
        return np.asarray(self._in("train") & ~self._is_trained_ground)

    def _extend(self, split: Split) -> None:
        """New images of a held-out scene or of held-out ground are held out too."""
        if (held := self._in(split)).any():
            units = self._graph.units
            own_units = np.setdiff1d(units[held], units[self._fixed & ~held])
            self._splits[self._free() & (np.isin(units, own_units) | self._graph.surroundings(held))] = split
            self._separate(split, self._in(split))

    def _separate(self, split: Split, held: np.ndarray) -> None:
        """Move new training images near `held` to the buffer. To older images, `held` gives way itself."""
        graph, older = self._graph, self._fixed & ~self._in(split) & ~self._in("buffer")
        gives_way = held & (graph.with_copies(self._trained_before) | ~self._fixed & graph.with_copies(older))
        for image in np.flatnonzero(held if older.any() else []):
            others, _, overlapping = graph.neighbours(
                image, self._trained_before if self._fixed[image] else older
            )
            gives_way[image] |= overlapping.any() if self._fixed[image] else len(others) > 0
        self._splits[gives_way] = "buffer"
        held, movable = held & ~gives_way, self._in("train") & ~self._fixed
        near = graph.surroundings(held) & movable
        # In a crowd the graph holds only some of the edges.
        for image in np.flatnonzero(held):
            near[graph.neighbours(image, movable & ~near)[0]] = True
        self._splits[graph.with_copies(near) & movable] = "buffer"

    def _is_affordable(self, split: Split, before: np.ndarray) -> bool:
        """Whether the data allows what was just held out."""
        train, held = self._in("train"), self._in(split)
        if split == "val" or self._settings.test_fraction or (before[self._pool] == split).any():
            return bool(train.any())
        places, val_places, train_places = map(self._count_places, (held, self._in("val"), train))
        trained_classes = self._classes[self._pool & (before == "train")].any(axis=0)
        return bool(
            self._pool.sum() >= MIN_IMAGES_FOR_TEST
            and places + val_places + train_places >= MIN_PLACES_FOR_TEST
            and not places < PLACES_FOR_AN_INTERVAL <= val_places
            and train.sum() >= max(held.sum() + self._in("val").sum(), MIN_TRAIN_SHARE * self._pool.sum())
            and (self._classes[train].any(axis=0) == trained_classes).all()
        )

    def _count_places(self, flags: np.ndarray) -> int:
        return len(set(self._graph.places(flags).values()))

    def _choose(self, split: Split, fraction: float) -> np.ndarray:
        """Flag the images that bring `split` up to its share: the best of several seeded attempts."""
        train, held, kept = self._in("train"), self._in(split), (self._pool & ~self._in("buffer")).sum()
        wants_places = split == "test" and self._count_places(self._pool) > 3 * PLACES_FOR_AN_INTERVAL
        min_places = PLACES_FOR_AN_INTERVAL * wants_places
        best, least = np.zeros_like(train), None
        for units in self._partitions(fraction * kept):
            for chosen in self._attempts(units, split, fraction, min_places):
                flags = np.zeros_like(train)
                for unit in chosen:
                    flags[units.members[unit]] = True
                left = train & ~self._graph.surroundings(flags)
                size, buffer = (held | flags).sum(), (train & ~left & ~flags).sum()
                shown, unit_count = self._classes[held | flags].any(axis=0), units.classes.sum(axis=0)
                excess = (train & ~left).sum() - max(train.sum() / 2, 1.25 * fraction * kept)
                faults = (
                    not left.any(),
                    max(0, math.ceil(10 * excess / train.sum())),
                    (self._classes[train].any(axis=0) & ~self._classes[left].any(axis=0)).sum(),
                    min_places and max(0, min_places - self._count_places(held | flags)),
                    (~shown & (unit_count > 1)).sum(),
                    max(0.1, abs(size / (fraction * (kept - buffer)) - 1)) + max(0.2, 2 * buffer / kept),
                )
                if least is None or faults < least:
                    best, least = flags, faults
        return best

    def _partitions(self, target: float) -> Iterator[_Units]:
        """Ways to divide the images that are free to move into units."""
        graph, free = self._graph, self._free()
        is_new = ~np.isin(graph.units, graph.units[self._trained_before])
        whole = members_by_label(graph.units, np.flatnonzero(free & is_new & ~graph.is_divisible).tolist())
        divisible = free & graph.is_divisible
        counts = _CELLS_PER_SPLIT if graph.has_edges and divisible.any() else _CELLS_PER_SPLIT[:1]
        for size in dict.fromkeys(max(1, round(target / count)) for count in counts):
            members = [*map(np.array, whole.values()), *graph.cells(divisible, size)]
            groups = [min(self._samples[image].group.casefold() for image in unit) for unit in members]
            repeats = Counter(groups)
            names = [
                group if repeats[group] == 1 else self._samples[unit[0]].name
                for group, unit in zip(groups, members, strict=True)
            ]
            if members:
                classes = np.array([self._classes[unit].any(axis=0) for unit in members])
                yield _Units(members, names, classes, [graph.adjacent(unit) for unit in members])

    def _attempts(self, units: _Units, split: Split, fraction: float, min_units: int) -> Iterator[list[int]]:
        """Choices of units. Each takes a unit for every class, the rarest first, and then fills up."""
        train, held, kept = self._in("train"), self._in(split), (self._pool & ~self._in("buffer")).sum()
        stays = train.copy()
        stays[np.concatenate(units.members)] = False
        spread = units.classes.sum(axis=0) + self._classes[stays].any(axis=0)
        lacking = (spread > 1) & ~self._classes[held].any(axis=0)
        rarest_first = [index for index in np.argsort(spread, kind="stable") if lacking[index]]
        sizes, min_units = (
            np.array([len(unit) for unit in units.members]),
            min_units - self._count_places(held),
        )
        least_left = max(train.sum() / 2, MIN_TRAIN_SHARE * self._pool.sum())
        for number in range(_ATTEMPTS):
            # Ranking by a hash of the name keeps most of the choice when units are added.
            ranks = [json_digest([self._settings.seed, number, name]) for name in units.names]
            order = sorted(range(len(ranks)), key=ranks.__getitem__)
            chosen: list[int] = []
            shown, size, goal, left = np.zeros_like(spread), held.sum(), fraction * kept, train.copy()
            # With a buffer, a unit for every class can cost most of the training images.
            for index in [None] if self._graph.has_edges and number % 3 == 2 else [*rarest_first, None]:
                for unit in order:
                    if index is not None and shown[index]:
                        break
                    is_short = size + sizes[unit] / 2 < goal or len(chosen) < min_units
                    wanted = is_short if index is None else units.classes[unit, index]
                    if not wanted or unit in chosen or not (shown + 1 < spread)[units.classes[unit]].all():
                        continue
                    buffer = left[units.neighbours[unit]].sum()
                    if not buffer or left.sum() - buffer - sizes[unit] >= least_left:
                        chosen.append(unit)
                        shown, size = shown + units.classes[unit], size + sizes[unit]
                        left[units.members[unit]] = left[units.neighbours[unit]] = False
                        goal = fraction * (kept - train.sum() + left.sum() + size - held.sum())
            yield chosen if chosen or held.any() else order[:1]
        # Attempts keep every class in train, which with few units can leave only a huge one to hold out.
        yield [] if held.any() else [int(np.argmin(abs(sizes - fraction * kept)))]
