"""One training of the accuracy comparisons, uavseg's or smp's, and its scores."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import peer
import torch
from accuracy_data import CROP
from torch import Tensor

from uavseg.data.dataset import Dataset
from uavseg.evaluation.metrics import confusion_matrix
from uavseg.imaging.resampling import pad_pixels, resize_pixels
from uavseg.inference.engines.engine import resolve_device
from uavseg.inference.scale import scaled_size
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import json_digest
from uavseg.training.auto_scale import resolve_auto_settings
from uavseg.training.build import TrainingInputs
from uavseg.training.hardware import fastest_precision
from uavseg.training.presets import resolve_settings
from uavseg.training.source_models import SourceModels
from uavseg.training.trainer import Trainer

SMP = "smp"
DEVICE = resolve_device("auto")
ON_GPU, MIXED = DEVICE == "cuda", fastest_precision(DEVICE) == "bf16"
SHARED = {"batch_size": 4, "crop_size": CROP, "workers": 2 if ON_GPU else 0}
# Like smp, uavseg turns its top-down crops.
LIKE_SMP = {"augmentation": "nadir"}
GAINS = {"exposure": (0.7, 0.7, 0.7), "white balance": (1.08, 1, 0.9)}
RELIT_IMAGES = 6
MOST_RELIT_PIXELS = 10**6
TILES_AT_ONCE = 16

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
        settings, _ = resolve_auto_settings(settings, inputs.datasets, sources)
        return inputs.build_trainer(settings, from_start=True)

    def smp(self) -> peer.Training:
        (dataset,) = self.datasets()
        values = {"backbone": "resnet50"} | self.values()
        scale = values.pop("scale")
        recipe = peer.Recipe(**values, mixed=MIXED, replayed=ON_GPU)
        held = [_resized(*read(), scale) for read in peer.readers_of(dataset)]
        readers = [lambda pair=pair: pair for pair in held]
        return peer.Training(readers, len(dataset.manifest.classes), recipe, DEVICE)


def _resized(pixels: np.ndarray, labels: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    size = scaled_size(labels.shape[::-1], (scale, scale))
    return resize_pixels(pixels, *size), cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _segment(logits: Logits, pixels: np.ndarray, tile: int, scale: float) -> np.ndarray:
    """Add up the logits of the fewest tiles that cover the resized image, and bring them to its full size."""
    width, height = scaled_size(pixels.shape[1::-1], (scale, scale))
    padded = pad_pixels(resize_pixels(pixels, width, height), max(width, tile), max(height, tile))
    image = torch.from_numpy(np.ascontiguousarray(padded)).to(DEVICE)

    def starts(side: int) -> np.ndarray:
        return np.linspace(0, max(0, side - tile), math.ceil(side / tile), dtype=int)

    windows = [np.s_[y : y + tile, x : x + tile] for y, x in product(*map(starts, image.shape[:2]))]
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, MIXED):
        batches = torch.stack([image[window] for window in windows]).split(TILES_AT_ONCE)
        tiles = torch.cat([logits(batch) for batch in batches]).permute(0, 2, 3, 1)
        total = tiles.new_zeros(*image.shape[:2], tiles.shape[3], dtype=torch.float32)
        for window, each in zip(windows, tiles, strict=True):
            total[window] += each
    full_size = cv2.resize(total[:height, :width].cpu().numpy(), pixels.shape[1::-1])
    return full_size.argmax(2).astype(np.uint8)


def _ious(matrix: np.ndarray) -> dict[int, float]:
    # A class that the images lack would count against whichever model names it once.
    unions = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    return {index: 100 * matrix[index, index] / unions[index] for index in np.flatnonzero(matrix.sum(1))}


def _miou(matrix: np.ndarray) -> float:
    return float(np.mean(list(_ious(matrix).values())))


def measure(logits: Logits, tile: int, scale: float, dataset: Dataset, split: str) -> dict[str, float]:
    """Score the split's whole images together and by scene, and count what a change of light changes."""
    classes, scenes, changed = len(dataset.manifest.classes), defaultdict(int), defaultdict(list)
    samples = dataset.split(split)
    for number, sample in enumerate(samples):
        pixels, truth = dataset.read(dataset.with_context(sample, np.full(2, tile / scale)))
        found = _segment(logits, pixels, tile, scale)
        scenes[sample.group] += confusion_matrix(sample.without_buffer(truth), found, classes)
        is_relit = pixels.shape[2] == 3 and pixels[..., 0].size <= MOST_RELIT_PIXELS
        if is_relit and number % math.ceil(len(samples) / RELIT_IMAGES) == 0:
            for name, gains in GAINS.items():
                relit = (pixels * np.float32(gains)).clip(0, 255).round().astype(np.uint8)
                changed[name].append((_segment(logits, relit, tile, scale) != found).mean())
    matrix = sum(scenes.values())
    true, mapped = matrix.sum(1), matrix.sum(0)
    rarest = np.where(true > 0, true, np.inf).argmin()
    return {
        "mIoU": _miou(matrix),
        **{f"class {index}": iou for index, iou in _ious(matrix).items()},
        **{scene: _miou(each) for scene, each in scenes.items() if len(scenes) > 1},
        "rarest class, times its area": mapped[rarest] / true[rarest],
        **{f"% changed by {name}": 100 * np.mean(shares) for name, shares in changed.items()},
    }


def _run_smp(trial: Trial) -> dict[str, float]:
    training = trial.smp()
    started = time.process_time()
    training.fit()
    scale = trial.values()["scale"]
    scores = {"scale": scale, "steps": training.recipe.steps, "CPU seconds": time.process_time() - started}
    (dataset,) = trial.datasets()
    measured = partial(measure, training.logits, training.recipe.crop_size, scale, dataset)
    # Its scale and length are chosen on validation images, as uavseg's are.
    scores["validation mIoU"] = measured("val")["mIoU"] if "val" in dataset.manifest.split_sizes else math.nan
    return scores | measured(trial.split)


def _run_uavseg(trial: Trial) -> dict[str, float]:
    started = time.process_time()
    trainer = trial.trainer()
    prepared = time.process_time()
    trainer.fit(None, lambda *_: None)
    seconds = time.process_time() - started
    scale = trainer.settings.factors[0]
    scores = {
        "scale": scale,
        "steps": trainer.state.step,
        "CPU seconds": seconds,
        "% before the first step": 100 * (prepared - started) / seconds,
    }
    scores |= {f"validation at {step}": 100 * miou for step, miou in trainer.state.scores("val_miou").items()}
    trainer.network.load_state_dict(trainer.best)
    network = trainer.network.only_head(0).eval()
    tile = trainer.settings.crop_size
    return scores | measure(lambda tiles: network(tiles)[0], tile, scale, trainer.datasets[0], trial.split)


def run_trial(trial: Trial) -> dict[str, float]:
    """Train unless the trial is finished, and return the scores of whole images."""
    if not trial.file.exists():
        run = _run_smp if trial.preset == SMP else _run_uavseg
        write_text(trial.file, json.dumps(run(trial)))
    return json.loads(trial.file.read_text())
