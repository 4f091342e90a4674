"""ISPRS Potsdam: 38 orthophoto tiles of 6000x6000 at 5 cm, in 6 classes.

    2_Ortho_RGB.zip    top_potsdam_<row>_<column>_RGB.tif
    5_Labels_all.zip   top_potsdam_<row>_<column>_label.tif      or the participants' or eroded labels
    4_Ortho_RGBIR.zip  top_potsdam_<row>_<column>_RGBIR.tif      read if present, unless `bands` lacks nir
    1_DSM/             dsm_potsdam_<row>_<column>.tif            unpacked; read if `bands` names height

The archives may be packed or unpacked. The 14 official test tiles become `test`, and `val` is drawn from the
other 24. In the eroded labels, black is not labelled.

ISPRS 2D Semantic Labeling Contest. The data may not be passed on.
"""

import re
from dataclasses import replace

from uavseg.errors import UserError, choose
from uavseg.imaging.bands import COLOURS, HEIGHT
from uavseg.imaging.layers.naming import DSM
from uavseg.imaging.reader import IMAGE
from uavseg.ingest.formats.folders import pair_by_key
from uavseg.ingest.labels.class_table import built_in_table
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Format, Item, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles

TABLE = built_in_table(
    "Potsdam",
    {
        "impervious surface": (255, 255, 255),
        "building": (0, 0, 255),
        "low vegetation": (0, 255, 255),
        "tree": (0, 255, 0),
        "car": (255, 255, 0),
        "clutter": (255, 0, 0),
    },
    void_colours=((0, 0, 0),),
)
TEST_TILES = frozenset({
    "2_13", "2_14", "3_13", "3_14", "4_13", "4_14", "4_15", "5_13",
    "5_14", "5_15", "6_13", "6_14", "6_15", "7_13",
})  # fmt: skip
DAMAGED_TILES = frozenset({"4_12", "6_7"})
"""Their label colours are slightly off: all of them in 4_12, and the cars' in 6_7."""
METRES_PER_PIXEL = 0.05

_UNNEEDED_ARCHIVES = re.compile(r"1_DSM|3_Ortho_IRRG|4_Ortho_RGBIR|assess_classification", re.IGNORECASE)


def is_unneeded(archive: RelPath) -> bool:
    """Return whether an archive is a large one that is unpacked only if its bands are wanted."""
    return bool(_UNNEEDED_ARCHIVES.match(archive.name))


def _tile(name: RelPath) -> str:
    """The heights' names pad their numbers with zeros."""
    return "_".join(number.lstrip("0") for number in name.stem.split("_")[2:4])


def _tiles(source: SourceFiles, kind: str) -> list[RelPath]:
    """One file a tile. Where both are there, the participants' copy of the labels is the sound one."""
    names = [
        name for name in source.images() if re.fullmatch(rf"top_potsdam_\d+_\d+_{kind}", name.stem.casefold())
    ]
    return list(
        {_tile(name): name for name in sorted(names, key=lambda name: "participants" in str(name))}.values()
    )


def _label_sets(source: SourceFiles) -> dict[str, list[RelPath]]:
    sets = {"full": _tiles(source, "label"), "eroded": _tiles(source, "label_noboundary")}
    return {name: labels for name, labels in sets.items() if labels}


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    sets = _label_sets(source)
    labels = choose("set of labels", (settings.masks or next(iter(sets))).casefold(), sets)
    photos, file_bands = _photos(source, settings.bands)
    hidden = TEST_TILES - {_tile(label) for label in labels}
    listing = pair_by_key([photo for photo in photos if _tile(photo) not in hidden], labels, _tile)
    listing.items = [_official(item) for item in listing.items]
    listing.leave_out(
        "Test tiles without labels, which are left out", [p for p in photos if _tile(p) in hidden]
    )
    listing.table, listing.file_bands = lambda: TABLE, file_bands
    return listing


def _photos(source: SourceFiles, wanted: tuple[str, ...]) -> tuple[list[RelPath], tuple[str, ...]]:
    """The tiles that hold the wanted bands, or all spectral ones, and the names of their bands."""
    photos = _tiles(source, "rgb")
    if not wanted or "nir" in wanted or not photos:
        source.unpack([name for name in source.archives() if name.name.casefold().startswith("4_ortho")])
        if len(with_infrared := _tiles(source, "rgbir")) >= max(1, len(photos)):
            photos = with_infrared
    if not photos:
        raise UserError("The source holds Potsdam's labels and none of its tiles. Add 2_Ortho_RGB.zip.")
    bands = (*COLOURS, "nir") if photos[0].stem.casefold().endswith("rgbir") else COLOURS
    if HEIGHT not in wanted:
        return photos, bands
    source.unpack([name for name in source.archives() if name.name.casefold().startswith("1_dsm.")])
    names = source.with_suffix(".tif")
    heights = {_tile(name): name for name in names if re.fullmatch(r"dsm_potsdam_\d+_\d+", name.stem)}
    for photo in photos:
        if _tile(photo) not in heights:
            raise UserError(f"The source has no surface model for {photo}. Unpack 1_DSM.rar into it.")
        source.add_scene(photo, {IMAGE: photo, DSM: heights[_tile(photo)]})
    return photos, (*bands, HEIGHT)


def _official(item: Item) -> Item:
    tile = _tile(item.image)
    return replace(
        item,
        labels=MaskFile(item.labels.name, saturate=tile in DAMAGED_TILES),
        split="test" if tile in TEST_TILES else "train",
        group=tile,
        metres_per_pixel=METRES_PER_PIXEL,
    )


def _detect(source: SourceFiles) -> bool:
    packed = any(name.name.casefold().startswith("4_ortho") for name in source.archives())
    return bool(_label_sets(source) and (packed or _tiles(source, "rgb(ir)?")))


FORMAT = Format(_detect, _read, settings=("masks",))
