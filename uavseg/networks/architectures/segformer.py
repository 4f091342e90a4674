"""SegFormer: a Mix Transformer and a decoder of 1x1 convolutions."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.networks.encoders.mit import MixTransformer
from uavseg.networks.layers import resize
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings


class Decoder(nn.Module):
    """Projects each stage to one width, resizes them to stride 4 and fuses them.

    A 1x1 convolution commutes with resizing, so each stage takes its share of the fusing convolution at its
    own size. The sum equals the convolution of the concatenation, which is never formed.
    """

    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in channels)
        self.fuse = nn.Conv2d(len(channels) * width, width, 1, bias=False)
        self.classify = nn.Sequential(
            nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.Dropout2d(0.1), nn.Conv2d(width, classes, 1)
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        shares = self.fuse.weight.split(self.fuse.out_channels, 1)
        fused, *coarser = (
            F.conv2d(project(stage), share)
            for project, stage, share in zip(self.projections, features, shares, strict=True)
        )
        for stage in coarser:
            fused = fused + resize(stage, fused)
        return self.classify(fused)


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build SegFormer, with one head for each class count."""
    encoder = MixTransformer(settings)
    channels, _, width = encoder.variant
    return Network(encoder, [Decoder(channels, width, classes) for classes in class_counts], stride=4)
