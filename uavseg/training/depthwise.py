"""A faster weight gradient for wide depthwise convolutions on a CPU.

oneDNN's fast kernel takes filters of up to three columns, and is ten times as fast as its general one. So the
gradient of a wider filter, such as ConvNeXt's 7x7, is put together from strips of three columns.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STRIP = 3


def _gradient(
    layer: nn.Conv2d, of: int, output: Tensor, features: Tensor, weight: Tensor, pad: Any
) -> Tensor:
    """Return the gradient `of` the features (0) or of the weight (1), given that of the output."""
    wanted = [index == of for index in range(3)]
    return torch.ops.aten.convolution_backward(
        output, features, weight, None, layer.stride, pad, (1, 1), False, (0, 0), layer.groups, wanted
    )[of]


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: nn.Conv2d, features: Tensor, weight: Tensor, bias: Any) -> Tensor:
        result = F.conv2d(features, weight, bias, layer.stride, layer.padding, groups=layer.groups)
        context.layer = layer
        # Autocast has chosen the result's type.
        context.save_for_backward(features.to(result.dtype), weight.to(result.dtype))
        return result

    @staticmethod
    def backward(context: Any, output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        layer, (features, weight) = context.layer, context.saved_tensors
        rows, columns = layer.padding
        padded = F.pad(features, (columns, columns, rows, rows))
        reach = padded.shape[3] - weight.shape[3]
        strips = [
            _gradient(layer, 1, output, padded.narrow(3, STRIP * n, reach + strip.shape[3]), strip, (0, 0))
            for n, strip in enumerate(weight.split(STRIP, 3))
        ]
        return (
            None,
            _gradient(layer, 0, output, features, weight, layer.padding),
            torch.cat(strips, 3),
            None if layer.bias is None else output.sum((0, 2, 3)),
        )


def _is_wide_depthwise(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.groups == layer.in_channels == layer.out_channels
        and layer.kernel_size[1] > STRIP
        and (layer.dilation, layer.padding_mode) == ((1, 1), "zeros")
        and not isinstance(layer.padding, str)
    )


def _forward(layer: nn.Module, features: Tensor) -> Tensor:
    return _Depthwise.apply(layer, features, layer.weight, layer.bias)


@contextmanager
def strip_gradients(network: nn.Module) -> Iterator[None]:
    """Make the network's wide depthwise convolutions use this gradient."""
    layers = list(filter(_is_wide_depthwise, network.modules()))
    for layer in layers:
        layer.forward = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
