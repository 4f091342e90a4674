"""Correcting a network for how much commoner rare classes are among sparse labels than on the ground."""

import torch
from torch import Tensor

from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset
from uavseg.networks.network import Network
from uavseg.training.data.sampler import GroundBatches, TrainingBatches
from uavseg.training.data.settings import CropSettings
from uavseg.training.hardware import Hardware

SAMPLED_BATCHES = 24


def prior_shift(taught: Tensor, found: Tensor) -> Tensor:
    """Return what Bayes' rule adds to the logits when the classes' shares change from `taught` to `found`."""
    ratio = (found / found.sum()) / (taught / taught.sum())
    return torch.where((taught > 0) & (found > 0), ratio.log(), 0)


@torch.no_grad()
def correct_priors(network: Network, dataset: Dataset, settings: CropSettings, hardware: Hardware) -> None:
    """Shift the main classifier's bias from the classes' shares in training to their shares on the ground.

    The latter are the mean probabilities on random crops. That is one step of expectation-maximisation,
    since further steps can drive a rare class to nothing.
    """
    main, bias = network.only_head(0).eval(), network.classifier(0).bias
    assert bias is not None
    taught, found = torch.zeros_like(bias), torch.zeros_like(bias)
    for _, labels in hardware.load(TrainingBatches([dataset], settings), range(SAMPLED_BATCHES)):
        taught += labels.flatten().bincount(minlength=IGNORE)[: len(bias)]
    for images, _ in hardware.load(GroundBatches(dataset, settings), range(SAMPLED_BATCHES)):
        with hardware.autocast():
            (logits,) = main(images)
        # No-data is zero in every band.
        found += (logits.float().softmax(1) * images.any(3)[:, None]).sum((0, 2, 3))
    bias += prior_shift(taught, found)
