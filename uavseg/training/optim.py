"""AdamW with a learning rate for each part of the network, and the averaging of weights."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from uavseg.networks.network import Network
from uavseg.training.settings import ScheduleSettings, TrainSettings

ENCODER_DEPTHS = 6


def _encoder_fractions(network: Network, settings: ScheduleSettings) -> dict[Tensor, float]:
    parameters = network.encoder_parameters()
    return {
        parameter: settings.encoder_rate
        * settings.first_layer_rate ** (1 - place * ENCODER_DEPTHS // len(parameters) / (ENCODER_DEPTHS - 1))
        for place, parameter in enumerate(parameters)
    }


def build_optimiser(network: Network, settings: TrainSettings, capturable: bool) -> torch.optim.AdamW:
    """Build AdamW with lower rates for a pretrained encoder, and no decay on norms and biases."""
    fractions = _encoder_fractions(network, settings) if settings.encoder_is_trained else {}
    groups = defaultdict(list)
    for parameter in network.parameters():
        rate = settings.learning_rate * fractions.get(parameter, 1)
        groups[rate, settings.weight_decay if parameter.ndim > 1 else 0].append(parameter)
    return torch.optim.AdamW(
        [
            # As a tensor, the rate can change inside a CUDA graph.
            {"params": members, "lr": members[0].new_zeros(()), "peak": rate, "weight_decay": decay}
            for (rate, decay), members in groups.items()
        ],
        betas=(0.9, settings.adam_beta2),
        fused=True,
        capturable=capturable,
    )


def update_lr(optimiser: torch.optim.Optimizer, fraction: float) -> None:
    """Set each parameter group's learning rate to this fraction of its peak."""
    for group in optimiser.param_groups:
        group["lr"].fill_(group["peak"] * fraction)


class WeightAverage:
    """The mean of a network's weights over some of the steps since the last validation.

    At a constant learning rate the weights wander, and their mean scores as they would after a decay.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self.weights: dict[str, Tensor] = {}

    def _live(self) -> dict[str, Tensor]:
        return {
            name: value for name, value in self._network.state_dict().items() if value.is_floating_point()
        }

    def add(self, count: int) -> None:
        """Take in the present weights, as the last of `count`."""
        if count == 1:
            self.weights = {name: value.clone() for name, value in self._live().items()}
            return
        for name, value in self._live().items():
            self.weights[name] = self.weights[name].to(value.device).lerp(value, 1 / count)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the network the mean for the duration of the block, and then forget the mean."""
        own = {name: value.clone() for name, value in self._live().items()}
        self._network.load_state_dict(self.weights, strict=False)
        self.weights = {}
        yield
        self._network.load_state_dict(own, strict=False)
