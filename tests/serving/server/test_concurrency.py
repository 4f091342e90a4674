"""Many callers at once. An engine that waits for leave to run makes the order of events certain."""

import asyncio
import gc
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import httpx
import numpy as np
import pytest
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

from tests.processes import wait_until
from tests.registry.painted import encode, paint, pixels
from tests.serving.endpoints import PATIENCE, metric, serving, upload_begun
from uavseg import api
from uavseg.classes import LabelClass
from uavseg.imaging.types import Photo
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.engine import Engine, Outputs
from uavseg.inference.engines.gpu import TorchEngine
from uavseg.inference.segmenter import Segmenter
from uavseg.resources import gpu_driver_present
from uavseg_serving.server import admission, handler
from uavseg_serving.server.predictor import Predictor, _logit_bytes

pytestmark = pytest.mark.slow


class HeldEngine(Engine):
    """Runs one batch for each `leave`, and notes the shapes of the batches that it is given."""

    name, batch_size = "held", 4

    def __init__(self, engine):
        self.engine, self.batches, self.leave = engine, [], threading.Semaphore(1)

    def run(self, tiles):
        self.batches.append(np.shape(tiles))
        assert self.leave.acquire(timeout=PATIENCE)
        return self.engine.run(tiles)

    def free(self):
        self.leave.release(10_000)


PREDICT = "/v1/models/held:predict"


@pytest.fixture
def engine(bundle):
    return HeldEngine(api.load_model(bundle).engine)


@pytest.fixture
def http(bundle, engine):
    predictor = Predictor("held", Segmenter(Bundle.open(bundle).info, engine))
    assert engine.batches.pop() == (engine.batch_size, 128, 128, 3), "the warm-up comes before any request"
    with serving(predictor) as http:
        yield http
        engine.free()


@pytest.fixture
def send(http, engine):
    with ThreadPoolExecutor(8) as pool:
        yield lambda rgb: pool.submit(http.post, PREDICT, content=encode(rgb))
        engine.free()


def await_gauge(http, name, value):
    wait_until(lambda: metric(http.get("/metrics").text, f"uavseg_{name}") == value)


def test_tiles_of_different_requests_share_a_batch(http, engine, send):
    images = [paint(seed, 64, 64) for seed in range(5)]
    replies = [send(images[0][0])]
    wait_until(lambda: engine.batches)
    replies += [send(rgb) for rgb, _ in images[1:]]
    await_gauge(http, "queued_tiles", 4)
    engine.free()
    for reply, (_, ids) in zip(replies, images, strict=True):
        assert np.array_equal(pixels(reply.result().content), ids)
    assert [shape[0] for shape in engine.batches] == [1, 4]


def test_a_small_request_and_the_probes_do_not_wait_for_a_large_one(http, engine, send):
    (large_rgb, large_ids), (small_rgb, small_ids) = paint(0, 800, 800), paint(1, 64, 64)
    large = send(large_rgb)
    wait_until(lambda: engine.batches)
    running = engine.batches[0][0]
    small = send(small_rgb)
    await_gauge(http, "queued_tiles", 4 - running + 1)
    for path in ("/v2/health/live", "/v2/health/ready", "/v1/models/held"):
        assert http.get(path).is_success
    engine.leave.release(2 if running == 4 else 3)
    assert np.array_equal(pixels(small.result().content), small_ids)
    assert not large.done()
    engine.free()
    assert np.array_equal(pixels(large.result().content), large_ids)


def test_work_stops_when_its_caller_leaves(http, engine, monkeypatch):
    left, notice = threading.Event(), handler._cancel_on_disconnect

    async def notice_and_tell(*arguments):
        await notice(*arguments)
        left.set()

    monkeypatch.setattr(handler, "_cancel_on_disconnect", notice_and_tell)

    async def call_and_leave():
        async with httpx.AsyncClient(base_url=http.base_url, timeout=PATIENCE) as caller:
            call = asyncio.create_task(caller.post(PREDICT, content=encode(paint(0, 800, 800)[0])))
            await asyncio.to_thread(wait_until, lambda: engine.batches)
            call.cancel()

    asyncio.run(call_and_leave())
    assert left.wait(PATIENCE)
    engine.free()
    await_gauge(http, "requests_in_progress", 0)
    assert sum(shape[0] for shape in engine.batches) == 4


def test_a_fault_of_the_engine_is_not_shown_and_not_fatal(http, engine, send, capfd):
    engine.free()
    working, engine.engine = engine.engine, SimpleNamespace(run=lambda tiles: {}["a private detail"])
    reply = send(paint(0)[0]).result()
    assert (reply.status_code, "private" in reply.text) == (500, False)
    assert "a private detail" in capfd.readouterr().err
    engine.engine = working
    assert send(paint(0)[0]).result().status_code == 200


def test_a_stalled_upload_loses_its_place(http, monkeypatch):
    monkeypatch.setattr(handler, "STALL_SECONDS", 0.05)
    with upload_begun(str(http.base_url.join(PREDICT)), b"never sent"):
        wait_until(lambda: metric(http.get("/metrics").text, "uavseg_requests_total", code="408") == 1)
        await_gauge(http, "requests_in_progress", 0)


