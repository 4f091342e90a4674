"""Which images belong together, read from their names: a site, a flight, a video or a scene.

Names are compared from the left, and the first folder or word that tells them apart makes the groups.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from uavseg.ingest.listing import Item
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


@dataclass(frozen=True)
class Group:
    """A set of images that their names put together."""

    name: str
    kind: Literal["scene", "photo", "stretch"] = "scene"
    """A photo with its copies, or a stretch of one long sequence, stands in where no scene is known."""


def identity(item: Item, depth: int = 0) -> str:
    """Return the part of an item's path that tells its origin: 'a/x' for 'a/train/images/x_flip.jpg'."""
    folders = [
        folder
        for folder in item.image.parts[depth:-1]
        if not split_of([folder]) and not set(words(folder)) <= IMAGE_WORDS
    ]
    piece = [f"{item.box[0]}x{item.box[1]}"] if item.box else []
    return "/".join([*folders, original_stem(item.image.stem), *piece])


def find_groups(items: Sequence[Item]) -> list[Group]:
    """Return each item's group: the one that its format states, or else the one that its name shows."""
    depth = shared_depth(item.image for item in items)
    paths = [identity(item, depth) for item in items]
    trainable = Counter(
        path for path, item in zip(paths, items, strict=True) if item.split in (None, "train")
    )
    groups = _divide([path for path, item in zip(paths, items, strict=True) if not item.group], trainable)
    return [
        Group(item.group) if item.group else groups[path] for path, item in zip(paths, items, strict=True)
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
    return [*(folder + "/" for folder in folders), *re.findall(r"[ _.-]*[^ _.-]+", stem)]


def _stretches(paths: list[str]) -> dict[str, Group]:
    """Numbered neighbours overlap on the ground, so they are held out together."""
    numbered = sorted({path for path in paths if re.search(r"\d", path)}, key=lambda p: (natural_order(p), p))
    groups = {path: Group(path, "photo") for path in paths}
    for number in range(STRETCHES):
        if part := numbered[number * len(numbered) // STRETCHES : (number + 1) * len(numbered) // STRETCHES]:
            name = part[0] if len(part) == 1 else f"{part[0]}..{part[-1]}"
            groups |= dict.fromkeys(part, Group(name, "stretch"))
    return groups
