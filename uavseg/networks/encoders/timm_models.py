"""Creating timm's models as feature extractors, with or without their weights."""

import inspect
import logging
from typing import Any

import timm
import torch

from uavseg.errors import UserError, unknown_name_error
from uavseg.networks.encoders.weights import loading_weights, no_weights_error, read_weights_file
from uavseg.networks.settings import HUB, NetworkSettings

# Transformers are tied to their training size unless told otherwise, and each family has its own word for it.
ANY_SIZE_OPTIONS = {"dynamic_img_size": True, "strict_img_size": False}


def create_meta_model(name: str, **options: Any) -> Any:
    """Create the model on the meta device, which is enough to learn its shapes before any download."""
    with torch.device("meta"):
        return timm.create_model(name, **options).eval()


def check_name(name: str) -> None:
    """Refuse a name that timm does not know, and suggest some that it does."""
    if not timm.is_model(name):
        similar = timm.list_models(f"*{name[:5]}*")[:6] or ["resnet18", "xception65"]
        raise UserError(
            f"Unknown backbone '{name}'. Set backbone to a timm model, such as: {', '.join(similar)}."
        )
    try:
        timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        published = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise unknown_name_error("backbone", name, published) from error


def shape_options(name: str, output_stride: int | None) -> dict[str, Any]:
    """Return the options that free a model from one image size and, if it can, make it dilate."""
    accepted = {
        key for base in type(create_meta_model(name)).__mro__ for key in inspect.signature(base).parameters
    }
    options: dict[str, Any] = {key: value for key, value in ANY_SIZE_OPTIONS.items() if key in accepted}
    if output_stride:
        try:
            create_meta_model(name, features_only=True, output_stride=output_stride)
        except (AssertionError, TypeError, ValueError):
            return options
        options["output_stride"] = output_stride
    return options


def create_features(settings: NetworkSettings, **options: Any) -> Any:
    """Create the backbone as a feature extractor, with the weights that the settings ask for."""
    name = settings.backbone
    if not settings.pretrained:
        return timm.create_model(name, features_only=True, **options)
    published = timm.models.get_pretrained_cfg(name)
    if settings.weights == HUB and not (published and published.has_weights):
        raise no_weights_error(name)
    with loading_weights(settings, published.hf_hub_id if published else None):
        if settings.weights != HUB:
            options["pretrained_cfg_overlay"] = source = {"state_dict": read_weights_file(settings.weights)}
            # A feature extractor skips whatever does not fit. The whole classifier loads strictly.
            timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source)
        # timm warns of the classifier's weights, which a feature extractor has no use for.
        timm_logger = logging.getLogger("timm")
        level = timm_logger.level
        timm_logger.setLevel(logging.ERROR)
        try:
            return timm.create_model(name, pretrained=True, features_only=True, **options)
        finally:
            timm_logger.setLevel(level)
