"""A summary of a network's early feature maps, by which unfamiliar imagery is recognised.

Early layers respond to colour, texture and sharpness. Later ones have learnt to ignore all but the classes.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.networks.network import Network
from uavseg.networks.sizes import SIZE_MULTIPLE

STRIDES = (4, 8, 16, 32)
STAGES = 2
MOST_CHANNELS = 96
SAMPLED_STRIDE = 8
"""Finer maps are thinned out to this stride, which saves most of the time and detects as well."""
_PROBE_HEIGHT, _PROBE_WIDTH = 128, 160


def _run_with_inputs(
    network: Network, images: Tensor, layers: Sequence[str]
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the logits, and what each of these layers was given, in the order in which they ran."""
    inputs: dict[str, Tensor] = {}

    def keep(name: str, _layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        if isinstance(given[0], Tensor):  # A head may be one convolution, and take a list.
            inputs.setdefault(name, given[0])

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(network.get_submodule(name).register_forward_pre_hook(partial(keep, name)))
        return network.coarse_logits(images), inputs


@torch.no_grad()
def feature_layers(network: Network) -> tuple[str, ...]:
    """Name the convolutions whose inputs are summarised, for a network in evaluation mode.

    Of the first convolutions that read each of the finest strides, it takes the last with the fewest input
    channels. In most encoders, that one reads a stage's output.
    """
    # On a GPU, a dilated convolution may be replaced by an equal one and never be called.
    plain = [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and max(layer.dilation) == 1
    ]
    probe = network.mean.new_zeros(1, _PROBE_HEIGHT, _PROBE_WIDTH, len(network.band_names))
    maps = _run_with_inputs(network, probe, plain)[1]
    # Pooled maps and channels-last tokens do not have the image's proportions.
    strides = {
        name: _PROBE_WIDTH / each.shape[3]
        for name, each in maps.items()
        if each.shape[2] * _PROBE_WIDTH == each.shape[3] * _PROBE_HEIGHT
        and each.shape[1] == network.get_submodule(name).in_channels
    }
    chosen: dict[float, str] = {}
    for stride, stage in groupby(strides, strides.__getitem__):
        chosen.setdefault(stride, min(reversed(list(stage)), key=lambda name: maps[name].shape[1]))
    return tuple(chosen[stride] for stride in STRIDES if stride in chosen)[:STAGES]


def logits_and_features(network: Network, images: Tensor, layers: Sequence[str]) -> list[Tensor]:
    """Return the coarse logits and, if there are `layers`, the features of each cell of 32 x 32 pixels.

    The features are the mean of each channel, followed by its mean square.
    """
    logits, maps = _run_with_inputs(network, images, layers)
    means, squares = [], []
    for name in layers:
        # As an int, the stride is a constant of the exported graph.
        stride = int(images.shape[2]) // int(maps[name].shape[3])
        step = max(1, SAMPLED_STRIDE // stride)
        sampled = F.avg_pool2d(maps[name], 1, step) if step > 1 else maps[name]
        # The squares need not fit in fp16.
        sampled = (sampled[:, :MOST_CHANNELS] if int(sampled.shape[1]) > MOST_CHANNELS else sampled).float()
        means.append(F.avg_pool2d(sampled, cell := SIZE_MULTIPLE // (stride * step)))
        squares.append(F.avg_pool2d(sampled * sampled, cell))
    return [logits, torch.cat(means + squares, 1)] if layers else [logits]
