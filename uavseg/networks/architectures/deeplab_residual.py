"""The enhanced DeepLab V3+ with every part on a residual path, so that none delays a pretrained encoder.

ASPP and CA-PA work at stride 16, and the feature fusion module (FFM) joins the detail of strides 8 and 4.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavseg.networks.architectures.attention import dual_attention
from uavseg.networks.architectures.pyramid import Residual, build_pyramid, projection
from uavseg.networks.layers import conv_bn_relu
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings

# A third of the published rates, whose widest would reach past a crop of 256 pixels.
RATES = (2, 4, 6)
# Each residual block starts near the identity.
STARTING_GAIN = 0.1


class Aspp(nn.Module):
    """Atrous spatial pyramid pooling, added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width // 2
        atrous = [conv_bn_relu(width, inner, dilation=rate) for rate in RATES]
        self.branches = nn.ModuleList([conv_bn_relu(width, inner, 1), *atrous])
        self.pooled = nn.Conv2d(width, inner, 1)
        self.project = projection(5 * inner, width, STARTING_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        views = [branch(features) for branch in self.branches]
        whole_image = self.pooled(features.mean((2, 3), keepdim=True)).relu().expand_as(views[0])
        return features + self.project(torch.cat([*views, whole_image], 1))


class ChannelGate(nn.Conv2d):
    """The FFM's weighting of channels by their means."""

    def forward(self, features: Tensor) -> Tensor:
        return features * super().forward(features.mean((2, 3), keepdim=True)).sigmoid()


def _mixers(settings: NetworkSettings) -> list[nn.Module]:
    def refine(inner: int) -> Residual:
        gate = [ChannelGate(inner, inner, 1)] if settings.fusion else []
        return Residual(conv_bn_relu(width, inner), *gate, projection(inner, width, STARTING_GAIN))

    width = settings.width
    attention = [dual_attention(width, settings.attention_softmax)] if settings.attention else []
    middle = refine(width // 2) if settings.fusion else nn.Identity()
    return [refine(width // 4), middle, nn.Sequential(Aspp(width), *attention), nn.Identity()]


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build the network. Paired datasets share all but the classifier."""
    return build_pyramid(settings, class_counts, _mixers)
