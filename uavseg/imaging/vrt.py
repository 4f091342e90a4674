"""Virtual rasters (VRT), limited to plain mosaics and band stacks of files beside or below them.

A VRT can name any file, host or Python function. GDAL therefore never gets the file itself, but a copy
that is built from the elements listed here.
"""

from collections.abc import Callable
from pathlib import PurePosixPath
from xml.etree import ElementTree

from uavseg.errors import UserError

MAX_BYTES = 64 * 2**20

# fmt: off
_ELEMENTS = {
    "VRTDataset", "SRS", "GeoTransform", "GCPList", "GCP", "VRTRasterBand", "MaskBand", "ColorInterp",
    "Description", "NoDataValue", "HideNoDataValue", "UnitType", "Offset", "Scale", "ColorTable", "Entry",
    "SimpleSource", "ComplexSource", "AveragedSource", "SourceFilename", "SourceBand", "SourceProperties",
    "SrcRect", "DstRect", "NODATA", "UseMaskBand", "ScaleOffset", "ScaleRatio", "ColorTableComponent", "LUT",
    "Exponent", "SrcMin", "SrcMax", "DstMin", "DstMax",
}
_ATTRIBUTES = {
    "rasterXSize", "rasterYSize", "dataAxisToSRSAxisMapping", "dataType", "band", "resampling", "RasterXSize",
    "RasterYSize", "DataType", "BlockXSize", "BlockYSize", "xOff", "yOff", "xSize", "ySize", "c1", "c2", "c3",
    "c4", "Projection", "Id", "Pixel", "Line", "X", "Y", "Z",
}
# fmt: on
_WITHOUT_EFFECT = {"Metadata", "Histograms", "OverviewList", "Overview", "CategoryNames", "OpenOptions"}


def rewrite_vrt(content: bytes, name: str, locate: Callable[[str], str]) -> str:
    """Return a safe copy of a VRT. `locate` maps each source's path, as written, to the one to use."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{name} is not a readable VRT ({error}). Build it again with gdalbuildvrt."
        ) from error

    def copy(element: ElementTree.Element, depth: int) -> ElementTree.Element:
        kind = element.get("subClass", "VRTSourcedRasterBand")
        if element.tag not in _ELEMENTS or kind != "VRTSourcedRasterBand" or depth > 8:
            raise UserError(
                f"{name} is more than a mosaic or a stack of bands (it has "
                f"{element.get('subClass', element.tag)}). Convert it to a GeoTIFF with gdal_translate."
            )
        new = ElementTree.Element(element.tag, {k: v for k, v in element.items() if k in _ATTRIBUTES})
        new.text = (element.text or "").strip()
        if element.tag == "SourceFilename":
            new.text = locate(new.text.replace("\\", "/"))
            new.set("relativeToVRT", "1")
        else:
            new.extend([copy(child, depth + 1) for child in element if child.tag not in _WITHOUT_EFFECT])
        return new

    return ElementTree.tostring(copy(root, 0), encoding="unicode")


def path_below(source: str, folder: str, name: str) -> PurePosixPath:
    """Return a VRT's `source` as a path below the VRT's own `folder`."""
    path = PurePosixPath(source)
    if path.is_relative_to(folder):
        path = path.relative_to(folder)
    if path.is_absolute() or ".." in path.parts or ":" in source or not path.parts:
        raise UserError(
            f"{name} refers to {source}, and a VRT is followed only to files beside or below it. "
            "Move them there and build it again, or convert it to a GeoTIFF with gdal_translate."
        )
    return path
