"""Which images belong together, read from their names: a site, a flight, a video or a scene.

Names are compared from the left, and the first folder or word that tells them apart makes the groups.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from uavseg.data.dataset import Sample
from uavseg.errors import UserError, unknown_name_error
from uavseg.ingest.listing import Item
from uavseg.ingest.source.files import RelPath
from uavseg.ingest.source.names import (
    IMAGE_WORDS,
    natural_order,
    original_stem,
    shared_depth,
    shared_start,
    split_of,
    words,
)

# A group with more of the training images than this leaves too few to validate on, and is divided further.
LARGEST_SHARE = 0.9
STRETCHES = 20
CHIP_NAME = re.compile(r"(.*)#(\d+)_(\d+)")
"""The name that ingest gives to a chip of a large raster."""
_YEAR = r"(?:19|20)\d\d"
_DATE_OR_TIME = rf"(?:{_YEAR}[_.-]?\d{{4}}(?:\d\d){{0,3}}|\d{{2,4}}[_.:-]\d\d[_.:-](?:{_YEAR}|\d\d))(?!\d)"
_WORD = re.compile(rf"[ _.-]*(?:[^\d _.-]*{_DATE_OR_TIME}(?:(?: at |[ _.:T-]+)\d+)*[^ _.-]*|[^ _.-]+)")
"""A date or time is one word with the numbers after it, since a day or a minute is not a place."""


@dataclass(frozen=True)
class Group:
    """A set of images that their names put together."""

    name: str
    kind: Literal["scene", "photo", "stretch"] = "scene"
    """A photo with its copies, or a stretch of one long sequence, stands in where no scene is known."""


def identity(name: str, depth: int = 0) -> str:
    """Return the part of a sample's name that tells its origin: 'a/x' for 'a/train/images/x_flip.jpg'."""
    chip = CHIP_NAME.fullmatch(name)
    path = RelPath(chip[1] if chip else name)
    folders = [
        folder
        for folder in path.parts[depth:-1]
        if not split_of([folder]) and not set(words(folder)) <= IMAGE_WORDS
    ]
    piece = [f"{chip[2]}x{chip[3]}"] if chip else []
    return "/".join([*folders, original_stem(path.stem), *piece])


def find_groups(items: Sequence[Item]) -> list[Group]:
    """Return each item's group: the one that its format states, or else the one that its name shows."""
    depth = shared_depth(item.image for item in items)
    paths = [identity(item.name, depth) for item in items]
    trainable = Counter(
        path for path, item in zip(paths, items, strict=True) if item.split in (None, "train")
    )
    groups = _divide([path for path, item in zip(paths, items, strict=True) if not item.group], trainable)
    return [
        Group(item.group) if item.group else groups[path] for path, item in zip(paths, items, strict=True)
    ]


def apply_val_groups(images: Sequence[Sample], names: Sequence[str]) -> list[Sample]:
    """Return the images with exactly the named groups as the val split. A test split stays."""
    groups = {image.group.casefold(): image.group for image in images if image.split != "test"}
    for name in names:
        if name.casefold() not in groups:
            raise unknown_name_error("group", name, groups.values())
    held = {name.casefold() for name in names}
    if held == groups.keys():
        raise UserError("val_groups names every group, which leaves nothing to train on. Name fewer.")
    return [
        image
        if image.split == "test"
        else image.model_copy(update={"split": "val" if image.group.casefold() in held else "train"})
        for image in images
    ]


def _divide(paths: list[str], trainable: Counter[str]) -> dict[str, Group]:
    tokens = {path: _tokens(path) for path in paths}
    groups: dict[str, Group] = {}
    undivided, depth, too_many = paths, 0, LARGEST_SHARE * trainable.total()
    while undivided:
        parts = defaultdict(list)
        for path in undivided:
            parts["".join(tokens[path][depth : depth + 1]).casefold().strip(" _.-")].append(path)
        undivided, depth, singles = [], depth + 1, []
        for token, members in parts.items():
            if len({path.casefold() for path in members}) == 1 and not token.endswith("/"):
                singles += members
            elif token and sum(trainable[path] for path in set(members)) > too_many:
                undivided = members
            else:
                shared = shared_start(tokens[path] for path in members)
                name = "".join(shared[:depth] if token.endswith("/") else shared)
                groups |= dict.fromkeys(members, Group(name.strip(" _.-/") or members[0]))
        groups |= _stretches(singles)
    return groups


def _tokens(path: str) -> list[str]:
    *folders, stem = path.split("/")
    return [*(folder + "/" for folder in folders), *_WORD.findall(stem)]


def _stretches(paths: list[str]) -> dict[str, Group]:
    """Numbered neighbours overlap on the ground, so they are held out together."""
    numbered = sorted({path for path in paths if re.search(r"\d", path)}, key=lambda p: (natural_order(p), p))
    groups = {path: Group(path, "photo") for path in paths}
    for number in range(STRETCHES):
        if part := numbered[number * len(numbered) // STRETCHES : (number + 1) * len(numbered) // STRETCHES]:
            name = part[0] if len(part) == 1 else f"{part[0]}..{part[-1]}"
            groups |= dict.fromkeys(part, Group(name, "stretch"))
    return groups
