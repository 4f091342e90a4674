"""Every network takes any bands, and starts from its RGB weights."""

import onnx
import pytest
import torch

from tests.networks.test_contract import CASES
from uavseg.export.onnx import export_onnx
from uavseg.networks.factory import build_network
from uavseg.networks.network import ExtraBands
from uavseg.networks.settings import NetworkSettings

FIVE = ("red", "green", "blue", "nir", "height")
IMAGES = torch.rand(2, 64, 64, 5, generator=torch.Generator().manual_seed(0)) * 255


def build(case, *bands):
    torch.manual_seed(0)
    return build_network(NetworkSettings(**CASES[case], pretrained=False), [3], *bands).eval()


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_further_bands_change_nothing_at_first_and_are_learnt(case):
    network = build(case)
    with torch.no_grad():
        expected = network.coarse_logits(IMAGES[..., :3])
    encoder = set(network.encoder_parameters())
    network.set_bands(FIVE)
    logits = network.coarse_logits(IMAGES)
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-3)
    assert set(network.encoder_parameters()) == encoder
    logits.square().sum().backward()
    assert all(each.weight.grad.any() for each in network.modules() if isinstance(each, ExtraBands))


def test_a_single_band_gets_all_three_colours_weights():
    thermal, expected = build("csn-2", ["thermal"]), build("csn-2").coarse_logits(IMAGES[..., [0, 0, 0]])
    torch.testing.assert_close(thermal.only_head(0).coarse_logits(IMAGES[..., :1]), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bands", "dtype"), [(FIVE, "uint8"), (("green", "nir", "rededge", "thermal"), "float32")]
)
def test_the_graph_has_one_first_convolution_for_all_bands(tmp_path, bands, dtype):
    network = build("fcn", bands)
    for each in network.modules():
        if isinstance(each, ExtraBands):
            torch.nn.init.normal_(each.weight, std=0.1)
    export_onnx(network, tmp_path / "model.onnx", dtype)
    graph = onnx.load(tmp_path / "model.onnx").graph
    stem = next(node for node in graph.node if node.op_type == "Conv")
    assert {tensor.name: tensor.dims for tensor in graph.initializer}[stem.input[1]][1] == len(bands)
