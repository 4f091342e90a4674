"""Masks and confidence as Cloud-Optimised GeoTIFFs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader
from rasterio.windows import Window

from uavseg.classes import LabelClass, nodata_id
from uavseg.imaging import rasters
from uavseg.imaging.encode import MAKER, MAKER_TAG, palette
from uavseg.imaging.grid import Placed, georeferencing
from uavseg.imaging.types import Box
from uavseg.progress import track
from uavseg.resources import cpu_budget

TILE = 256
SIDECAR_SUFFIX = ".aux.xml"
"""GIS programs add statistics to this file, so it is replaced with its mask whatever it holds."""


def grid_boxes(width: int, height: int, block_width: int, block_height: int) -> list[Box]:
    """Return the blocks that cover a raster, row by row."""
    return [
        (left, top, min(block_width, width - left), min(block_height, height - top))
        for top in range(0, height, block_height)
        for left in range(0, width, block_width)
    ]


def write(
    path: Path,
    like: Placed,
    blocks: Iterable[tuple[Box, np.ndarray]],
    count: int,
    classes: Sequence[LabelClass] | None,
) -> None:
    """Write class ids, or without `classes` a confidence, on the grid of `like`. A draft stays beside it."""
    draft = path.with_name("draft.tif")
    with rasters.writing(draft), rasters.open_dataset(
        draft, "w", "GTiff", like.width, like.height, 1, dtype="uint8", **georeferencing(like),
        nodata=nodata_id(classes) if classes else 0, photometric="palette" if classes else "minisblack",
        tiled=True, blockxsize=TILE, blockysize=TILE, compress="zstd", zstd_level=1, bigtiff="if_safer",
    ) as file:  # fmt: skip
        file.update_tags(**{MAKER_TAG: MAKER})
        file.set_band_description(1, "class" if classes else "confidence")
        if classes:
            file.write_colormap(1, dict(enumerate(palette(classes).tolist())))
            file.update_tags(**{f"class_{label.id}": label.name for label in classes})
        else:
            file.scales = (1 / 255,)
        for box, pixels in track(blocks, "Assembling", count) if count > 1 else blocks:
            file.write(pixels, 1, window=Window(*box))
    with rasters.writing(path):
        rasterio.shutil.copy(
            draft, path, driver="COG", compress="deflate", bigtiff="if_safer", num_threads=cpu_budget(),
            predictor="no" if classes else "yes", overview_resampling="mode" if classes else "average",
        )  # fmt: skip


def read_classes(mask: DatasetReader) -> tuple[LabelClass, ...]:
    """Return the classes that `write` stored in a mask, by rising id. Any other raster has none."""
    if mask.colorinterp != (ColorInterp.palette,):
        return ()
    tags = mask.tags()
    return tuple(
        LabelClass(name=name, id=value, colour=colour[:3])
        for value, colour in sorted(mask.colormap(1).items())
        if (name := tags.get(f"class_{value}"))
    )


def sidecar_xml(classes: Sequence[LabelClass], tags: Mapping[str, str]) -> bytes:
    """Return the file from which GDAL and QGIS read further `tags`, and the legend, which TIFF lacks."""
    names, dataset = {label.id: label.name for label in classes}, ElementTree.Element("PAMDataset")
    categories = ElementTree.SubElement(
        ElementTree.SubElement(dataset, "PAMRasterBand", band="1"), "CategoryNames"
    )
    for value in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(value, "")
    metadata = ElementTree.SubElement(dataset, "Metadata")
    for key, text in tags.items():
        ElementTree.SubElement(metadata, "MDI", key=key).text = text
    return ElementTree.tostring(dataset, encoding="utf-8")
