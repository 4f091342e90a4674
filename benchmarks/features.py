"""Time and peak memory of every feature besides training and inference, on two sizes of input.

    python benchmarks/features.py

Each row is one run of the command in a new process, so it includes Python's start. The large input has ten
times the images, pixels or weights of the small one. Scenes are generated, and the models learn for a few
steps. Everything is written to a temporary folder (`--work` says where) and removed at the end.
"""

import argparse
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from measuring import Cost, cost_of, use_new_workspace
from ratios import markdown, seconds_of
from survey import PATCH, write_mosaic

from uavseg import api
from uavseg.data.synthetic import draw_scene, write_scenes
from uavseg.progress import track
from uavseg.resources import cpu_budget
from uavseg.training.run.checkpoint import Checkpoint, TrainState

SCENE = (512, 384)
TRAINING = (
    "steps=60",
    "validate_every=60",
    "validation_patches=16",
    "crop_size=64",
    "batch_size=4",
    "tile_size=512",
    "learning_rate=0.01",
)
METRES_PER_PIXEL = 0.1


@dataclass(frozen=True)
class Size:
    scenes: int
    megapixels: float
    width: int
    """Of the network, whose weights grow with its square."""


SIZES = {"small": Size(20, 1.5, 12), "large": Size(200, 15, 38)}


def _settings(width: int) -> list[str]:
    return [f"--set={pair}" for pair in (*TRAINING, f"width={width}")]


def _costs(commands: dict[str, list[object]]) -> dict[str, Cost]:
    return {name: cost_of(*command) for name, command in track(commands.items(), "Commands", len(commands))}


def data_costs(size: Size, folder: Path, auxiliary: Path) -> dict[str, Cost]:
    """What grows with images and pixels, always with the small network."""
    source, dataset, run, mosaic = (folder / name for name in ("scenes", "dataset", "run", "mosaic.tif"))
    write_scenes(source, size.scenes, SCENE)
    side, patches = round(math.sqrt(size.megapixels * 1e6)), [draw_scene(0, PATCH, PATCH)[0]]
    write_mosaic(mosaic, patches, side, side, METRES_PER_PIXEL)
    settings, predict = _settings(SIZES["small"].width), ["predict", run, mosaic, "--out", folder / "masks"]
    resolution = f"--set=metres_per_pixel={METRES_PER_PIXEL}"
    steps = _costs(
        {
            "`ingest`": ["ingest", source, "--out", dataset, resolution],
            "`train`, 60 steps and the export": ["train", dataset, "--out", run, "--preset=csn-2", *settings],
            "`evaluate`, with its report": ["evaluate", run, dataset],
            "register": ["register", run],
        }
    )
    pipeline = cost_of("run", "single", f"source={source}", "preset=csn-2", "gpus=0", *settings)
    overhead = Cost(pipeline.seconds - sum(cost.seconds for cost in steps.values()), None)
    del steps["register"]
    others = _costs(
        {
            "`ingest` again, unchanged": ["ingest", source, "--out", dataset, resolution],
            "`pair`": ["pair", dataset, auxiliary, "--out", folder / "pairing"],
            "`predict` on the mosaic, with areas": predict,
            "Adding polygons": [*predict, "--polygons=gpkg"],
            "Adding merged, simplified polygons": [
                *predict,
                "--polygons=gpkg",
                "--min-area=2",
                "--simplify=0.2",
            ],
        }
    )
    overheads = {"`run single`": pipeline, "Its overhead over the separate commands": overhead}
    return steps | others | survey_costs(folder, run, dataset, mosaic) | overheads


