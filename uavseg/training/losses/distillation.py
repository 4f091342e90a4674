"""Knowledge distillation: learning from a teacher model's logits."""

import torch
from torch import Tensor, nn

from uavseg.data.dataset import Dataset
from uavseg.imaging.bands import band_names, find_channels
from uavseg.inference.bundle import Bundle, load_network
from uavseg.inference.tiling import round_up
from uavseg.networks.layers import resize_to
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import teacher_order, teacher_zoom

DISTILLED_STRIDE = 4
FEWEST_CELLS_OF_A_CLASS = 4


def distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the mean of KL divergence and soft Dice between two maps of log-probabilities.

    Without Dice, rare classes are lost.
    """
    target, predicted, pixels = teacher.exp(), student.exp(), (0, 2, 3)
    divergence = (target * (teacher - student)).sum(1).mean()
    dice = 1 - 2 * (target * predicted).sum(pixels) / ((target**2 + predicted**2).sum(pixels) + 1e-3)
    present = target.sum(pixels) > FEWEST_CELLS_OF_A_CLASS
    return (divergence + (dice * present).sum() / present.sum().clamp(min=1)) / 2


class Teacher(nn.Module):
    """A frozen model that gives the distillation loss of a student's logits."""

    order: Tensor
    channels: Tensor

    def __init__(self, bundle: Bundle, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__()
        self.network = load_network(bundle)
        self.register_buffer("order", torch.tensor(teacher_order(bundle, dataset)))
        channels = find_channels(band_names(dataset.bands), band_names(bundle.info.bands), "The student")
        self.register_buffer("channels", torch.tensor(channels), persistent=False)
        across, down = teacher_zoom(bundle, dataset, settings)
        self.size = round_up(settings.crop_size * down), round_up(settings.crop_size * across)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor, logits: Tensor) -> Tensor:
        """Return the loss over all pixels, labelled or not."""
        images = images.index_select(3, self.channels)
        if images.shape[1:3] != self.size:
            images = resize_to(images.permute(0, 3, 1, 2).float(), self.size).permute(0, 2, 3, 1)
        grid = [side // DISTILLED_STRIDE for side in logits.shape[2:]]
        student, teacher = (
            resize_to(each, grid).float().log_softmax(1)
            for each in (logits, self.network.coarse_logits(images).index_select(1, self.order))
        )
        return distillation_loss(student, teacher)
