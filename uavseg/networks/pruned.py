"""The shape of a pruned network, in which each residual block has fewer inner channels.

What enters and leaves a block keeps its width, so the shape follows from the pruned fraction alone.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uavseg.errors import UserError

# Processors work on this many channels at once, so a remainder would save no time.
CHANNEL_MULTIPLE = 16


class Inner(NamedTuple):
    """The layers around one set of inner channels, by their names in a block."""

    writers: Sequence[str]
    readers: Sequence[str]
    """The last one takes the channels on to the block's output."""


# By timm's class names, since it keeps some of these classes in private modules.
INNER_CHANNELS: dict[str, list[Inner]] = {
    "resnet.BasicBlock": [Inner(["conv1", "bn1"], ["conv2"])],
    "resnet.Bottleneck": [Inner(["conv1", "bn1"], ["conv2"]), Inner(["conv2", "bn2"], ["conv3"])],
    "InvertedResidual": [
        Inner(["conv_pw", "bn1", "conv_dw", "se.conv_expand", "bn2"], ["se.conv_reduce", "conv_pwl"])
    ],
    "UniversalInvertedResidual": [
        Inner(["pw_exp.conv", "pw_exp.bn", "dw_mid.conv", "dw_mid.bn"], ["pw_proj.conv"])
    ],
    "mlp.Mlp": [Inner(["fc1"], ["fc2"])],
}


def _kind(block: nn.Module) -> str:
    module, name = type(block).__module__, type(block).__name__
    return name if "efficientnet" in module else f"{module.rpartition('.')[2]}.{name}"


def inner_layers(network: nn.Module) -> Iterator[tuple[list[Any], list[Any]]]:
    """Yield the writers and the readers of each set of channels that can be pruned."""
    for block in network.modules():
        layers = {name: layer for name, layer in block.named_modules() if hasattr(layer, "weight")}
        for inner in INNER_CHANNELS.get(_kind(block), ()):
            writers, readers = ([layers[name] for name in names if name in layers] for names in inner)
            # ResNeXt ties its channels into groups.
            if getattr(writers[0], "groups", 1) == getattr(readers[-1], "groups", 1) == 1:
                yield writers, readers


def _keep(layer: Any, names: Sequence[str], axis: int, kept: Tensor) -> None:
    for name in names:
        if (tensor := getattr(layer, name, None)) is not None:
            part = tensor.index_select(axis, kept)
            setattr(layer, name, nn.Parameter(part) if isinstance(tensor, nn.Parameter) else part)


@torch.no_grad()
def cut_channels(
    network: nn.Module,
    fraction: float,
    backbone: str,
    choose: Callable[[list[Any], int], Tensor] | None = None,
) -> None:
    """Cut `fraction` of the inner channels. `choose(readers, count)` picks which stay; else the first do."""
    if not (found := list(inner_layers(network))):
        raise UserError(
            f"The backbone '{backbone}' has no blocks that can be pruned. Set prune=0, or choose a ResNet, "
            "MobileNet, EfficientNet, ConvNeXt or ViT."
        )
    for writers, readers in found:
        width = len(writers[0].weight)
        count = min(width, max(1, round(width * (1 - fraction) / CHANNEL_MULTIPLE)) * CHANNEL_MULTIPLE)
        kept = choose(readers, count) if choose else torch.arange(count)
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
