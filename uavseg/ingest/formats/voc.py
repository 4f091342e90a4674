"""Pascal VOC, and the tools that copy its layout: CVAT's "Segmentation mask 1.1" and LabelMe's converter.

    JPEGImages/a.jpg  SegmentationClass/a.png  [ImageSets/Segmentation/{train,val,test}.txt]  [labelmap.txt]

Classes are those of labelmap.txt or class_names.txt. Without either, VOC's own files (named like
2007_000032) get VOC's 21 classes, and others the values in their masks. SegmentationObject holds instances
and is not read. CVAT writes boxes only to Annotations/a.xml, so the ground of a box is ignored if the mask
lacks its class there.

Everingham et al., "The PASCAL Visual Object Classes (VOC) Challenge", IJCV 2010.
"""

import re
from dataclasses import replace

from uavseg.classes import Colour
from uavseg.ingest.formats.folders import pair_by_key, pair_files
from uavseg.ingest.formats.voc_xml import annotation_files, bounding_box
from uavseg.ingest.labels.class_table import built_in_table, find_class_table
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import in_folder, shared_depth, split_of
from uavseg.ingest.splits.lists import apply_splits, listed_splits

_NAMES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
_MASK_FOLDERS = "SegmentationClass(PNG)?"
_OTHER_PICTURES = r"Segmentation\w+|\w*Visuali[sz]ations?"


def _colour(index: int) -> Colour:
    """VOC deals an index's bits out to red, green and blue in turn, from each channel's top bit down."""
    red, green, blue = (
        sum((index >> 3 * turn + channel & 1) << 7 - turn for turn in range(3)) for channel in range(3)
    )
    return red, green, blue


TABLE = built_in_table(
    "Pascal VOC", {name: _colour(index) for index, name in enumerate(_NAMES)}, (_colour(255),)
)


def find_masks(source: SourceFiles) -> list[RelPath]:
    """Return the files in `SegmentationClass`."""
    return [name for name in source.images() if in_folder(name, _MASK_FOLDERS)]


def find_photos(source: SourceFiles) -> list[RelPath]:
    """Return the images that are neither masks nor previews."""
    return [name for name in source.images() if not in_folder(name, _OTHER_PICTURES)]


def has_labelmap(source: SourceFiles) -> bool:
    """Return whether the source lists its classes in a labelmap.txt, as CVAT's exports do."""
    return any(name.name.casefold() == "labelmap.txt" for name in source.paths)


def _pairing_key(name: RelPath, folders: str = f"JPEGImages|{_MASK_FOLDERS}") -> str:
    """The path without its suffix and the layout's own folder."""
    return re.sub(rf"(^|/)({folders})/", r"\1/", str(name.with_suffix("")), count=1)


def _pair_by_path(
    source: SourceFiles, photos: list[RelPath], masks: list[RelPath], lists: list[RelPath]
) -> Listing | None:
    """CVAT mirrors the user's folders, whose names (`images`, `labels`) then say nothing about the files."""
    keys = sorted(map(_pairing_key, photos))
    if keys != sorted(map(_pairing_key, masks)) or len(set(keys)) < len(keys):
        return None
    listing, depth = pair_by_key(photos, masks, _pairing_key), shared_depth([*photos, *masks])
    listing.items = [replace(item, split=split_of(item.image.parts[depth:-1])) for item in listing.items]
    apply_splits(listing, listed_splits(source, lists, photos, listing))
    return listing


def _add_boxes(source: SourceFiles, listing: Listing) -> None:
    files = {_pairing_key(name, "Annotations"): name for name in annotation_files(source)}
    items = listing.items
    listing.items = []
    for item in items:
        file = files.get(_pairing_key(item.labels.name))
        if file is None or not isinstance(item.labels, MaskFile):
            listing.items.append(item)
            continue
        with listing.collect_defects(file):
            boxes = [bounding_box(entry) for entry in source.read_xml(file).iterfind("object[bndbox]")]
            listing.items.append(replace(item, labels=replace(item.labels, boxes=boxes)))


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    masks, photos = find_masks(source), find_photos(source)
    lists = [
        name
        for name in source.with_suffix(".txt")
        if name.parent.name.casefold() in ("segmentation", "imagesets")
    ]
    # VOC keeps the photos of all its tasks in one folder.
    listed = {RelPath(line.strip()).name for name in lists for line in source.read_text(name).splitlines()}
    wanted = {stem.casefold() for stem in (*listed, *(mask.stem for mask in masks))}
    others = {photo for photo in photos if lists and photo.stem.casefold() not in wanted}
    photos = [photo for photo in photos if photo not in others]
    listing = _pair_by_path(source, photos, masks, lists) if not settings.masks else None
    listing = listing or pair_files(source, [*photos, *masks], settings, lists)
    listing.leave_out("Images with neither a mask nor a place in a list, which are left out", sorted(others))
    _add_boxes(source, listing)
    is_original = all(re.fullmatch(r"20\d\d_\d{6}", mask.stem) for mask in masks)
    listing.table = lambda: find_class_table(source) or (TABLE if is_original else None)
    return listing


FORMAT = Format(lambda source: bool(find_masks(source)), _read, overrides=("folders",))
CVAT_MASKS = Format(
    lambda source: bool(find_masks(source)) and has_labelmap(source), _read, overrides=("folders", "voc")
)
