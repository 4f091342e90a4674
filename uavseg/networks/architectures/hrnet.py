"""HRNetV2: four parallel resolutions, joined at stride 4."""

from collections.abc import Sequence

import timm

from uavseg.errors import unknown_name_error
from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.layers import ConcatHead
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build HRNetV2, with one head for each class count."""
    if not settings.backbone.startswith("hrnet_"):
        raise unknown_name_error("HRNet backbone", settings.backbone, timm.list_models("hrnet_*"))
    # By default timm passes the branches through the first layers of its classifier.
    encoder = TimmEncoder(settings, (4, 8, 16, 32), feature_location="")
    width = sum(encoder.channels)
    heads = [ConcatHead(width, width, classes, bias=True, dropout=0) for classes in class_counts]
    return Network(encoder, heads, stride=4)
