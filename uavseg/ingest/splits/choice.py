"""Chooses the images of one held-out split: the best of several seeded, greedy attempts."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uavseg.data.dataset import Sample
from uavseg.ingest.splits.graph import OverlapGraph, members_by_label
from uavseg.storage.documents import json_digest

_ATTEMPTS = 24
_PATCHES_PER_SPLIT = (4, 8, 2, 1)
"""More patches represent a site better, and fewer need less buffer."""


class _Unit(NamedTuple):
    """Images that are held out together or not at all."""

    name: str
    images: np.ndarray
    classes: np.ndarray
    """Flags the classes that they show."""
    neighbours: np.ndarray


class _Faults(NamedTuple):
    """What is wrong with a choice. The fields are compared in this order."""

    empties_train: bool
    tenths_too_many: int
    """How far the split and its buffer exceed half of the training images."""
    classes_lost_from_train: int
    places_missing: int
    classes_missing: int
    cost: float
    """The relative error of the split's size, and the share of the buffer, where either is large."""


@dataclass(frozen=True)
class Chooser:
    """The task of bringing one split up to its share. Each array flags images."""

    samples: Sequence[Sample]
    graph: OverlapGraph
    classes: np.ndarray
    """Images by classes: which image shows which class."""
    train: np.ndarray
    free: np.ndarray
    """The training images that may move."""
    held: np.ndarray
    """The images that are in the split already."""
    total: int
    """The number of images that `fraction` refers to, less any that the choice moves to the buffer."""
    fraction: float
    min_places: int
    min_train: float
    """No buffer may leave fewer training images than this."""
    seed: int

    def choose(self) -> np.ndarray:
        """Flag the images to add to the split."""
        choices = [
            (self._faults(flags, units), flags)
            for units in self._partitions()
            for flags in self._attempts(units)
        ]
        return min(choices, key=lambda choice: choice[0])[1] if choices else np.zeros_like(self.train)

    def _partitions(self) -> Iterator[list[_Unit]]:
        """Ways to divide the free images into units: whole scenes, and patches of several sizes."""
        graph = self.graph
        is_whole = ~graph.is_divisible & ~np.isin(graph.units, graph.units[self.train & ~self.free])
        whole = members_by_label(graph.units, np.flatnonzero(self.free & is_whole).tolist()).values()
        divisible = self.free & graph.is_divisible & ~graph.is_unplaced
        counts = _PATCHES_PER_SPLIT if graph.has_edges and divisible.any() else _PATCHES_PER_SPLIT[:1]
        for size in dict.fromkeys(max(1, round(self.fraction * self.total / count)) for count in counts):
            members = [*map(np.array, whole), *graph.patches(divisible, size)]
            groups = [min(self.samples[image].group.casefold() for image in images) for images in members]
            repeats = Counter(groups)
            if members:
                yield [
                    _Unit(
                        group if repeats[group] == 1 else self.samples[images[0]].name,
                        images,
                        self.classes[images].any(axis=0),
                        graph.adjacent(images),
                    )
                    for group, images in zip(groups, members, strict=True)
                ]

    def _attempts(self, units: list[_Unit]) -> Iterator[np.ndarray]:
        stays = self.train & ~self._flags(units)
        spread = np.sum([unit.classes for unit in units], axis=0) + self.classes[stays].any(axis=0)
        lacking = (spread > 1) & ~self.classes[self.held].any(axis=0)
        rarest_first = [index for index in np.argsort(spread, kind="stable").tolist() if lacking[index]]
        for number in range(_ATTEMPTS):
            # Ranking by a hash of the name keeps most of the choice when units are added.
            order = sorted(units, key=lambda unit: json_digest([self.seed, number, unit.name]))
            # With a buffer, a unit for every class can cost too much.
            chosen = self._take(
                order, [] if self.graph.has_edges and number % 3 == 2 else rarest_first, spread
            )
            yield self._flags(chosen if chosen or self.held.any() else order[:1])
        # Attempts keep every class in train, which with few units can leave only a huge one to hold out.
        nearest = min(units, key=lambda unit: abs(len(unit.images) - self.fraction * self.total))
        yield self._flags([] if self.held.any() else [nearest])

    def _take(self, order: list[_Unit], wanted_classes: list[int], spread: np.ndarray) -> list[_Unit]:
        """Take a unit for each wanted class, and then fill up. `spread` counts the units with each class."""
        chosen: list[_Unit] = []
        shown, size, total, left = np.zeros_like(spread), self.held.sum(), self.total, self.train.copy()
        min_units = self.min_places and self.min_places - self.graph.count_places(self.held)
        taken = np.zeros_like(left)
        for wanted_class in [*wanted_classes, None]:
            for unit in order:
                if wanted_class is None:
                    is_wanted = size + len(unit.images) / 2 < self.fraction * total or len(chosen) < min_units
                elif shown[wanted_class]:
                    break
                else:
                    is_wanted = unit.classes[wanted_class]
                if not is_wanted or taken[unit.images[0]] or (shown + 1 >= spread)[unit.classes].any():
                    continue
                buffer = left[unit.neighbours].sum()
                if buffer and left.sum() - buffer - len(unit.images) < self.min_train:
                    continue
                chosen.append(unit)
                shown, size = shown + unit.classes, size + len(unit.images)
                total += np.count_nonzero(~left[unit.images]) - buffer
                taken[unit.images], left[unit.images], left[unit.neighbours] = True, False, False
        return chosen

    def _faults(self, chosen: np.ndarray, units: list[_Unit]) -> _Faults:
        split, left = self.held | chosen, self.train & ~self.graph.surroundings(chosen)
        removed = self.train.sum() - left.sum()
        buffer = removed - chosen.sum()
        excess = removed - max(self.train.sum() / 2, 1.25 * self.fraction * self.total)
        in_train, in_left, in_split = (self.classes[flags].any(axis=0) for flags in (self.train, left, split))
        size_error = abs(split.sum() / (self.fraction * (self.total - buffer)) - 1)
        return _Faults(
            empties_train=not left.any(),
            tenths_too_many=max(0, math.ceil(10 * excess / self.train.sum())),
            classes_lost_from_train=(in_train & ~in_left).sum(),
            places_missing=self.min_places and max(0, self.min_places - self.graph.count_places(split)),
            classes_missing=(~in_split & (np.sum([unit.classes for unit in units], axis=0) > 1)).sum(),
            cost=max(0.1, size_error) + max(0.2, 2 * buffer / self.total),
        )

    def _flags(self, units: Sequence[_Unit]) -> np.ndarray:
        flags = np.zeros_like(self.train)
        for unit in units:
            flags[unit.images] = True
        return flags
