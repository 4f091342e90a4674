"""U-Net on a timm backbone, with bilinear upsampling and no BatchNorm in the decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.layers import resize
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings

WIDTHS = (512, 256, 128, 64)


def _two_convs(inputs: int, outputs: int) -> nn.Sequential:
    layers = nn.Sequential()
    for channels in (inputs, outputs):
        conv = nn.Conv2d(channels, outputs, 3, padding=1)
        # Without BatchNorm, torch's default would shrink the signal at each of the ten convolutions.
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        layers.extend([conv, nn.ReLU(inplace=True)])
    return layers


class Decoder(nn.Module):
    """Four steps of upsampling with skip connections, and a classifier at full size."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        below = (channels[-1], *WIDTHS[:-1])
        self.blocks = nn.ModuleList(
            _two_convs(inputs + skip, outputs)
            for inputs, skip, outputs in zip(below, channels[-2::-1], WIDTHS, strict=True)
        )
        self.classify = nn.Sequential(
            nn.Upsample(scale_factor=2, mode="bilinear"),
            _two_convs(WIDTHS[-1], WIDTHS[-1]),
            nn.Conv2d(WIDTHS[-1], classes, 1),
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        latest = features[-1]
        for block, skip in zip(self.blocks, features[-2::-1], strict=True):
            latest = block(torch.cat([skip, resize(latest, skip)], 1))
        return self.classify(latest)


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build U-Net, with one head for each class count."""
    encoder = TimmEncoder(settings, (2, 4, 8, 16, 32))
    return Network(encoder, [Decoder(encoder.channels, classes) for classes in class_counts], stride=1)
