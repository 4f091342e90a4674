"""Aeroscapes: 3,269 frames of 1280x720 from 141 drone videos, in 12 classes.

    JPEGImages/<video>_<frame>.jpg  SegmentationClass/<same>.png  ImageSets/{trn,val}.txt

The official split, by video, is built in for copies that lack the lists.

Nigam, Huang and Ramanan, "Ensemble Knowledge Transfer for Semantic Segmentation", WACV 2018. Captured and
labelled by Autel Robotics; CC BY-SA 4.0.
"""

import re
from dataclasses import replace

from uavseg.ingest.formats.folders import pair_files
from uavseg.ingest.formats.voc import find_masks, find_photos, has_labelmap
from uavseg.ingest.labels.class_table import built_in_table
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import SourceFiles
from uavseg.ingest.source.names import in_folder

TABLE = built_in_table(
    "Aeroscapes",
    {
        "background": (0, 0, 0),
        "person": (192, 128, 128),
        "bike": (0, 128, 0),
        "car": (128, 128, 128),
        "drone": (128, 0, 0),
        "boat": (0, 0, 128),
        "animal": (192, 0, 128),
        "obstacle": (192, 0, 0),
        "construction": (192, 128, 0),
        "vegetation": (0, 64, 0),
        "road": (128, 128, 0),
        "sky": (0, 128, 128),
    },
)
VAL_VIDEOS = frozenset({
    "002000", "002002", "002102", "005000", "038032", "038034", "038035", "038036", "038037", "038040",
    "038041", "038042", "038043", "038046", "038049", "038051", "038057", "041005", "041007", "045001",
    "115008", "116002", "116004", "116006", "116101", "200004", "213002", "213004", "310018", "310021",
    "311002", "315001", "315003", "315004", "315006",
})  # fmt: skip


def _detect(source: SourceFiles) -> bool:
    masks = find_masks(source)
    has_frame_names = all(re.fullmatch(r"\d{6}_\d{3}", mask.stem) for mask in masks)
    return bool(masks) and has_frame_names and not has_labelmap(source)


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    lists = [name for name in source.with_suffix(".txt") if in_folder(name, "ImageSets")]
    listing = pair_files(source, find_photos(source) + find_masks(source), settings, lists)
    for position, item in enumerate(listing.items):
        video = item.image.stem.partition("_")[0]
        split = item.split or ("val" if video in VAL_VIDEOS else "train")
        listing.items[position] = replace(item, split=split, group=video)
    listing.table = lambda: TABLE
    return listing


FORMAT = Format(_detect, _read)
