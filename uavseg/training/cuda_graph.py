"""Running a whole training step as one CUDA graph, which the host launches in microseconds."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from uavseg.errors import UserError, short_error

Step = Callable[[Tensor, Tensor], Tensor]

# These compile kernels, choose cuDNN's algorithms and create the optimiser's state.
STEPS_BEFORE_CAPTURE = 2


class CudaGraphStep:
    """Records `step` once, and replays it on each new batch. Whatever else varies must be a tensor."""

    def __init__(self, step: Step) -> None:
        self._step, self._calls = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= STEPS_BEFORE_CAPTURE:
            return self._warm_up(images, labels)
        if self._calls == STEPS_BEFORE_CAPTURE + 1:
            self._capture(images, labels)
        self._images.copy_(images)
        self._labels.copy_(labels)
        self._graph.replay()
        return self._loss.clone()

    def _warm_up(self, images: Tensor, labels: Tensor) -> Tensor:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            loss = self._step(images, labels)
        torch.cuda.synchronize()
        return loss

    def _capture(self, images: Tensor, labels: Tensor) -> None:
        self._images, self._labels = images.clone(), labels.clone()
        try:
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._loss = self._step(self._images, self._labels)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise UserError(
                f"This network cannot run as a CUDA graph ({short_error(error)}). Set acceleration=none."
            ) from error
