"""What folder and file names say: image or mask, which split, and which original an augmented copy has."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile

from uavseg.data.dataset import Split
from uavseg.ingest.source.files import RelPath

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
MASK_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "lbl", "gt", "gts", "groundtruth", "truth", "ann", "anns", "annot"}
    | {"annotation", "annotations", "seg", "segs", "segmentation", "segmentations", "target", "targets"}
)
IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "photo", "photos", "picture", "pictures", "rgb", "frames", "input"}
    | {"inputs", "jpegimages", "original", "originals", "raw", "src", "sat"}
)

_AUGMENTED = r"(aug(mented)?|[hv]?flip(ped)?([_-]?(h|v|lr|ud))?|rot(ated?)?|shift(ed)?|mirror(ed)?|copy)"
_ROBOFLOW_HASH = r"(_(jpe?g|png|tiff?|bmp))?\.rf\.[0-9a-f]+$"
_COPY_MARKS = re.compile(
    rf"{_ROBOFLOW_HASH}|([ _-]+{_AUGMENTED}([ _-]?\d+)?)+$|^{_AUGMENTED}[ _-]+", re.IGNORECASE
)


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words and numbers: 'trainImages_2' gives train, images, 2."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def split_named(name: str) -> Split | None:
    """Return the split that a name mentions, if it mentions exactly one."""
    named = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


def split_of(folders: Iterable[str]) -> Split | None:
    """Return the split of the innermost folder that is named for one. 'test_site' is a place, and is not."""
    plain = (
        SPLIT_WORDS.keys() | MASK_WORDS | IMAGE_WORDS | {"set", "data", "dataset", "split", "dir", "uavid"}
    )
    for folder in reversed(list(folders)):
        if all(word in plain or word.isdigit() for word in words(folder)) and (split := split_named(folder)):
            return split
    return None


def shared_depth(names: Iterable[RelPath]) -> int:
    """Count the leading folders that all paths have in common."""
    return len(shared_start({name.parts[:-1] for name in names}))


def shared_start(sequences: Iterable[Sequence[str]]) -> list[str]:
    """Return the longest common prefix of the sequences."""
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
    return [column[0] for column in columns]


def in_folder(name: RelPath, pattern: str) -> bool:
    """Return whether a folder on the file's path matches `pattern`, in any letter case."""
    return bool(re.search(rf"(^|/)({pattern})/", str(name), re.IGNORECASE))


def original_stem(stem: str) -> str:
    """Strip the marks of an augmented copy: 'a_flip' gives 'a'."""
    return _COPY_MARKS.sub("", stem) or stem


def natural_order(text: str) -> list[str]:
    """Return a sort key that puts 'frame 9' before 'frame 10'."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", text.casefold())]
