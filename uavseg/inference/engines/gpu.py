"""The engine for GPUs. Logits stay on the device until they are class indices."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg

from uavseg.inference.bundle import Bundle, load_network
from uavseg.inference.engines.array_backend import ArrayBackend
from uavseg.inference.engines.engine import Engine, Outputs
from uavseg.inference.engines.fp16 import to_fp16
from uavseg.networks.features import logits_and_features

PIXELS_IN_A_BATCH = 8 * 512**2
LARGEST_BATCH = 32


class TorchBackend(ArrayBackend):
    """Keeps logits in torch, on one device."""

    library = torch
    logits_at_once = 2**25
    each = map

    def __init__(self, device: str) -> None:
        self.device = device

    def fetch(self, array: Tensor) -> np.ndarray:
        return self.on_host(array.shape, array.dtype).copy_(array).numpy()

    def take(self, array: Tensor, indices: Tensor, axis: int) -> Tensor:
        return array.index_select(axis, indices)

    def best_class(self, logits: Tensor) -> Tensor:
        return logits.argmax(0).byte()

    def on_host(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, pin_memory=self.device == "cuda")


class TorchEngine(Engine):
    """Runs torch in fp16, and in fp32 for a tile whose outputs overflow. On a CPU it always uses fp32."""

    arrays: TorchBackend

    def __init__(self, bundle: Bundle, device: str) -> None:
        self._on_gpu = device == "cuda"
        self.name, self.arrays = f"torch-{device}-{'fp16' if self._on_gpu else 'fp32'}", TorchBackend(device)
        self.batch_size = min(max(1, PIXELS_IN_A_BATCH // bundle.info.tiling.size**2), LARGEST_BATCH)
        self._network = load_network(bundle).requires_grad_(False)
        self._network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._fp16_network = to_fp16(self._network) if self._on_gpu else self._network
        self._layers = bundle.reference.layers if bundle.reference else ()
        self._lock = threading.Lock()

    def run(self, tiles: Sequence[np.ndarray]) -> Outputs:
        # Kernels are chosen by batch size and round differently. With full batches only, a tile's logits do
        # not depend on how many others ran beside it.
        staged = self.arrays.on_host((self.batch_size, *tiles[0].shape), getattr(torch, tiles[0].dtype.name))
        np.stack(tiles, out=staged.numpy()[: len(tiles)])
        with self._lock:
            batch = staged.to(self.arrays.device, non_blocking=True)
            outputs = [each[: len(tiles)] for each in self._forward_fp16(batch)]
            totals = torch.stack([each.sum((1, 2, 3)) for each in outputs]).sum(0)
            for index, finite in enumerate(totals.isfinite().tolist()):
                if not finite:
                    in_full = logits_and_features(self._network, batch[index, None], self._layers)
                    for output, (again,) in zip(outputs, in_full, strict=True):
                        output[index] = again
        return Outputs(outputs[0], *map(self.arrays.fetch, outputs[1:]))

    def _forward_fp16(self, batch: Tensor) -> list[Tensor]:
        with torch.autocast(self.arrays.device, torch.float16, self._on_gpu):
            outputs = logits_and_features(self._fp16_network, batch, self._layers)
        return [each.float().contiguous() for each in outputs]

    def decode_jpeg(self, file: bytes) -> np.ndarray | None:
        stream = torch.frombuffer(bytearray(file), dtype=torch.uint8)
        try:
            planes = decode_jpeg(stream, ImageReadMode.RGB, self.arrays.device)
        except RuntimeError:
            return None
        return self.arrays.fetch(planes.permute(1, 2, 0).contiguous())
