"""Speed and peak memory of `uavseg predict` with a four-band model, beside its RGB twin.

    python benchmarks/bands.py RGB_MODEL FOUR_BAND_MODEL CHIPS --side 4000 --side 12650

Each model gets a tiled GeoTIFF with just its own bands, in which the 8-bit four-band chips of the folder
CHIPS repeat. The mosaics are written to a temporary folder and removed at the end.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from measuring import cost_of
from rasterio.windows import Window

from uavseg.imaging.rasters import local_gdal
from uavseg.imaging.reader import read_photo
from uavseg.inference.bundle import Bundle

CHIP, MOST_CHIPS = 256, 100


def write_mosaic(path: Path, chips: list[np.ndarray], side: int, bundle: Bundle) -> None:
    count, metres = len(bundle.info.bands), bundle.info.metres_per_pixel or 0.05
    grid, choice = rasterio.Affine(metres, 0, 5e5, 0, -metres, 2.8e6), np.random.default_rng(0)
    with local_gdal(), rasterio.open(
        path, "w", "GTiff", side, side, count, "EPSG:32640", grid, "uint8", photometric="rgb",
        tiled=True, compress="deflate", predictor=2, zlevel=1, bigtiff="if_safer", num_threads="all_cpus",
    ) as mosaic:  # fmt: skip
        for top in range(0, side, CHIP):
            row = np.hstack([chips[at] for at in choice.integers(len(chips), size=side // CHIP + 1)])
            planes = row[: side - top, :side, :count].transpose(2, 0, 1)
            mosaic.write(planes, window=Window(0, top, side, planes.shape[1]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path, nargs=2)
    parser.add_argument("chips", type=Path)
    parser.add_argument("--side", type=int, action="append", required=True)
    arguments = parser.parse_args()
    files = sorted(arguments.chips.glob("*.tif"))[:MOST_CHIPS]
    chips = [read_photo(file, str(file), bands=None).pixels[:CHIP, :CHIP] for file in files]
    for side in arguments.side:
        for bundle in map(Bundle.open, arguments.models):
            with tempfile.TemporaryDirectory() as work:
                write_mosaic(mosaic := Path(work, "mosaic.tif"), chips, side, bundle)
                cost = cost_of("predict", bundle.folder, mosaic, "--out", Path(work, "out"))
            result = {
                "bands": len(bundle.info.bands),
                "int8": bool(bundle.info.int8 and bundle.info.int8.passed),
                "megapixels": round(side**2 / 1e6),
                "megapixels_per_second": round(side**2 / 1e6 / cost.seconds, 2),
                "peak_megabytes": cost.megabytes,
            }
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
