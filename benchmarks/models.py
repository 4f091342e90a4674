"""The models that the inference benchmarks run: each trained once, on one schedule, and kept in a folder."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import peer
import peer_inference
import torch

from uavseg.data.dataset import Dataset
from uavseg.evaluation.metrics import confusion_matrix, score
from uavseg.inference.bundle import FOLDER_IN_RUN
from uavseg.training.presets import CROSS_ENTROPY_PLUS_DICE, resolve_settings
from uavseg.training.train import train

# The peer's loss, rates and crops, so that the mIoU column compares two ways to run a network.
AS_THE_PEER = {
    **CROSS_ENTROPY_PLUS_DICE,
    "encoder_rate": 1,
    "augmentation": "nadir",
    "zoom": 1,
    "rare_share": 0,
}


def ours(dataset: Dataset, folder: Path, recipe: peer.Recipe, device: str, **settings: object) -> Path:
    """A bundle of the `deeplab` preset, with tiles of the peer's size."""
    if not (folder / FOLDER_IN_RUN).exists():
        shared = {name: getattr(recipe, name) for name in ("backbone", "steps", "batch_size", "crop_size")}
        fixed = {"device": device, "tile_size": peer_inference.TILE, "validate_every": recipe.steps}
        train(dataset.folder, folder, resolve_settings("deeplab", AS_THE_PEER | shared | fixed | settings))
    return folder / FOLDER_IN_RUN


def theirs(dataset: Dataset, file: Path, recipe: peer.Recipe, device: str) -> torch.nn.Module:
    classes = len(dataset.manifest.classes)
    if not file.exists():
        training = peer.Training(peer.readers_of(dataset), classes, recipe, device)
        training.fit()
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(training.network.state_dict(), file)
    return peer_inference.load(file, recipe.backbone, classes)


def miou(dataset: Dataset, predict: Callable[[np.ndarray], np.ndarray]) -> float:
    """On every image that was not trained on. `predict` gives class indices."""
    names = [label.name for label in dataset.manifest.classes]
    held_out = map(dataset.read, dataset.held_out)
    return score(
        sum(confusion_matrix(truth, predict(rgb), len(names)) for rgb, truth in held_out), names
    ).miou
