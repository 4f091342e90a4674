"""What the predictor tells Prometheus. Every series of its own carries the labels `model` and `version`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from uavseg.inference.bundle import BundleInfo
from uavseg.inference.segmenter import Segmented
from uavseg_serving.server.limits import LATENCY_BUCKETS

MEGAPIXELS = (0.1, 0.5, 1, 2, 5, 12, 25, 50, 120)
SCORES = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10)
PROBABILITIES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
PROTOCOLS = ("v1", "v2", "grpc")
VERDICTS = ("familiar", "unfamiliar", "unchecked")


class Metrics:
    """The Prometheus series of one predictor."""

    def __init__(self, model: str, version: str, info: BundleInfo, engine: str) -> None:
        self._served = model, version
        self.public = CollectorRegistry()
        """The series that say nothing of the classes, which a caller without the token may read."""
        self.registry = CollectorRegistry()
        self.registry.register(self.public)
        self.series: list[tuple[str, str, tuple[str, ...], str]] = []
        """Each series' name, type, further labels and meaning."""
        ProcessCollector(registry=self.public)
        about = self._family(Gauge, "model_info", "What is served", "digest", "engine")
        about(info.digest, engine).set(1)

        self._requests = self._family(
            Counter, "requests", "Answers; 499 is a caller who left", "protocol", "code"
        )
        self._stages = self._family(
            Histogram,
            "stage_seconds",
            "Time to receive, decode, infer and encode",
            "stage",
            buckets=LATENCY_BUCKETS,
        )
        self.request_seconds = self._series(
            Histogram, "request_seconds", "Time to a result", buckets=LATENCY_BUCKETS
        )
        self.queue_seconds = self._series(
            Histogram, "queue_seconds", "A tile's wait", buckets=LATENCY_BUCKETS
        )
        self.batch_tiles = self._series(
            Histogram, "batch_tiles", "Tiles per batch", buckets=(1, 2, 4, 8, 16, 32)
        )
        self.batch_seconds = self._series(
            Histogram, "batch_seconds", "A batch's time in the network", buckets=LATENCY_BUCKETS
        )
        self.queued_tiles = self._series(Gauge, "queued_tiles", "Tiles waiting for the engine")
        self.in_progress = self._series(Gauge, "requests_in_progress", "Requests taken on and not answered")
        self.max_requests = self._series(Gauge, "max_requests", "The most requests taken on at once")
        self.scales_to_zero = self._series(Gauge, "scales_to_zero", "1 if the endpoint has no pod while idle")
        self._megapixels = self._series(
            Histogram, "image_megapixels", "Image sizes; the sum is the work done", buckets=MEGAPIXELS
        )

        self._images = self._family(
            Counter, "images", "Images that were familiar, unfamiliar, or unchecked by the model", "verdict"
        )
        self._unfamiliarity = self._series(
            Histogram, "unfamiliarity", "Images' scores; above 1 is unfamiliar", buckets=SCORES
        )
        self._confidence = self._series(
            Histogram, "confidence", "Images' mean probability of the chosen classes", buckets=PROBABILITIES
        )
        self._captured = self._family(
            Counter,
            "captured_frames",
            "Frames that capture stored, declined, dropped for want of room, or failed to write",
            "outcome",
        )
        # A rate misses the first rise of a series that did not exist before it.
        for verdict in VERDICTS:
            self._images(verdict)
        self._captured("failed")
        for protocol, status in product(PROTOCOLS, (200, 500)):
            self._requests(protocol, status)

        self._names = [label.name for label in info.classes]
        self._pixels = self._family(Counter, "class_pixels", "Pixels predicted", "class")
        shares = self._family(Gauge, "training_class_share", "Class shares of the training split", "class")
        for name, pixels in zip(self._names, info.lineage.class_pixels, strict=False):
            shares(name).set(pixels / max(1, sum(info.lineage.class_pixels)))

    def _family(self, kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Callable[..., Any]:
        """Return a function from the values of `labels` to their series."""
        self.series.append((f"uavseg_{name}{'_total' * (kind is Counter)}", kind.__name__, labels, meaning))
        registry = self.registry if "class" in labels else self.public
        family = kind(f"uavseg_{name}", meaning, ["model", "version", *labels], registry=registry, **options)
        return partial(family.labels, *self._served)

    def _series(self, kind: Any, name: str, meaning: str, **options: Any) -> Any:
        return self._family(kind, name, meaning, **options)()

    def stage(self, name: str) -> AbstractContextManager[Any]:
        """Return a timer for one stage of a request."""
        return self._stages(name).time()

    def count_response(self, protocol: str, status: int) -> None:
        """Count a response by its protocol and HTTP status."""
        self._requests(protocol, status).inc()

    def count_capture(self, outcome: str) -> None:
        """Count a frame that was offered to capture."""
        self._captured(outcome).inc()

    def count_image(self, result: Segmented, class_pixels: np.ndarray) -> None:
        """Count a segmented image."""
        self._megapixels.observe(result.ids.size / 1e6)
        for name, count in zip(self._names, class_pixels.tolist(), strict=True):
            self._pixels(name).inc(count)
        if result.confidence is not None:
            self._confidence.observe(result.confidence)
        if judged := result.unfamiliarity:
            self._unfamiliarity.observe(judged.score)
        self._images("unchecked" if not judged else "unfamiliar" if judged.unfamiliar else "familiar").inc()
