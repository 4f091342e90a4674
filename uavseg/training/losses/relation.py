"""Training the main head on an auxiliary dataset's labels, through the relation between their classes."""

import torch
from torch import Tensor, nn

from uavseg.training.distributed import all_reduce_sum
from uavseg.training.losses.segmentation import log_probabilities

# The counts forget the auxiliary head's early mistakes within about 50 steps.
MOMENTUM = 0.98
COUNTED_STRIDE = 4
# The normalised mutual information of unrelated and of related labels, as measured early in a run.
UNRELATED, RELATED = 0.15, 0.3
# Adam still trains the auxiliary head at full speed, but the shared layers hardly follow it.
LEAST_RELEVANCE = 0.05


def _entropy(shares: Tensor) -> Tensor:
    return -torch.xlogy(shares, shares).sum()


class ClassRelation(nn.Module):
    """P(auxiliary class | main class), learnt from the auxiliary head's answers on the main labels.

    `stated` is main classes x auxiliary classes. Its rows that are not zero take the place of learnt ones.
    """

    stated: Tensor
    counts: Tensor

    def __init__(self, stated: Tensor) -> None:
        super().__init__()
        self.register_buffer("stated", stated)
        self.register_buffer("counts", torch.zeros_like(stated))

    @torch.no_grad()
    def update(self, auxiliary_logits: Tensor, main_labels: Tensor) -> None:
        """Count the auxiliary head's probabilities on a batch of the main dataset."""
        sampled = (..., slice(None, None, COUNTED_STRIDE), slice(None, None, COUNTED_STRIDE))
        classes = torch.arange(len(self.counts), device=main_labels.device)
        one_hot = (main_labels[sampled].flatten() == classes[:, None]).float()
        found = all_reduce_sum(one_hot @ log_probabilities(auxiliary_logits[sampled]).exp())
        # An overflow in fp16 skips a step, and must not spoil the counts for good.
        self.counts.mul_(MOMENTUM).add_(found.nan_to_num())

    def matrix(self) -> Tensor:
        """Return the relation, whose rows add up to 1. Squaring damps the auxiliary head's stray answers."""
        learnt = nn.functional.normalize(self.counts + 1e-3, 1) ** 2
        return nn.functional.normalize(torch.where(self.stated.any(1, keepdim=True), self.stated, learnt), 1)

    def relevance(self) -> Tensor:
        """Return the auxiliary loss's weight, which is 1 if its classes tell much about the main ones."""
        joint = (self.counts + 1e-3) / (self.counts + 1e-3).sum()
        main, auxiliary = _entropy(joint.sum(1)), _entropy(joint.sum(0))
        information = (main + auxiliary - _entropy(joint)) / main.minimum(auxiliary).clamp(min=1e-6)
        learnt = ((information - UNRELATED) / (RELATED - UNRELATED)).clamp(LEAST_RELEVANCE, 1)
        return torch.where(self.stated.any(), 1, learnt)

    def forward(self, main_logits: Tensor) -> Tensor:
        """Map the main head's logits to log-probabilities of the auxiliary classes, one row a pixel."""
        return (log_probabilities(main_logits).exp() @ self.matrix() + 1e-6).log()
