"""SegMAN's encoder: four stages of blocks that mix tokens locally and then globally."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import DropPath, LayerNorm2d, trunc_normal_
from torch import Tensor, nn

from uavseg.networks.encoders.segman.neighbourhood import neighbourhood_attention, rotate
from uavseg.networks.encoders.segman.scan import Scan
from uavseg.networks.layers import drop_path_rates, with_activation_checkpointing
from uavseg.networks.network import Backbone

DROP_PATH = 0.1
GLOBAL_BIAS_SIDE = 49


class Variant(NamedTuple):
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    heads: tuple[int, ...]
    windows: tuple[int, ...]
    ffn_ratios: tuple[float, ...]
    layer_scale: bool
    decoder_width: int
    projection_width: int


def _depthwise(channels: int, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)


def _conv_bn(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


def _bias_table(heads: int, side: int) -> nn.Parameter:
    return nn.Parameter(trunc_normal_(torch.empty(heads, side, side), std=0.02))


class LayerScale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), 1e-6))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, features: Tensor) -> Tensor:
        return features * self.weight[:, None, None] + self.bias[:, None, None]


class Mixer(nn.Module):
    """LASS: neighbourhood attention, then the scan or, in the last stage, global attention."""

    def __init__(self, channels: int, heads: int, window: int, last_stage: bool) -> None:
        super().__init__()
        self.head_shape, self.window, self.last_stage = (heads, channels // heads), window, last_stage
        self.qkv = nn.Conv2d(channels, 3 * channels, 1)
        self.position = _depthwise(channels, 5)
        self.local_bias = _bias_table(heads, 2 * window - 1)
        if last_stage:
            self.global_bias = _bias_table(heads, GLOBAL_BIAS_SIDE)
        else:
            self.scan = nn.Sequential(
                _depthwise(channels),
                nn.BatchNorm2d(channels),
                nn.SiLU(),
                Scan(channels),
                LayerNorm2d(channels),
            )
        self.project = nn.Conv2d(channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        parts = self.qkv(features).split(self.project.in_channels, 1)
        queries, keys, values = (
            part.reshape(batch, *self.head_shape, height, width).permute(0, 1, 3, 4, 2) for part in parts
        )
        queries, keys = rotate(queries), rotate(keys)
        attended = with_activation_checkpointing(
            neighbourhood_attention, queries, keys, values, self.local_bias, self.window
        )
        if self.last_stage:
            attended = self._attend_globally(queries, keys, attended)
        mixed = attended.permute(0, 2, 3, 1, 4).reshape(batch, height, width, channels).permute(0, 3, 1, 2)
        if not self.last_stage:
            mixed = mixed + self.scan(mixed)
        return self.project(mixed + self.position(parts[2]))

    def _attend_globally(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        shape = values.shape
        queries, keys, values = (part.flatten(2, 3) for part in (queries, keys, values))
        # Bicubic resizing is separable, so two matrix products resize the tables of all heads.
        identity = torch.eye(GLOBAL_BIAS_SIDE, device=queries.device)[None, None]
        stretch = F.interpolate(identity, (queries.shape[2], GLOBAL_BIAS_SIDE), mode="bicubic")
        bias = stretch @ self.global_bias @ stretch.transpose(2, 3)
        return F.scaled_dot_product_attention(queries, keys, values, bias).reshape(shape)


class Block(nn.Module):
    def __init__(
        self,
        channels: int,
        mixer: nn.Module,
        ffn_ratio: float,
        layer_scale: bool = False,
        drop_path: float = 0,
    ) -> None:
        super().__init__()
        hidden = int(channels * ffn_ratio)
        scale = LayerScale if layer_scale else nn.Identity
        self.before_mixer, self.before_ffn = _depthwise(channels), _depthwise(channels)
        self.mixer = nn.Sequential(LayerNorm2d(channels), mixer, scale(channels), DropPath(drop_path))
        self.expand = nn.Sequential(LayerNorm2d(channels), nn.Conv2d(channels, hidden, 1), nn.GELU())
        self.within_ffn = _depthwise(hidden)
        self.contract = nn.Sequential(nn.Conv2d(hidden, channels, 1), scale(channels), DropPath(drop_path))

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.before_mixer(features)
        features = features + self.mixer(features)
        features = features + self.before_ffn(features)
        hidden = self.expand(features)
        return features + self.contract(hidden + self.within_ffn(hidden))


class Encoder(Backbone):
    """Feature maps at strides 8, 16 and 32."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        widths, half = variant.widths, variant.widths[0] // 2
        stem = nn.Sequential(
            *(_conv_bn(3, half, 2), nn.GELU(), _conv_bn(half, half, 1), nn.GELU()),
            *(_conv_bn(half, widths[0], 2), nn.GELU(), _conv_bn(widths[0], widths[0], 1)),
        )
        drop_paths = drop_path_rates(DROP_PATH, variant.depths)
        self.stages = nn.ModuleList()
        for level, width in enumerate(widths):
            stage = nn.Sequential(_conv_bn(widths[level - 1], width, 2) if level else stem)
            for drop_path in drop_paths[level]:
                mixer = Mixer(width, variant.heads[level], variant.windows[level], level == len(widths) - 1)
                stage.append(Block(width, mixer, variant.ffn_ratios[level], variant.layer_scale, drop_path))
            self.stages.append(stage)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[2:]
