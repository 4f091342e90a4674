"""Building the network that a run starts from, and its trainer."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch
from safetensors.torch import load_file

from uavseg.classes import name_key
from uavseg.data.dataset import Dataset
from uavseg.errors import UserError
from uavseg.export.onnx import check_exportable
from uavseg.export.pruning import prune
from uavseg.imaging.bands import COLOURS, band_names
from uavseg.inference.bundle import WEIGHTS_FILE, Bundle
from uavseg.inference.tiling import round_up
from uavseg.networks.factory import build_network, stored_shape
from uavseg.networks.network import Backbone, Network
from uavseg.networks.settings import HUB, NetworkSettings
from uavseg.storage.documents import json_digest
from uavseg.storage.mirror import local_path
from uavseg.training.cache_key import code_version
from uavseg.training.data.sampler import TrainingBatches
from uavseg.training.losses.distillation import Teacher
from uavseg.training.presets import PRESETS, shape_settings
from uavseg.training.run.info import Head, RunInfo
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import SourceModels
from uavseg.training.trainer import Trainer

logger = logging.getLogger(__name__)

# A few backbones train but do not export, which a long run should find out first.
STEPS_WORTH_A_TRIAL_EXPORT = 500
CROPS_TO_PRUNE_BY = 64


def starting_network(
    settings: TrainSettings, class_counts: Sequence[int], names: Sequence[str] = COLOURS
) -> Network:
    """Build a network with pretrained or random weights, as the settings say."""
    weights = HUB if settings.weights == HUB else str(local_path(settings.weights))
    shape = NetworkSettings.model_validate(settings.part(NetworkSettings) | {"weights": weights, "prune": 0})
    return build_network(shape, class_counts, names)


@torch.no_grad()
def load_for_finetuning(start: Bundle, datasets: Sequence[Dataset]) -> Network:
    """Build a network whose heads all start as that of `start`. Classes of one name keep their weights."""
    network = build_network(
        stored_shape(start.info.network),
        [len(d.manifest.classes) for d in datasets],
        band_names(start.info.bands),
    )
    weights = load_file(start.checked_file(WEIGHTS_FILE))
    for head, dataset in enumerate(datasets):
        learnt = start.info.classes_named_as(dataset.manifest)
        known = {name_key(label.name): index for index, label in enumerate(learnt)}
        single, classes = network.only_head(head), dataset.manifest.classes
        classifier = single.classifier(0)
        prefix = next(name for name, layer in single.named_modules() if layer is classifier)
        kept = {index: known[key] for index, c in enumerate(classes) if (key := name_key(c.name)) in known}
        rows = {name: value.clone() for name, value in classifier.named_parameters(prefix)}
        for name, value in rows.items():
            value[list(kept)] = weights[name][list(kept.values())]
        single.load_state_dict(weights | rows)
        names = ", ".join(classes[index].name for index in kept) or "none"
        logger.info(f"Classes of {dataset.manifest.name} that keep the starting model's weights: {names}.")
    network.set_bands(band_names(datasets[0].bands))
    return network


def _require_batch_norm(network: Network, backbone: str) -> None:
    parts = torch.nn.ModuleList(module for module in network.modules() if isinstance(module, Backbone))
    if not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in parts.modules()):
        raise UserError(f"The backbone '{backbone}' has no BatchNorm to freeze. Leave 'freeze_norm' out.")


class TrainingInputs(NamedTuple):
    """The datasets, earlier models and unlabelled photos that a run learns from."""

    datasets: Sequence[Dataset]
    sources: SourceModels
    unlabelled: Dataset | None

    def run_info(self, settings: TrainSettings, scale_reason: str | None = None) -> RunInfo:
        """Describe the run that these inputs and settings make."""
        digests, inherited = self.sources.digests, self.sources.trained_on
        if self.unlabelled:
            photos = sorted(sample.image_digest for sample in self.unlabelled.manifest.samples)
            digests, inherited = digests | {"unlabelled": json_digest(photos)}, inherited.union(photos)
        return RunInfo(
            settings=settings,
            heads=tuple(map(Head.of, self.datasets, settings.head_scales(self.datasets))),
            scale_reason=scale_reason,
            code_version=code_version(),
            sources=digests,
            inherited_images=tuple(sorted(inherited)),
        )

    def build_trainer(self, settings: TrainSettings, from_start: bool) -> Trainer:
        """Build the trainer. Unless it is `from_start`, its weights are left for a checkpoint to fill."""
        torch.manual_seed(settings.seed)
        datasets, (start, teacher) = self.datasets, self.sources
        counts = [len(dataset.manifest.classes) for dataset in datasets]
        names = band_names(datasets[0].bands)
        if not from_start:
            network = build_network(shape_settings(settings), counts, names)
        elif start:
            network = load_for_finetuning(start, datasets)
        else:
            network = starting_network(settings, counts, names)
            if settings.step_limit > STEPS_WORTH_A_TRIAL_EXPORT:
                check_exportable(network, settings.backbone)
        if settings.freeze_norm and not PRESETS[settings.preset].get("freeze_norm"):
            _require_batch_norm(network, settings.backbone)
        for dataset in datasets:
            dataset.prefetch("val", "train")
        if from_start and settings.prune != (start.info.network["prune"] if start else 0):
            logger.info(f"Pruning {settings.prune:.0%} of the channels inside the backbone's blocks.")
            shown = {"batch_size": CROPS_TO_PRUNE_BY, "crop_size": round_up(min(settings.crop_size, 256))}
            crops, _ = TrainingBatches(datasets[:1], settings.model_copy(update=shown))[0]
            prune(network, settings.prune, settings.backbone, torch.from_numpy(crops))
        frozen = Teacher(teacher, datasets[0], settings) if teacher else None
        return Trainer(network, datasets, settings, frozen, self.unlabelled)
