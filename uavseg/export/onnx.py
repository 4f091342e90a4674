"""A network as an ONNX graph, checked against torch."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uavseg.errors import UserError, short_error
from uavseg.inference.engines.onnx import open_session
from uavseg.networks.features import feature_layers, logits_and_features
from uavseg.networks.network import Network

# Batch, height and width: all differ from the traced example, so a size frozen into the graph shows.
TRACED_SHAPE = (1, 256, 224)
CHECKED_SHAPES = ((2, 64, 160), (1, 288, 256))
TOLERANCE = 2e-3
OPSET = 18


class ExportMismatchError(UserError):
    """The graph does not compute what the network does."""


class _Outputs(nn.Module):
    def __init__(self, network: Network, layers: Sequence[str]) -> None:
        super().__init__()
        self.network, self.layers = network, layers

    def forward(self, images: Tensor) -> list[Tensor]:
        return logits_and_features(self.network, images, self.layers)


def _antialiased_bicubic(graph: Any, features: Any, size: Any, *_: Any) -> Any:
    """The exporter lacks the operator with which a ViT resizes its position embedding."""
    no_value = graph.op("Constant", value_t=torch.tensor([], dtype=torch.float32))
    options = {"mode_s": "cubic", "antialias_i": 1, "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    leading = graph.op(
        "Gather", graph.op("Shape", features), graph.op("Constant", value_t=torch.tensor([0, 1]))
    )
    if size.node().kind() == "prim::ListConstruct":
        first_axis = graph.op("Constant", value_t=torch.tensor([0]))
        sides = [graph.op("Unsqueeze", side, first_axis) for side in size.node().inputs()]
    else:
        sides = [size]
    return graph.op(
        "Resize", features, no_value, no_value, graph.op("Concat", leading, *sides, axis_i=0), **options
    )


def _noise_images(network: Network, shape: tuple[int, int, int], dtype: str) -> Tensor:
    size, generator = (*shape, len(network.band_names)), torch.Generator().manual_seed(0)
    return torch.randint(256, size, dtype=getattr(torch, dtype), generator=generator)


def export_onnx(network: Network, path: Path, dtype: str = "uint8", layers: Sequence[str] = ()) -> None:
    """Write the first head's graph: `images` (N x H x W x bands) in, `scores` (N x classes x h x w) out.

    With `layers`, their `features` are a second output.
    """
    outputs = {"scores": {0: "batch", 2: "rows", 3: "columns"}}
    if layers:
        outputs["features"] = {0: "batch", 2: "cell_rows", 3: "cell_columns"}
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns of every shape test; `check_onnx` shows whether any of them mattered.
        warnings.simplefilter("ignore")
        torch.onnx.register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _antialiased_bicubic, OPSET)
        torch.onnx.export(
            _Outputs(network, layers).eval(),
            (_noise_images(network, TRACED_SHAPE, dtype),),
            path,
            input_names=["images"],
            output_names=list(outputs),
            dynamic_axes={"images": {0: "batch", 1: "height", 2: "width"}} | outputs,
            opset_version=OPSET,
            dynamo=False,
        )
    check_onnx(network, path, dtype, layers)


def check_exportable(network: Network, backbone: str) -> None:
    """Try an export before training, on the CPU: some backbones have no graph that fits all sizes."""
    was_training = network.training
    try:
        with tempfile.TemporaryDirectory() as folder:
            export_onnx(network, Path(folder) / "model.onnx", layers=feature_layers(network.eval()))
    except Exception as error:
        raise UserError(
            f"A model with the backbone '{backbone}' could be trained but not exported "
            f"({short_error(error)}). "
            "Choose another backbone."
        ) from error
    finally:
        network.train(was_training)


def check_onnx(network: Network, path: Path, dtype: str = "uint8", layers: Sequence[str] = ()) -> None:
    """Raise ExportMismatchError unless the graph gives the network's outputs at several sizes."""
    session = open_session(path)
    for shape in CHECKED_SHAPES:
        images = _noise_images(network, shape, dtype)
        with torch.no_grad():
            in_torch = [each.numpy() for each in logits_and_features(network.eval(), images, layers)]
        for actual, expected in zip(session.run(None, {"images": images.numpy()}), in_torch, strict=True):
            if actual.shape != expected.shape:
                raise _mismatch(f"at {shape} it gives {actual.shape}, and torch {expected.shape}")
            error = np.abs(actual - expected).max() / np.abs(expected).max()
            if not error <= TOLERANCE:
                raise _mismatch(f"at {shape} it differs from torch by {error:.2%} of its range")


def _mismatch(how: str) -> ExportMismatchError:
    return ExportMismatchError(f"The exported graph is wrong: {how}. Train with another backbone.")
