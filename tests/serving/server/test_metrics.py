import pytest

from tests.registry.painted import encode, paint
from tests.serving.endpoints import metric

pytestmark = pytest.mark.slow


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
    assert (metric(after, "uavseg_max_requests"), metric(after, "uavseg_scales_to_zero")) == (3, 0)
