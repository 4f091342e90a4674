"""The files that make up a Shapefile. This does not need the GIS libraries."""

import struct
from pathlib import Path

SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")


def with_parts(*names: str) -> list[str]:
    """Return these file names, each followed by those of its parts if it is a Shapefile."""
    files = []
    for name in names:
        stem = name.removesuffix(".shp")
        files += [name, *(stem + part for part in SHAPEFILE_PARTS if stem != name)]
    return files


def is_cut_short(path: Path) -> bool:
    """Return whether a .shp, .shx or .dbf file is shorter than its header says."""
    with path.open("rb") as file:
        head = file.read(28).ljust(28, b"\xff")
    if path.suffix == ".dbf":
        records, header_bytes, record_bytes = struct.unpack_from("<IHH", head, 4)
        return header_bytes + records * record_bytes > path.stat().st_size
    return 2 * int.from_bytes(head[24:]) > path.stat().st_size
