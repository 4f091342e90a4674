"""The map of where a raster is unfamiliar, with a pixel for each tile, and the share of it that is."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.io import DatasetReader

from uavseg.imaging import rasters
from uavseg.imaging.encode import MAKER, MAKER_TAG
from uavseg.imaging.grid import georeferencing
from uavseg.inference.unfamiliar import unfamiliar_share
from uavseg.prediction.context import Verdict
from uavseg.storage.atomic import write_text

SAMPLES_A_SIDE = 4
"""So many samples of the mask along each side of a tile say how much of it is mapped."""
MOST_UNFAMILIAR_SHARE = 0.25
"""A raster is flagged above this. A familiar one has odd tiles too."""


def write_distances(part: Path, distances: Mapping[tuple[int, int], float]) -> None:
    """Store the distances of the tiles that ran for one block."""
    write_text(part, json.dumps([[*place, distance] for place, distance in distances.items()]))


def write_map(
    path: Path, mask: DatasetReader, tiles: tuple[int, int], parts: Iterable[Path]
) -> Verdict | None:
    """Write the distances in `parts` over the extent of `mask`, which had so many `tiles` across and down.

    Return the verdict on the area that is mapped and could be judged, if there is any.
    """
    columns, rows = tiles
    distances = np.full((rows, columns), np.nan, np.float32)
    for part in parts:
        for column, row, distance in json.loads(part.read_bytes()):
            distances[row, column] = distance
    sampled = mask.read(1, out_shape=(rows * SAMPLES_A_SIDE, columns * SAMPLES_A_SIDE)) != mask.nodata
    mapped = sampled.reshape(rows, SAMPLES_A_SIDE, columns, SAMPLES_A_SIDE).mean((1, 3))
    distances[mapped == 0] = np.nan
    judged = ~np.isnan(distances)
    share = unfamiliar_share(distances[judged], mapped[judged])

    place, across, down = georeferencing(mask), mask.width / columns, mask.height / rows
    if "gcps" in place:
        place["gcps"] = [
            GroundControlPoint(p.row / down, p.col / across, p.x, p.y, p.z) for p in place["gcps"]
        ]
    elif place:
        place["transform"] @= Affine.scale(across, down)
    with rasters.writing(path), rasters.open_dataset(
        path, "w", "GTiff", columns, rows, 1, dtype="float32", nodata=np.nan, compress="deflate", **place
    ) as file:  # fmt: skip
        file.update_tags(**{MAKER_TAG: MAKER}, **({} if share is None else {"UNFAMILIAR_SHARE": share}))
        file.set_band_description(1, "unfamiliarity")
        file.write(distances, 1)
    return None if share is None else (share > MOST_UNFAMILIAR_SHARE, share)