def test_no_body_outlives_its_request(http, engine):
    """Python seldom collects cycles among old objects, so one that holds a body would look like a leak."""
    engine.free()
    size, photo = 10_000_000, encode(paint(0)[0])
    form, cut_form = ({"content-type": f"multipart/form-data; boundary={mark}"} for mark in "xy")
    gc.disable()
    tracemalloc.start()
    try:
        for start, headers, status in [
            (photo, {}, 200),
            (photo[:60], {}, 400),
            (b"{", {}, 400),
            (b'--y\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n', cut_form, 400),
            (b'--x\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n' + photo, form, 200),
        ]:
            body = iter([start, *[bytes(size // 100)] * 100, b"\r\n--x--\r\n"])
            assert http.post(PREDICT, content=body, headers=headers).status_code == status
            wait_until(lambda: tracemalloc.get_traced_memory()[0] < size, seconds=30)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_pixels_in_progress_are_bounded(request, monkeypatch):
    monkeypatch.setattr(admission, "PIXELS_IN_PROGRESS", 100_000)
    engine, send = map(request.getfixturevalue, ("engine", "send"))
    first = send(paint(0, 256, 256)[0])
    wait_until(lambda: engine.batches)
    assert send(paint(1, 256, 256)[0]).result().status_code == 429
    engine.free()
    assert first.result().status_code == 200
    assert send(paint(2, 400, 400)[0]).result().status_code == 200, "alone, any allowed image fits"


def test_bytes_in_progress_are_bounded(endpoint):
    largest = range(200_000_000)
    with upload_begun(endpoint.url, largest), upload_begun(endpoint.url, largest):
        reply = endpoint.http.post(endpoint.url, content=encode(paint(0)[0]))
    assert (reply.status_code, "bytes" in reply.text) == (429, True)


def test_overload_gets_429_and_those_taken_on_are_answered(endpoint):
    images = [paint(seed) for seed in range(3)]
    with ExitStack() as held, grpc.insecure_channel(endpoint.grpc) as channel:
        finishes = [held.enter_context(upload_begun(endpoint.url, encode(rgb))) for rgb, _ in images]
        reply = endpoint.http.post(endpoint.url, content=bytes(20 << 20))
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            GRPCInferenceServiceStub(channel).ModelInfer(messages.ModelInferRequest(model_name="fields"))
        assert endpoint.http.get("/v2/health/ready").is_success
        for finish, (_, ids) in zip(finishes, images, strict=True):
            assert np.array_equal(pixels(finish()), ids)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not gpu_driver_present(), reason="needs a GPU"))],
)
def test_a_mask_does_not_depend_on_what_shares_its_batches(run, scenes, device):
    bundle = Bundle.open(run)
    photos = [path.read_bytes() for path in sorted((scenes / "images").iterdir())[:6]]
    predictor = Predictor("held", Segmenter(bundle.info, TorchEngine(bundle, device)))
    with serving(predictor) as http, ThreadPoolExecutor(6) as pool:

        def mask(photo):
            return http.post(PREDICT, content=photo).raise_for_status().content

        alone = [mask(photo) for photo in photos]
        assert list(pool.map(mask, photos)) == alone
    assert len(set(alone)) == len(photos)


def test_a_trickling_upload_loses_its_place(http, monkeypatch):
    monkeypatch.setattr(handler, "STALL_SECONDS", 0.3)

    def trickle():
        for _ in range(10):
            time.sleep(0.05)
            yield b"x"

    assert http.post(PREDICT, content=trickle()).status_code == 408


def test_logits_in_progress_are_bounded(request, monkeypatch):
    monkeypatch.setattr(admission, "LOGIT_BYTES_IN_PROGRESS", 1_500_000)
    engine, send = map(request.getfixturevalue, ("engine", "send"))
    first = send(paint(0, 128, 128)[0])
    wait_until(lambda: engine.batches)
    assert "logits" in send(paint(1, 128, 128)[0]).result().json()["error"]
    engine.free()
    assert first.result().status_code == 200


@pytest.mark.parametrize(("classes", "stride"), [(255, 1), (255, 4), (40, 1)])
def test_the_estimate_of_logits_is_close_to_the_memory_that_they_take(bundle, classes, stride):
    class Blank(Engine):
        name = "blank"

        def run(self, tiles):
            return Outputs(
                np.zeros((1, classes, *(side // stride for side in tiles[0].shape[:2])), np.float32)
            )

    info = Bundle.open(bundle).info
    labels = tuple(LabelClass(name=str(n), id=n, colour=(n, n, n)) for n in range(classes))
    tiling = info.tiling.model_copy(update={"stride": stride, "size": 64 * stride})
    info, side = info.model_copy(update={"classes": labels, "tiling": tiling}), 160 * stride
    photo = Photo(np.zeros((side, 2 * side, 3), np.uint8))
    tracemalloc.start()
    Segmenter(info, Blank()).mask(photo)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 < peak / _logit_bytes(info, 2 * side, side) < 1.5
