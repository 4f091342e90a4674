"""Every network by name. Importing the table does not load torch."""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from uavseg.errors import choose
from uavseg.imaging.bands import COLOURS
from uavseg.networks.settings import NetworkSettings

if TYPE_CHECKING:
    from uavseg.networks.network import Network


class Architecture(NamedTuple):
    """How a network is built, and which settings apply to it."""

    builder: str
    """`module.function` in `architectures`."""
    backbone: str
    """The published encoder."""
    own_settings: tuple[str, ...] = ()
    """The settings that only some networks read."""


NETWORKS = {
    "deeplab": Architecture(
        "deeplab.build",
        "xception65",
        ("attention", "attention_place", "attention_softmax", "fusion", "separable"),
    ),
    "csn-1": Architecture("csn.build_case_1", "plain", ("width",)),
    "csn-2": Architecture("csn.build_case_2", "plain", ("width",)),
    "fcn": Architecture("fcn.build", "resnet50"),
    "unet": Architecture("unet.build", "resnet50"),
    "pspnet": Architecture("pspnet.build", "resnet50s"),
    "hrnet": Architecture("hrnet.build", "hrnet_w32"),
    "segformer": Architecture("segformer.build", "mit-b2"),
    "segman": Architecture("segman.build", "segman-b"),
    "deeplab-residual": Architecture(
        "deeplab_residual.build",
        "convnext_tiny.fb_in22k_ft_in1k",
        ("attention", "attention_softmax", "fusion", "width"),
    ),
    "pyramid": Architecture("pyramid.build", "mobilenetv3_large_100", ("width",)),
}


def stored_shape(stored: Mapping[str, Any]) -> NetworkSettings:
    """Return the settings of a bundle's network, into which its weights load."""
    return NetworkSettings.model_validate({**stored, "pretrained": False})


def build_network(
    settings: NetworkSettings, class_counts: Sequence[int], band_names: Sequence[str] = COLOURS
) -> "Network":
    """Build a network with one head per entry of `class_counts`, for images with these bands."""
    module, function = choose("network", settings.network, NETWORKS).builder.rsplit(".", 1)
    network = getattr(importlib.import_module(f"uavseg.networks.architectures.{module}"), function)(
        settings, class_counts
    )
    if settings.prune:
        from uavseg.networks.pruned import cut_channels

        cut_channels(network, settings.prune, settings.backbone)
    network.set_bands(band_names)
    return network
