"""Learning from an earlier model: starting from its weights, or imitating its scores."""

import logging
from collections.abc import Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from uavseg.classes import name_key
from uavseg.data.dataset import Dataset
from uavseg.inference.bundle import WEIGHTS_FILE, Bundle
from uavseg.inference.tiling import round_up
from uavseg.networks.factory import build_network, stored_shape
from uavseg.networks.layers import resize_to
from uavseg.networks.network import Network
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import teacher_order, teacher_zoom

logger = logging.getLogger(__name__)

IMITATED_STRIDE = 4
FEWEST_CELLS_OF_A_CLASS = 4


def _stored(bundle: Bundle, class_counts: Sequence[int]) -> tuple[Network, dict[str, Tensor]]:
    network = build_network(stored_shape(bundle.info.network), class_counts)
    return network, load_file(bundle.checked_file(WEIGHTS_FILE))


@torch.no_grad()
def load_for_finetuning(start: Bundle, datasets: Sequence[Dataset]) -> Network:
    """Every head begins as `start`'s. A class keeps its classifier's weights if `start` has its name."""
    network, weights = _stored(start, [len(dataset.manifest.classes) for dataset in datasets])
    known = {name_key(label.name): index for index, label in enumerate(start.info.classes)}
    for head, dataset in enumerate(datasets):
        single, classes = network.only_head(head), dataset.manifest.classes
        classifier = single.classifier(0)
        prefix = next(name for name, layer in single.named_modules() if layer is classifier)
        kept = {index: known[key] for index, c in enumerate(classes) if (key := name_key(c.name)) in known}
        rows = {name: value.clone() for name, value in classifier.named_parameters(prefix)}
        for name, value in rows.items():
            value[list(kept)] = weights[name][list(kept.values())]
        single.load_state_dict(weights | rows)
        names = ", ".join(classes[index].name for index in kept) or "none"
        logger.info(f"Classes of {dataset.manifest.name} that keep the starting model's weights: {names}.")
    return network


def distillation_loss(learnt: Tensor, taught: Tensor) -> Tensor:
    """Of log-probabilities: the mean of KL divergence and soft Dice. Without Dice, rare classes are lost."""
    wanted, given, pixels = taught.exp(), learnt.exp(), (0, 2, 3)
    divergence = (wanted * (taught - learnt)).sum(1).mean()
    dice = 1 - 2 * (wanted * given).sum(pixels) / ((wanted**2 + given**2).sum(pixels) + 1e-3)
    present = wanted.sum(pixels) > FEWEST_CELLS_OF_A_CLASS
    return (divergence + (dice * present).sum() / present.sum().clamp(min=1)) / 2


class Teacher(nn.Module):
    order: Tensor

    def __init__(self, bundle: Bundle, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__()
        self.network, weights = _stored(bundle, [len(bundle.info.classes)])
        self.network.load_state_dict(weights)
        self.register_buffer("order", torch.tensor(teacher_order(bundle, dataset)))
        across, down = teacher_zoom(bundle, dataset, settings)
        self.size = round_up(settings.crop_size * down), round_up(settings.crop_size * across)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor, scores: Tensor) -> Tensor:
        """How far the student's `scores` are from the teacher's, on labelled and unlabelled pixels."""
        if images.shape[1:3] != self.size:
            images = resize_to(images.permute(0, 3, 1, 2).float(), self.size).permute(0, 2, 3, 1)
        grid = [side // IMITATED_STRIDE for side in scores.shape[2:]]
        learnt, taught = (
            resize_to(each, grid).float().log_softmax(1)
            for each in (scores, self.network.coarse_scores(images).index_select(1, self.order))
        )
        return distillation_loss(learnt, taught)
