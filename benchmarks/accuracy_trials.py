"""One training of the accuracy comparisons, uavseg's or smp's, and its scores."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import peer
import torch
from accuracy_data import CROP
from torch import Tensor

from uavseg.data.dataset import Dataset
from uavseg.evaluation.metrics import confusion_matrix
from uavseg.inference.engines.engine import resolve_device
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import json_digest
from uavseg.training.auto_config import resolve_auto_settings
from uavseg.training.build import TrainingInputs
from uavseg.training.hardware import fastest_precision
from uavseg.training.presets import resolve_settings
from uavseg.training.source_models import SourceModels
from uavseg.training.trainer import Trainer

SMP = "smp"
DEVICE = resolve_device("auto")
ON_GPU, MIXED = DEVICE == "cuda", fastest_precision(DEVICE) == "bf16"
SHARED = {"steps": 400, "batch_size": 8, "crop_size": CROP, "workers": 2 if ON_GPU else 0}
# Like smp, uavseg turns its top-down crops and keeps its last weights.
LIKE_SMP = {"augmentation": "nadir", "validate_every": 10**6, "validation_patches": 1, "patience": 0}
GAINS = {"exposure": (0.7, 0.7, 0.7), "white balance": (1.08, 1, 0.9)}
RELIT_IMAGES = 9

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
    split: str = "test"
    """The images that are scored."""

    @property
    def file(self) -> Path:
        return self.work / "scores" / f"{json_digest([self.data, self.split, self.values()])[:16]}.json"

    def scores(self) -> dict[str, float]:
        return json.loads(self.file.read_text())

    def values(self) -> dict[str, object]:
        values = SHARED | {"seed": self.seed} | self.changes
        if self.preset == SMP:
            return values
        return resolve_settings(self.preset, LIKE_SMP | values).model_dump(exclude_defaults=True)

    def datasets(self) -> list[Dataset]:
        return [Dataset.open(self.work / name) for name in self.data]

    def trainer(self) -> Trainer:
        settings = resolve_settings(self.preset, LIKE_SMP | SHARED | {"seed": self.seed} | self.changes)
        sources = SourceModels(None, None)
        inputs = TrainingInputs(sources.choose_bands(self.datasets(), settings), sources, None)
        return inputs.build_trainer(resolve_auto_settings(settings, inputs.datasets), from_start=True)

    def smp(self) -> peer.Training:
        (dataset,) = self.datasets()
        recipe = peer.Recipe(**{"backbone": "resnet50"} | self.values(), mixed=MIXED, replayed=ON_GPU)
        held = [read() for read in peer.readers_of(dataset)]
        readers = [lambda pair=pair: pair for pair in held]
        return peer.Training(readers, len(dataset.manifest.classes), recipe, DEVICE)


def _segment(logits: Logits, pixels: np.ndarray, tile: int) -> np.ndarray:
    """Add up the logits of the fewest tiles that cover the image."""
    image = torch.from_numpy(np.ascontiguousarray(pixels)).to(DEVICE)

    def starts(side: int) -> np.ndarray:
        return np.linspace(0, max(0, side - tile), math.ceil(side / tile), dtype=int)

    windows = [np.s_[y : y + tile, x : x + tile] for y, x in product(*map(starts, image.shape[:2]))]
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, MIXED):
        tiles = logits(torch.stack([image[window] for window in windows])).permute(0, 2, 3, 1)
        total = tiles.new_zeros(*image.shape[:2], tiles.shape[3], dtype=torch.float32)
        for window, each in zip(windows, tiles, strict=True):
            total[window] += each
    return total.max(2).indices.byte().cpu().numpy()


def _miou(matrix: np.ndarray) -> float:
    # A class that the images lack would count against whichever model names it once.
    present = matrix.sum(1) > 0
    unions = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    return 100 * (matrix.diagonal()[present] / unions[present]).mean()


def measure(logits: Logits, tile: int, dataset: Dataset, split: str) -> dict[str, float]:
    """Score the split's whole images together and by scene, and count what a change of light changes."""
    classes, scenes, changed = len(dataset.manifest.classes), defaultdict(int), defaultdict(list)
    samples = dataset.split(split)
    for number, sample in enumerate(samples):
        pixels, truth = dataset.read(sample)
        found = _segment(logits, pixels, tile)
        scenes[sample.group] += confusion_matrix(sample.without_buffer(truth), found, classes)
        if number % math.ceil(len(samples) / RELIT_IMAGES) == 0 and pixels.shape[2] == 3:
            for name, gains in GAINS.items():
                relit = (pixels * np.float32(gains)).clip(0, 255).round().astype(np.uint8)
                changed[name].append((_segment(logits, relit, tile) != found).mean())
    matrix = sum(scenes.values())
    true, mapped = matrix.sum(1), matrix.sum(0)
    rarest = np.where(true > 0, true, np.inf).argmin()
    return {
        "mIoU": _miou(matrix),
        **{scene: _miou(each) for scene, each in scenes.items() if len(scenes) > 1},
        "rarest class, times its area": mapped[rarest] / true[rarest],
        **{f"% changed by {name}": 100 * np.mean(shares) for name, shares in changed.items()},
    }


def run_trial(trial: Trial) -> None:
    """Train, and write the scores of whole images to the trial's file."""
    started = time.process_time()
    if trial.preset == SMP:
        training = trial.smp()
        training.fit()
        logits, dataset, tile, scores = training.logits, trial.datasets()[0], training.recipe.crop_size, {}
    else:
        trainer = trial.trainer()
        trainer.fit(None, lambda *_: None)
        network, tile = trainer.network.only_head(0).eval(), trainer.settings.crop_size
        logits, dataset = lambda tiles: network(tiles)[0], trainer.datasets[0]
        scores = {"gain in the second half": 100 * trainer.state.late_gain()}
    scores["CPU seconds"] = time.process_time() - started
    write_text(trial.file, json.dumps(scores | measure(logits, tile, dataset, trial.split)))
