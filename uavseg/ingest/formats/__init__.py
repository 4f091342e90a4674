"""The readers of label formats, one a file. `detect_format` picks the one for a source from `FORMATS`.

A reader is a `Format`: it returns a `Listing` of images and their labels, and decodes no pixels.
"""

import logging

from uavseg.errors import UserError, choose, format_list
from uavseg.ingest.chips import align_and_cut
from uavseg.ingest.formats import (
    coco,
    cvat_xml,
    folders,
    label_studio,
    labelme,
    labelme_xml,
    supervisely,
    voc,
    voc_xml,
    yolo,
)
from uavseg.ingest.formats.annotations import settle_empty_images
from uavseg.ingest.formats.geo import reader as geo
from uavseg.ingest.formats.published import aeroscapes, potsdam, semantic_drone, uavid
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import SourceFiles
from uavseg.ingest.source.scenes import group_scenes

logger = logging.getLogger(__name__)

PUBLISHED: dict[str, Format] = {
    "aeroscapes": aeroscapes.FORMAT,
    "uavid": uavid.FORMAT,
    "semantic-drone": semantic_drone.FORMAT,
    "potsdam": potsdam.FORMAT,
}
FORMATS: dict[str, Format] = {
    **PUBLISHED,
    "folders": folders.FORMAT,
    "voc": voc.FORMAT,
    "voc-xml": voc_xml.FORMAT,
    "cvat-masks": voc.CVAT_MASKS,
    "cvat-xml": cvat_xml.FORMAT,
    "coco": coco.FORMAT,
    "coco-panoptic": coco.PANOPTIC,
    "labelme": labelme.FORMAT,
    "labelme-xml": labelme_xml.FORMAT,
    "label-studio": label_studio.FORMAT,
    "roboflow": folders.ROBOFLOW,
    "supervisely": supervisely.FORMAT,
    "yolo": yolo.FORMAT,
    "geo": geo.FORMAT,
    "geo-mask": geo.CLASS_RASTER,
}

MAX_ARCHIVE_DEPTH = 4


def read_listing(source: SourceFiles, format_name: str, settings: IngestSettings) -> Listing:
    """Return the source's images and labels in the order of their names, with large rasters cut up."""
    listing = FORMATS[format_name].read(source, settings)
    settle_empty_images(listing, settings.empty_images, "empty_images" in FORMATS[format_name].settings)
    logger.info(f"Format: {format_name}; labelled images: {len(listing.items):,}")
    listing.items.sort(key=lambda item: (str(item.image), item.box or ()))
    align_and_cut(listing, source)
    return listing


def detect_format(source: SourceFiles, settings: IngestSettings, origin: str) -> str:
    """Return the name of the one format that fits. Archives in the source are unpacked until one does."""
    wanted = settings.format
    candidates = {wanted.casefold(): choose("format", wanted.casefold(), FORMATS)} if wanted else FORMATS
    for depth in range(MAX_ARCHIVE_DEPTH + 1):
        group_scenes(source, settings.masks)
        fitting = [name for name, candidate in candidates.items() if candidate.detect(source)]
        archives = [name for name in source.archives() if not potsdam.is_unneeded(name)]
        if fitting or not archives or depth == MAX_ARCHIVE_DEPTH:
            break
        source.unpack(archives)
    overruled = {general for name in fitting for general in FORMATS[name].overrides}
    fitting = [name for name in fitting if name in PUBLISHED] or [n for n in fitting if n not in overruled]
    # VOC's XML often holds only the boxes around objects that other files outline.
    fitting = [name for name in fitting if name != "voc-xml"] or fitting
    # Masks are paired by their georeferencing only where nothing pairs by name.
    fitting = [name for name in fitting if name != "geo-mask"] or fitting
    if len(fitting) > 1:
        raise UserError(
            f"{origin} fits several formats: {', '.join(fitting)}. "
            f"Choose one, e.g. with --format {fitting[0]}."
        )
    if not fitting:
        source.refuse_utf16()
        found = format_list(sorted({str(name.parent) for name in source.images()})) or "no folder"
        if others := sorted({*source.data_files()} - {*source.images()}):
            found += f"; and these files cannot be read with them: {format_list(others)}"
        raise UserError(
            f"{origin} holds no labelled images in {f'the format {wanted}' if wanted else 'a known format'}; "
            f"there are images in: {found}. Put images/NAME.jpg beside masks/NAME.png, with all of an "
            "image's classes in that one mask, or give an export in one of these formats: "
            f"{', '.join(FORMATS)}."
        )
    return fitting[0]
