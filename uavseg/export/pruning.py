"""Structured pruning: the inner channels that each residual block can best do without are cut out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from uavseg.networks.pruned import cut_channels, inner_layers

IMAGES_AT_ONCE = 4
RIDGE = 1e-4


def _second_moments(network: nn.Module, readers: Sequence[Any], images: Tensor) -> dict[Any, Tensor]:
    """For each layer, the summed products of its input channels, with a little more on the diagonal."""
    moments: dict[Any, Any] = dict.fromkeys(readers, 0)

    def observe(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = (inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]).flatten(0, -2)
        moments[layer] += (rows.T @ rows).double()

    hooks, was_training = [layer.register_forward_pre_hook(observe) for layer in readers], network.training
    for batch in images.split(IMAGES_AT_ONCE):
        network.eval().coarse_logits(batch)  # type: ignore[operator]
    network.train(was_training)
    for hook in hooks:
        hook.remove()
    return {
        layer: each + (RIDGE * each.diagonal().mean() + 1e-12) * torch.eye(len(each))
        for layer, each in moments.items()
    }


def _as_matrix(reader: Any) -> Tensor:
    return reader.weight.movedim(1, -1).flatten(0, -2).double()


def _select_channels(reader: Any, moments: Tensor, count: int) -> Tensor:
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


@torch.no_grad()
def prune(network: nn.Module, fraction: float, backbone: str, images: Tensor) -> None:
    """Cut `fraction` of the backbone's inner channels, chosen and made up for on these `images`."""
    all_readers = [layer for _, readers in inner_layers(network) for layer in readers]
    moments = _second_moments(network, all_readers, images)

    def choose(readers: list[Any], count: int) -> Tensor:
        kept = _select_channels(readers[-1], moments[readers[-1]], count)
        for layer in readers:
            _refit(layer, moments[layer], kept)
        return kept

    cut_channels(network, fraction, backbone, choose)
