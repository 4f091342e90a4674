"""One queue of tiles in front of the engine, shared by all requests."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uavseg.inference.engines.array_backend import Array
from uavseg.inference.engines.engine import Engine, Outputs
from uavseg_serving.server.admission import RequestCancelledError
from uavseg_serving.server.metrics import Metrics


@dataclass(frozen=True, eq=False)
class _QueuedTile:
    tile: np.ndarray
    output: Future[tuple[Array, Any]] = field(default_factory=Future)
    since: float = field(default_factory=time.monotonic)


class TileQueue:
    """The oldest tile runs next, with as many others of its shape as fit in a batch.

    A request queues at most one batch before it waits, so requests take turns whatever their size.
    """

    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self.engine, self._metrics = engine, metrics
        self._waiting: list[_QueuedTile] = []
        self._lock, self._runner = threading.Lock(), ThreadPoolExecutor(1)
        metrics.queued_tiles.set_function(self.__len__)

    def __len__(self) -> int:
        return len(self._waiting)

    def run(self, tiles: Sequence[np.ndarray]) -> Outputs:
        """Queue these tiles, and wait for their outputs."""
        queued = [_QueuedTile(tile) for tile in tiles]
        with self._lock:
            self._waiting += queued
        for _ in queued:
            self._runner.submit(self._run_batch)
        logits, features = zip(*(each.output.result() for each in queued), strict=True)
        return Outputs(logits, None if features[0] is None else features)

    def _run_batch(self) -> None:
        with self._lock:
            alike = [each for each in self._waiting if each.tile.shape == self._waiting[0].tile.shape]
            batch = alike[: self.engine.batch_size]
            self._waiting = [each for each in self._waiting if each not in batch]
        if not batch:
            return
        self._metrics.batch_tiles.observe(len(batch))
        for each in batch:
            self._metrics.queue_seconds.observe(time.monotonic() - each.since)
        try:
            with self._metrics.batch_seconds.time():
                logits, features = self.engine.run([each.tile for each in batch])
        except Exception as error:
            for each in batch:
                each.output.set_exception(error)
        else:
            for index, each in enumerate(batch):
                each.output.set_result((logits[index], None if features is None else features[index]))


class QueuedEngine(Engine):
    """One request's view of the engine: it runs tiles through the shared queue until it is cancelled."""

    def __init__(self, queue: TileQueue, cancelled: threading.Event) -> None:
        self.name, self.batch_size, self.arrays = (
            queue.engine.name,
            queue.engine.batch_size,
            queue.engine.arrays,
        )
        self._queue, self._cancelled = queue, cancelled

    def run(self, tiles: Sequence[np.ndarray]) -> Outputs:
        if self._cancelled.is_set():
            raise RequestCancelledError
        return self._queue.run(tiles)

    def decode_jpeg(self, file: bytes) -> np.ndarray | None:
        return self._queue.engine.decode_jpeg(file)
