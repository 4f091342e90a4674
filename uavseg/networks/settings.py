"""Settings that decide a network's shape and starting weights. Importing them does not load torch."""

from typing import Literal

from pydantic import Field

from uavseg.storage.documents import Record

PLAIN_BACKBONE = "plain"
HUB = "hub"


class NetworkSettings(Record):
    """A network's architecture, encoder and starting weights."""

    network: str = Field("deeplab", description="The architecture; a preset sets it.")
    backbone: str = Field(
        "xception65",
        description="The encoder: a timm model, `plain` (CSN), `mit-b0` to `mit-b5` (SegFormer) or "
        "`segman-t`, `-s`, `-b` (SegMAN).",
    )
    pretrained: bool = Field(True, description="Start from pretrained encoder weights.")
    weights: str = Field(
        HUB, description="Where those come from: `hub`, or the path or s3:// address of a weights file."
    )
    attention: bool = Field(False, description="DeepLab: add CA-PA, the channel and position attention.")
    attention_place: Literal["aspp", "backbone", "low-level"] = Field(
        "aspp", description="DeepLab: CA-PA follows ASPP, the backbone's stride-8 stage, or its stride-4 tap."
    )
    attention_softmax: bool = Field(
        False, description="DeepLab: normalise position attention by softmax, not the paper's sigmoid query."
    )
    fusion: bool = Field(False, description="DeepLab: join low- and high-level features with the FFM.")
    separable: bool = Field(
        False, description="DeepLab: depthwise separable 3x3 convolutions in ASPP and the decoder."
    )
    width: int = Field(
        32,
        ge=4,
        le=256,
        description="CSN: channels at full resolution, doubled per level. Pyramid: the decoder's channels.",
    )
    prune: float = Field(
        0, ge=0, le=0.9, description="Cut this fraction of the channels inside the backbone's blocks."
    )
