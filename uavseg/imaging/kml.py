"""The placemarks of KML and KMZ files, as Google Earth and GIS programs write them.

GDAL's plain KML driver drops attributes, and its other one is missing from many builds. No link is followed.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring

import shapely

_DEFAULT_NAME = re.compile(r"untitled (polygon|folder|project|map)|my places|temporary places", re.IGNORECASE)


class Placemark(NamedTuple):
    """A shape in longitude and latitude, its attributes, and the name of the folder that holds it."""

    folder: str
    shape: shapely.Geometry | None
    attributes: dict[str, str]


def read_placemarks(path: Path, title: str, max_bytes: int) -> list[Placemark]:
    """Read a file whose folder, where it has none, is `title`. Malformed content raises a ValueError."""
    placemarks: list[Placemark] = []
    for document in _documents(path, max_bytes):
        if (root := fromstring(document)).tag.rpartition("}")[2] != "kml":
            raise ValueError("it is no KML")
        for folder, element in _walk(root, title):
            try:
                placemarks.append(Placemark(folder, _shape(element), _attributes(element)))
            except (ValueError, shapely.errors.GEOSException) as error:
                raise ValueError(f"feature {len(placemarks) + 1} is malformed: {error}") from error
    return placemarks


def _documents(path: Path, max_bytes: int) -> list[bytes]:
    if path.suffix.lower() == ".kml":
        return [path.read_bytes()]
    with zipfile.ZipFile(path) as kmz:
        members = [member for member in kmz.infolist() if member.filename.lower().endswith(".kml")]
        if sum(member.file_size for member in members) > max_bytes:
            raise ValueError(f"it unpacks to more than {max_bytes:,} bytes")
        return [kmz.read(member) for member in members]


def _walk(container: Element, folder: str) -> Iterator[tuple[str, Element]]:
    for child in container:
        if (tag := child.tag.rpartition("}")[2]) == "Placemark":
            yield folder, child
        elif tag in ("Folder", "Document"):
            yield from _walk(child, re.sub(r"(?i)\.km[lz]$", "", _name(child)) or folder)


def _name(element: Element) -> str:
    name = element.findtext("{*}name", "").strip()
    return "" if _DEFAULT_NAME.fullmatch(name) else name


def _attributes(placemark: Element) -> dict[str, str]:
    typed = {data.get("name", ""): data.text or "" for data in placemark.iterfind(".//{*}SimpleData")}
    plain = {data.get("name", ""): data.findtext("{*}value", "") for data in placemark.iterfind(".//{*}Data")}
    return ({"name": name} if (name := _name(placemark)) else {}) | typed | plain


def _shape(placemark: Element) -> shapely.Geometry | None:
    def rings(polygon: Element, side: str) -> list[list[tuple[float, float]]]:
        return [_points(ring) for ring in polygon.iterfind(f"{{*}}{side}BoundaryIs//{{*}}coordinates")]

    polygons = []
    for polygon in placemark.iterfind(".//{*}Polygon"):
        if len(outer := rings(polygon, "outer")) != 1 or not outer[0]:
            raise ValueError("a polygon needs one outline")
        polygons.append(shapely.Polygon(outer[0], rings(polygon, "inner")))
    if polygons:
        return shapely.MultiPolygon(polygons)
    other = placemark.find(".//{*}coordinates")
    return None if other is None else shapely.MultiPoint(_points(other))


def _points(coordinates: Element) -> list[tuple[float, float]]:
    """Google Earth accepts spaces after the commas, which the standard does not."""
    points = (point.split(",") for point in re.sub(r"\s*,\s*", ",", coordinates.text or "").split())
    return [(float(longitude), float(latitude)) for longitude, latitude, *_ in points]
