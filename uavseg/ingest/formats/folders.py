"""Images and masks that are paired by name.

    images/a.jpg  masks/a.png                 also labels, gt, annotations, ann_dir, label-chips, ...
    a.jpg  a_mask.png                         also _label, _gt, _seg, mask_a, or just a.png
    train/images  images/train  train_images  splits, or the lists train.txt, val.txt and test.txt
    Site 1/images  Site 1/masks  Site 2/...   one pair of folders per site or flight

Classes come from a class file in the source (classes.csv, class_dict.csv, labelmap.txt, ...), or are the
values found in the masks. Roboflow's "Semantic Segmentation Masks" export is this layout with a _classes.csv.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from uavseg.data.dataset import Split
from uavseg.errors import UserError, format_list, unknown_name_error
from uavseg.ingest.labels.class_table import find_class_table
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Format, Item, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import IMAGE_WORDS, MASK_WORDS, SPLIT_WORDS, shared_depth, split_of, words
from uavseg.ingest.splits.lists import apply_splits, listed_splits, split_of_list


def _affix(names: Iterable[str]) -> re.Pattern[str]:
    either = "|".join(sorted(names))
    return re.compile(rf"(?:[ _.-]+|(?<=\d))(?:{either})$|^(?:{either})(?:[ _.-]+|(?=\d)|$)")


_MASK_AFFIX = _affix({*MASK_WORDS - {"target", "targets", "truth"}, "labelids", "segmentation_mask"})
_IMAGE_AFFIX = _affix(IMAGE_WORDS - {"frames", "raw"})
_INNER_EXTENSION = re.compile(r"\.(jpe?g|png|tiff?)$")
_NUMBER_AFTER_WORD = re.compile(r"[a-z]+[ _.-]*(\d[\d _.-]*)")
_SHORT_MASK_SUFFIX = re.compile(r"_[lmp]$")


@dataclass(frozen=True)
class _Folder:
    holds: str | None
    """'masks' or 'images', if a name on its path says so."""
    other_parts: tuple[str, ...]
    """The other names on its path: an image and its mask share them."""
    split: Split | None
    extras: frozenset[str]
    """The words beside 'mask' or 'image', as in label_images_12."""
    title: str
    """The name on its path that says 'masks' or 'images'."""


@dataclass(frozen=True)
class _File:
    name: RelPath
    folder: _Folder
    is_mask: bool
    stem: str
    """The file's stem in lower case, without an affix such as `_mask` or `img_`."""


@lru_cache(maxsize=4096)
def _folder(parts: tuple[str, ...], chosen: str | None) -> _Folder:
    holds, title, other_parts, extras = None, "", [], set()
    for part in parts:
        found = set(words(part))
        if found & (MASK_WORDS | IMAGE_WORDS) or part.casefold() == chosen:
            is_mask = found & MASK_WORDS or part.casefold() == chosen
            holds, title = "masks" if is_mask else "images", part
            extras |= found - MASK_WORDS - IMAGE_WORDS - SPLIT_WORDS.keys()
        elif not split_of([part]):
            other_parts.append(" ".join(words(part)))
    return _Folder(holds, tuple(other_parts), split_of(parts), frozenset(extras), title)


def _classify(names: Sequence[RelPath], chosen: str | None) -> list[_File]:
    depth, files = shared_depth(names), []
    for name in names:
        folder = _folder(name.parts[depth:-1], chosen)
        stem, marked = _MASK_AFFIX.subn("", name.stem.casefold())
        stem = _IMAGE_AFFIX.sub("", _INNER_EXTENSION.sub("", stem))
        files.append(_File(name, folder, bool(marked) or folder.holds == "masks", stem))
    if any(file.is_mask for file in files):
        return files
    # The plainest layout has a.png beside a.jpg.
    jpegs = {(name.parent, name.stem) for name in names if name.suffix.lower() in (".jpg", ".jpeg", ".jfif")}
    masks = {name for name in names if name.suffix.lower() == ".png" and (name.parent, name.stem) in jpegs}
    return [replace(file, is_mask=file.name in masks) for file in files]


def _match(files: Sequence[_File]) -> dict[_File, list[_File]]:
    """Return the images that each mask may belong to."""
    exact, loose, by_number = defaultdict(list), defaultdict(list), defaultdict(list)
    for file in files:
        if not file.is_mask:
            exact[file.folder.other_parts, file.folder.split, file.stem].append(file)
            if number := _NUMBER_AFTER_WORD.fullmatch(file.stem):  # tile_7 goes with mask_7
                by_number[file.folder.other_parts, file.folder.split, number[1]].append(file)
            if file.folder.holds is None:  # an image folder of any name, beside the masks
                loose[file.folder.other_parts[:-1], file.folder.split, file.stem].append(file)
    matches = {}
    for mask in (file for file in files if file.is_mask):
        stems = mask.stem, _SHORT_MASK_SUFFIX.sub("", mask.stem)
        splits = [mask.folder.split] if mask.folder.split else [None, *SPLIT_WORDS.values()]
        keys = [(mask.folder.other_parts, split, stem) for stem in stems for split in dict.fromkeys(splits)]
        found = exact.get(keys[0]) or [
            file for index in (exact, loose) for key in keys for file in index.get(key, [])
        ]
        found = found or by_number.get(keys[0], [])
        for closer in (
            lambda image: image.folder.extras == mask.folder.extras,  # noqa: B023
            lambda image: image.name.stem.casefold() == mask.name.stem.casefold(),  # noqa: B023
        ):
            found = [image for image in found if closer(image)] or found
        matches[mask] = list(dict.fromkeys(found))
    return matches