def ingest_site(folder: Path, mosaic: Path) -> Path:
    """Return a dataset of the mosaic with its middle labelled, since `suggest` takes only the site's own."""
    source = folder / "site"
    source.mkdir()
    (source / mosaic.name).hardlink_to(mosaic)
    with rasterio.open(mosaic) as raster:
        middle = shapely.box(*raster.bounds).centroid.buffer(PATCH * METRES_PER_PIXEL, cap_style="square")
        crs = raster.crs.to_wkt()
    shapes = shapely.to_wkb([middle])
    names = np.array(["grass"], object)
    pyogrio.raw.write(source / "labels.gpkg", shapes, [names], ["class"], geometry_type="Polygon", crs=crs)
    return api.ingest(source, folder / "site dataset", uncovered="background").folder


def survey_costs(folder: Path, run: Path, dataset: Path, mosaic: Path) -> dict[str, Cost]:
    """What follows a mosaic's mask, and what prepares further labelling."""
    predict, mask = (
        ["predict", run, mosaic, "--out", folder / "survey", "--confidence"],
        folder / "survey" / mosaic.name,
    )
    points, photos = folder / "points.gpkg", folder / "photo masks"
    site = ingest_site(folder, mosaic)
    costs = _costs(
        {
            "`predict` on the mosaic, with confidence": predict,
            "Adding counts": [*predict, "--count=building"],
            "Adding GeoJSON polygons": [*predict, "--polygons=geojson"],
            "`suggest`": ["suggest", mask, site, "--out", folder / "next.gpkg"],
            "`sample`, with its page": ["sample", mask, "--out", points],
            "`predict` on the photos": ["predict", run, folder / "scenes" / "images", "--out", photos],
            "`pack`": ["pack", photos, "--out", folder / "pack.zip"],
            "`compare`": ["compare", run, run, dataset],
        }
    )
    (codes,) = pyogrio.raw.read(points, columns=["code"])[3]
    (labelled := points.with_suffix(".csv")).write_text(
        "code,class\n" + "".join(f"{code},grass\n" for code in codes)
    )
    return costs | {
        "`assess`, with its report": cost_of("assess", mask, labelled, "--out", folder / "report")
    }


def model_costs(size: Size, folder: Path, dataset: Path) -> tuple[dict[str, Cost], int]:
    """What grows with the weights, always on the small dataset, and the count of weights."""
    run = folder / "other run"
    cost_of("train", dataset, "--out", run, "--preset=csn-2", *_settings(size.width))
    cost_of("evaluate", run, dataset)
    costs = _costs(
        {
            "`export`, with INT8 calibration": [
                "export",
                run,
                "--dataset",
                dataset,
                "--out",
                folder / "bundle",
            ],
            "`export` for QGIS": [
                "export",
                run,
                "--format=deepness",
                "--metres-per-pixel=0.1",
                "--out",
                folder / "model.onnx",
            ],
            "`register`": ["register", run],
        }
    )
    # Training holds the weights four times: as they are, at their best, and in Adam's two moments.
    weights = Checkpoint.read(run).groups["best"]
    copies = {str(copy): {name: tensor.clone() for name, tensor in weights.items()} for copy in range(4)}
    costs["Writing a checkpoint"] = Cost(
        seconds_of(lambda: Checkpoint(TrainState(), copies).write(folder)), None
    )
    return costs, sum(tensor.numel() for tensor in weights.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--work", type=Path, help="where the temporary folder goes")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().work) as name:
        use_new_workspace(work := Path(name))
        write_scenes(work / "other", SIZES["small"].scenes, SCENE, seed=1000)
        cost_of("ingest", work / "other", "--out", auxiliary := work / "auxiliary")
        header, columns = [f"Feature (threads: {cpu_budget()})"], []
        for label, size in SIZES.items():
            print(f"Measuring the {label} input.", file=sys.stderr)
            costs = data_costs(size, work / label, auxiliary)
            more, weights = model_costs(size, work / label, auxiliary)
            columns.append(costs | more)
            header.append(
                f"{size.scenes} images, {size.megapixels:g} MP mosaic, {weights / 1e6:.1f} M weights"
            )
    print(markdown(header, [[name, *(str(column[name]) for column in columns)] for name in columns[0]]))


if __name__ == "__main__":
    main()
