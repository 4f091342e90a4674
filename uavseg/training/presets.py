"""The presets, and the checks that make valid settings of a preset and what a user changes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from uavseg.data.dataset import Dataset
from uavseg.errors import UserError, choose
from uavseg.inference.bundle import Bundle, BundleInfo
from uavseg.networks.factory import NETWORKS
from uavseg.networks.settings import HUB, PLAIN_BACKBONE, NetworkSettings
from uavseg.settings import NONE, paths_as_text, validate
from uavseg.storage.mirror import local_path
from uavseg.training.data.settings import RELIT_RECIPES
from uavseg.training.settings import PAIRING_SETTINGS, TrainSettings
from uavseg.training.source_models import Locate

DEFAULT_PRESET = "accurate"

# The CSN paper's 150 epochs over 3,300 patches; its batch size and optimiser are not stated.
_CSN_RECIPE = {
    "patches": 3300,
    "validation_patches": 1500,
    "batch_size": 10,
    "crop_size": 512,
    "validate_every": 330,
    "steps": 150 * 330,
    "schedule": "step",
    "patience": 15,
    "select_by": "loss",
    "weight_decay": 0,
    "augmentation": "csn",
    "rare_share": 0,
}

CROSS_ENTROPY_PLUS_DICE = {"loss": "hybrid", "dice_weight": 0.5, "focal_alpha": 1, "focal_gamma": 0}

# What the presets that follow no paper have in common.
_OWN_RECIPE = {
    **CROSS_ENTROPY_PLUS_DICE,
    "loss_stride": 2,
    "relight": True,
    "adam_beta2": 0.99,
    "sparse_labels": "auto",
    "scale": "auto",
    "aux_scale": "auto",
    "schedule": "wsd",
    "main_weight": 0.5,
    "link_weight": 0.5,
}

PRESETS: dict[str, dict[str, Any]] = {
    "deeplab-enhanced": {"network": "deeplab", "attention": True, "fusion": True, "loss": "hybrid"},
    **{name: {"network": name} for name in NETWORKS if name not in ("pyramid", "deeplab-residual")},
    "csn-1": {"network": "csn-1", **_CSN_RECIPE},
    "csn-2": {"network": "csn-2", **_CSN_RECIPE},
    "accurate": {
        **_OWN_RECIPE,
        "network": "deeplab-residual",
        "backbone": "convnext_tiny.fb_in22k_ft_in1k",
        "width": 128,
        "dice_weight": 0.6,
        "focal_gamma": 2,
        "learning_rate": 0.005,
        "encoder_rate": 0.1,
        "first_layer_rate": 0.1,
    },
    "fast": {
        **_OWN_RECIPE,
        "network": "pyramid",
        "width": 96,
        "learning_rate": 0.004,
        "encoder_rate": 0.1,
        "freeze_norm": True,
    },
}

# A setting, and the value of another without which it would do nothing.
_NEEDS = {
    "attention_place": ("attention", True),
    "attention_softmax": ("attention", True),
    **dict.fromkeys(("dice_weight", "dice_classes", "focal_alpha", "focal_gamma"), ("loss", "hybrid")),
}


def resolve_settings(
    preset: str | None,
    overrides: Mapping[str, Any],
    locate: Locate = local_path,
    begun: TrainSettings | None = None,
) -> TrainSettings:
    """Combine the preset, the starting model's shape and scale, and `overrides`, which may be text.

    The settings that a run has `begun` with take the place of its preset's, which may have changed since.
    """
    address = str(overrides.get("start_from", NONE))
    start = None if address == NONE else Bundle.open(locate(address)).info
    implied = begun.preset if begun else start.lineage.settings["preset"] if start else DEFAULT_PRESET
    preset = preset or overrides.get("preset", implied)
    if overrides.get("preset", preset) != preset:
        raise UserError(f"Two presets are given, {preset} and {overrides['preset']}. Give one.")
    values = dict(choose("preset", preset, PRESETS))
    if start and values.get("scale") != "auto":
        values["scale"] = start.tiling.scale
    if begun and begun.preset == preset:
        values = begun.recipe()
    if start:
        values |= start.network
    values |= paths_as_text(overrides) | {"preset": preset}
    architecture = choose("network", values["network"], NETWORKS)
    values.setdefault("backbone", architecture.backbone)
    # CSN's own encoder is published as trained from nothing, and no weights exist for it.
    values.setdefault("pretrained", values["backbone"] != PLAIN_BACKBONE)
    settings = validate(TrainSettings, values)

    if settings.pretrained and settings.backbone == PLAIN_BACKBONE:
        raise UserError("The plain encoder has no pretrained weights. Set backbone=resnet18, for example.")
    if start:
        _require_shape_of(start, settings, overrides)
    if settings.teacher == NONE and (
        idle := {"unlabelled", "teacher_weight"} & _changed(settings, overrides)
    ):
        raise UserError(f"'{min(idle)}' needs a teacher. Set teacher=MODEL, or leave it out.")
    if "max_steps" in _changed(settings, overrides) and not settings.is_open_ended:
        raise UserError(
            "'max_steps' limits a run that ends by itself, which needs schedule=wsd and no `steps`. "
            "Give either `steps` or `max_steps`."
        )
    if settings.relation != NONE and not settings.link_weight:
        raise UserError("'relation' needs a link_weight above 0, such as 0.5. Set both or neither.")
    if "relight" in _changed(settings, overrides) and settings.augmentation not in RELIT_RECIPES:
        raise UserError("'relight' needs augmentation=aerial or nadir. Set one of those, or leave it out.")
    foreign = {name for other in NETWORKS.values() for name in other.own_settings}
    for name in sorted(_changed(settings, overrides)):
        if name in foreign and name not in architecture.own_settings:
            raise UserError(f"The network '{settings.network}' has no setting '{name}'. Leave it out.")
        if name in ("encoder_rate", "first_layer_rate", "freeze_norm") and not settings.encoder_is_trained:
            raise UserError(f"'{name}' applies to a pretrained encoder, and this one is not. Leave it out.")
        if name in _NEEDS and getattr(settings, _NEEDS[name][0]) != _NEEDS[name][1]:
            raise UserError(
                f"'{name}' needs {'='.join(map(str, _NEEDS[name])).lower()}. Set both or neither."
            )
    return settings


def unused_setting_error(settings: TrainSettings, datasets: Sequence[Dataset]) -> UserError | None:
    """Return the error for a setting that differs from the preset's and would do nothing on this data."""
    needs = dict.fromkeys(PAIRING_SETTINGS if len(datasets) == 1 else (), "a pairing (see `uavseg pair`)")
    if settings.final_fit or "val" not in datasets[0].manifest.split_sizes:
        needs["patience"] = "a validation split"
    for name in needs:
        if getattr(settings, name) != PRESETS[settings.preset].get(
            name, TrainSettings.model_fields[name].default
        ):
            return UserError(f"'{name}' needs {needs[name]}, which this data lacks. Leave it out.")
    return None


def _changed(settings: TrainSettings, names: Iterable[str]) -> set[str]:
    return {name for name in names if getattr(settings, name) != TrainSettings.model_fields[name].default}


def _require_shape_of(start: BundleInfo, settings: TrainSettings, overrides: Mapping[str, Any]) -> None:
    its_preset = start.lineage.settings["preset"]
    if settings.preset != its_preset:
        raise UserError(
            f"The starting model was not trained with the preset {settings.preset}, whose learning rates "
            f"may not suit it. Choose the preset {its_preset}."
        )
    if given := _changed(settings, {"pretrained", "weights"} & overrides.keys()):
        raise UserError(f"start_from gives the starting weights. Leave '{min(given)}' out.")
    for key, value in start.network.items():
        if getattr(settings, key) != value and not (key == "prune" and value == 0):
            raise UserError(
                f"The starting model has {key}={value}, not {getattr(settings, key)}. Leave that setting "
                "out, or give the model as the teacher instead."
            )


def shape_settings(settings: TrainSettings) -> NetworkSettings:
    """Return the settings of the same network without starting weights, to measure it or load into it."""
    return NetworkSettings.model_validate(
        settings.part(NetworkSettings) | {"pretrained": False, "weights": HUB}
    )
