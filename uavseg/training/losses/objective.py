"""The whole loss of a training batch, made of the parts that the settings and the data call for."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from uavseg.data.dataset import Dataset
from uavseg.data.pairing import stated_relations
from uavseg.training.losses.distillation import Teacher
from uavseg.training.losses.relation import ClassRelation
from uavseg.training.losses.segmentation import combine_heads, pixel_loss, segmentation_loss
from uavseg.training.losses.smoothness import smoothness_loss
from uavseg.training.settings import LossSettings, TrainSettings

# The share of a run in which the heads learn from their own labels, before other losses count in full.
WARM_UP = 0.2
SMOOTHNESS_WEIGHT = 1.5
CROSS_ENTROPY = LossSettings(loss="cross-entropy")


class Objective(nn.Module):
    """The loss that the trainer minimises. `learnt` is its state; `progress` is the share of the run done."""

    progress: Tensor

    def __init__(self, datasets: Sequence[Dataset], settings: TrainSettings, teacher: Teacher | None) -> None:
        super().__init__()
        self.settings, self.teacher = settings, teacher
        self.sparse = [settings.is_sparse(dataset) for dataset in datasets]
        stated = stated_relations(settings.relation, datasets) if settings.link_weight else []
        self.relations = [ClassRelation(torch.from_numpy(matrix)) for matrix in stated]
        self.learnt = nn.ModuleList(self.relations)
        # As a tensor, it can change inside a CUDA graph.
        self.register_buffer("progress", torch.zeros(()))

    def forward(
        self, images: Tensor, logits: Sequence[Tensor], labels: Tensor, autocast: Callable[[], torch.autocast]
    ) -> Tensor:
        """Take each head's logits: for the whole batch if there are `relations`, else for its own share."""
        settings, heads = self.settings, len(logits)
        shares, truths = images.chunk(heads), labels.chunk(heads)
        sampled = np.s_[..., :: settings.loss_stride, :: settings.loss_stride]
        crossed = [each.chunk(heads) for each in logits] if self.relations else []
        own = [row[head] for head, row in enumerate(crossed)] or logits
        losses = [
            segmentation_loss(own[head][sampled], truths[head][sampled], settings) for head in range(heads)
        ]
        if self.teacher:
            with autocast():
                losses[0] = losses[0] + settings.teacher_weight * self.teacher(shares[0], own[0])
        for head in (head for head, sparse in enumerate(self.sparse) if sparse):
            weight = SMOOTHNESS_WEIGHT * (self.progress / WARM_UP).clamp(max=1)
            losses[head] = losses[head] + weight * smoothness_loss(own[head], shares[head])
        for head, relation in enumerate(self.relations, 1):
            relation.update(crossed[head][0], truths[0])
            linked = pixel_loss(relation(crossed[0][head][sampled]), truths[head][sampled], CROSS_ENTROPY)
            weight = settings.link_weight * (self.progress >= WARM_UP)
            losses[head] = relation.relevance() * (losses[head] + weight * linked)
        return combine_heads(losses, settings.main_weight)
