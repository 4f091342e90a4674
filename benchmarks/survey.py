"""Time and peak memory of `uavseg predict` on mosaics made from photos.

    python benchmarks/survey.py MODEL PHOTOS --size 10000x10000 --size 31623x31623
    python benchmarks/survey.py MODEL PHOTOS --size 10000x10000 -- --polygons gpkg --confidence

A mosaic is a tiled RGBA GeoTIFF at the model's own resolution, in which the photos of the folder PHOTOS
repeat, with no data in its corners as after a flight. Everything is written to a temporary folder (`--work`
says where) and removed at the end. Words after `--` go to `uavseg predict`.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import rasterio
from measuring import cost_of
from rasterio.windows import Window

from uavseg import api
from uavseg.imaging.rasters import local_gdal
from uavseg.imaging.reader import read_photo
from uavseg.inference.bundle import Bundle
from uavseg.prediction.raster.cog import grid_boxes
from uavseg.prediction.sources import find_sources
from uavseg.progress import track
from uavseg.resources import cpu_budget

PATCH, MOST_PHOTOS = 1024, 60
CORNER = 0.2
"""The share of each side that an empty corner cuts off."""
BYTES_PER_PIXEL = 3.5
"""A generous guess at mosaic and outputs together, to stop before the disk fills."""


def patches_of(photos: str) -> list[np.ndarray]:
    patches = []
    for source in find_sources(photos)[0][:MOST_PHOTOS]:
        rgb = read_photo(source.photo_file(), source.location).rgb[:PATCH, :PATCH]
        patches.append(
            cv2.copyMakeBorder(rgb, 0, PATCH - rgb.shape[0], 0, PATCH - rgb.shape[1], cv2.BORDER_REFLECT)
        )
    return patches


def write_mosaic(path: Path, patches: list[np.ndarray], width: int, height: int, metres: float) -> int:
    """Returns the number of pixels with data."""
    blocks, choice, filled = grid_boxes(width, height, PATCH, PATCH), np.random.default_rng(0), 0
    grid = rasterio.Affine(metres, 0, 5e5, 0, -metres, 2.8e6)
    with local_gdal(), rasterio.open(
        path, "w", "GTiff", width, height, 4, "EPSG:32640", grid, "uint8", photometric="rgb", alpha="yes",
        tiled=True, compress="deflate", predictor=2, zlevel=1, bigtiff="if_safer", num_threads=cpu_budget(),
    ) as mosaic:  # fmt: skip
        for left, top, across, down in track(blocks, "Building the mosaic", len(blocks)):
            y, x = np.ogrid[top : top + down, left : left + across]
            valid = np.abs(x / width - 0.5) + np.abs(y / height - 0.5) < 1 - CORNER
            rgba = cv2.cvtColor(patches[choice.integers(len(patches))][:down, :across], cv2.COLOR_RGB2RGBA)
            mosaic.write((rgba * valid[..., None]).transpose(2, 0, 1), window=Window(left, top, across, down))
            filled += int(valid.sum())
    return filled


def main() -> None:
    own, options = sys.argv[1:], []
    if "--" in own:
        own, options = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("photos")
    parser.add_argument("--size", action="append", required=True, metavar="WIDTHxHEIGHT")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args(own)
    bundle, patches = Bundle.open(api.model_folder(arguments.model)), patches_of(arguments.photos)
    for size in arguments.size:
        width, height = map(int, size.split("x"))
        with tempfile.TemporaryDirectory(dir=arguments.work) as work:
            if shutil.disk_usage(work).free < BYTES_PER_PIXEL * width * height:
                sys.exit(f"{work} has too little room for {size}. Give another --work.")
            mosaic, out = Path(work, "mosaic.tif"), Path(work, "out")
            filled = write_mosaic(mosaic, patches, width, height, bundle.info.metres_per_pixel or 0.05)
            cost = cost_of("predict", bundle.folder, mosaic, "--out", out, *options)
            result = {
                "size": size,
                "megapixels": round(width * height / 1e6),
                "megapixels_with_data": round(filled / 1e6),
                "threads": cpu_budget(),
                "seconds": round(cost.seconds, 1),
                "megapixels_per_second": round(filled / 1e6 / cost.seconds, 2),
                "peak_megabytes": cost.megabytes,
                "file_megabytes": {
                    path.name: round(path.stat().st_size / 1e6, 1) for path in sorted(out.glob("mosaic.*"))
                },
            }
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
