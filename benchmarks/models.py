"""The models that the speed benchmarks run: each trained once, by a whole command, and kept in a folder."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import peer
import peer_export
import peer_inference
from ratios import seconds_to_exit
from servers import UAVSEG

from uavseg import api
from uavseg.data.dataset import Dataset
from uavseg.evaluation.metrics import confusion_matrix, score
from uavseg.inference.bundle import FOLDER_IN_RUN
from uavseg.inference.segmenter import Segmenter

BASELINES = {"cpu": "smp in INT8 on OpenVINO", "cuda": "smp in fp16, compiled, with nvJPEG"}


@dataclass(frozen=True)
class Models:
    source: Path
    work: Path
    recipe: peer.Recipe
    device: str

    @cached_property
    def dataset(self) -> Dataset:
        return api.ingest(self.source, self.work / "dataset")

    def train_ours(self, dataset: Path, run: Path, preset: str, steps: int) -> float:
        """Return the seconds of `uavseg train`, with the baseline's crops and the default tiles."""
        settings = {name: getattr(self.recipe, name) for name in ("batch_size", "crop_size")}
        settings |= {"steps": steps, "scale": 1, "device": self.device, "tile_size": peer_inference.TILE}
        options = [f"--set={name}={value}" for name, value in settings.items()]
        return seconds_to_exit(*UAVSEG, "train", dataset, "--out", run, "--preset", preset, *options)

    def train_theirs(self) -> float:
        """Return the seconds of the baseline's script. It is given its images decoded and split."""
        arguments = self.dataset.folder, self.work / "smp.pt", self.device, json.dumps(asdict(self.recipe))
        return seconds_to_exit(sys.executable, Path(__file__).with_name("peer_training.py"), *arguments)

    def ours(self, preset: str) -> Path:
        """Return a bundle that was trained for as many steps as the baseline."""
        if not (bundle := self.work / preset / FOLDER_IN_RUN).exists():
            self.train_ours(self.dataset.folder, bundle.parent, preset, self.recipe.steps)
        return bundle

    def theirs(self) -> Path:
        """Return the baseline's file: its weights for a GPU, and its 8-bit graph for a CPU."""
        if not (weights := self.work / "smp.pt").exists():
            self.train_theirs()
        if self.device == "cuda":
            return weights
        if not (graph := weights.with_suffix(".onnx")).exists():
            crops = peer.Crops(peer.readers_of(self.dataset), self.recipe.crop_size, 3)
            peer_export.write_int8(peer_inference.load(weights), crops, graph)
        return graph

    def miou(self, predict: Callable[[np.ndarray], np.ndarray]) -> float:
        """Score `predict`, which gives class indices, on every image that was not trained on."""
        names = [label.name for label in self.dataset.manifest.classes]
        held_out = map(self.dataset.read, self.dataset.held_out)
        matrix = sum(confusion_matrix(truth, predict(rgb), len(names)) for rgb, truth in held_out)
        return score(matrix, names).miou

    def our_miou(self, bundle: Path) -> float:
        return self.miou(Segmenter.open(bundle, self.device).class_indices)

    @cached_property
    def their_miou(self) -> float:
        return self.miou(peer_inference.open_baseline(self.theirs()).segment)
