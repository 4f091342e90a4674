"""Structured pruning: the inner channels that each residual block can best do without are cut out.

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
IMAGES_AT_ONCE = 4
RIDGE = 1e-4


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


def _second_moments(network: nn.Module, readers: Sequence[Any], images: Tensor) -> dict[Any, Tensor]:
    """For each layer, the summed products of its input channels, with a little more on the diagonal."""
    moments: dict[Any, Any] = dict.fromkeys(readers, 0)

    def observe(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = (inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]).flatten(0, -2)
        moments[layer] += (rows.T @ rows).double()

    hooks, was_training = [layer.register_forward_pre_hook(observe) for layer in readers], network.training
    for batch in images.split(IMAGES_AT_ONCE):
        network.eval().coarse_scores(batch)  # type: ignore[operator]
    network.train(was_training)
    for hook in hooks:
        hook.remove()
    return {
        layer: each + (RIDGE * each.diagonal().mean() + 1e-12) * torch.eye(len(each))
        for layer, each in moments.items()
    }


def _as_matrix(reader: Any) -> Tensor:
    return reader.weight.movedim(1, -1).flatten(0, -2).double()


def _most_telling(reader: Any, moments: Tensor, count: int) -> Tensor:
    """Greedily, the channels from which the reader's output is best reproduced."""
    unexplained, missed = moments.clone(), _as_matrix(reader) @ moments
    kept: list[int] = []
    for _ in range(count):
        gains = missed.square().sum(0) / unexplained.diagonal().clamp(min=1e-30)
        gains[kept] = -1
        kept.append(best := int(gains.argmax()))
        along = unexplained[best] / unexplained[best, best]
        missed.addr_(missed[:, best].clone(), along, alpha=-1)
        unexplained.addr_(unexplained[:, best].clone(), along, alpha=-1)
    return torch.tensor(sorted(kept))


def _refit(reader: Any, moments: Tensor, kept: Tensor) -> None:
    """By least squares, the kept channels' weights take over what the others gave."""
    fitted = torch.linalg.solve(moments[kept][:, kept], moments[kept] @ _as_matrix(reader).T).T
    by_channel = reader.weight.movedim(1, -1)
    by_channel[..., kept] = fitted.reshape(*by_channel.shape[:-1], -1).float()


def _keep(layer: Any, names: Sequence[str], axis: int, kept: Tensor) -> None:
    for name in names:
        if (tensor := getattr(layer, name, None)) is not None:
            part = tensor.index_select(axis, kept)
            setattr(layer, name, nn.Parameter(part) if isinstance(tensor, nn.Parameter) else part)


@torch.no_grad()
def prune(network: nn.Module, fraction: float, backbone: str, images: Tensor | None = None) -> None:
    """Channels are chosen on `images`. Without any, only the resulting shape is of use."""
    found = list(_inner_layers(network))
    if not found:
        raise UserError(
            f"The backbone '{backbone}' has no blocks that can be pruned. Set prune=0, or choose a ResNet, "
            "MobileNet, EfficientNet, ConvNeXt or ViT."
        )
    all_readers = [layer for _, readers in found for layer in readers]
    moments = {} if images is None else _second_moments(network, all_readers, images)
    for writers, readers in found:
        width = len(writers[0].weight)
        count = min(width, max(1, round(width * (1 - fraction) / CHANNEL_MULTIPLE)) * CHANNEL_MULTIPLE)
        kept = torch.arange(count)
        if moments:
            kept = _most_telling(readers[-1], moments[readers[-1]], count)
            for layer in readers:
                _refit(layer, moments[layer], kept)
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
