"""One training of the accuracy comparisons, uavseg's or smp's, and its scores."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import peer
import torch
from torch import Tensor
from training import pace

from uavseg.data.dataset import Dataset
from uavseg.evaluation.metrics import confusion_matrix
from uavseg.inference.engines.engine import resolve_device
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import json_digest
from uavseg.training.auto_config import resolve_auto_settings
from uavseg.training.build import TrainingInputs
from uavseg.training.presets import resolve_settings
from uavseg.training.source_models import SourceModels
from uavseg.training.trainer import Trainer

SMP = "smp"
DEVICE = resolve_device("auto")
SHARED = {"steps": 500, "batch_size": 8, "crop_size": 256, "workers": 2 if DEVICE == "cuda" else 0}
# Like smp, uavseg turns its top-down crops and keeps its last weights.
LIKE_SMP = {"augmentation": "nadir", "validate_every": 10**6, "validation_patches": 1, "patience": 0}
GAINS = {"exposure": (0.7, 0.7, 0.7), "white balance": (1.08, 1, 0.9)}
EVERY_NTH_IS_RELIT = 4
LEAD_IN, TIMED, TIMED_WORKERS = 20, 80, 6

Logits = Callable[[Tensor], Tensor]
"""From a batch of tiles, with values from 0 to 255 and the bands last, to their logits."""


@dataclass(frozen=True)
class Trial:
    work: Path
    data: tuple[str, ...]
    """The main dataset and any auxiliary ones, as paths from the work folder."""
    preset: str
    seed: int
    changes: dict[str, object] = field(default_factory=dict)

    @property
    def file(self) -> Path:
        return self.work / "scores" / f"{json_digest([self.data, self.values()])[:16]}.json"

    def scores(self) -> dict[str, float]:
        return json.loads(self.file.read_text())

    def values(self) -> dict[str, object]:
        values = SHARED | {"seed": self.seed} | self.changes
        return values if self.preset == SMP else dict(resolve_settings(self.preset, LIKE_SMP | values))

    def datasets(self) -> list[Dataset]:
        return [Dataset.open(self.work / name) for name in self.data]

    def trainer(self, **changes: object) -> Trainer:
        settings = resolve_settings(
            self.preset, LIKE_SMP | SHARED | {"seed": self.seed} | self.changes | changes
        )
        sources = SourceModels(None, None)
        inputs = TrainingInputs(sources.choose_bands(self.datasets(), settings), sources, None)
        return inputs.build_trainer(resolve_auto_settings(settings, inputs.datasets), from_start=True)

    def smp(self, **changes: object) -> peer.Training:
        (dataset,) = self.datasets()
        recipe = peer.Recipe(**{"backbone": "resnet50", "mixed": DEVICE == "cuda"} | self.values() | changes)
        held = [read() for read in peer.readers_of(dataset)]
        readers = [lambda pair=pair: pair for pair in held]
        return peer.Training(readers, len(dataset.manifest.classes), recipe, DEVICE)


def _segment(logits: Logits, pixels: np.ndarray, tile: int) -> np.ndarray:
    """Add up the logits of tiles that overlap by a sixteenth or more."""
    image = torch.from_numpy(np.ascontiguousarray(pixels)).to(DEVICE)

    def starts(side: int) -> np.ndarray:
        return np.linspace(
            0, max(0, side - tile), math.ceil(max(0, side - tile) / (tile * 15 / 16)) + 1, dtype=int
        )

    windows = [np.s_[y : y + tile, x : x + tile] for y, x in product(*map(starts, image.shape[:2]))]
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, DEVICE == "cuda"):
        tiles = logits(torch.stack([image[window] for window in windows])).permute(0, 2, 3, 1)
        total = tiles.new_zeros(*image.shape[:2], tiles.shape[3], dtype=torch.float32)
        for window, each in zip(windows, tiles, strict=True):
            total[window] += each
    return total.max(2).indices.byte().cpu().numpy()


def _measure(segment: Callable[[np.ndarray], np.ndarray], dataset: Dataset) -> Iterator[tuple[str, float]]:
    names, matrices, changed = [c.name for c in dataset.manifest.classes], defaultdict(int), defaultdict(list)
    for number, sample in enumerate(dataset.held_out):
        pixels, truth = dataset.read(sample)
        found = segment(pixels)
        matrix = confusion_matrix(sample.without_buffer(truth), found, len(names))
        scene = sample.group if sample.split == "test" and sample.group.startswith("tile ") else sample.split
        for key in {sample.split, scene}:
            matrices[key] += matrix
        if sample.split == "test" and number % EVERY_NTH_IS_RELIT == 0 and pixels.shape[2] == 3:
            for name, gains in GAINS.items():
                relit = (pixels * np.float32(gains)).clip(0, 255).round().astype(np.uint8)
                changed[name].append((segment(relit) != found).mean())
    for key, matrix in matrices.items():
        # A class that the images lack would count against whichever model names it once.
        present = matrix.sum(1) > 0
        ious = matrix.diagonal()[present] / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal())[present]
        yield key, 100 * ious.mean()
    true, mapped = matrices["test"].sum(1), matrices["test"].sum(0)
    rarest = np.where(true > 0, true, np.inf).argmin()
    yield "rarest class, times its area", mapped[rarest] / true[rarest]
    yield from ((f"% changed by {name}", 100 * np.mean(shares)) for name, shares in changed.items())


def run_trial(trial: Trial) -> None:
    """Train, and write the scores of whole images to the trial's file."""
    scores = {}
    if trial.preset == SMP:
        training = trial.smp(replayed=DEVICE == "cuda")
        training.fit()
        logits, dataset, tile = training.logits, trial.datasets()[0], training.recipe.crop_size
    else:
        trainer = trial.trainer()
        trainer.fit(None, lambda *_: None)
        network, tile = trainer.network.only_head(0).eval(), trainer.settings.crop_size
        logits, dataset = lambda tiles: network(tiles)[0], trainer.datasets[0]
        scores = {"steps": trainer.state.step, "gain in the second half": 100 * trainer.state.late_gain()}
    scores |= dict(_measure(lambda pixels: _segment(logits, pixels, tile), dataset))
    write_text(trial.file, json.dumps(scores))


def seconds_a_step(trial: Trial) -> float:
    """Time the steps with their data loading, once started. Nothing else may be running."""
    if trial.preset == SMP:
        return pace(trial.smp(workers=TIMED_WORKERS).steps(), LEAD_IN, TIMED)
    trainer = trial.trainer(workers=TIMED_WORKERS)
    batches = trainer.hardware.load(trainer.batches, range(LEAD_IN + TIMED))
    return pace((trainer.train_step(*batch) for batch in batches), LEAD_IN, TIMED)
