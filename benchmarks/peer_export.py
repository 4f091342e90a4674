"""The baseline's network as an 8-bit graph, made by ONNX Runtime's own quantiser."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from onnxruntime import quantization
from peer_inference import MEAN, STD
from torch import Tensor, nn

CALIBRATION_CROPS = 32


class FromPixels(nn.Module):
    """Takes uint8 pixels and gives class indices, so that no float array crosses into Python."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        for name, values in (("mean", MEAN), ("std", STD)):
            self.register_buffer(name, torch.tensor(values))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(((pixels - self.mean) / self.std).permute(0, 3, 1, 2)).max(1).indices.byte()


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, pixels: Sequence[Tensor]) -> None:
        self.inputs = ({"images": each[None].numpy()} for each in pixels)

    def get_next(self) -> dict | None:
        return next(self.inputs, None)


def write_int8(network: nn.Module, crops: torch.utils.data.Dataset, graph: Path) -> None:
    """`crops` gives normalised training crops with their labels."""
    model, chosen = FromPixels(network).eval(), torch.linspace(0, len(crops) - 1, CALIBRATION_CROPS).int()
    pixels = [(crops[at][0].permute(1, 2, 0) * model.std + model.mean).round().byte() for at in chosen]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        floats, sizes = Path(folder, "float.onnx"), {"images": {1: "height", 2: "width"}}
        torch.onnx.export(
            model, (pixels[0][None],), floats, input_names=["images"], dynamic_axes=sizes, dynamo=False
        )
        quantization.quant_pre_process(floats, floats, skip_symbolic_shape=True)
        quantization.quantize_static(
            floats,
            graph,
            _Calibration(pixels),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
            per_channel=True,
            # Weights of 7 bits cannot overflow on a processor without VNNI.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
