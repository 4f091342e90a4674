"""A light top-down decoder on any timm backbone: the network of the presets `accurate` and `fast`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavseg.networks.backbones import TimmEncoder
from uavseg.networks.blocks import conv_bn_relu, resize
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings

STRIDES = (4, 8, 16, 32)
PATCH_STRIDES = (16, 16, 16, 16)
DETAIL_CHANNELS = (32, 64)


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


class Pyramid(nn.Module):
    """Each level adds its detail to the coarser levels' meaning. The finest is half as wide."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.backbone = TimmEncoder(settings, STRIDES, plain_strides=PATCH_STRIDES)
        self.mean, self.std = self.backbone.mean, self.backbone.std
        channels, self.detail = self.backbone.channels, None
        if self.backbone.strides == PATCH_STRIDES:
            channels, self.detail = [*DETAIL_CHANNELS, sum(channels)], Detail()
            # A few of a transformer's channels are far larger than the rest.
            self.equalise = nn.BatchNorm2d(channels[-1])
        widths = [settings.width // 2] + [settings.width] * (len(channels) - 1)
        self.channels = widths[0]
        self.laterals = nn.ModuleList(conv_bn_relu(*pair, 1) for pair in zip(channels, widths, strict=True))
        self.mixers = nn.ModuleList(conv_bn_relu(width, width) for width in widths)
        self.narrow = conv_bn_relu(widths[1], widths[0], 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        if self.detail:
            maps = [*self.detail(images), self.equalise(torch.cat(maps, 1))]
        merged = self.mixers[-1](self.laterals[-1](maps[-1]))
        for level in reversed(range(len(maps) - 1)):
            above = resize(merged if level else self.narrow(merged), maps[level])
            merged = self.mixers[level](self.laterals[level](maps[level]) + above)
        return [merged]


class Classifier(nn.Conv2d):
    def forward(self, features: list[Tensor]) -> Tensor:  # type: ignore[override]
        return super().forward(features[0])


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Paired datasets share all but the classifier."""
    trunk = Pyramid(settings)
    return Network(trunk, [Classifier(trunk.channels, classes, 1) for classes in class_counts], STRIDES[0])
