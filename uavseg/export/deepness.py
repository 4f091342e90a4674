"""A model as one ONNX file that the QGIS plug-in Deepness and WebODM's GeoDeep read. This needs no torch.

Both feed square tiles of a fixed size, channels first and from 0 to 1, and take the likeliest class of each
pixel from the one output. They read their settings from the file's metadata.
"""

import json
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import parser, version_converter

from uavseg.errors import UserError
from uavseg.imaging.bands import RGB, Band, band_names
from uavseg.inference.bundle import GRAPH_FILE, Bundle, BundleInfo, Tiling
from uavseg.inference.tiling import overlap_of, round_up
from uavseg.storage.atomic import atomic_write, sole_writer

logger = logging.getLogger(__name__)

DIGEST_KEY = "uavseg_digest"
# The newest that ONNX Runtime 1.17 reads, which Deepness installs.
OPSET, IR_VERSION = 18, 9

_BEFORE = """
before (float[1, {bands}, {side}, {side}] input) => (uint8[1, {height}, {width}, {bands}] images)
<float deepness_white = {{255}}, int64[4] deepness_scaled = {{1, {bands}, {height}, {width}}}> {{
    deepness_resized = Resize <mode = "linear", antialias = {antialias}> (input, , , deepness_scaled)
    deepness_values = Mul (deepness_resized, deepness_white)
    deepness_rounded = Round (deepness_values)
    deepness_bytes = Cast <to = 2> (deepness_rounded)
    images = Transpose <perm = [0, 2, 3, 1]> (deepness_bytes)
}}"""
_AFTER = """
after (float[1, {classes}, rows, columns] scores) => (float[1, {classes}, {side}, {side}] probabilities)
<int64[4] deepness_size = {{1, {classes}, {side}, {side}}}> {{
    deepness_logits = Resize <mode = "linear"> (scores, , , deepness_size)
    probabilities = Softmax <axis = 1> (deepness_logits)
}}"""


@dataclass(frozen=True)
class DeepnessModel:
    """An ONNX file for Deepness and GeoDeep, and the description of the model in it."""

    file: Path
    info: BundleInfo


def write_deepness(bundle: Bundle, info: BundleInfo, out: Path) -> DeepnessModel:
    """Write the bundle's graph to `out`, with the class names and the ground resolution of `info`."""
    if out.suffix.lower() != ".onnx":
        raise UserError(f"{out} does not end in .onnx. Give a file name such as model.onnx.")
    if out.exists() and not (out.is_file() and DIGEST_KEY.encode() in out.read_bytes()):
        raise UserError(f"{out} exists, and is not an earlier export for Deepness. Give another --out.")
    if not info.metres_per_pixel:
        raise UserError(
            "The model does not know the ground resolution that it learnt at, to which Deepness and GeoDeep "
            "bring a raster. Add that of the training images with --metres-per-pixel N."
        )
    if scaled := [band.name for band in info.bands if band != Band(name=band.name)]:
        raise UserError(
            f"Deepness and GeoDeep take 8-bit values as they are, and the model scales {', '.join(scaled)}. "
            "Run it with `uavseg predict`, or train one on 8-bit red, green and blue."
        )
    if info.bands != RGB:
        bands = ", ".join(band_names(info.bands))
        logger.warning(
            f"GeoDeep gives only red, green and blue. Use Deepness, and give it {bands} in this order."
        )
    model = _wrapped(onnx.load(bundle.checked_file(GRAPH_FILE)), info)
    settings = {
        "model_type": "Segmentor",
        "class_names": {index: label.name for index, label in enumerate(info.classes)},
        "resolution": round(100 * info.metres_per_pixel, 6),
        "tiles_overlap": _overlap_percent(info.tiling),
        # By default, an unsure pixel would get the first class, and small regions would be removed.
        "seg_thresh": 0,
        "seg_small_segment": 0,
        DIGEST_KEY: info.digest,
    }
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in settings.items()})
    with sole_writer(out), atomic_write(out) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return DeepnessModel(out.absolute(), info)


def _overlap_percent(tiling: Tiling) -> float:
    """A class depends a little on its tile, so GeoDeep gets the segmenter's overlap. It rounds that down."""
    return math.ceil(10_000 * overlap_of(tiling) / tiling.size) / 100


def _wrapped(model: onnx.ModelProto, info: BundleInfo) -> onnx.ModelProto:
    """Put the graph between the steps that the segmenter takes before and after it."""
    if model.opset_import[0].version < OPSET:
        model = version_converter.convert_version(model, OPSET)
    scale = info.tiling.scale
    side = round(info.tiling.size / max(scale))
    sizes = {
        "side": side,
        "width": round_up(round(side * scale[0])),
        "height": round_up(round(side * scale[1])),
        "antialias": int(min(scale) < 0.5),
        "bands": len(info.bands),
        "classes": len(info.classes),
    }
    before, after = (parser.parse_graph(text.format(**sizes)) for text in (_BEFORE, _AFTER))
    parts = before, model.graph, after
    graph = onnx.helper.make_graph(
        [node for part in parts for node in part.node],
        "uavseg",
        before.input,
        after.output,
        [tensor for part in parts for tensor in part.initializer],
    )
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=IR_VERSION)
