"""Notes on what held-out images share with those of another split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from uavseg.data.dataset import Sample
from uavseg.errors import format_list

_NEIGHBOURS_WORTH_A_NOTE = 0.2
"""Any cut through a sequence leaves a few neighbours."""


def duplicate_leaks(samples: Sequence[Sample], duplicates: Iterable[tuple[int, int]]) -> list[str]:
    pairs = [(samples[first], samples[second]) for first, second in duplicates]
    crossing = [f"{one.name} = {other.name}" for one, other in pairs if one.split != other.split]
    if not crossing:
        return []
    return [f"Leak: identical or near-identical images lie in different splits: {format_list(crossing, 3)}."]


def group_leaks(members: Iterable[tuple[str, Sample]], what: str) -> list[str]:
    """`members` pairs each sample with the name of what it belongs to."""
    splits = defaultdict(set)
    for name, sample in members:
        splits[name].add(sample.split)
    if not (shared := [name for name, where in splits.items() if len(where) > 1]):
        return []
    return [
        f"Leak: these {what} lie in more than one split: {format_list(shared)}. "
        "Scores will be optimistic. To hold out whole groups, name them with val_groups."
    ]


def neighbour_leaks(members: Sequence[tuple[str, Sample]]) -> list[str]:
    """Frames of one numbered sequence that a supplied split has dealt out. `members` is as above."""
    frames = [
        (match[1], int(match[2]), sample)
        for name, sample in members
        if (match := re.fullmatch(r"(.*?)(\d{1,12})\D*", name))
    ]
    trained = {(sequence, number) for sequence, number, sample in frames if sample.split == "train"}
    held = [frame for frame in frames if frame[2].split != "train"]
    close = [
        sample.name
        for sequence, number, sample in held
        if (sequence, number - 1) in trained or (sequence, number + 1) in trained
    ]
    if not close or len(close) < _NEIGHBOURS_WORTH_A_NOTE * len(held):
        return []
    return [
        f"Possible leak: {len(close):,} of {len(held):,} held-out images are numbered next to a training "
        f"image: {format_list(close, 3)}. If they are frames of one video, scores will be optimistic."
    ]
