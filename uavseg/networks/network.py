"""The shape that every network has: one shared trunk, and one head per dataset."""

from collections.abc import Iterable, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from uavseg.errors import UserError
from uavseg.imaging.bands import COLOURS, colour_channels
from uavseg.networks.layers import resize
from uavseg.networks.sizes import SIZE_MULTIPLE

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Marks the part of a network, in its trunk or a head, that pretrained weights would fill."""

    frozen_norm = False
    """Whether its BatchNorm layers keep their statistics in training."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen_norm:
            for layer in self.modules():
                if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm):
                    layer.eval()
        return self


class ExtraBands(nn.Module):
    """Parametrises a first convolution, whose RGB weights it extends by weights for further bands.

    These start at zero, so the network starts as it would on RGB. As a parameter of their own, they learn at
    the decoder's rate while the pretrained ones keep the encoder's.
    """

    def __init__(self, rgb_weight: Tensor, count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(rgb_weight.new_zeros(len(rgb_weight), count, *rgb_weight.shape[2:]))

    def forward(self, rgb_weight: Tensor) -> Tensor:
        return torch.cat([rgb_weight, self.weight], 1)


class Network(nn.Module):
    """Takes images as batch x height x width x bands, from 0 to 255, so that it normalises them itself.

    The trunk maps normalised images, whose sides are multiples of 32, to a list of feature maps. A head maps
    that list to logits at 1/`stride` of the image's size.
    """

    mean: Tensor
    std: Tensor
    channel_order: Tensor | None

    def __init__(self, trunk: nn.Module, heads: Iterable[nn.Module], stride: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.heads = nn.ModuleList(heads)
        self.stride = stride
        self.band_names: tuple[str, ...] = COLOURS
        self.register_buffer("channel_order", None, persistent=False)
        # A pretrained encoder expects the normalisation that it was trained with.
        for name, default in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, 255 * torch.tensor(getattr(trunk, name, default)).view(1, 3, 1, 1))

    def set_bands(self, names: Sequence[str]) -> None:
        """Make an RGB network take these bands. Where a colour is missing, another band gets its weights."""
        if tuple(names) == self.band_names:
            return
        assert self.band_names == COLOURS
        colours = colour_channels(names)
        extra = [index for index in range(len(names)) if index not in colours]
        self.band_names = tuple(names)
        if colours + extra != list(range(len(names))):
            self.channel_order = torch.tensor(colours + extra, device=self.mean.device)
        if not extra:
            return
        self.mean, self.std = (
            torch.cat([each, each.mean().expand(1, len(extra), 1, 1)], 1) for each in (self.mean, self.std)
        )
        # Inner layers may have three channels too, but only the 1x1 ones of squeeze-and-excitation.
        stems = [
            layer
            for layer in self.trunk.modules()
            if isinstance(layer, nn.Conv2d)
            and layer.weight.shape[1] == layer.in_channels == 3
            and layer.kernel_size != (1, 1)
        ]
        if not stems:
            raise UserError(
                f"The backbone's first layer cannot be widened to take the bands {', '.join(names)}. "
                "Choose another backbone, or train with --set bands=red,green,blue."
            )
        for stem in stems:
            parametrize.register_parametrization(
                stem, "weight", ExtraBands(stem.weight, len(extra)), unsafe=True
            )

    def forward(self, images: Tensor, whole_batch: bool = False) -> list[Tensor]:
        """Return full-size logits from each head, for its equal share of the batch or for the `whole_batch`.

        The shares cross the trunk together, so its BatchNorm learns the statistics that it uses later.
        """
        height, width = images.shape[1:3]
        inputs = self._normalise(images)
        if height % SIZE_MULTIPLE or width % SIZE_MULTIPLE:
            inputs = F.pad(inputs, (0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE), mode="replicate")
        maps, count = self.trunk(inputs), len(self.heads)
        shares = [maps] * count if whole_batch else zip(*(each.chunk(count) for each in maps), strict=True)
        return [
            resize(head(list(features)), inputs)[..., :height, :width]
            for head, features in zip(self.heads, shares, strict=True)
        ]

    def coarse_logits(self, images: Tensor, head: int = 0) -> Tensor:
        """Return one head's logits at 1/`stride` size, for images whose sides are multiples of 32."""
        return self.heads[head](self.trunk(self._normalise(images)))

    def encoder_parameters(self) -> list[nn.Parameter]:
        """Return the backbone's parameters, wherever they sit, without added attention or bands."""
        parts = nn.ModuleList(module for module in self.modules() if isinstance(module, Backbone))
        new = {module.weight for module in parts.modules() if isinstance(module, ExtraBands)}
        return [parameter for parameter in parts.parameters() if parameter not in new]

    def freeze_encoder_norm(self) -> None:
        """Make the backbone's BatchNorm layers keep their statistics. Their gains and biases still learn."""
        for module in self.modules():
            if isinstance(module, Backbone):
                module.frozen_norm = True
        self.train(self.training)

    def classifier(self, head: int) -> nn.Conv2d:
        """Return the head's last convolution, which has one filter a class."""
        return [layer for layer in self.heads[head].modules() if isinstance(layer, nn.Conv2d)][-1]

    def only_head(self, index: int) -> "Network":
        """Return a single-head network that shares this one's modules."""
        single = Network(self.trunk, [self.heads[index]], self.stride)
        single.mean, single.std, single.training = self.mean, self.std, self.training
        single.band_names, single.channel_order = self.band_names, self.channel_order
        return single

    def _normalise(self, images: Tensor) -> Tensor:
        if self.channel_order is not None:
            images = images.index_select(3, self.channel_order)
        # Permuting NHWC gives the channels-last layout without a copy.
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
