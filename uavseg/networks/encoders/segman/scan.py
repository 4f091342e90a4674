"""The selective scan with a state of size 1, run over an image in four orders."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.networks.layers import with_activation_checkpointing

ORDERS = 4
INITIAL_STEPS = (0.001, 0.1)


# Tracing would unroll the loop at one length. Scripted, it becomes an ONNX loop of any length.
@torch.jit.script_if_tracing
def _step_through(decay: Tensor, drive: Tensor) -> Tensor:
    state = torch.zeros_like(drive[0])
    states = []
    for step in range(drive.size(0)):
        state = torch.addcmul(drive[step], decay[step], state)
        states.append(state)
    return torch.stack(states)


def _delayed(sequence: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(sequence[:1]), sequence[:-1]])


class _Recurrence(torch.autograd.Function):
    """Its gradient is the same recurrence backwards, which spares autograd a node for every step."""

    @staticmethod
    def forward(context: Any, decay: Tensor, drive: Tensor) -> Tensor:
        states = _step_through(decay, drive)
        context.save_for_backward(decay, states)
        return states

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        decay, states = context.saved_tensors
        total = _step_through(_delayed(decay.flip(0)), gradient.flip(0)).flip(0)
        return total * _delayed(states), total


def recurrence(decay: Tensor, drive: Tensor) -> Tensor:
    """h[t] = decay[t] * h[t - 1] + drive[t] along the first axis, from zero."""
    return _Recurrence.apply(decay, drive) if torch.is_grad_enabled() else _step_through(decay, drive)


def chunked_recurrence(log_decay: Tensor, drive: Tensor) -> Tensor:
    """The recurrence over sequences cut into chunks: step x sequence x chunk x channel.

    All chunks run from zero at once, and then each receives the state that the one before ended with. That
    takes steps + chunks iterations, not their product.
    """
    within = recurrence(log_decay.exp(), drive)
    surviving = log_decay.cumsum(0).exp()
    ends = recurrence(surviving[-1].transpose(0, 1), within[-1].transpose(0, 1))
    return torch.addcmul(within, surviving, _delayed(ends).transpose(0, 1))


class Scan(nn.Module):
    """Scans by rows, by columns, and each in reverse, with separate weights, and sums the four."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rank = math.ceil(channels / 16)

        def uniform(inputs: int, outputs: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(ORDERS, inputs, outputs).uniform_(-1, 1) / math.sqrt(inputs))

        self.select = uniform(channels, self.rank + 2)
        self.step_weight = uniform(self.rank, channels)
        steps = torch.empty(ORDERS * channels).uniform_(*map(math.log, INITIAL_STEPS)).exp()
        # These three are flat so that, like biases, they are exempt from weight decay.
        self.step_bias = nn.Parameter(steps.expm1().log())
        self.log_rate = nn.Parameter(torch.zeros(ORDERS * channels))
        self.skip = nn.Parameter(torch.ones(ORDERS * channels))

    def forward(self, features: Tensor) -> Tensor:
        return with_activation_checkpointing(self._scan_image, features)

    def _scan_image(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        grid = features.permute(0, 2, 3, 1)
        # Column order is cut into chunks of one row's length too, so that all four orders run together.
        onward = torch.stack([grid, grid.transpose(1, 2).reshape(grid.shape)])
        tokens = torch.cat([onward, onward.flip(2, 3)]).permute(3, 0, 1, 2, 4)
        scanned = self._scan_chunks(tokens.reshape(width, ORDERS, -1, channels), height)
        scanned = scanned.reshape(width, ORDERS, batch, height, channels).permute(1, 2, 3, 0, 4)
        both_ways = scanned[:2] + scanned[2:].flip(2, 3)
        by_columns = both_ways[1].reshape(batch, width, height, channels).transpose(1, 2)
        return (both_ways[0] + by_columns).permute(0, 3, 1, 2)

    def _scan_chunks(self, tokens: Tensor, chunks: int) -> Tensor:
        """Takes step x order x (batch * chunk) x channel. The state is kept in single precision."""
        step_bias, log_rate, skip = (
            flat.view(ORDERS, 1, -1) for flat in (self.step_bias, self.log_rate, self.skip)
        )
        low_rank, write, read = (tokens @ self.select).split([self.rank, 1, 1], 3)
        step = F.softplus((low_rank @ self.step_weight).float() + step_bias)
        apart = (tokens.shape[0], -1, chunks, tokens.shape[3])
        states = chunked_recurrence((step * -log_rate.exp()).view(apart), (step * write * tokens).view(apart))
        return states.view(tokens.shape) * read + skip * tokens
