"""Images painted in their classes' colours, and models that read those colours: every right mask is known."""

import io

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from rasterio import Affine, MemoryFile

from uavseg import api
from uavseg.classes import LabelClass
from uavseg.data.lineage import record_training_images
from uavseg.inference.bundle import GRAPH_FILE, REFERENCE_FILE, WEIGHTS_FILE, BundleInfo
from uavseg.inference.unfamiliar import Reference
from uavseg.storage.documents import file_digest

CLASSES = (
    LabelClass(name="field", id=10, colour=(40, 200, 40)),
    LabelClass(name="road", id=3, colour=(200, 40, 40)),
    LabelClass(name="<b>pond</b>", id=200, colour=(40, 40, 200)),
)
FIELD, ROAD, POND = range(3)
IDS = np.array([label.id for label in CLASSES], np.uint8)
COLOURS = np.array([label.colour for label in CLASSES], np.uint8)
SHARPNESS = 1e-4
TRAINING_PIXELS = (60, 30, 10)


def paint(seed, width=90, height=70):
    """RGB pixels and their class ids, in blocks of 10 pixels."""
    blocks = np.random.default_rng(seed).choice(3, (height // 10 + 1, width // 10 + 1), p=(0.5, 0.35, 0.15))
    indices = blocks.repeat(10, 0).repeat(10, 1)[:height, :width]
    return COLOURS[indices], IDS[indices]


def encode(array, kind="PNG", **options):
    Image.fromarray(array).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def geotiff(rgb, metres_per_pixel):
    """Its top left corner is at 500,000 east, 5,000,000 north in UTM zone 33."""
    grid = Affine(metres_per_pixel, 0, 500_000, 0, -metres_per_pixel, 5_000_000)
    with MemoryFile() as file:
        with file.open("GTiff", *rgb.shape[1::-1], 3, "EPSG:32633", grid, "uint8") as raster:
            raster.write(rgb.transpose(2, 0, 1))
        return file.read()


def pixels(file):
    return np.asarray(Image.open(io.BytesIO(file)))


def _graph(mistakes, flag):
    """A class's score falls with the square of the distance to its colour."""
    colours = COLOURS.astype(np.float32)
    weights, bias = 2 * SHARPNESS * colours, -SHARPNESS * (colours**2).sum(1)
    # One channel per colour, of which each class takes the best that it stands for.
    reads_as = [mistakes.get(index, index) for index in range(3)]
    barred = np.float32([[0 if read == index else -100 for read in reads_as] for index in range(3)])
    constants = {"weights": weights.T, "bias": bias, "barred": barred, "axis": np.int64([3])}
    nodes = [
        helper.make_node("Cast", ["images"], ["rgb"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["rgb", "weights"], ["products"]),
        helper.make_node("Add", ["products", "bias"], ["nearness"]),
        helper.make_node("Unsqueeze", ["nearness", "axis"], ["row"]),
        helper.make_node("Add", ["row", "barred"], ["allowed"]),
        helper.make_node("ReduceMax", ["allowed"], ["best"], axes=[4], keepdims=0),
        helper.make_node("Transpose", ["best"], ["scores"], perm=[0, 3, 1, 2]),
    ]
    outputs = [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", 3, "h", "w"])]
    if flag:  # The features are the colours themselves.
        nodes += [
            helper.make_node("Transpose", ["rgb"], ["planes"], perm=[0, 3, 1, 2]),
            helper.make_node("Mul", ["planes", "planes"], ["squares"]),
            helper.make_node("Concat", ["planes", "squares"], ["both"], axis=1),
            helper.make_node("AveragePool", ["both"], ["features"], kernel_shape=[32, 32], strides=[32, 32]),
        ]
        outputs.append(helper.make_tensor_value_info("features", TensorProto.FLOAT, ["n", 6, "y", "x"]))
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, ["n", "h", "w", 3])],
        outputs,
        [numpy_helper.from_array(np.ascontiguousarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def write_bundle(
    folder, mistakes=None, classes=CLASSES, trained_on=(), metres_per_pixel=None, datasets=(), flag=False
):
    """`mistakes` maps a class to the one that the model takes it for. It trained on `datasets`.

    With `flag`, what `paint` gives is familiar to it, and images of one colour are not.
    """
    folder.mkdir(parents=True)
    onnx.save(_graph(mistakes or {}, flag), folder / GRAPH_FILE)
    if flag:
        mean, whitening = np.array([96, 120, 64, 8.4, 8.4, 8]), np.diag([0.004] * 3 + [0.25] * 3)
        Reference(("colours",), np.full(3, 100), mean, whitening).write(folder / REFERENCE_FILE)
    (folder / WEIGHTS_FILE).write_text(f"Only a GPU reads this. It makes the digest differ: {folder}")
    if datasets:
        record_training_images(folder, datasets, [])
        trained_on = [sample.image_digest for dataset in datasets for sample in dataset.split("train")]
    BundleInfo(
        classes=classes,
        network={"backbone": "none"},
        normalisation={"mean": (0, 0, 0), "std": (1, 1, 1), "white_level": None},
        tiling={"size": 128, "overlap": 32, "stride": 1, "scale": (1, 1)},
        metres_per_pixel=metres_per_pixel,
        lineage={
            "datasets": [{"name": "painted", "source": "tests", "digest": "0" * 64}],
            "settings": {"preset": "colours"},
            "code_version": "test",
            "step": 1,
            "mlflow_run_id": None,
            "trained_on": trained_on,
            "class_pixels": TRAINING_PIXELS,
        },
        hashes={
            name: file_digest(folder / name) for name in (GRAPH_FILE, WEIGHTS_FILE, *[REFERENCE_FILE] * flag)
        },
    ).write(folder)
    return folder


def write_dataset(folder, splits=None, suffix="png"):
    """`splits` lists each split's seeds: by default four training, two validation and twelve test images."""
    splits = splits or {"test": range(12), "val": range(12, 14), "train": range(14, 18)}
    for split, seeds in splits.items():
        for kind in ("images", "masks"):
            (folder / "source" / split / kind).mkdir(parents=True)
        for seed in seeds:
            rgb, ids = paint(seed)
            Image.fromarray(rgb).save(folder / "source" / split / "images" / f"{split}{seed}.{suffix}")
            Image.fromarray(ids).save(folder / "source" / split / "masks" / f"{split}{seed}.png")
    rows = [f"{label.name},{label.id}\n" for label in CLASSES]
    (folder / "source" / "classes.csv").write_text("".join(["name,id\n", *rows]))
    return api.ingest(folder / "source", folder / "dataset")


class Shelf:
    """Adds versions to one registered model."""

    def __init__(self, name, folder, dataset):
        self.name, self.folder, self.dataset = name, folder, dataset

    def evaluated(self, **traits):
        bundle = write_bundle(self.folder / f"bundle{len(list(self.folder.glob('bundle*')))}", **traits)
        api.evaluate(bundle, self.dataset.folder, "val")
        return bundle

    def add(self, mistakes=None, **traits):
        return api.register(self.evaluated(mistakes=mistakes, **traits), self.name)
