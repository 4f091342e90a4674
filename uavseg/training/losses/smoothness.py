"""A loss for sparse labels, which carries them out to the nearest edge in the image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uavseg.networks.layers import resize_to

STRIDE = 4
# From each cell to its neighbours, down and across.
OFFSETS = ((0, 1), (1, 0), (0, 3), (3, 0))
# The difference in value, of 255, beyond which two cells soon stop counting as alike.
COLOUR_SIGMA = 15


def smoothness_loss(logits: Tensor, images: Tensor) -> Tensor:
    """Return the chance that neighbours of like colour get different classes: a relaxed Potts CRF."""
    colours = F.avg_pool2d(images.permute(0, 3, 1, 2).float(), STRIDE)
    probabilities = resize_to(logits, colours.shape[2:]).float().softmax(1)
    height, width = colours.shape[2:]
    losses = []
    for down, across in OFFSETS:
        here = ..., slice(height - down), slice(width - across)
        there = ..., slice(down, None), slice(across, None)
        affinity = (-((colours[here] - colours[there]) ** 2).mean(1) / (2 * COLOUR_SIGMA**2)).exp()
        losses.append((affinity * (1 - (probabilities[here] * probabilities[there]).sum(1))).mean())
    return torch.stack(losses).mean()
