"""UAVid: 4K frames of oblique street scenes, ten from each of 42 sequences, in 8 classes.

    <split folder>/seq<N>/Images/<frame>.png  <split folder>/seq<N>/Labels/<frame>.png

Split folders are uavid_train, train, valid/valid and so on; without them the official split by sequence
applies. Test frames have no labels and are left out. Black is the scored class clutter.

Lyu, Vosselman, Xia, Yilmaz and Yang, "UAVid: A semantic segmentation dataset for UAV imagery", ISPRS Journal
of Photogrammetry and Remote Sensing, 2020. CC BY-NC-SA 4.0.
"""

import re
from dataclasses import replace

from uavseg.data.dataset import Split
from uavseg.ingest.formats.folders import pair_files
from uavseg.ingest.labels.class_table import built_in_table
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import split_of

TABLE = built_in_table(
    "UAVid",
    {
        "clutter": (0, 0, 0),
        "building": (128, 0, 0),
        "road": (128, 64, 128),
        "static car": (192, 0, 192),
        "tree": (0, 128, 0),
        "low vegetation": (128, 128, 0),
        "human": (64, 64, 0),
        "moving car": (64, 0, 128),
    },
)
_OFFICIAL: dict[int, Split] = {
    **dict.fromkeys([*range(16, 21), 36, 37], "val"),
    **dict.fromkeys([*range(21, 31), *range(38, 43)], "test"),
}


def _files(source: SourceFiles, folder: str) -> list[RelPath]:
    return [
        name for name in source.images() if re.search(rf"(^|/)seq\d+/{folder}$", str(name.parent).casefold())
    ]


def _sequence(name: RelPath) -> str:
    return name.parts[-3].casefold()


def _split(name: RelPath) -> Split:
    return split_of(name.parts[:-3]) or _OFFICIAL.get(int(_sequence(name).removeprefix("seq")), "train")


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    frames, labels = _files(source, "images"), _files(source, "labels")
    labelled = {label.parents[1] for label in labels}
    hidden = {frame for frame in frames if _split(frame) == "test" and frame.parents[1] not in labelled}
    listing = pair_files(source, [name for name in frames + labels if name not in hidden], settings)
    listing.items = [
        replace(item, split=_split(item.image), group=_sequence(item.image)) for item in listing.items
    ]
    listing.leave_out("Test frames, which have no labels and are left out", sorted(hidden))
    listing.table = lambda: TABLE
    return listing


FORMAT = Format(lambda source: bool(_files(source, "labels")), _read)
