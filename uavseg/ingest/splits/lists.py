"""Splits given as lists of names: train.txt, val.txt and test.txt."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from uavseg.data.dataset import Split
from uavseg.imaging.scenes import IMAGE_SUFFIXES
from uavseg.ingest.listing import Listing
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import SPLIT_WORDS, words

_FILLER = {"list", "ids", "files", "split", "set", "names", "images"}
_HEADERS = {
    "image",
    "images",
    "file",
    "filename",
    "file_name",
    "name",
    "id",
    "image_id",
    "path",
    "image_path",
}
_FIRST_FILE = re.compile(rf"(.+?)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=$|[\s,;\"])", re.IGNORECASE)


def split_of_list(name: RelPath) -> Split | None:
    """Return the split that a file lists, by its name, or None if it is no split list."""
    telling = [word for word in words(name.stem) if word not in _FILLER]
    is_list = name.suffix.lower() in (".txt", ".lst", ".csv") and len(telling) == 1
    return SPLIT_WORDS.get(telling[0]) if is_list else None


def listed_splits(
    source: SourceFiles, lists: Iterable[RelPath], images: Iterable[RelPath], listing: Listing
) -> dict[RelPath, Split]:
    """Return each listed image's split. A line holds its stem, name or path, and perhaps its mask's."""
    by_stem = defaultdict(list)
    for image in images:
        by_stem[image.stem.casefold()].append(image)
    splits: dict[RelPath, Split] = {}
    for file in lists:
        if not (split := split_of_list(file)):
            continue
        for line in source.read_text(file).splitlines():
            entry = _entry(line, by_stem)
            if (
                not entry.name
                or line.startswith("#")
                or (entry.name in _HEADERS and entry.name not in by_stem)
            ):
                continue
            matches = _closest(by_stem.get(entry.name, []), entry, file)
            if len(matches) != 1 and (matches or split != "test"):
                problem = (
                    "which fits several images; write its path" if matches else "but there is no such image"
                )
                listing.add_defect(
                    f"{file}: {line.strip()}", f"{file} lists '{line.strip()}', {problem}. Correct the list."
                )
            elif matches and (earlier := splits.setdefault(matches[0], split)) != split:
                # Keeping it out of training is what ends the leak.
                splits[matches[0]] = earlier if split == "train" else split
                listing.notes.append(
                    f"Leak: {matches[0]} is listed for {earlier} and {split}, and is held out."
                )
    return splits


def apply_splits(listing: Listing, splits: dict[RelPath, Split]) -> None:
    """Give the listing's items the splits that `listed_splits` found."""
    if "train" in splits.values():
        unlisted = [item.image for item in listing.items if item.image not in splits and not item.split]
        listing.note_files("Labelled images in no split list, which go to train", unlisted)
    listing.items = [replace(item, split=splits.get(item.image, item.split)) for item in listing.items]


def _entry(line: str, stems: dict[str, list[RelPath]]) -> RelPath:
    """The first path of a line, without its extension."""
    text = line.strip().replace("\\", "/").casefold().lstrip('"')
    if RelPath(text).name in stems:
        return RelPath(text)
    match = _FIRST_FILE.match(text)
    return RelPath(match[1] if match else re.split(r'[,;\t"]', text)[0].strip())


def _closest(images: list[RelPath], entry: RelPath, file: RelPath) -> list[RelPath]:
    """Among images of one stem, those in the folders that the line names, and then nearest to the list."""

    def nearness(image: RelPath) -> tuple[int, int]:
        folders = {part.casefold() for part in image.parent.parts}
        return len(folders & {*entry.parent.parts}), len({*image.parents} & {*file.parents})

    best = max(map(nearness, images), default=None)
    return [image for image in images if nearness(image) == best]
