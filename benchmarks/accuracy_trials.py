"""One training of the accuracy comparison, ours or the peer's, and its scores."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import peer
import peer_inference
from training import pace

from uavseg.data.dataset import Dataset
from uavseg.data.pairing import open_training_data
from uavseg.evaluation.metrics import confusion_matrix, score
from uavseg.inference.engines.engine import resolve_device
from uavseg.inference.segmenter import Segmenter
from uavseg.networks.factory import build_network
from uavseg.storage.atomic import write_text
from uavseg.training.presets import resolve_settings, shape_settings
from uavseg.training.settings import TrainSettings
from uavseg.training.train import train
from uavseg.training.trainer import Trainer

PEER, PEER_BACKBONE = "smp", "resnet50"
BATCH_SIZE, WORKERS = 8, 2
LEAD_IN, TIMED, TIMED_WORKERS = 20, 80, 6


@dataclass(frozen=True)
class Trial:
    work: Path
    name: str
    data: str
    """A dataset or pairing in the work folder."""
    preset: str
    steps: int
    crop_size: int
    seed: int
    changes: dict[str, object] = field(default_factory=dict)

    @property
    def run(self) -> Path:
        return self.work / "runs" / f"{self.data} {self.name} {self.seed}"

    @property
    def file(self) -> Path:
        return self.work / "scores" / f"{self.run.name}.json"

    @property
    def dataset(self) -> Dataset:
        return open_training_data(self.work / self.data)[0]

    def scores(self) -> dict[str, float]:
        return json.loads(self.file.read_text())

    def settings(self) -> TrainSettings:
        shared = {
            "steps": self.steps,
            "crop_size": self.crop_size,
            "batch_size": BATCH_SIZE,
            "seed": self.seed,
        }
        # Like the peer, it turns its top-down crops and keeps its last weights.
        alike = {"augmentation": "nadir", "validate_every": self.steps, "validation_patches": BATCH_SIZE}
        return resolve_settings(
            self.preset, shared | alike | {"workers": WORKERS, "int8": False} | self.changes
        )

    def peer(self, replayed: bool, workers: int = WORKERS) -> peer.Training:
        dataset, shape = self.dataset, (PEER_BACKBONE, self.steps, BATCH_SIZE, self.crop_size)
        recipe = peer.Recipe(*shape, seed=self.seed, replayed=replayed, workers=workers, **self.changes)
        held = [read() for read in peer.readers_of(dataset)]
        readers = [lambda pair=pair: pair for pair in held]
        return peer.Training(readers, len(dataset.manifest.classes), recipe, resolve_device("auto"))


def _trained(trial: Trial) -> Callable[[np.ndarray], np.ndarray]:
    if trial.preset != PEER:
        return Segmenter.open(
            train(trial.work / trial.data, trial.run, trial.settings()).bundle.folder
        ).class_indices
    device = resolve_device("auto")
    training = trial.peer(replayed=device == "cuda")
    training.fit()
    scorer, classes = peer_inference.eager(training.network, device), len(trial.dataset.manifest.classes)
    return peer_inference.Tiled(scorer, classes, device, trial.crop_size)


def run_trial(trial: Trial) -> None:
    """The mIoU of whole images, in points."""
    predict, dataset, scores = _trained(trial), trial.dataset, {}
    names = [label.name for label in dataset.manifest.classes]
    for split in ("val", "test"):
        pairs = map(dataset.read, dataset.split(split))
        matrix = sum(confusion_matrix(truth, predict(rgb), len(names)) for rgb, truth in pairs)
        scores[split] = 100 * score(matrix, names).miou
    write_text(trial.file, json.dumps(scores))
    print(trial.run.name, scores, flush=True)


def seconds_a_step(trial: Trial) -> float:
    """With data loading, once started. Nothing else may be running."""
    if trial.preset == PEER:
        steps = trial.peer(replayed=False, workers=TIMED_WORKERS).steps()
    else:
        settings, dataset = trial.settings(), trial.dataset
        network = build_network(shape_settings(settings), [len(dataset.manifest.classes)])
        trainer = Trainer(network, [dataset], settings.model_copy(update={"workers": TIMED_WORKERS}))
        steps = (
            trainer.train_step(*batch) for batch in trainer.hardware.load(trainer.batches, range(trial.steps))
        )
    return pace(steps, LEAD_IN, TIMED)
