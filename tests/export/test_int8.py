import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torchvision.ops import Permute

from tests.models import TINY
from uavseg import api
from uavseg.data.lineage import TRAINED_ON_FILE
from uavseg.data.synthetic import draw_scene
from uavseg.errors import UserError
from uavseg.evaluation.metrics import score
from uavseg.export import int8
from uavseg.export.folder import OWN_FILES
from uavseg.export.int8 import compare
from uavseg.export.int8_graph import quantise
from uavseg.export.onnx import export_onnx
from uavseg.inference.engines.engine import FloatEngine, Int8Engine
from uavseg.networks.layers import conv_bn_relu
from uavseg.networks.network import Network


@pytest.mark.parametrize("groups", [1, 4, 64])
def test_the_8_bit_graph_follows_the_float_one_in_both_runtimes(groups, tmp_path):
    torch.manual_seed(0)
    crops = np.stack([draw_scene(seed, 96, 64)[0] for seed in range(8)])
    # Shallow, since a deep network with random weights magnifies any rounding.
    trunk = nn.Sequential(
        conv_bn_relu(3, 64, stride=2),
        nn.Conv2d(64, 64, 3, padding=2, dilation=2, groups=groups, bias=False),
        conv_bn_relu(64, 256),
        Permute([0, 2, 3, 1]),
        nn.Linear(256, 256),
        Permute([0, 3, 1, 2]),
    )
    network = Network(trunk, [nn.Conv2d(256, 4, 1)], stride=2)
    export_onnx(network.eval(), tmp_path / "float.onnx")
    onnx.save(quantise(onnx.load(tmp_path / "float.onnx"), crops), tmp_path / "int8.onnx")

    onnx.checker.check_model(tmp_path / "int8.onnx")
    assert (tmp_path / "int8.onnx").stat().st_size < (tmp_path / "float.onnx").stat().st_size / 3
    expected = FloatEngine(tmp_path / "float.onnx")(crops)
    for engine in (Int8Engine, FloatEngine):
        error = np.stack(engine(tmp_path / "int8.onnx")(crops)) - expected
        assert 0 < error.std() < 0.03 * expected.std()
        assert np.abs(error.mean((0, 2, 3))).max() < 0.01 * expected.std()


def test_a_convolution_that_rounding_would_drown_can_stay_float(tmp_path):
    torch.manual_seed(0)
    crops = np.stack([draw_scene(seed, 96, 64)[0] for seed in range(4)])
    first, second = nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.Conv2d(8, 4, 1)
    # One huge channel, which nothing reads, stretches the range of all eight.
    first.weight.data[0] *= 500
    second.weight.data[:, 0] = 0
    export_onnx(Network(first, [second], stride=2).eval(), tmp_path / "float.onnx")
    expected, errors = FloatEngine(tmp_path / "float.onnx")(crops), []
    for limit in int8.NOISE_LIMITS:
        onnx.save(quantise(onnx.load(tmp_path / "float.onnx"), crops, limit), tmp_path / "int8.onnx")
        errors.append((Int8Engine(tmp_path / "int8.onnx")(crops) - expected).std() / expected.std())
    assert errors[0] > 0.3 > 0.05 > errors[1] > 0


@pytest.mark.parametrize(
    ("missed", "passed"), [([0] * 10, True), ([4] * 10, True), ([6] * 10, False), ([40] + [0] * 9, False)]
)
def test_int8_may_lose_little_in_the_mean_and_in_any_class(missed, passed):
    names, exact = list("abcdefghijk"), np.diag([1000] * 10 + [0])
    rounded = exact - np.diag([*missed, 0])
    rounded[:10, 10] = missed
    check = compare(score(exact, names), score(rounded, names))
    assert (check.passed, check.worst_class) == (passed, "a")
    assert check.float_miou - check.int8_miou == pytest.approx(np.mean(missed) / 1000)


@pytest.mark.parametrize(("limit", "engine"), [(1, "openvino-int8"), (-1, "onnxruntime-fp32")])
def test_the_graph_that_passed_is_the_one_scored(run, dataset, tmp_path, monkeypatch, limit, engine):
    monkeypatch.setattr(int8, "MOST_MIOU_LOST", limit)
    monkeypatch.setattr(int8, "MOST_IOU_LOST_BY_A_CLASS", 1)
    bundle = api.export(run, tmp_path / "model", dataset=dataset.folder)
    bundle.verify(bundle.info.digest)
    assert {path.name for path in bundle.folder.iterdir()} == set(OWN_FILES) - {TRAINED_ON_FILE}
    scores, floats = (api.evaluate(each, dataset.folder, device="cpu")[0] for each in (bundle.folder, run))
    assert scores.engine == engine
    assert scores.miou == pytest.approx(floats.miou, abs=0.02)
    assert api.export(run, tmp_path / "again", dataset=dataset.folder).info.digest == bundle.info.digest


def test_training_tries_int8_by_default(dataset, tmp_path):
    settings = {key: value for key, value in TINY.items() if key != "int8"}
    assert api.train(dataset.folder, tmp_path, "csn-2", **settings, steps=2).bundle.info.int8 is not None


def test_another_dataset_is_refused(run, other_dataset, tmp_path):
    with pytest.raises(UserError, match="not the dataset that this head was trained on"):
        api.export(run, tmp_path / "model", dataset=other_dataset.folder)


def test_tiles_that_run_side_by_side_get_the_logits_that_they_get_alone(tmp_path, monkeypatch):
    torch.manual_seed(0)
    network = Network(conv_bn_relu(3, 16, stride=2), [nn.Conv2d(16, 4, 3, padding=1)], stride=2).eval()
    export_onnx(network, graph := tmp_path / "model.onnx")
    tiles = np.random.default_rng(0).integers(256, size=(5, 64, 96, 3), dtype=np.uint8)
    onnx.save(quantise(onnx.load(graph), tiles), graph)
    monkeypatch.setenv("UAVSEG_THREADS", "2")
    engine = Int8Engine(graph)
    assert engine.batch_size == 2
    np.testing.assert_array_equal(engine(tiles), [engine([tile])[0] for tile in tiles])
