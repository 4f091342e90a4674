"""A quick estimate of each class's IoU at one scale, by a probe on a network's frozen features.

A small classifier learns from the features at some pixels of training crops, and is scored at pixels of
validation crops. Rare classes get more than their share of crops and of pixels, and importance weights undo
that in the score. The crops of every scale lie at the same points, which makes the scores comparable.
"""

from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.classes import IGNORE
from uavseg.data.crops import filling_a_crop
from uavseg.data.dataset import Dataset
from uavseg.inference.tiling import round_up
from uavseg.networks.network import Backbone, Network
from uavseg.training.data.sampler import TrainingBatches
from uavseg.training.hardware import Hardware
from uavseg.training.losses.segmentation import pixel_loss
from uavseg.training.settings import TrainSettings

RARE_SHARE = 0.75
PIXELS = 16_384
"""How many are taken from all crops together, for fitting and again for scoring."""
HIDDEN_UNITS = 64
FIT_STEPS = 200
FIT_BATCH = 512
FIT_RATE = 0.002


class Pixels(NamedTuple):
    """Labelled pixels, a row for each."""

    features: Tensor
    labels: Tensor
    weights: Tensor
    """How much ground each stands for."""


def _feature_maps(network: Network, images: Tensor) -> list[Tensor]:
    """Return the backbone's maps, and the trunk's, which hold what a trained network has learnt."""
    maps: dict[int, Tensor] = {}

    def keep(_module: nn.Module, _inputs: object, outputs: Tensor | list[Tensor]) -> None:
        for output in [outputs] if isinstance(outputs, Tensor) else outputs:
            maps[id(output)] = output

    with ExitStack() as hooks:
        for module in network.modules():
            if module is network.trunk or isinstance(module, Backbone):
                hooks.enter_context(module.register_forward_hook(keep))
        network.coarse_logits(images)
    return list(maps.values())


def _crop_chances(dataset: Dataset) -> np.ndarray:
    """Return, for a pixel of each class, how likely the sampler is to draw a crop there."""
    areas = np.array(dataset.manifest.class_pixels("train"))
    shares = areas.clip(1) / areas.sum()
    return 1 - RARE_SHARE + RARE_SHARE / (np.count_nonzero(areas) * shares)


def _pick(
    labels: np.ndarray, count: int, crop_chances: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw labelled pixels of one crop, and return their flat indices and importance weights."""
    labelled = np.flatnonzero(labels != IGNORE)
    classes = labels.ravel()[labelled]
    sizes = np.bincount(classes, minlength=len(crop_chances))
    chances = 1 / np.sqrt(sizes[classes])
    chances /= chances.sum()
    drawn = rng.choice(len(labelled), count, p=chances)
    return labelled[drawn], 1 / (chances[drawn] * (sizes @ crop_chances))


def _features_at(maps: list[Tensor], crop: int, indices: Tensor, side: int) -> Tensor:
    """Interpolate all maps of one crop at these pixels."""
    points = torch.stack([indices % side, indices // side], 1)
    grid = ((points + 0.5) * 2 / side - 1)[None, None]
    columns = [F.grid_sample(each[crop, None].float(), grid, "bilinear", "border", False) for each in maps]
    return torch.cat(columns, 1)[0, :, 0].T


@torch.no_grad()
def _sample_pixels(
    network: Network, dataset: Dataset, settings: TrainSettings, hardware: Hardware, batches: int
) -> Pixels | None:
    """Return pixels of so many batches, or None if no label is left at this scale."""
    rng = np.random.default_rng(0)
    crop_chances = _crop_chances(dataset)
    count = PIXELS // (batches * settings.batch_size) + 1
    parts = []
    crops = TrainingBatches([dataset], settings)
    hardware.fit_workers(crops.batch_bytes)
    for images, batch_labels in hardware.load(crops, range(batches)):
        with hardware.autocast():
            maps = _feature_maps(network, images)
        for crop, labels in enumerate(batch_labels):
            if labels.min() == IGNORE:
                continue
            picked, weights = _pick(labels.cpu().numpy(), count, crop_chances, rng)
            indices = torch.from_numpy(picked).to(hardware.device)
            features = _features_at(maps, crop, indices, settings.crop_size)
            parts.append(Pixels(features, labels.flatten()[indices].long(), torch.from_numpy(weights)))
    if not parts:
        return None
    return Pixels(*map(torch.cat, zip(*parts, strict=True)))


def _fit(training: Pixels, classes: int, settings: TrainSettings) -> nn.Module:
    """Return a classifier of features, which has learnt with the run's loss."""
    torch.manual_seed(0)
    width = training.features.shape[1]
    classifier = nn.Sequential(
        nn.BatchNorm1d(width, affine=False),
        nn.Linear(width, HIDDEN_UNITS),
        nn.ReLU(),
        nn.Linear(HIDDEN_UNITS, classes),
    ).to(training.features.device)
    optimiser = torch.optim.Adam(classifier.parameters(), FIT_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, FIT_STEPS)
    for rows in torch.randint(len(training.labels), (FIT_STEPS, FIT_BATCH)):
        log_p = classifier(training.features[rows]).log_softmax(1)
        pixel_loss(log_p, training.labels[rows], settings).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return classifier.eval()


@torch.no_grad()
def _ious(classifier: nn.Module, validation: Pixels, classes: int) -> np.ndarray:
    cells = validation.labels * classes + classifier(validation.features).argmax(1)
    matrix = np.bincount(cells.cpu().numpy(), validation.weights.numpy(), classes**2).reshape(
        classes, classes
    )
    unions = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    return np.divide(matrix.diagonal(), unions, out=np.zeros(classes), where=unions > 0)


def _validation_as_training(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """Return a dataset whose training crops come from the validation split, if that has labels."""
    if not any(dataset.manifest.class_pixels("val")):
        return dataset
    samples = []
    for sample in dataset.split("val"):
        widened = filling_a_crop(dataset, sample, settings.crop_size, settings.factors)
        samples.append(widened.model_copy(update={"split": "train"}))
    manifest = dataset.manifest.model_copy(update={"samples": tuple(samples)})
    return replace(dataset, manifest=manifest, blanks_held_out=False)


def probe(network: Network, dataset: Dataset, settings: TrainSettings, batches: int) -> np.ndarray:
    """Return each class's IoU at the scale and crop size of `settings`, from `batches` of each split."""
    hardware = Hardware(settings)
    network.to(hardware.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    plain = {
        "crop_size": round_up(settings.crop_size),
        "rare_share": RARE_SHARE,
        "sparse_labels": False,
        "augmentation": "none",
        "zoom": 1,
        "patches": 0,
    }
    # The run's own seed is left out, so that runs which differ only in it work at one scale.
    fitted = settings.model_copy(update=plain | {"seed": 0})
    scored = settings.model_copy(update=plain | {"seed": 1})
    with hardware.explaining_lack_of_memory(), hardware.tuned_for(network):
        training = _sample_pixels(network, dataset, fitted, hardware, batches)
        held_out = _validation_as_training(dataset, scored)
        validation = _sample_pixels(network, held_out, scored, hardware, batches)
    classes = len(dataset.manifest.classes)
    if training is None or validation is None:
        return np.zeros(classes)
    return _ious(_fit(training, classes, settings), validation, classes)
