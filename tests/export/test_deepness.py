"""The file is read here as Deepness and GeoDeep read it. benchmarks/deepness.py runs GeoDeep itself."""

import json

import numpy as np
import pytest

from tests.prediction.fakes import CLASSES, blobs, colour_model
from uavseg import api
from uavseg.imaging.bands import RGB, Band
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.onnx import open_session


def agreement(file, model):
    """The share of a tile's pixels to which the file and the segmenter give one class."""
    session = open_session(file)
    (images,), (output,) = session.get_inputs(), session.get_outputs()
    batch, bands, side, other_side = images.shape
    assert (batch, other_side, images.type) == (1, side, "tensor(float)")
    pixels = np.dstack([blobs(0, side, side), blobs(1, side, side)])[..., :bands]
    (probabilities,) = session.run(None, {images.name: np.float32(pixels.transpose(2, 0, 1)[None] / 255)})
    segmenter = api.load_model(model, "cpu")
    assert output.shape == list(probabilities.shape) == [1, len(segmenter.info.classes), side, side]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    return (probabilities[0].argmax(axis=0) == segmenter.class_indices(pixels)).mean()


def test_the_metadata_describes_the_model(cli, tmp_path):
    model, file = colour_model(tmp_path / "model", 0.07), tmp_path / "qgis" / "model.onnx"
    command = "export", model, "--format", "deepness", "--out", file, "--json"
    cli(*command)
    result = cli(*command, "--rename", "water=eau fraîche").json
    metadata = open_session(file).get_modelmeta().custom_metadata_map
    assert result["file"] == str(file)
    assert {key: json.loads(text) for key, text in metadata.items()} == {
        "model_type": "Segmentor",
        "class_names": {"0": CLASSES[0].name, "1": CLASSES[1].name, "2": "eau fraîche"},
        "resolution": 7,
        "tiles_overlap": 25,
        "seg_thresh": 0,
        "seg_small_segment": 0,
        "uavseg_digest": result["digest"],
    }
    assert metadata["seg_small_segment"] == "0"  # GeoDeep takes int() of the text.
    assert agreement(file, model) > 0.9995


@pytest.mark.parametrize("scale", [(0.25, 0.25), (0.5, 1), (2, 2)])
def test_the_graph_resizes_a_tile_as_the_segmenter_would(tmp_path, scale):
    info = Bundle.open(model := colour_model(tmp_path / "model", 0.5)).info
    info.model_copy(update={"tiling": info.tiling.model_copy(update={"scale": scale})}).write(model)
    assert agreement(api.export(model, tmp_path / "a.onnx", format="deepness").file, model) > 0.98


def test_more_bands_are_for_deepness_alone(cli, tmp_path):
    model = colour_model(tmp_path / "model", 0.5, bands=(*RGB, Band(name="nir")))
    warning = cli("export", model, "--format", "deepness", "--out", tmp_path / "a.onnx").err
    assert "red, green, blue, nir in this order" in warning
    assert agreement(tmp_path / "a.onnx", model) > 0.9995


@pytest.mark.parametrize("head", ["0", "towns"])
def test_a_trained_network_gives_the_masks_of_predict(run, tmp_path, head):
    file = api.export(run, tmp_path / "a.onnx", head, metres_per_pixel=0.1, format="deepness").file
    assert agreement(file, run if head == "0" else api.export(run, tmp_path / "bundle", head).folder) > 0.98


def test_what_the_programs_would_misread_is_refused(cli, tmp_path):
    model, file = colour_model(tmp_path / "model", 0.5), tmp_path / "a.onnx"
    for source, options, cause in (
        (colour_model(tmp_path / "unknown"), ["--out", file], "--metres-per-pixel"),
        (colour_model(tmp_path / "deep", 0.5, white_level=4095), ["--out", file], "scales red, green, blue"),
        (model, ["--out", file, "--colour", "water=1,2,3"], "no colours"),
        (model, ["--out", tmp_path / "folder"], "does not end in .onnx"),
        (model, ["--out", model / "model.onnx"], "not an earlier export"),
    ):
        assert cause in cli("export", source, "--format", "deepness", *options, expect=2).err
    assert not file.exists()
    Bundle.open(model).checked_file("model.onnx")
