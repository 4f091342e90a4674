"""The shape that every network has: one shared trunk, and one head per dataset."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.networks.layers import resize
from uavseg.networks.sizes import SIZE_MULTIPLE

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Marks the part of a network, in its trunk or a head, that pretrained weights would fill."""


class Network(nn.Module):
    """Takes uint8 images as batch x height x width x 3, so that normalisation is part of the model.

    The trunk maps normalised images, whose sides are multiples of 32, to a list of feature maps. A head maps
    that list to logits at 1/`stride` of the image's size.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, trunk: nn.Module, heads: Iterable[nn.Module], stride: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.heads = nn.ModuleList(heads)
        self.stride = stride
        # A pretrained encoder expects the normalisation that it was trained with.
        for name, default in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, 255 * torch.tensor(getattr(trunk, name, default)).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return full-size logits from each head, for its equal share of the batch.

        The shares cross the trunk together, so its BatchNorm learns the statistics that it uses later.
        """
        height, width = images.shape[1:3]
        inputs = self._normalise(images)
        if height % SIZE_MULTIPLE or width % SIZE_MULTIPLE:
            inputs = F.pad(inputs, (0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE), mode="replicate")
        shares = zip(*(feature.chunk(len(self.heads)) for feature in self.trunk(inputs)), strict=True)
        return [
            resize(head(list(features)), inputs)[..., :height, :width]
            for head, features in zip(self.heads, shares, strict=True)
        ]

    def coarse_logits(self, images: Tensor, head: int = 0) -> Tensor:
        """Return one head's logits at 1/`stride` size, for images whose sides are multiples of 32."""
        return self.heads[head](self.trunk(self._normalise(images)))

    coarse_scores = coarse_logits

    def encoder_parameters(self) -> list[nn.Parameter]:
        """Return the backbone's parameters, wherever they sit, without attention that is added inside it."""
        parts = nn.ModuleList(module for module in self.modules() if isinstance(module, Backbone))
        return list(parts.parameters())

    def classifier(self, head: int) -> nn.Conv2d:
        """Return the head's last convolution, which has one filter a class."""
        return [layer for layer in self.heads[head].modules() if isinstance(layer, nn.Conv2d)][-1]

    def only_head(self, index: int) -> "Network":
        """Return a single-head network that shares this one's modules."""
        single = Network(self.trunk, [self.heads[index]], self.stride)
        single.mean, single.std, single.training = self.mean, self.std, self.training
        return single

    def _normalise(self, images: Tensor) -> Tensor:
        # Permuting NHWC gives the channels-last layout without a copy.
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
