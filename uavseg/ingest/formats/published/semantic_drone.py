"""The Semantic Drone Dataset: 400 nadir photos of 6000x4000, in 24 classes. It has no official split.

    training_set/images/NNN.jpg  training_set/gt/semantic/label_images/NNN.png       the original; colours
    original_images/NNN.jpg      label_images_semantic/NNN.png                       Kaggle; ids
                                 RGB_color_image_masks/NNN.png                       Kaggle; colours

Institute of Computer Graphics and Vision, TU Graz, http://dronedataset.icg.tugraz.at. For non-commercial use;
neither the data nor copies of it may be passed on.
"""

from uavseg.errors import choose
from uavseg.ingest.formats.folders import pair_by_key
from uavseg.ingest.labels.class_table import built_in_table, find_class_table
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import in_folder

TABLE = built_in_table(
    "Semantic Drone Dataset",
    {
        "unlabeled": (0, 0, 0),
        "paved-area": (128, 64, 128),
        "dirt": (130, 76, 0),
        "grass": (0, 102, 0),
        "gravel": (112, 103, 87),
        "water": (28, 42, 168),
        "rocks": (48, 41, 30),
        "pool": (0, 50, 89),
        "vegetation": (107, 142, 35),
        "roof": (70, 70, 70),
        "wall": (102, 102, 156),
        "window": (254, 228, 12),
        "door": (254, 148, 12),
        "fence": (190, 153, 153),
        "fence-pole": (153, 153, 153),
        "person": (255, 22, 96),
        "dog": (102, 51, 0),
        "car": (9, 143, 150),
        "bicycle": (119, 11, 32),
        "tree": (51, 51, 0),
        "bald-tree": (190, 250, 190),
        "ar-marker": (112, 150, 146),
        "obstacle": (2, 135, 115),
        "conflicting": (255, 0, 0),
    },
)
# All hold the same labels, and ids are the quickest to read.
_MASK_FOLDERS = ("label_images_semantic", "rgb_color_image_masks", "gt/semantic/label_images")


def _in(source: SourceFiles, folder: str) -> list[RelPath]:
    # A derivative with other classes reuses Kaggle's folder names.
    return [
        name for name in source.images() if in_folder(name, folder) and not in_folder(name, "classes_dataset")
    ]


def _mask_folders(source: SourceFiles) -> dict[str, list[RelPath]]:
    return {RelPath(folder).name: masks for folder in _MASK_FOLDERS if (masks := _in(source, folder))}


def _photos(source: SourceFiles) -> list[RelPath]:
    return _in(source, "original_images") or [
        name for name in _in(source, "images") if not in_folder(name, "gt")
    ]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    folders = _mask_folders(source)
    masks = choose("mask folder", (settings.masks or next(iter(folders))).casefold(), folders)
    listing = pair_by_key(_photos(source), masks, lambda name: name.stem)
    listing.table = lambda: find_class_table(source) or TABLE
    return listing


FORMAT = Format(lambda source: bool(_mask_folders(source) and _photos(source)), _read, settings=("masks",))
