"""The stack that a user would assemble to predict: OpenCV for files, and smp on overlapping tiles.

As a command: `python peer_inference.py CLASSES BACKBONE WEIGHTS.pt PHOTO MASK`.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TILE, STEP = 512, 384
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

Scorer = Callable[[Tensor], Tensor]
"""From normalised NCHW tiles to scores of the same size."""


class Stages:
    """Adds up the seconds of named stages. It waits for the GPU, so totals are timed without it."""

    def __init__(self, device: str) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self._wait()
        started = time.perf_counter()
        yield
        self._wait()
        self.seconds[name] += time.perf_counter() - started

    def timed(self, name: str, function: Callable) -> Callable:
        def run(*arguments: object) -> object:
            with self(name):
                return function(*arguments)

        return run


def load(weights: Path, backbone: str, classes: int) -> torch.nn.Module:
    import segmentation_models_pytorch as smp

    network = smp.DeepLabV3Plus(f"tu-{backbone}", encoder_weights=None, classes=classes)
    network.load_state_dict(torch.load(weights, "cpu"))
    return network.eval()


def eager(network: torch.nn.Module, device: str) -> Scorer:
    """Channels-last, and on a GPU in fp16 with cuDNN's autotuning."""
    dtype = torch.float16 if device == "cuda" else torch.float32
    network.eval().to(device, dtype, memory_format=torch.channels_last)

    def score(tiles: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return network(tiles.to(dtype, memory_format=torch.channels_last))

    return score


def on_onnx_runtime(graph: Path, threads: int) -> Scorer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise its threads spin while torch's blend the scores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(graph, options)
    return lambda tiles: torch.from_numpy(session.run(None, {"images": tiles.contiguous().numpy()})[0])


def _starts(side: int, tile: int) -> list[int]:
    return [*range(0, side - tile, tile * STEP // TILE), side - tile]


class Tiled:
    """Normalises, adds up the tiles' scores and takes the argmax, all on the device."""

    def __init__(self, score: Scorer, classes: int, device: str, tile: int = TILE) -> None:
        self.score, self.classes, self.device, self.tile = score, classes, device, tile
        self.batch_size = 16 if device == "cuda" else 1
        self.mean, self.std = (torch.tensor(each, device=device).view(3, 1, 1) for each in (MEAN, STD))

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray | Tensor) -> np.ndarray:
        height, width = rgb.shape[:2]
        image = (torch.as_tensor(rgb, device=self.device).permute(2, 0, 1) - self.mean) / self.std
        image = F.pad(image, (0, max(0, self.tile - width), 0, max(0, self.tile - height)))
        total = torch.zeros(self.classes, *image.shape[1:], device=self.device)
        windows = [
            np.s_[:, top : top + self.tile, left : left + self.tile]
            for top in _starts(image.shape[1], self.tile)
            for left in _starts(image.shape[2], self.tile)
        ]
        for first in range(0, len(windows), self.batch_size):
            batch = windows[first : first + self.batch_size]
            for window, scores in zip(batch, self.score(torch.stack([image[w] for w in batch])), strict=True):
                total[window] += scores
        # On a CPU, max() finds the index several times faster than argmax().
        return total[:, :height, :width].max(0).indices.byte().cpu().numpy()


def read(photo: Path) -> np.ndarray:
    return cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB)


def write(mask: Path, indices: np.ndarray) -> None:
    cv2.imwrite(str(mask), indices)


def main(classes: str, backbone: str, weights: str, photo: str, mask: str) -> None:
    score = eager(load(Path(weights), backbone, int(classes)), "cpu")
    write(Path(mask), Tiled(score, int(classes), "cpu")(read(Path(photo))))


if __name__ == "__main__":
    main(*sys.argv[1:])
