"""Layers that several networks use."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def conv_bn_relu(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    *,
    stride: int = 1,
    padding: int | None = None,
    dilation: int = 1,
    bias: bool = False,
) -> nn.Sequential:
    """Build a convolution that keeps the size at stride 1, followed by BatchNorm and ReLU."""
    padding = dilation * (kernel // 2) if padding is None else padding
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=bias),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _bilinear_weights(length: int, resized: int, like: Tensor) -> Tensor:
    centres = (torch.arange(resized, device=like.device) + 0.5) * (length / resized) - 0.5
    distances = centres.clamp(0, length - 1)[:, None] - torch.arange(length, device=like.device)
    return (1 - distances.abs()).clamp(min=0).to(like.dtype)


def resize_by_products(features: Tensor, size: Sequence[int]) -> Tensor:
    """Resize bilinearly by two matrix products."""
    (batch, channels, height, width), (rows, columns) = features.shape, size
    across, down = _bilinear_weights(width, columns, features), _bilinear_weights(height, rows, features)
    lines = features.permute(0, 2, 3, 1).reshape(batch * height, width, channels)
    wide = torch.bmm(across.expand(batch * height, -1, -1), lines).view(batch, height, columns * channels)
    return (
        torch.bmm(down.expand(batch, -1, -1), wide).view(batch, rows, columns, channels).permute(0, 3, 1, 2)
    )


def resize_to(features: Tensor, size: Sequence[int]) -> Tensor:
    """Resize bilinearly with half-pixel centres, so that the logits of overlapping tiles share one grid."""
    if features.requires_grad and features.is_cuda:
        # The usual gradient queues on atomic additions; that of two matrix products does not.
        return resize_by_products(features, size)
    return F.interpolate(features, size, mode="bilinear", align_corners=False)


def resize(features: Tensor, like: Tensor) -> Tensor:
    """Resize `features` to the height and width of `like`."""
    return resize_to(features, like.shape[-2:])


class ConcatHead(nn.Sequential):
    """Resizes feature maps to the first, concatenates them, and classifies after one convolution."""

    def __init__(
        self,
        channels: int,
        width: int,
        classes: int,
        *,
        kernel: int = 1,
        bias: bool = False,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(
            conv_bn_relu(channels, width, kernel, bias=bias),
            nn.Dropout2d(dropout),
            nn.Conv2d(width, classes, 1),
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        first, *others = features
        return super().forward(torch.cat([first, *(resize(other, first) for other in others)], 1))


def drop_path_rates(deepest: float, depths: Sequence[int]) -> list[list[float]]:
    """Return the drop-path rates of each stage's blocks, which rise evenly with depth."""
    return [
        stage.tolist() for stage in torch.linspace(0, deepest, sum(depths), device="cpu").split(list(depths))
    ]


def with_activation_checkpointing(function: Callable[..., Tensor], *inputs: object) -> Tensor:
    """Call `function`, and again in the backward pass, so that its large intermediates are not kept."""
    if not torch.is_grad_enabled():
        return function(*inputs)
    return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)


def _bin_weights(length: int, bins: int, like: Tensor) -> Tensor:
    position = torch.arange(length, device=like.device)
    index = torch.arange(bins, device=like.device)[:, None]
    inside = (((position + 1) * bins > index * length) & (position * bins < (index + 1) * length)).float()
    return (inside / inside.sum(1, keepdim=True)).to(like.dtype)


def grid_pool(features: Tensor, bins: int) -> Tensor:
    """Adaptive average pooling to bins x bins, as two matrix products: ONNX has no such operator."""
    height, width = features.shape[-2:]
    return _bin_weights(height, bins, features) @ features @ _bin_weights(width, bins, features).T
