"""Notes on what the sides of a supplied split share."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence

from uavseg.data.dataset import Sample, shared_ground
from uavseg.errors import format_list
from uavseg.ingest.splits.groups import Group

_NEIGHBOURS_WORTH_A_NOTE = 0.2
"""Any cut through a sequence leaves a few neighbours."""
_REMEDY = "To split by place instead, take the images out of their train, val and test folders or lists."


def ground_leaks(samples: Sequence[Sample]) -> list[str]:
    """Report the held-out ground that training images show too."""
    return [
        f"Leak: training images show {share:.1%} of the {split} split's ground, in {len(leaking):,} images: "
        f"{format_list(leaking, 3)}. {_REMEDY}"
        for split, share in shared_ground(samples).items()
        if (leaking := [sample.name for sample in samples if sample.split == split and sample.shared_ground])
    ]


def border_leaks(bordering: Sequence[str], held_out: int) -> list[str]:
    """Report the names of the images that adjoin training ground, if they are many of the `held_out` ones."""
    if not bordering or len(bordering) < _NEIGHBOURS_WORTH_A_NOTE * held_out:
        return []
    return [
        f"{len(bordering):,} of {held_out:,} held-out images border a training image: "
        f"{format_list(bordering, 3)}. Scores may be lower on other ground. {_REMEDY}"
    ]


def duplicate_leaks(samples: Sequence[Sample], duplicates: Iterable[tuple[int, int]]) -> list[str]:
    """Report the pairs of duplicates that lie in different splits."""
    pairs = [(samples[first], samples[second]) for first, second in duplicates]
    crossing = [f"{one.name} = {other.name}" for one, other in pairs if one.split != other.split]
    if not crossing:
        return []
    return [f"Leak: identical or near-identical images lie in different splits: {format_list(crossing, 3)}."]


def name_leaks(
    samples: Sequence[Sample], names: Sequence[str], groups: Sequence[Group], placed: Container[str]
) -> list[str]:
    """Report the scenes, augmented copies and numbered frames that lie in different splits.

    `placed` names the samples whose exact place is known, so that their numbers need not stand in for it.
    """
    triples = list(zip(samples, names, groups, strict=True))
    scenes = [(group.name, sample) for sample, _, group in triples if group.kind == "scene"]
    loose = [(name, sample) for sample, name, group in triples if group.kind != "scene"]
    notes = _group_leaks(scenes, "videos, scenes or sites")
    files = Counter(sample.name.rpartition("/")[2] for _, sample in loose)
    if max(files.values(), default=0) == 1:  # otherwise each split numbers its files afresh
        notes += _group_leaks(loose, "photos' augmented copies")
        notes += _neighbour_leaks([(name, sample) for name, sample in loose if sample.name not in placed])
    return notes


def _group_leaks(members: Iterable[tuple[str, Sample]], what: str) -> list[str]:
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


def _neighbour_leaks(members: Sequence[tuple[str, Sample]]) -> list[str]:
    """Frames of one numbered sequence that a supplied split has dealt out. `members` is as above."""
    frames = [
        (match[1], int(match[2]), sample)
        for name, sample in members
        if (match := re.fullmatch(r"(.*?)(\d{2,12})\D*", name))
    ]
    trained = {(sequence, number) for sequence, number, sample in frames if sample.split == "train"}
    held = [frame for frame in frames if frame[2].is_held_out]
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
