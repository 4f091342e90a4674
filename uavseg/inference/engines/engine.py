"""What runs the network: ONNX Runtime or OpenVINO on the CPU, torch on a GPU."""

import math
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uavseg.errors import UserError, unknown_name_error
from uavseg.inference.engines.array_backend import NUMPY, Array
from uavseg.inference.engines.onnx import open_session
from uavseg.resources import cpu_budget, gpu_driver_present

DEVICES = ("auto", "cpu", "cuda")


class Outputs(NamedTuple):
    """What a network gives for each tile of a batch."""

    logits: Array
    """For each tile, float32 of classes x H/stride x W/stride."""
    features: Sequence[np.ndarray] | np.ndarray | None = None
    """On the host, as `networks.features` describes them. Not every bundle has them."""


class Engine:
    """Runs a network on batches of tiles."""

    name: str
    batch_size = 1
    arrays = NUMPY

    def run(self, tiles: Sequence[np.ndarray]) -> Outputs:
        """Run up to a batch of tiles of H x W x bands."""
        raise NotImplementedError

    def __call__(self, tiles: Sequence[np.ndarray]) -> Array:
        """Return the logits alone."""
        return self.run(tiles).logits

    def decode_jpeg(self, file: bytes) -> np.ndarray | None:
        """Return the pixels of a sound colour JPEG, or None to leave it to the CPU."""
        return None


class FloatEngine(Engine):
    """ONNX Runtime, which in float is as fast as OpenVINO and right on every network."""

    name = "onnxruntime-fp32"

    def __init__(self, graph: Path) -> None:
        self._session = open_session(graph)

    def run(self, tiles: Sequence[np.ndarray]) -> Outputs:
        return Outputs(*self._session.run(None, {"images": np.stack(tiles)}))


class Int8Engine(Engine):
    """OpenVINO, which runs 8-bit graphs faster than ONNX Runtime by half."""

    name = "openvino-int8"

    def __init__(self, graph: Path) -> None:
        import openvino

        # Tiles that run side by side keep the cores busier than one after the other. A lone tile has only
        # its stream's cores, so the streams grow more slowly than the cores.
        self.batch_size = math.ceil(math.sqrt(cpu_budget()))
        options = {
            "NUM_STREAMS": self.batch_size,
            "INFERENCE_NUM_THREADS": cpu_budget(),
            "ENABLE_HYPER_THREADING": True,
            # Pods that share a node would all pin themselves to the same cores.
            "ENABLE_CPU_PINNING": False,
            # Otherwise some processors run the float layers in half precision, and give other masks.
            "INFERENCE_PRECISION_HINT": "f32",
        }
        model = openvino.Core().compile_model(graph, "CPU", options)
        self._requests = [model.create_infer_request() for _ in range(self.batch_size)]
        self._lock = threading.Lock()

    def run(self, tiles: Sequence[np.ndarray]) -> Outputs:
        by_tile = []
        with self._lock:
            for first in range(0, len(tiles), self.batch_size):
                running = list(zip(self._requests, tiles[first:], strict=False))
                for request, tile in running:
                    request.start_async(np.stack([tile]))
                for request, _ in running:
                    request.wait()
                    by_tile.append([output.data[0].copy() for output in request.output_tensors])
        return Outputs(*zip(*by_tile, strict=True))


def resolve_device(device: str) -> str:
    """Return `cpu` or `cuda`. A GPU that was asked for is never replaced by the CPU."""
    if device not in DEVICES:
        raise unknown_name_error("device", device, DEVICES)
    if device != "cpu" and gpu_driver_present() and find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if device == "cuda":
        raise UserError("The device is cuda, but torch finds no GPU. Check the driver, or choose cpu.")
    return "cpu"
