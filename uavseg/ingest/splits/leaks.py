"""Notes on what the sides of a supplied split share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from uavseg.data.dataset import Sample, shared_ground
from uavseg.data.overlap.layout import Layout
from uavseg.errors import format_list
from uavseg.ingest.splits.blocks import held_blocks, trained_shape
from uavseg.ingest.splits.groups import identity

_NEIGHBOURS_WORTH_A_NOTE = 0.2
"""Any cut through a sequence leaves a few neighbours."""
_REMEDY = "To let ingest split the ground, take the images out of their train, val and test folders or lists."


def with_shared_ground(images: Sequence[Sample], supplied: Sequence[Sample], layout: Layout) -> list[Sample]:
    """Return the images, of which those that the user held out say how much of them training shows."""
    held = [(at, image.shape) for at, image in enumerate(supplied) if image.is_held_out]
    trained = [
        (at, trained_shape(image)) for at, image in enumerate(images) if held and image.split == "train"
    ]
    described = list(images)
    for (at, shape), shared in zip(held, layout.shared(held, trained), strict=True):
        described[at] = images[at].model_copy(update={"shared_ground": round(shared.area / shape.area, 3)})
    return described


def moved_share(images: Sequence[Sample], is_old: np.ndarray, layout: Layout) -> float:
    """Return the share of the earlier images' held-out ground that others of them train on."""
    old = np.flatnonzero(is_old).tolist()
    blocks = held_blocks(layout, images) if old else []
    whole = [layout.outlines[at] for at in old if images[at].is_held_out]
    held = shapely.union_all([*whole, *(block.shape for block in blocks)])
    if not held.area:
        return 0
    trained = [layout.to_plane(at, trained_shape(images[at])) for at in old if images[at].split == "train"]
    return float((held & shapely.union_all(trained)).area / held.area)


def leak_notes(
    images: Sequence[Sample], supplied: Sequence[Sample], is_scene: Sequence[bool], layout: Layout
) -> list[str]:
    """Report what the sides share. `supplied` are the same images with the sides that the user gave."""
    held = [at for at, image in enumerate(supplied) if image.is_held_out]
    if not held:
        return []
    notes = []
    for split, share in shared_ground(images).items():
        leaking = [image.name for image in images if image.split == split and image.shared_ground]
        if leaking:
            notes.append(
                f"Leak: training images show {share:.1%} of the {split} split's ground, in {len(leaking):,} "
                f"images: {format_list(leaking, 3)}. {_REMEDY}"
            )
    trained = shapely.STRtree(
        layout.outlines[[at for at, each in enumerate(images) if each.split == "train"]]
    )
    apart = np.array([at for at in held if layout.is_exact[at] and not images[at].shared_ground], int)
    near = trained.query(layout.outlines[apart], "dwithin", layout.sides[apart] / 20)[0]
    bordering = [images[at].name for at in np.unique(apart[near])]
    if len(bordering) >= _NEIGHBOURS_WORTH_A_NOTE * len(held):
        notes.append(
            f"{len(bordering):,} of {len(held):,} held-out images border a training image: "
            f"{format_list(bordering, 3)}. Scores may be lower on other ground. {_REMEDY}"
        )
    pairs = [(supplied[first], supplied[second]) for first, second, _ in layout.duplicates]
    crossing = [f"{one.name} = {other.name}" for one, other in pairs if one.split != other.split]
    if crossing:
        notes.append(
            f"Leak: identical or near-identical images lie in different splits: {format_list(crossing, 3)}."
        )
    scenes = [(image.group, image) for image, named in zip(supplied, is_scene, strict=True) if named]
    notes += _group_leaks(scenes, "videos, scenes or sites")
    loose = {at: (identity(image.name), image) for at, image in enumerate(supplied) if not is_scene[at]}
    files = Counter(image.name.rpartition("/")[2] for _, image in loose.values())
    if max(files.values(), default=0) == 1:  # Otherwise each split numbers its files afresh.
        notes += _group_leaks(list(loose.values()), "photos' augmented copies")
        notes += _neighbour_leaks([member for at, member in loose.items() if not layout.is_exact[at]])
    return notes


def _group_leaks(members: Sequence[tuple[str, Sample]], what: str) -> Iterator[str]:
    """`members` pairs each image with the name of what it belongs to."""
    splits = defaultdict(set)
    for name, image in members:
        splits[name].add(image.split)
    shared = [name for name, where in splits.items() if len(where) > 1]
    if shared:
        yield (
            f"Leak: these {what} lie in more than one split: {format_list(shared)}. "
            "Scores will be optimistic. To hold out whole groups, name them with val_groups."
        )


def _neighbour_leaks(members: Sequence[tuple[str, Sample]]) -> Iterator[str]:
    """Report the frames of one numbered sequence that the split has dealt out. `members` is as above."""
    numbered = [(re.fullmatch(r"(.*?)(\d{2,12})\D*", name), image) for name, image in members]
    frames = [(match[1], int(match[2]), image) for match, image in numbered if match]
    trained = {(sequence, number) for sequence, number, image in frames if image.split == "train"}
    held = [frame for frame in frames if frame[2].is_held_out]
    close = [
        image.name
        for sequence, number, image in held
        if (sequence, number - 1) in trained or (sequence, number + 1) in trained
    ]
    if close and len(close) >= _NEIGHBOURS_WORTH_A_NOTE * len(held):
        yield (
            f"Possible leak: {len(close):,} of {len(held):,} held-out images are numbered next to a training "
            f"image: {format_list(close, 3)}. If they are frames of one video, scores will be optimistic."
        )
