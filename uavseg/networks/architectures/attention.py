"""CA-PA, the enhanced DeepLab's channel attention followed by position attention."""

import torch
from torch import Tensor, nn

from uavseg.networks.layers import grid_pool

PYRAMID_BINS = (1, 3, 6, 8)
TOKENS = sum(bins**2 for bins in PYRAMID_BINS)


class ChannelAttention(nn.Module):
    """sigmoid(conv1d(average pool) + conv1d(max pool)) * F + F, with one shared convolution."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 3, padding=1, bias=False)
        # All channels start with one gate, which leaves pretrained features in proportion.
        nn.init.zeros_(self.conv.weight)

    def forward(self, features: Tensor) -> Tensor:
        # The convolution is linear, so it can take the sum of the two poolings.
        pooled = features.mean((2, 3)) + features.amax((2, 3))
        gate = self.conv(pooled[:, None]).sigmoid()
        return features * (1 + gate.transpose(1, 2)[..., None])


class PositionAttention(nn.Module):
    """Every position attends to 110 pyramid-pooled keys and values.

    The paper's product is unnormalised and overflows half precision, so it is averaged over the tokens and
    scaled by the root of the key width. The values start at zero, which makes the block an identity at first.
    """

    def __init__(self, channels: int, softmax: bool) -> None:
        super().__init__()
        self.softmax = softmax
        self.key_width = max(channels // 8, 1)
        self.query = nn.Conv2d(channels, self.key_width, 1)
        self.key = nn.Conv2d(channels, self.key_width, 1)
        self.value = nn.Conv2d(channels, channels, 1)
        for parameter in self.value.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        # Averaging commutes with a 1x1 convolution, so keys and values are projected after pooling.
        tokens = torch.cat([grid_pool(features, bins).flatten(2) for bins in PYRAMID_BINS], 2)[..., None]
        keys = self.key(tokens).flatten(2) * self.key_width**-0.5
        values = self.value(tokens).flatten(2).transpose(1, 2)
        queries = self.query(features).flatten(2).transpose(1, 2)
        if self.softmax:
            context = (queries @ keys).softmax(2) @ values
        else:
            # Without a softmax the product is associative, and the affinity matrix is never formed.
            context = queries.sigmoid() @ ((keys / TOKENS) @ values)
        return features + context.transpose(1, 2).reshape(features.shape)


def dual_attention(channels: int, softmax: bool) -> nn.Sequential:
    """Build CA-PA."""
    return nn.Sequential(ChannelAttention(), PositionAttention(channels, softmax))
