import json
import re
from pathlib import Path

import numpy as np
import pytest
from prometheus_client import generate_latest

from tests.registry.painted import TRAINING_PIXELS, encode, paint
from tests.serving.endpoints import metric, samples
from uavseg.inference.bundle import Bundle
from uavseg_serving.server.metrics import Metrics

pytestmark = pytest.mark.slow

DASHBOARD = Path(__file__).parents[3] / "serving/manifests/dashboard/uavseg.json"


def test_a_request_shows_in_every_series(endpoint):
    before, (rgb, ids) = endpoint.http.get("/metrics").text, paint(0, 100, 50)
    for body in (encode(rgb), b"bad"):
        endpoint.http.post(endpoint.url, content=body)
    after = endpoint.http.get("/metrics").text

    def rise(name, **labels):
        return metric(after, f"uavseg_{name}", **labels) - metric(before, f"uavseg_{name}", **labels)

    assert [rise("requests_total", code=code, protocol="v1") for code in ("200", "400")] == [1, 1]
    assert [rise("stage_seconds_count", stage=s) for s in ("receive", "decode", "infer", "encode")] == [
        2,
        1,
        1,
        1,
    ]
    assert rise("request_seconds_count") == rise("queue_seconds_count") == rise("batch_tiles_sum") == 1
    assert rise("image_megapixels_sum") == pytest.approx(0.005)
    assert rise("class_pixels_total", **{"class": "road"}) == (ids == 3).sum()
    assert metric(after, "uavseg_model_info", model="fields", version="7") == 1


def test_drift_follows_recent_images(bundle):
    metrics = Metrics("fields", "1", Bundle.open(bundle).info, "cpu")

    def drift_after(images, class_pixels):
        for _ in range(images):
            metrics.count_image(100, np.array(class_pixels))
        return metric(generate_latest(metrics.registry).decode(), "uavseg_class_drift")

    assert drift_after(2000, TRAINING_PIXELS) == pytest.approx(0, abs=1e-9)
    assert drift_after(200, (0, 0, 100)) == pytest.approx(0.9 * (1 - 1 / np.e), abs=0.01)
    assert drift_after(2000, (0, 0, 100)) == pytest.approx(0.9, abs=0.001)


def test_the_dashboard_reads_only_series_that_exist(endpoint):
    endpoint.http.post(endpoint.url, content=encode(paint(0)[0]))
    queries = [
        target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
    ]
    read = set(re.findall(r"(?:uavseg|process)_\w+", " ".join(queries)))
    assert "uavseg_class_drift" in read
    assert read <= {sample.name for sample in samples(endpoint.http.get("/metrics").text)}
