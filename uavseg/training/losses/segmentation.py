"""Cross-entropy, Dice and focal loss. All run in float32, skip ignored pixels, and are 0 without labels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from uavseg.classes import IGNORE
from uavseg.training.settings import LossSettings


def dice_loss(probabilities: Tensor, p_t: Tensor, labels: Tensor, over_all: bool) -> Tensor:
    """Return the mean over classes of 1 - 2|X & Y| / (|X| + |Y|), each taken over the whole batch.

    `probabilities` is pixels x classes, and `p_t` is each pixel's probability of its true class.
    """
    classes = probabilities.shape[1]
    labelled = labels != IGNORE
    # Summing into one bin per label value avoids a one-hot copy, and sets ignored pixels aside.
    per_pixel = torch.stack([p_t, torch.ones_like(p_t)], 1)
    rows = min(len(labels), 256)
    # Several sets of bins keep a GPU's atomic adds from queueing, and float32 counts exact.
    bins = labels + (IGNORE + 1) * (torch.arange(len(labels), device=labels.device) % rows)
    sums = per_pixel.new_zeros(rows * (IGNORE + 1), 2).scatter_add(0, bins[:, None].expand(-1, 2), per_pixel)
    overlap, true = sums.view(rows, -1, 2).sum(0)[:classes].unbind(1)
    predicted = (probabilities * labelled[:, None]).sum(0)
    smooth = 1e-5
    losses = 1 - (2 * overlap + smooth) / (predicted + true + smooth)
    if over_all:
        return losses.mean()
    present = true > 0
    return (losses * present).sum() / present.sum().clamp(min=1)


def log_probabilities(logits: Tensor) -> Tensor:
    """Turn batch x classes x height x width logits into pixels x classes log-probabilities."""
    # Logits are channels-last, so this view has each pixel's classes side by side without a copy.
    return logits.permute(0, 2, 3, 1).flatten(0, 2).log_softmax(1, dtype=torch.float32)


def segmentation_loss(logits: Tensor, labels: Tensor, settings: LossSettings) -> Tensor:
    """Return the mean loss of batch x classes x height x width logits against class indices."""
    return pixel_loss(log_probabilities(logits), labels, settings)


def pixel_loss(log_p: Tensor, labels: Tensor, settings: LossSettings) -> Tensor:
    """Return the same loss for pixels x classes log-probabilities."""
    labels = labels.flatten().long()
    pixels = (labels != IGNORE).sum().clamp(min=1)
    nll = F.nll_loss(log_p, labels, ignore_index=IGNORE, reduction="none")
    if settings.loss == "cross-entropy":
        return nll.sum() / pixels
    p_t = (-nll).exp()
    # The floor keeps the gradient finite at p = 1 when gamma is below one.
    focal = settings.focal_alpha * ((1 - p_t).clamp(min=1e-8) ** settings.focal_gamma * nll).sum() / pixels
    dice = dice_loss(log_p.exp(), p_t, labels, settings.dice_classes == "all")
    return settings.dice_weight * dice + (1 - settings.dice_weight) * focal


def combine_heads(losses: Sequence[Tensor], main_weight: float) -> Tensor:
    """Return CSN's loss: the main head's, and the others' with equal shares of the remaining weight."""
    main, *auxiliary = losses
    return main_weight * main + (1 - main_weight) * torch.stack(auxiliary).mean() if auxiliary else main