def _unused_mask_folders(matches: dict[_File, list[_File]], chosen: str | None, listing: Listing) -> set[str]:
    """Return the folders to skip where several hold masks for one image: all but the chosen or plainest."""
    if chosen:
        titles = {mask.folder.title for mask in matches}
        if chosen not in {title.casefold() for title in titles}:
            raise unknown_name_error("mask folder", chosen, sorted(titles))
        return {title for title in titles if title.casefold() != chosen}
    offers: dict[RelPath, dict[str, bool]] = defaultdict(dict)
    for mask, found in matches.items():
        for image in found:
            offers[image.name][mask.folder.title] = mask.folder.extras <= image.folder.extras
    unused = set()
    for candidates in (each for each in offers.values() if len(each) > 1):
        if sum(candidates.values()) != 1:
            raise UserError(
                f"The folders {format_list(sorted(title or '.' for title in candidates))} hold masks "
                f"for the same images. Choose one, e.g. with --set masks={max(candidates)}."
            )
        unused |= {title for title, is_plain in candidates.items() if not is_plain}
    listing.note_files("Other mask folders, which --set masks=NAME would choose", sorted(unused))
    return unused


def pair_files(
    source: SourceFiles, names: Sequence[RelPath], settings: IngestSettings, lists: Iterable[RelPath] = ()
) -> Listing:
    """Pair the images and masks among `names`, and split them by their folders or by `lists`."""
    listing = Listing(table=lambda: find_class_table(source))
    chosen = settings.masks and RelPath(settings.masks).name.casefold()
    files = _classify(names, chosen)
    matches = _match(files)
    unused = _unused_mask_folders(matches, chosen, listing)
    masks_of, ambiguous = defaultdict(list), set()
    for mask, found in matches.items():
        if mask.folder.title in unused:
            continue
        if len(found) == 1:
            masks_of[found[0].name].append(mask.name)
        elif found:
            ambiguous |= {image.name for image in found}
            listing.add_defect(
                mask.name,
                f"{mask.name} fits {format_list([f.name for f in found])}. Keep one of those images.",
            )
        else:
            _no_image(listing, mask.name)

    images = [file for file in files if not file.is_mask and file.name not in ambiguous]
    splits = listed_splits(source, lists, [file.name for file in files if not file.is_mask], listing)
    labelled_folders = {name.parent for name in masks_of}
    labelled_splits = {splits.get(file.name, file.folder.split) for file in images if file.name in masks_of}
    unlabelled = []
    for image in images:
        name, split = image.name, splits.get(image.name, image.folder.split)
        if len(masks := masks_of.get(name, [])) == 1:
            listing.items.append(Item(name, MaskFile(masks[0]), image.folder.split))
        elif masks:
            listing.add_defect(name, f"{name} has several masks: {format_list(masks)}. Keep one.")
        elif name in source.vrt_sheets or name.suffix.lower() == ".vrt":
            continue  # The masks belong to the mosaic or to its sheets, and not to both.
        elif (split == "test" and split not in labelled_splits) or (
            not split and not image.folder.holds and name.parent not in labelled_folders
        ):
            unlabelled.append(name)
        else:
            _no_mask(listing, name)
    listing.leave_out("Unlabelled test images and other pictures, which are left out", unlabelled)
    apply_splits(listing, splits)
    return listing


def pair_by_key(
    images: Sequence[RelPath], masks: Sequence[RelPath], key: Callable[[RelPath], str]
) -> Listing:
    """Pair known lists of images and masks by `key`, wherever they lie."""
    listing, unpaired = Listing(), {key(mask): mask for mask in masks}
    for image in images:
        if mask := unpaired.pop(key(image), None):
            listing.items.append(Item(image, MaskFile(mask)))
        else:
            _no_mask(listing, image)
    for mask in unpaired.values():
        _no_image(listing, mask)
    return listing


def _no_mask(listing: Listing, image: RelPath) -> None:
    listing.add_defect(image, f"{image} has no mask. Add one of the same name, or remove the image.")


def _no_image(listing: Listing, mask: RelPath) -> None:
    listing.add_defect(
        mask,
        f"{mask} has no image. Add one of the same name, or remove the mask. If it holds one class of "
        "another mask's image, merge the two into one mask.",
    )


def _detect(source: SourceFiles) -> bool:
    return any(_match(_classify(source.images(), None)).values())


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    lists = [name for name in source.with_suffix(".txt", ".lst", ".csv") if split_of_list(name)]
    return pair_files(source, source.images(), settings, lists)


def _roboflow_tables(source: SourceFiles) -> list[RelPath]:
    # A classification export has a file of the same name, with one row an image.
    tables = [name for name in source.with_suffix(".csv") if name.name.casefold() == "_classes.csv"]
    return [name for name in tables if b"pixel value" in source.head(name).lower()]


def _read_roboflow(source: SourceFiles, settings: IngestSettings) -> Listing:
    listing = pair_files(source, source.images(), settings)
    listing.table = lambda: find_class_table(source, _roboflow_tables(source))
    return listing


FORMAT = Format(_detect, _read, settings=("masks", "uncovered"))
ROBOFLOW = Format(lambda source: bool(_roboflow_tables(source)), _read_roboflow, overrides=("folders",))
