import numpy as np
import onnx
import pytest
import torch
from timm.layers import LayerNorm2d
from timm.models.convnext import ConvNeXtBlock
from torch import nn
from torchvision.ops import Permute

from uavseg.export.channels_first import channels_first
from uavseg.export.onnx import OPSET
from uavseg.inference.engines.onnx import open_session

LAST, FIRST = Permute([0, 2, 3, 1]), Permute([0, 3, 1, 2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layers", "left"),
    [
        ([ConvNeXtBlock(8, ls_init_value=1), LayerNorm2d(8), ConvNeXtBlock(8)], set()),
        ([LAST, nn.LayerNorm(8, bias=False), nn.Linear(8, 5, bias=False), nn.SiLU(), FIRST], set()),
        ([LAST, nn.Linear(8, 5)], {"Transpose"}),
        ([LAST, nn.Linear(8, 5), nn.Softmax(-1), nn.Linear(5, 3), FIRST], {"Transpose", "MatMul"}),
        ([LAST, nn.LayerNorm([8, 8]), FIRST], {"Transpose", "LayerNormalization"}),
        ([nn.Linear(8, 5), nn.LayerNorm(5)], {"MatMul", "LayerNormalization"}),
    ],
)
def test_the_rewritten_graph_computes_the_same(layers, left, tmp_path):
    torch.manual_seed(0)
    # As wide as it has channels, so that a mistaken axis gives wrong values rather than an error.
    network, features = nn.Sequential(*layers).eval(), torch.randn(2, 8, 6, 8)
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.5)
    file = tmp_path / "model.onnx"
    torch.onnx.export(network, (features,), file, input_names=["x"], opset_version=OPSET, dynamo=False)

    model = channels_first(onnx.load(file))

    assert {node.op_type for node in model.graph.node} & {"Transpose", "MatMul", "LayerNormalization"} == left
    (actual,) = open_session(model.SerializeToString()).run(None, {"x": features.numpy()})
    np.testing.assert_allclose(actual, network(features).detach(), atol=1e-4)
