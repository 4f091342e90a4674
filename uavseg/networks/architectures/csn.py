"""The Combined Segmentation Network: a U-Net whose encoder several datasets share.

Case 1 shares the first two encoder blocks, Case 2 all five. Each dataset has a decoder of its own.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn

from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.layers import conv_bn_relu
from uavseg.networks.network import Backbone, Network
from uavseg.networks.settings import PLAIN_BACKBONE, NetworkSettings

LEVELS = 5
TIMM_STRIDES = (2, 4, 8, 16, 32)


def _double_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_bn_relu(inputs, outputs), conv_bn_relu(outputs, outputs))


class Stages(nn.ModuleList, Backbone):
    """Encoder blocks that each append their output to the feature maps so far."""

    def forward(self, given: Tensor | list[Tensor]) -> list[Tensor]:
        features, latest = ([], given) if isinstance(given, Tensor) else (list(given), given[-1])
        for block in self:
            latest = block(latest)
            features.append(latest)
        return features


class Decoder(nn.Module):
    """U-Net's decoder, with transposed convolutions."""

    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.upsamplers, self.blocks = nn.ModuleList(), nn.ModuleList()
        below = channels[-1]
        for level in reversed(range(len(channels) - 1)):
            outputs = width << level
            self.upsamplers.append(nn.ConvTranspose2d(below, outputs, 2, stride=2))
            self.blocks.append(_double_conv(outputs + channels[level], outputs))
            below = outputs
        self.classify = nn.Conv2d(below, classes, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        latest = features[-1]
        for upsample, block, skip in zip(self.upsamplers, self.blocks, features[-2::-1], strict=True):
            latest = block(torch.cat([upsample(latest), skip], 1))
        return self.classify(latest)


def _plain_blocks(channels: Sequence[int]) -> list[nn.Module]:
    pooled = [nn.Sequential(nn.MaxPool2d(2), _double_conv(*pair)) for pair in pairwise(channels)]
    return [_double_conv(3, channels[0]), *pooled]


def _build(settings: NetworkSettings, class_counts: Sequence[int], shared_blocks: int) -> Network:
    trunk: nn.Module
    if settings.backbone == PLAIN_BACKBONE:
        channels, stride = [settings.width << level for level in range(LEVELS)], 1
        blocks = _plain_blocks(channels)
        trunk = Stages(blocks[:shared_blocks])
    else:
        trunk = encoder = TimmEncoder(settings, TIMM_STRIDES)
        channels, stride, blocks = encoder.channels, TIMM_STRIDES[0], []
        if shared_blocks < LEVELS:
            blocks = encoder.split()
            trunk = Stages(blocks[:shared_blocks])
            trunk.mean, trunk.std = encoder.mean, encoder.std
    heads = [
        nn.Sequential(Stages(deepcopy(blocks[shared_blocks:])), Decoder(channels, settings.width, classes))
        for classes in class_counts
    ]
    return Network(trunk, heads, stride)


def build_case_1(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build the network whose datasets share the first two encoder blocks."""
    return _build(settings, class_counts, shared_blocks=2)


def build_case_2(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build the network whose datasets share the whole encoder."""
    return _build(settings, class_counts, shared_blocks=LEVELS)
