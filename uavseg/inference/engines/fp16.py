"""A trained network's copy for inference in fp16."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from uavseg.networks.network import Network


def _affine(scale: Tensor, shift: Tensor, activation: nn.Module, features: Tensor) -> Tensor:
    return activation(torch.addcmul(shift, features, scale))


def to_fp16(network: Network) -> Network:
    """Return a copy to be run under autocast, on the device that `network` is on.

    cuDNN's BatchNorm takes as long as all other layers together. Each becomes a multiply-add, which costs
    what the bias of a folded convolution does, and is right whatever layer comes before it.
    """
    copy = deepcopy(network).eval().requires_grad_(False)
    layer: Any
    for layer in copy.modules():
        if type(layer) in (nn.Conv2d, nn.Linear):
            layer.half()
        elif type(layer) in (nn.BatchNorm2d, BatchNormAct2d) and layer.affine:
            # In fp32, since a variance need not fit in fp16.
            scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
            shift, activation = layer.bias - layer.running_mean * scale, getattr(layer, "act", nn.Identity())
            layer.forward = partial(
                _affine, scale.half()[:, None, None], shift.half()[:, None, None], activation
            )
    return copy
