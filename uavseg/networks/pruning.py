"""Structured pruning: the least used inner channels of each residual block are cut out.

What enters and leaves a block keeps its width, so the pruned shape follows from the fraction alone.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from timm.layers import Mlp
from timm.models._efficientnet_blocks import InvertedResidual, UniversalInvertedResidual
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from uavseg.errors import UserError

# Processors work on this many channels at once, so a remainder would save no time.
CHANNEL_MULTIPLE = 16


class Inner(NamedTuple):
    """The layers around one set of inner channels, by their names in a block."""

    writers: Sequence[str]
    readers: Sequence[str]
    """The last one takes the channels on to the block's output."""


INNER_CHANNELS: dict[type[nn.Module], list[Inner]] = {
    BasicBlock: [Inner(["conv1", "bn1"], ["conv2"])],
    Bottleneck: [Inner(["conv1", "bn1"], ["conv2"]), Inner(["conv2", "bn2"], ["conv3"])],
    InvertedResidual: [
        Inner(["conv_pw", "bn1", "conv_dw", "se.conv_expand", "bn2"], ["se.conv_reduce", "conv_pwl"])
    ],
    UniversalInvertedResidual: [
        Inner(["pw_exp.conv", "pw_exp.bn", "dw_mid.conv", "dw_mid.bn"], ["pw_proj.conv"])
    ],
    Mlp: [Inner(["fc1"], ["fc2"])],
}


def _inner_layers(network: nn.Module) -> Iterator[tuple[list[Any], list[Any]]]:
    for block in network.modules():
        layers = {name: layer for name, layer in block.named_modules() if hasattr(layer, "weight")}
        for inner in INNER_CHANNELS.get(type(block), ()):
            writers, readers = ([layers[name] for name in names if name in layers] for names in inner)
            # ResNeXt ties its channels into groups.
            if getattr(writers[0], "groups", 1) == getattr(readers[-1], "groups", 1) == 1:
                yield writers, readers


def _importance(writer: Any, reader: Any) -> Tensor:
    """How large each channel is, times how strongly it is read."""
    written = writer.weight.reshape(len(writer.weight), -1)
    return written.norm(dim=1) * reader.weight.transpose(0, 1).flatten(1).norm(dim=1)


def _keep(layer: Any, names: Sequence[str], axis: int, kept: Tensor) -> None:
    for name in names:
        if (tensor := getattr(layer, name, None)) is not None:
            part = tensor.index_select(axis, kept)
            setattr(layer, name, nn.Parameter(part) if isinstance(tensor, nn.Parameter) else part)


@torch.no_grad()
def prune(network: nn.Module, fraction: float, backbone: str) -> None:
    found = list(_inner_layers(network))
    if not found:
        raise UserError(
            f"The backbone '{backbone}' has no blocks that can be pruned. Set prune=0, or choose a ResNet, "
            "MobileNet, EfficientNet, ConvNeXt or ViT."
        )
    for writers, readers in found:
        importance = _importance(writers[-1], readers[-1])
        count = max(1, round(len(importance) * (1 - fraction) / CHANNEL_MULTIPLE)) * CHANNEL_MULTIPLE
        kept = importance.topk(min(count, len(importance))).indices.sort().values
        for layer in writers:
            _keep(layer, ("weight", "bias", "running_mean", "running_var"), 0, kept)
            if getattr(layer, "groups", 1) > 1:
                layer.groups = layer.in_channels = len(kept)
            for size in {"out_channels", "out_features", "num_features"} & vars(layer).keys():
                setattr(layer, size, len(kept))
        for layer in readers:
            _keep(layer, ("weight",), 1, kept)
            for size in {"in_channels", "in_features"} & vars(layer).keys():
                setattr(layer, size, len(kept))
