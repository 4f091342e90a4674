"""What the predictor tells Prometheus. Every series of its own carries the label `model`."""

import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from uavseg.inference.bundle import BundleInfo

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 150, 600)
MEGAPIXELS = (0.1, 0.5, 1, 2, 5, 12, 25, 50, 120)
RECENT_IMAGES = 200
"""An image's weight in the recent class shares falls to 1/e after this many others."""


class Metrics:
    """The Prometheus series of one predictor."""

    def __init__(self, model: str, version: str, info: BundleInfo, engine: str) -> None:
        self.registry, self._model = CollectorRegistry(), model
        self.series: list[tuple[str, str, tuple[str, ...], str]] = []
        """Each series' name, type, further labels and meaning."""
        ProcessCollector(registry=self.registry)
        about = self._family(Gauge, "model_info", "What is served", "version", "digest", "engine")
        about.labels(model, version, info.digest, engine).set(1)

        self._requests = self._family(
            Counter, "requests", "Answers; 499 is a caller who left", "protocol", "code"
        )
        self._stages = self._family(
            Histogram, "stage_seconds", "Time to receive, decode, infer and encode", "stage", buckets=SECONDS
        )
        self.request_seconds = self._series(Histogram, "request_seconds", "Time to a result", buckets=SECONDS)
        self.queue_seconds = self._series(Histogram, "queue_seconds", "A tile's wait", buckets=SECONDS)
        self.batch_tiles = self._series(
            Histogram, "batch_tiles", "Tiles per batch", buckets=(1, 2, 4, 8, 16, 32)
        )
        self.batch_seconds = self._series(
            Histogram, "batch_seconds", "A batch's time in the network", buckets=SECONDS
        )
        self.queued_tiles = self._series(Gauge, "queued_tiles", "Tiles waiting for the engine")
        self.in_progress = self._series(Gauge, "requests_in_progress", "Requests taken on and not answered")
        self._megapixels = self._series(
            Histogram, "image_megapixels", "Image sizes; the sum is the work done", buckets=MEGAPIXELS
        )

        self._names = [label.name for label in info.classes]
        self._pixels = self._family(Counter, "class_pixels", "Pixels predicted", "class")
        self._drift = self._family(
            Gauge,
            "class_drift",
            "The share of recent pixels that would have to change class to match the training split",
        )
        self._recent, self._lock = np.zeros(len(self._names)), threading.Lock()
        self._trained = np.array(info.lineage.class_pixels) / max(1, sum(info.lineage.class_pixels))
        shares = self._family(Gauge, "training_class_share", "Class shares of the training split", "class")
        for name, share in zip(self._names, self._trained, strict=False):
            shares.labels(model, name).set(share)

    def _family(self, kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
        self.series.append((f"uavseg_{name}{'_total' * (kind is Counter)}", kind.__name__, labels, meaning))
        return kind(f"uavseg_{name}", meaning, ["model", *labels], registry=self.registry, **options)

    def _series(self, kind: Any, name: str, meaning: str, **options: Any) -> Any:
        return self._family(kind, name, meaning, **options).labels(self._model)

    def stage(self, name: str) -> AbstractContextManager[Any]:
        """Return a timer for one stage of a request."""
        return self._stages.labels(self._model, name).time()

    def count_response(self, protocol: str, status: int) -> None:
        """Count a response by its protocol and HTTP status."""
        self._requests.labels(self._model, protocol, status).inc()

    def count_image(self, pixels: int, class_pixels: np.ndarray) -> None:
        """Count a segmented image, and update the class drift."""
        self._megapixels.observe(pixels / 1e6)
        for name, count in zip(self._names, class_pixels.tolist(), strict=True):
            self._pixels.labels(self._model, name).inc(count)
        if self._trained.any() and class_pixels.any():
            with self._lock:
                self._recent = self._recent * (1 - 1 / RECENT_IMAGES) + class_pixels
                # Total variation: the share of pixels that would have to change class to match training.
                distance = np.abs(self._recent / self._recent.sum() - self._trained).sum() / 2
                self._drift.labels(self._model).set(distance)
