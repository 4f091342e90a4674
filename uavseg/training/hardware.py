"""The device, precision and data loading that suit this machine."""

import logging
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from uavseg.errors import UserError
from uavseg.inference.engines.engine import resolve_device
from uavseg.malloc import reusing_freed_memory
from uavseg.resources import cpu_budget, local_world_size, world_size
from uavseg.training.depthwise import strip_gradients
from uavseg.training.settings import TrainSettings

logger = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MOST_WORKERS = 16
# Trying cuDNN's algorithms takes seconds, and compiling takes minutes.
PIXELS_WORTH_TUNING, PIXELS_WORTH_COMPILING = 4e9, 2e10
SHARED_MEMORY, CPU_INFO = Path("/dev/shm"), Path("/proc/cpuinfo")
# Two prepared ahead and one in use, by the training loader and by the validation loader.
BATCHES_PER_WORKER = 6


def fastest_precision(device: str) -> str:
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text() else "fp32"


def _acceleration(settings: TrainSettings, device: str) -> str:
    if settings.acceleration in ("compile", "graph") and device != "cuda":
        raise UserError(f"acceleration={settings.acceleration} needs a GPU. Leave it out.")
    if settings.acceleration == "graph" and world_size() > 1:
        raise UserError("acceleration=graph needs exactly one GPU. Leave it out, or choose compile.")
    if settings.acceleration != "auto":
        return settings.acceleration
    if device != "cuda":
        return "none"
    # Triton needs a C compiler with Python's headers, and a GPU from Ampere on.
    headers = Path(sysconfig.get_path("include"), "Python.h")
    able = shutil.which("gcc") and headers.exists() and torch.cuda.get_device_capability() >= (8, 0)
    if able and settings.pixels >= PIXELS_WORTH_COMPILING * world_size():
        return "compile"
    return "graph" if world_size() == 1 else "none"


def _single_threaded(_worker: int) -> None:
    cv2.setNumThreads(0)


class Hardware:
    """The device, precision, acceleration and loader workers of a run."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self.device = resolve_device(settings.device)
        self.precision = (
            fastest_precision(self.device) if settings.precision == "auto" else settings.precision
        )
        self.acceleration = _acceleration(settings, self.device)
        # Replaying NCCL's calls would take away the watchdog that ends a run whose other ranks have died.
        self.uses_cuda_graph = self.acceleration != "none" and world_size() == 1
        cores = cpu_budget()
        # On a CPU the network needs nearly all of the cores, and on a GPU hardly any.
        suited = min(max(cores - 1, 1), MOST_WORKERS) if self.device == "cuda" else (cores + 6) // 8
        self.workers = suited if settings.workers < 0 else settings.workers
        torch.set_num_threads(cores)
        # OpenCV's thread pool does not survive the fork of a worker.
        cv2.setNumThreads(0)
        torch.backends.cudnn.benchmark = settings.pixels >= PIXELS_WORTH_TUNING

    def __str__(self) -> str:
        name = torch.cuda.get_device_name() if self.device == "cuda" else f"{cpu_budget()} CPU cores"
        count = f"{world_size()} x " if world_size() > 1 else ""
        manner = {"compile": ", compiled", "graph": ", as a CUDA graph", "none": ""}[self.acceleration]
        return f"{count}{name} in {self.precision}{manner}"

    def fit_workers(self, batch_bytes: int) -> None:
        """Use no more workers than shared memory has room for; they die of a bus error when it is full."""
        if not SHARED_MEMORY.is_dir():
            return
        free = shutil.disk_usage(SHARED_MEMORY).free
        if (fitting := free // (local_world_size() * BATCHES_PER_WORKER * batch_bytes)) < self.workers:
            logger.warning(
                f"{SHARED_MEMORY} has {free >> 20} MiB free, enough for {fitting} of {self.workers} "
                "loader workers, so training may be slower. Give the container more shared memory."
            )
            self.workers = fitting

    @contextmanager
    def explaining_lack_of_memory(self) -> Iterator[None]:
        """Turn a GPU's lack of memory into an error that names the remedy."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"The GPU ran out of memory at batch_size={self._settings.batch_size} and crop_size="
                f"{self._settings.crop_size}. Lower one of them, choose a smaller backbone, or use more GPUs."
            ) from error

    @contextmanager
    def tuned_for(self, network: nn.Module) -> Iterator[None]:
        """Apply what makes a CPU train the network faster. A GPU needs none of it."""
        with ExitStack() as stack:
            if self.device == "cpu":
                stack.enter_context(reusing_freed_memory())
                stack.enter_context(strip_gradients(network))
            yield

    def autocast(self) -> torch.autocast:
        """Return the context in which the network runs in mixed precision."""
        mixed = self.precision != "fp32"
        return torch.autocast(self.device, DTYPES[self.precision], enabled=mixed, cache_enabled=False)

    def load(self, batches: Any, numbers: range) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield `batches[n]` for each of `numbers`, prepared ahead by workers and copied without waiting."""
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=numbers,
            num_workers=min(self.workers, len(numbers)),
            pin_memory=self.device == "cuda",
            worker_init_fn=_single_threaded,
        )
        for images, labels in loader:
            yield images.to(self.device, non_blocking=True), labels.to(self.device, non_blocking=True)
