"""All that a run learns from, and the trainer that is made of it."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch

from uavseg.data.dataset import Dataset
from uavseg.export.onnx import check_exportable
from uavseg.export.pruning import prune
from uavseg.inference.tiling import round_up
from uavseg.networks.factory import build_network
from uavseg.networks.network import Network
from uavseg.networks.settings import NetworkSettings
from uavseg.storage.documents import json_digest
from uavseg.storage.mirror import local_path
from uavseg.training.data.sampler import TrainingBatches
from uavseg.training.finetune import Teacher, load_for_finetuning
from uavseg.training.presets import shape_settings
from uavseg.training.run_info import Head, RunInfo, code_version
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import SourceModels
from uavseg.training.trainer import Trainer

logger = logging.getLogger(__name__)

# A few backbones train but do not export, which a long run should find out first.
STEPS_WORTH_A_TRIAL_EXPORT = 500
CROPS_TO_PRUNE_BY = 64


def starting_network(settings: TrainSettings, class_counts: Sequence[int]) -> Network:
    weights = "hub" if settings.weights == "hub" else str(local_path(settings.weights))
    shape = NetworkSettings.model_validate(settings.part(NetworkSettings) | {"weights": weights, "prune": 0})
    network = build_network(shape, class_counts)
    if settings.steps > STEPS_WORTH_A_TRIAL_EXPORT:
        check_exportable(network, settings.backbone)
    return network


class Material(NamedTuple):
    datasets: Sequence[Dataset]
    sources: SourceModels
    unlabelled: Dataset | None

    def described(self, settings: TrainSettings) -> RunInfo:
        digests, inherited = self.sources.digests, self.sources.trained_on
        if self.unlabelled:
            photos = sorted(sample.image_digest for sample in self.unlabelled.manifest.samples)
            digests, inherited = digests | {"unlabelled": json_digest(photos)}, inherited.union(photos)
        return RunInfo(
            settings=settings,
            heads=tuple(map(Head.of, self.datasets)),
            code_version=code_version(),
            sources=digests,
            inherited_images=tuple(sorted(inherited)),
        )

    def trainer(self, settings: TrainSettings, from_start: bool) -> Trainer:
        torch.manual_seed(settings.seed)
        datasets, (start, teacher) = self.datasets, self.sources
        counts = [len(dataset.manifest.classes) for dataset in datasets]
        if not from_start:
            network = build_network(shape_settings(settings), counts)
        else:
            network = load_for_finetuning(start, datasets) if start else starting_network(settings, counts)
        for dataset in datasets:
            dataset.prefetch("val", "train")
        if from_start and settings.prune != (start.info.network["prune"] if start else 0):
            logger.info(f"Pruning {settings.prune:.0%} of the channels inside the backbone's blocks.")
            shown = {"batch_size": CROPS_TO_PRUNE_BY, "crop_size": round_up(min(settings.crop_size, 256))}
            crops, _ = TrainingBatches(datasets[:1], settings.model_copy(update=shown))[0]
            prune(network, settings.prune, settings.backbone, torch.from_numpy(crops))
        taught = Teacher(teacher, datasets[0], settings) if teacher else None
        return Trainer(network, datasets, settings, taught, self.unlabelled)
