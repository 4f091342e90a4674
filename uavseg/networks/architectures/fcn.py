"""The fully convolutional network: a backbone dilated to stride 8, one convolution and a classifier."""

from collections.abc import Sequence

from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.layers import ConcatHead
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings

STRIDE = 8


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build FCN, with one head for each class count."""
    encoder = TimmEncoder(settings, (STRIDE,), dilate=True)
    (channels,) = encoder.channels
    heads = [ConcatHead(channels, channels // 4, classes, kernel=3) for classes in class_counts]
    return Network(encoder, heads, STRIDE)
