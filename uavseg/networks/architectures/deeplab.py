"""DeepLab V3+, and the enhanced form with CA-PA and the feature fusion module (FFM)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.networks.architectures.attention import dual_attention
from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.layers import conv_bn_relu, resize
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings

WIDTH = 256
DETAIL_WIDTH = 48
RATES = (6, 12, 18)


class Separable(nn.Sequential):
    """A depthwise separable 3x3 convolution with BatchNorm and ReLU."""

    def __init__(self, inputs: int, dilation: int) -> None:
        depthwise = nn.Conv2d(
            inputs, inputs, 3, padding=dilation, dilation=dilation, groups=inputs, bias=False
        )
        super().__init__(depthwise, conv_bn_relu(inputs, WIDTH, 1))
        self.dilation = dilation

    def forward(self, features: Tensor) -> Tensor:
        # cuDNN runs a dilated depthwise convolution several times slower than the dense one equal to both.
        return (
            self.as_dense(features) if self.dilation > 1 and features.is_cuda else super().forward(features)
        )

    def as_dense(self, features: Tensor) -> Tensor:
        """Give the same result through one dense convolution."""
        layers: Any = self
        depthwise, (pointwise, norm, activation) = layers
        weight = pointwise.weight * depthwise.weight.transpose(0, 1)
        return activation(norm(F.conv2d(features, weight, padding=self.dilation, dilation=self.dilation)))


def _spatial(inputs: int, separable: bool, dilation: int = 1) -> nn.Sequential:
    return (
        Separable(inputs, dilation)
        if separable
        else conv_bn_relu(inputs, WIDTH, dilation=dilation, bias=True)
    )


class Aspp(nn.Module):
    """Atrous spatial pyramid pooling."""

    def __init__(self, channels: int, separable: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [conv_bn_relu(channels, WIDTH, 1, bias=True)]
            + [_spatial(channels, separable, rate) for rate in RATES]
        )
        self.pooled = conv_bn_relu(channels, WIDTH, 1, bias=True)
        self.project = conv_bn_relu(5 * WIDTH, WIDTH, 1, bias=True)

    def forward(self, features: Tensor) -> Tensor:
        views = [branch(features) for branch in self.branches]
        whole_image = resize(self.pooled(features.mean((2, 3), keepdim=True)), features)
        return self.project(torch.cat([*views, whole_image], 1))


class FeatureFusion(nn.Module):
    """Mixes the concatenated streams, reweights their channels, and refines them with a residual 1x1."""

    def __init__(self, channels: int, separable: bool) -> None:
        super().__init__()
        self.mix = _spatial(channels, separable)
        self.gate = nn.Conv2d(WIDTH, WIDTH, 1)
        self.refine = nn.Conv2d(WIDTH, WIDTH, 1)

    def forward(self, concatenated: Tensor) -> Tensor:
        mixed = self.mix(concatenated)
        weights = self.gate(mixed.mean((2, 3), keepdim=True)).sigmoid()
        return self.refine(mixed * weights) + mixed


class Encoder(nn.Module):
    """The backbone and ASPP, which give detail at stride 4 and context at stride 16."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.backbone = TimmEncoder(settings, (4, 16), dilate=True)
        self.mean, self.std = self.backbone.mean, self.backbone.std
        self.detail_channels, deep_channels = self.backbone.channels
        self.aspp = Aspp(deep_channels, settings.separable)

        def attention(place: str, channels: int) -> nn.Module:
            wanted = settings.attention and settings.attention_place == place
            return dual_attention(channels, settings.attention_softmax) if wanted else nn.Identity()

        self.detail_attention = attention("low-level", self.detail_channels)
        self.context_attention = attention("aspp", WIDTH)
        if settings.attention and settings.attention_place == "backbone":
            stage, channels = self.backbone.stage_at(8)
            self.stage_attention = attention("backbone", channels)
            # A hook leaves timm's modules, and the names of their weights, as they are.
            stage.register_forward_hook(self._attend_to_stage)

    def _attend_to_stage(self, _stage: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        return self.stage_attention(output)

    def forward(self, images: Tensor) -> list[Tensor]:
        detail, deep = self.backbone(images)
        return [self.detail_attention(detail), self.context_attention(self.aspp(deep))]


class Decoder(nn.Module):
    """Joins the context with the detail, and classifies."""

    def __init__(self, detail_channels: int, classes: int, fusion: bool, separable: bool) -> None:
        super().__init__()
        joined = WIDTH + DETAIL_WIDTH
        self.reduce_detail = conv_bn_relu(detail_channels, DETAIL_WIDTH, 1, bias=True)
        self.fusion = FeatureFusion(joined, separable) if fusion else nn.Identity()
        self.classify = nn.Sequential(
            _spatial(WIDTH if fusion else joined, separable),
            nn.Dropout(0.5),
            _spatial(WIDTH, separable),
            nn.Dropout(0.1),
            nn.Conv2d(WIDTH, classes, 1),
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        detail, context = features
        return self.classify(self.fusion(torch.cat([resize(context, detail), self.reduce_detail(detail)], 1)))


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build the network. Paired datasets share the encoder and ASPP."""
    encoder = Encoder(settings)
    decoders = [
        Decoder(encoder.detail_channels, classes, settings.fusion, settings.separable)
        for classes in class_counts
    ]
    return Network(encoder, decoders, stride=4)
