"""Settings that decide a network's shape and starting weights. Importing them does not load torch."""

from typing import Literal

from pydantic import Field

from uavseg.storage.documents import Record

PLAIN_BACKBONE = "plain"
HUB = "hub"


class NetworkSettings(Record):
    """A network's architecture, encoder and starting weights."""

    network: str = Field("deeplab", description="The architecture, which the preset chooses.")
    backbone: str = Field(
        "xception65",
        description="The encoder. It is the name of a timm model, or one of the network's own, such as "
        "`mit-b0` for SegFormer.",
    )
    pretrained: bool = Field(True, description="Start from pretrained encoder weights.")
    weights: str = Field(
        HUB,
        description="The path or s3:// URI of a pretrained weights file. `hub` downloads it from "
        "huggingface.co.",
    )
    attention: bool = Field(False, description="Add channel and position attention (CA-PA) to DeepLab.")
    attention_place: Literal["aspp", "backbone", "low-level"] = Field(
        "aspp",
        description="Whether DeepLab's attention follows the pyramid pooling (`aspp`), the stride-8 stage "
        "(`backbone`) or the stride-4 features (`low-level`).",
    )
    attention_softmax: bool = Field(
        False, description="Use a softmax in DeepLab's position attention, in place of the paper's sigmoid."
    )
    fusion: bool = Field(
        False,
        description="Join DeepLab's low-level and high-level features with the feature fusion module (FFM).",
    )
    separable: bool = Field(
        False, description="Use depthwise separable convolutions in DeepLab's pyramid pooling and decoder."
    )
    width: int = Field(
        32,
        ge=4,
        le=256,
        description="The number of channels in the decoder of `deeplab-residual` or `pyramid`, or in the "
        "first level of `csn-1` and `csn-2`.",
    )
    prune: float = Field(
        0, ge=0, le=0.9, description="Cut this fraction of the channels inside the backbone's blocks."
    )
