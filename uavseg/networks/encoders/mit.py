"""The Mix Transformer, SegFormer's encoder. It loads the weights that NVIDIA publishes on the hub."""

import re
from typing import NamedTuple

import torch.nn.functional as F
from timm.layers import DropPath, trunc_normal_
from timm.models import load_state_dict_from_hf
from torch import Tensor, nn

from uavseg.errors import choose
from uavseg.networks.encoders.weights import loading_weights, read_weights_file
from uavseg.networks.layers import drop_path_rates
from uavseg.networks.network import Backbone
from uavseg.networks.settings import HUB, NetworkSettings


class Variant(NamedTuple):
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    decoder_width: int


VARIANTS = {
    "mit-b0": Variant((32, 64, 160, 256), (2, 2, 2, 2), 256),
    "mit-b1": Variant((64, 128, 320, 512), (2, 2, 2, 2), 256),
    "mit-b2": Variant((64, 128, 320, 512), (3, 4, 6, 3), 768),
    "mit-b3": Variant((64, 128, 320, 512), (3, 4, 18, 3), 768),
    "mit-b4": Variant((64, 128, 320, 512), (3, 8, 27, 3), 768),
    "mit-b5": Variant((64, 128, 320, 512), (3, 6, 40, 3), 768),
}
HEADS = (1, 2, 5, 8)
KEY_REDUCTIONS = (8, 4, 2, 1)
DROP_PATH = 0.1

# From the names in the hub's files to ours, applied in order.
RENAMES = {
    r"^(segformer\.)?encoder\.": "",
    r"^patch_embeddings\.(\d)\.proj": r"stages.\1.embed",
    r"^patch_embeddings\.(\d)\.layer_norm": r"stages.\1.embed_norm",
    r"^layer_norm\.(\d)": r"stages.\1.norm",
    r"^block\.(\d)": r"stages.\1.blocks",
    r"layer_norm_1": "attention_norm",
    r"layer_norm_2": "mlp_norm",
    r"self\.sr": "reduce.0",
    r"self\.layer_norm": "reduce.1",
    r"self\.": "",
    r"output\.dense": "project",
    r"mlp\.dense1": "expand",
    r"mlp\.dwconv\.dwconv": "mix",
    r"mlp\.dense2": "contract",
}


class GridConv(nn.Conv2d):
    """A convolution over tokens, which are kept as batch x height x width x channels."""

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Attention(nn.Module):
    """Global attention to keys and values from a coarser grid."""

    def __init__(self, width: int, heads: int, reduction: int) -> None:
        super().__init__()
        self.head_shape = (heads, width // heads)
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.reduce = nn.Sequential()
        if reduction > 1:
            self.reduce.extend([GridConv(width, width, reduction, reduction), nn.LayerNorm(width)])

    def forward(self, tokens: Tensor) -> Tensor:
        coarse = self.reduce(tokens)
        queries, keys, values = (
            part.reshape(tokens.shape[0], -1, *self.head_shape).transpose(1, 2)
            for part in (self.query(tokens), self.key(coarse), self.value(coarse))
        )
        attended = F.scaled_dot_product_attention(queries, keys, values)
        return self.project(attended.transpose(1, 2).reshape(tokens.shape))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, reduction: int, drop_path: float) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads, reduction)
        self.expand = nn.Linear(width, 4 * width)
        self.mix = GridConv(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.contract = nn.Linear(4 * width, width)
        self.drop_path = DropPath(drop_path)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.drop_path(self.attention(self.attention_norm(tokens)))
        return tokens + self.drop_path(self.contract(F.gelu(self.mix(self.expand(self.mlp_norm(tokens))))))


class Stage(nn.Module):
    def __init__(self, level: int, inputs: int, width: int, drop_paths: list[float]) -> None:
        super().__init__()
        kernel, stride = (3, 2) if level else (7, 4)
        self.embed = nn.Conv2d(inputs, width, kernel, stride, kernel // 2)
        self.embed_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.Sequential(
            *(Block(width, HEADS[level], KEY_REDUCTIONS[level], p) for p in drop_paths)
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.embed_norm(self.embed(features).permute(0, 2, 3, 1))
        return self.norm(self.blocks(tokens)).permute(0, 3, 1, 2)


class MixTransformer(Backbone):
    """Feature maps at strides 4, 8, 16 and 32."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.variant = widths, depths, _ = choose("SegFormer backbone", settings.backbone, VARIANTS)
        drop_paths = drop_path_rates(DROP_PATH, depths)
        self.stages = nn.ModuleList(map(Stage, range(len(widths)), (3, *widths), widths, drop_paths))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        if settings.pretrained:
            self._load_published(settings)

    def _load_published(self, settings: NetworkSettings) -> None:
        repository = f"nvidia/{settings.backbone}"
        with loading_weights(settings, repository):
            if settings.weights == HUB:
                published = load_state_dict_from_hf(repository, weights_only=True)
            else:
                published = read_weights_file(settings.weights)
            heads = ("classifier.", "decode_head.")
            self.load_state_dict({_our_name(k): v for k, v in published.items() if not k.startswith(heads)})

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


def _our_name(name: str) -> str:
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name
