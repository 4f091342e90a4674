"""A light, residual feature pyramid (FPN) decoder on any timm backbone."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.layers import conv_bn_relu, resize
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings

STRIDES = (4, 8, 16, 32)
PATCH_STRIDES = (16, 16, 16, 16)
DETAIL_CHANNELS = (32, 64)

Mixers = Callable[[NetworkSettings], list[nn.Module]]
"""Builds the layers that follow the sum at each of STRIDES."""


class Detail(nn.Module):
    """The maps at strides 4 and 8 that a plain transformer lacks."""

    def __init__(self) -> None:
        super().__init__()
        fine, coarse = DETAIL_CHANNELS
        self.fine = nn.Sequential(conv_bn_relu(3, fine, stride=2), conv_bn_relu(fine, fine, stride=2))
        self.coarse = conv_bn_relu(fine, coarse, stride=2)

    def forward(self, images: Tensor) -> list[Tensor]:
        fine = self.fine(images)
        return [fine, self.coarse(fine)]


def projection(inputs: int, outputs: int, starting_gain: float = 1) -> nn.Sequential:
    """Build a 1x1 convolution with BatchNorm and no activation."""
    norm = nn.BatchNorm2d(outputs)
    nn.init.constant_(norm.weight, starting_gain)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), norm)


class Residual(nn.Sequential):
    """Layers whose output is added to their input."""

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class Pyramid(nn.Module):
    """The encoder and a top-down path, in which each level adds its detail to the coarser ones.

    The mixing is residual, so the classifier reads the pretrained features from the first step.
    """

    def __init__(self, settings: NetworkSettings, mixers: Mixers) -> None:
        super().__init__()
        self.backbone = TimmEncoder(settings, STRIDES, plain_strides=PATCH_STRIDES)
        self.mean, self.std = self.backbone.mean, self.backbone.std
        channels, width, self.detail = self.backbone.channels, settings.width, None
        if self.backbone.strides == PATCH_STRIDES:
            channels, self.detail = [*DETAIL_CHANNELS, sum(channels)], Detail()
            # A few of a transformer's channels are far larger than the rest.
            self.equalise = nn.BatchNorm2d(channels[-1])
        self.laterals = nn.ModuleList(projection(each, width) for each in channels)
        self.mixers = nn.ModuleList(mixers(settings)[: len(channels)])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        if self.detail:
            maps = [*self.detail(images), self.equalise(torch.cat(maps, 1))]
        above: list[Tensor] = []
        for level in reversed(range(len(maps))):
            features = self.laterals[level](maps[level])
            merged = features + resize(above[0], features) if above else features
            above = [self.mixers[level](merged)]
        return above


class Classifier(nn.Conv2d):
    """A 1x1 convolution that takes a list of one feature map, as a head must."""

    def forward(self, features: list[Tensor]) -> Tensor:  # type: ignore[override]
        return super().forward(features[0])


def build_pyramid(settings: NetworkSettings, class_counts: Sequence[int], mixers: Mixers) -> Network:
    """Build a network on the top-down path. Paired datasets share all but the classifier."""
    trunk = Pyramid(settings, mixers)
    return Network(trunk, [Classifier(settings.width, classes, 1) for classes in class_counts], STRIDES[0])


def _mixers(settings: NetworkSettings) -> list[nn.Module]:
    width = settings.width
    # The finest level has three quarters of all pixels.
    inner = width // 4, width // 2, width, width
    return [Residual(conv_bn_relu(width, each), projection(each, width)) for each in inner]


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build the pyramid with one residual convolution at each level."""
    return build_pyramid(settings, class_counts, _mixers)
