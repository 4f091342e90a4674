"""PSPNet: pyramid pooling on a backbone dilated to stride 16."""

from collections.abc import Sequence

from torch import Tensor, nn

from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.layers import ConcatHead, conv_bn_relu, grid_pool
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings

STRIDE = 16
BINS = (1, 2, 3, 6)


class Encoder(nn.Module):
    """The deepest features, and their averages over four grids."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.backbone = TimmEncoder(settings, (STRIDE,), dilate=True)
        self.mean, self.std = self.backbone.mean, self.backbone.std
        (deep,) = self.backbone.channels
        self.width = deep // len(BINS)
        self.channels = deep + len(BINS) * self.width
        self.pyramid = nn.ModuleList(conv_bn_relu(deep, self.width, 1) for _ in BINS)

    def forward(self, images: Tensor) -> list[Tensor]:
        (deep,) = self.backbone(images)
        return [deep, *(level(grid_pool(deep, bins)) for level, bins in zip(self.pyramid, BINS, strict=True))]


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build PSPNet, with one head for each class count."""
    encoder = Encoder(settings)
    heads = [ConcatHead(encoder.channels, encoder.width, classes, kernel=3) for classes in class_counts]
    return Network(encoder, heads, STRIDE)
