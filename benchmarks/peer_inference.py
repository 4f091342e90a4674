"""The stack that an expert would assemble to predict, on tiles that do not overlap.

As a command: `python peer_inference.py MODEL PHOTO MASK`. A `.pt` file runs on a GPU, and a graph on the CPU.
"""

import os
import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np

TILE = 512
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def load(weights: Path) -> Any:
    """Load smp's DeepLab V3+ on ResNet-50."""
    import segmentation_models_pytorch as smp
    import torch

    state = torch.load(weights, "cpu")
    classes = len(state["segmentation_head.0.bias"])
    network = smp.DeepLabV3Plus("tu-resnet50", encoder_weights=None, classes=classes)
    network.load_state_dict(state)
    return network.eval()


class Baseline:
    """Segments images of height x width x 3. An image smaller than a tile runs whole."""

    batch_size = 1

    def decode(self, jpeg: bytes) -> Any:
        return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)

    def run(self, tiles: Sequence[Any]) -> np.ndarray:
        """Return the class indices of up to a batch of tiles, whose sides are multiples of 16."""
        raise NotImplementedError

    def segment(self, rgb: Any) -> np.ndarray:
        if isinstance(rgb, np.ndarray) and any(side % 16 for side in rgb.shape[:2] if side < TILE):
            padded = np.pad(rgb, [(0, -rgb.shape[0] % 16), (0, -rgb.shape[1] % 16), (0, 0)], "reflect")
            return self.segment(padded)[: rgb.shape[0], : rgb.shape[1]]
        mask = np.empty(rgb.shape[:2], np.uint8)
        starts = ([*range(0, side - TILE, TILE), max(0, side - TILE)] for side in mask.shape)
        windows = [np.s_[top : top + TILE, left : left + TILE] for top, left in product(*starts)]
        for first in range(0, len(windows), self.batch_size):
            batch = windows[first : first + self.batch_size]
            for window, indices in zip(batch, self.run([rgb[window] for window in batch]), strict=True):
                mask[window] = indices
        return mask

    def predict(self, photo: Path, mask: Path) -> None:
        cv2.imwrite(str(mask), self.segment(self.decode(photo.read_bytes())))


class OnOpenVino(Baseline):
    def __init__(self, graph: Path) -> None:
        # As uavseg does, which this script must not import.
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        import openvino

        cores = self.batch_size = len(os.sched_getaffinity(0))
        options = {"INFERENCE_NUM_THREADS": cores, "NUM_STREAMS": cores, "ENABLE_HYPER_THREADING": True}
        self.queue = openvino.AsyncInferQueue(openvino.Core().compile_model(graph, "CPU", options), cores)

    def run(self, tiles: Sequence[np.ndarray]) -> np.ndarray:
        masks = np.empty((len(tiles), *tiles[0].shape[:2]), np.uint8)
        self.queue.set_callback(lambda request, mask: np.copyto(mask, request.get_output_tensor().data[0]))
        for tile, mask in zip(tiles, masks, strict=True):
            self.queue.start_async(np.stack([tile]), mask)
        self.queue.wait_all()
        return masks


class OnGpu(Baseline):
    batch_size = 16

    def __init__(self, weights: Path, device: str = "cuda") -> None:
        import torch
        from peer_export import FromPixels

        torch.backends.cudnn.benchmark = True
        self.device = device
        model = FromPixels(load(weights)).to(device, torch.float16, memory_format=torch.channels_last)
        self.model = torch.compile(model.requires_grad_(False))

    def decode(self, jpeg: bytes) -> Any:
        import torch
        from torchvision.io import decode_jpeg

        stream = torch.frombuffer(bytearray(jpeg), dtype=torch.uint8)
        return decode_jpeg(stream, device=self.device).permute(1, 2, 0)

    def run(self, tiles: Sequence[Any]) -> np.ndarray:
        import torch

        batch = torch.stack([torch.as_tensor(tile, device=self.device) for tile in tiles])
        return self.model(batch).cpu().numpy()


def open_baseline(file: Path) -> Baseline:
    return OnGpu(file) if file.suffix == ".pt" else OnOpenVino(file)


if __name__ == "__main__":
    model, photo, mask = map(Path, sys.argv[1:])
    open_baseline(model).predict(photo, mask)
