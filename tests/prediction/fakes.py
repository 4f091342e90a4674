"""A model that needs no training, and imagery for it."""

import csv

import cv2
import numpy as np
import onnx
import rasterio
from onnx import numpy_helper, parser

from tests.ingest.fakes import save_raster
from uavseg.classes import LabelClass
from uavseg.imaging.bands import input_dtype, white_level_bands
from uavseg.inference.bundle import GRAPH_FILE, WEIGHTS_FILE, BundleInfo, Lineage, Normalisation, Tiling
from uavseg.storage.documents import file_digest

CLASSES = (
    LabelClass(name="=roof <b>", id=10, colour=(200, 0, 0)),
    LabelClass(name="crop, green", id=40, colour=(0, 200, 0)),
    LabelClass(name="water", id=3, colour=(0, 0, 200)),
)
IDS = np.array([label.id for label in CLASSES], np.uint8)
UTM = {"crs": "EPSG:32615", "transform": rasterio.Affine(0.5, 0, 576000, 0, -0.5, 5188000)}

# The strongest colour wins, less a part of its mean over the tile: as with a network, the tiling matters.
_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
colours (TYPE[N, H, W, BANDS] images) => (float[N, 3, h, w] scores) {
    numbers = Cast <to = 1> (images)
    last = Gather <axis = 3> (numbers, channels)
    planes = Transpose <perm = [0, 3, 1, 2]> (last)
    cells = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (planes)
    mean = GlobalAveragePool (cells)
    own = Mul (cells, gain)
    context = Mul (mean, share)
    scores = Sub (own, context)
}"""


def colour_model(
    folder,
    metres_per_pixel=None,
    tile=128,
    context=0.2,
    classes=CLASSES,
    white_level=None,
    bands=None,
    scale=1,
):
    """Its classes go by the last three `bands`."""
    folder.mkdir(parents=True)
    bands = bands or white_level_bands(white_level)
    kind = "uint8" if input_dtype(bands) == np.uint8 else "float"
    graph = parser.parse_model(_GRAPH.replace("TYPE", kind).replace("BANDS", str(len(bands))))
    graph.graph.initializer.append(numpy_helper.from_array(np.arange(len(bands))[-3:], "channels"))
    for name, value in {"gain": 0.03, "share": 0.03 * context}.items():
        graph.graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    onnx.save(graph, folder / GRAPH_FILE)
    (folder / WEIGHTS_FILE).touch()
    BundleInfo(
        classes=classes,
        bands=bands,
        network={},
        normalisation=Normalisation(mean=(0, 0, 0), std=(1, 1, 1), white_level=white_level),
        tiling=Tiling(size=tile, overlap=tile // 8, stride=4, scale=(scale, scale)),
        metres_per_pixel=metres_per_pixel,
        lineage=Lineage(datasets=(), settings={}, code_version="", step=0, mlflow_run_id=None, trained_on=()),
        hashes={name: file_digest(folder / name) for name in (GRAPH_FILE, WEIGHTS_FILE)},
    ).write(folder)
    return folder


def blobs(seed, width, height, size=24):
    coarse = np.random.default_rng(seed).integers(
        1, 256, (height // size + 2, width // size + 2, 3), np.uint8
    )
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)


def save_mosaic(path, rgb, valid=None, **profile):
    planes = [*rgb.transpose(2, 0, 1)] + ([] if valid is None else [valid * np.uint8(255)])
    alpha = {} if valid is None else {"alpha": "yes"}
    return save_raster(path, np.stack(planes), photometric="rgb", **alpha, **UTM | profile)


def save_video(path, frames, rate=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return path


def band(path):
    with rasterio.open(path) as raster:
        return raster.read(1)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def outputs(folder):
    """What a user sees in an output folder."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in names if not name.startswith(".")}
