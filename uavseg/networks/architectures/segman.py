"""SegMAN's sizes, its MMSCopE decoder, and the whole network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavseg.errors import choose
from uavseg.networks.encoders.segman.encoder import Block, Encoder, Variant
from uavseg.networks.encoders.segman.scan import Scan
from uavseg.networks.encoders.weights import loading_weights, no_weights_error, read_weights_file
from uavseg.networks.layers import ConcatHead, conv_bn_relu, resize
from uavseg.networks.network import Network
from uavseg.networks.settings import HUB, NetworkSettings

# fmt: off
VARIANTS = {
    "segman-t": Variant((32, 64, 144, 192), (2, 2, 4, 2), (1, 2, 4, 8), (11, 9, 9, 7), (4, 4, 3, 3),
                        layer_scale=False, decoder_width=128, projection_width=192),
    "segman-s": Variant((64, 144, 288, 512), (2, 2, 10, 4), (2, 4, 8, 16), (11, 9, 7, 7), (4, 4, 3.4, 3.4),
                        layer_scale=False, decoder_width=144, projection_width=288),
    "segman-b": Variant((96, 160, 364, 560), (4, 4, 18, 4), (4, 8, 13, 20), (11, 9, 7, 7), (4, 4, 3, 3),
                        layer_scale=True, decoder_width=180, projection_width=320),
}
# fmt: on
ENCODER_PREFIX = "trunk.encoder."


class Trunk(nn.Module):
    """The encoder, and the decoder up to its last concatenation."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        width, projected = variant.decoder_width, variant.projection_width
        self.channels = 5 * width + 3 * projected
        self.encoder = Encoder(variant)
        self.projections = nn.ModuleList(nn.Conv2d(inputs, projected, 1) for inputs in variant.widths[1:])
        self.fuse = conv_bn_relu(3 * projected, width, 1)
        # Three views of the stride-8 map, each brought to stride 32.
        self.views = nn.ModuleList(
            [
                nn.Sequential(nn.PixelUnshuffle(4), conv_bn_relu(16 * width, width, 1)),
                nn.Sequential(
                    conv_bn_relu(width, 2 * width, stride=2),
                    nn.PixelUnshuffle(2),
                    conv_bn_relu(8 * width, width, 1),
                ),
                nn.Sequential(
                    conv_bn_relu(width, 4 * width, 5, stride=4, padding=1), conv_bn_relu(4 * width, width, 1)
                ),
            ]
        )
        self.context = Block(3 * width, Scan(3 * width), ffn_ratio=4)
        self.share_context = conv_bn_relu(3 * width, projected, 1)
        self.shortcut, self.pooled = conv_bn_relu(width, width, 1), conv_bn_relu(width, width, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        finest, *coarser = (
            project(stage) for project, stage in zip(self.projections, self.encoder(images), strict=True)
        )
        stages = [finest, *(resize(stage, finest) for stage in coarser)]
        fused = self.fuse(torch.cat(stages, 1))
        context = resize(self.context(torch.cat([view(fused) for view in self.views], 1)), fused)
        shared = self.share_context(context)
        whole_image = self.pooled(fused.mean((2, 3), keepdim=True))
        return [self.shortcut(fused), whole_image, context, *(stage + shared for stage in stages)]


def _load_encoder(encoder: Encoder, settings: NetworkSettings) -> None:
    """The file holds a whole SegMAN network, as a bundle's does, or its encoder alone."""
    if settings.weights == HUB:
        raise no_weights_error(settings.backbone)
    with loading_weights(settings, None):
        stored = read_weights_file(settings.weights)
        within = {
            k.removeprefix(ENCODER_PREFIX): v for k, v in stored.items() if k.startswith(ENCODER_PREFIX)
        }
        encoder.load_state_dict(within or stored)


def build(settings: NetworkSettings, class_counts: Sequence[int]) -> Network:
    """Build SegMAN, with one head for each class count."""
    variant = choose("SegMAN backbone", settings.backbone, VARIANTS)
    trunk = Trunk(variant)
    if settings.pretrained:
        _load_encoder(trunk.encoder, settings)
    heads = [ConcatHead(trunk.channels, variant.decoder_width, classes) for classes in class_counts]
    return Network(trunk, heads, stride=8)
