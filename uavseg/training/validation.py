"""The quick score on fixed crops by which training picks its best weights."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uavseg.classes import IGNORE
from uavseg.evaluation.metrics import score
from uavseg.networks.network import Network
from uavseg.resources import rank, world_size
from uavseg.training import distributed
from uavseg.training.data.sampler import ValidationBatches
from uavseg.training.hardware import Hardware
from uavseg.training.losses.segmentation import combine_heads, segmentation_loss
from uavseg.training.settings import LossSettings


def score_head(
    network: Network, batches: ValidationBatches, hardware: Hardware, settings: LossSettings
) -> tuple[Tensor, np.ndarray]:
    """Return a one-head network's mean loss and confusion matrix, over all ranks."""
    classes = batches.classes
    loss = torch.zeros((), device=hardware.device)
    counts = torch.zeros((IGNORE + 1) * classes, dtype=torch.int64, device=hardware.device)
    # Each batch goes to one process, and none is padded or repeated to even out the shares.
    for images, labels in hardware.load(batches, range(rank(), len(batches), world_size())):
        with hardware.autocast():
            (logits,) = network(images)
        loss += segmentation_loss(logits, labels, settings)
        cells = labels.long() * classes + logits.argmax(1)
        counts += torch.bincount(cells.flatten(), minlength=len(counts))
    return distributed.all_reduce_sum(loss) / len(batches), distributed.all_reduce_sum(counts).view(
        -1, classes
    )[:classes].cpu().numpy()


@torch.no_grad()
def validate(
    network: Network, batches: Sequence[ValidationBatches], hardware: Hardware, settings: LossSettings
) -> dict[str, float]:
    """Return the combined loss and each head's mIoU, or nothing without a validation split."""
    if not len(batches[0]):
        return {}
    distributed.broadcast_buffers(network)
    network.eval()
    results = {
        head: score_head(network.only_head(head), crops, hardware, settings)
        for head, crops in enumerate(batches)
        if len(crops)
    }
    network.train()
    loss = combine_heads([loss for loss, _ in results.values()], settings.main_weight).item()
    mious = {
        f"val_miou_aux{head}" if head else "val_miou": score(matrix, [""] * len(matrix)).miou
        for head, (_, matrix) in results.items()
    }
    return {"val_loss": loss, **mious}
