"""AdamW, and the learning rate of each parameter at each step."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from uavseg.networks.network import Network
from uavseg.training.settings import ScheduleSettings, TrainSettings

ENCODER_DEPTHS = 6


def lr_lambda(step: int, settings: ScheduleSettings) -> float:
    """Return the fraction of the peak learning rate that applies after `step` finished steps."""
    if settings.schedule == "step":
        return 1.0 if 3 * step < 2 * settings.steps else 0.1
    warm_up = min(500, math.ceil(settings.steps / 20))
    return min(1, (step + 1) / warm_up) * (1 + math.cos(math.pi * step / settings.steps)) / 2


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


def update_lr(optimiser: torch.optim.Optimizer, step: int, settings: ScheduleSettings) -> None:
    """Set each parameter group's learning rate for this step."""
    for group in optimiser.param_groups:
        group["lr"].fill_(group["peak"] * lr_lambda(step, settings))
