"""Any timm model as an encoder that gives feature maps at the strides a network asks for."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from timm.models import FeatureListNet
from torch import Tensor, nn

from uavseg.errors import UserError, short_error
from uavseg.networks.encoders.timm_models import check_name, create_features, create_meta_model, shape_options
from uavseg.networks.layers import resize_to
from uavseg.networks.network import Backbone
from uavseg.networks.settings import NetworkSettings

# The smallest height that a network must take, and not square.
PROBE_SIZE = (64, 96)


def _choose_taps(reductions: list[int], strides: Sequence[int]) -> list[int]:
    """The deepest map at the nearest stride, or evenly spaced blocks where all have one stride."""
    count = len(reductions)
    if len(set(reductions)) == 1:
        steps = max(len(strides), 4)
        shallow = [max((level + 1) * count // steps - 1, 0) for level in range(len(strides) - 1)]
    else:
        shallow = [
            min(reversed(range(count)), key=lambda tap: abs(math.log2(reductions[tap] / stride)))
            for stride in strides[:-1]
        ]
    return [*shallow, count - 1]


class TimmEncoder(Backbone):
    """One NCHW feature map for each of `strides`; the last is the backbone's deepest.

    With `dilate`, the backbone stops downsampling at the last stride if it can. A map that the backbone does
    not have at the wanted stride is resized from the nearest. `plain_strides` take the place of `strides` if
    all its maps have one size, as a ViT's do.
    """

    def __init__(
        self,
        settings: NetworkSettings,
        strides: Sequence[int],
        *,
        dilate: bool = False,
        plain_strides: Sequence[int] = (),
        **options: Any,
    ) -> None:
        super().__init__()
        self.name, self.strides = settings.backbone, strides
        check_name(self.name)
        try:
            options |= shape_options(self.name, strides[-1] if dilate else None)
            self.levels = create_meta_model(self.name, features_only=True, **options).feature_info.info
            reductions = [level["reduction"] for level in self.levels]
            if plain_strides and len(set(reductions)) == 1:
                self.strides = plain_strides
            taps = _choose_taps(reductions, self.strides)
            options["out_indices"] = kept = tuple(sorted(set(taps)))
            self.outputs = [kept.index(tap) for tap in taps]
            self.model: Any = create_meta_model(self.name, features_only=True, **options)
            unused = self._probe([self.levels[tap]["num_chs"] for tap in taps])
        except Exception as error:
            raise UserError(
                f"The backbone '{self.name}' gives no feature maps at free image sizes "
                f"({short_error(error)}). "
                "Choose another, such as resnet50, convnext_tiny or vit_small_patch14_dinov2."
            ) from error
        self.model = create_features(settings, **options)
        self.mean, self.std = self.model.pretrained_cfg["mean"], self.model.pretrained_cfg["std"]
        # timm drops the layers after the last tap, but not side branches such as a distillation token's.
        for name in unused:
            self.model.get_parameter(name).requires_grad_(False)

    def _probe(self, channels: list[int]) -> list[str]:
        """Learn the layout and sizes of the maps from a dry run, and name the parameters that feed none."""
        self.channels, self.patch = channels, self.levels[-1]["reduction"]
        self.patch_stride = 2 ** round(math.log2(self.patch))
        self.channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        with torch.device("meta"), torch.enable_grad():
            maps = self._native_maps(torch.empty(1, 3, *PROBE_SIZE))
            torch.stack([features.sum() for features in maps]).sum().backward()
        if [features.shape[1] for features in maps] != channels:
            raise ValueError("its maps are not as wide as it declares")
        self.resized = [
            tuple(side * stride for side in features.shape[2:]) != PROBE_SIZE
            for features, stride in zip(maps, self.strides, strict=True)
        ]
        return [name for name, parameter in self.model.named_parameters() if parameter.grad is None]

    def _native_maps(self, images: Tensor) -> list[Tensor]:
        if self.patch != self.patch_stride:
            # Patches of 14 px then cover the image exactly, one for every 16 px.
            images = resize_to(images, [side // self.patch_stride * self.patch for side in images.shape[2:]])
        maps = self.model(images)
        return [maps[i].permute(0, 3, 1, 2) if self.channels_last else maps[i] for i in self.outputs]

    def forward(self, images: Tensor) -> list[Tensor]:
        return [
            resize_to(features, [side // stride for side in images.shape[2:]]) if resized else features
            for features, stride, resized in zip(
                self._native_maps(images), self.strides, self.resized, strict=True
            )
        ]

    def split(self) -> list[nn.Module]:
        """The backbone as a chain of stages, one for each stride."""
        if not isinstance(self.model, FeatureListNet) or any(self.resized) or self.channels_last:
            raise UserError(
                f"The backbone '{self.name}' cannot be split into stages at strides {self.strides}. "
                "Choose a ResNet, such as resnet18."
            )
        stages: list[list[nn.Module]] = [[]]
        for name, layer in self.model.items():
            stages[-1].append(layer)
            if name in self.model.return_layers:
                stages.append([])
        return [nn.Sequential(*layers) for layers in stages[:-1]]

    def stage_at(self, stride: int) -> tuple[nn.Module, int]:
        """The inner module that ends the stage at `stride`, and its channels."""
        layers = {name.replace(".", "_"): layer for name, layer in self.model.named_modules()}
        for level in reversed(self.levels):
            name = level["module"].replace(".", "_")
            if level["reduction"] != stride or name not in layers or self.channels_last:
                continue
            if "_stack_" not in name:
                return layers[name], level["num_chs"]
            # Xception's taps lie inside the block that follows.
            block = layers[f"blocks_{int(name.split('_')[1]) - 1}"]
            return block, block.out_channels
        raise UserError(
            f"The backbone '{self.name}' has no stride-{stride} stage that attention can follow. "
            "Use --set attention_place=aspp, or a backbone such as xception65 or resnet50."
        )
