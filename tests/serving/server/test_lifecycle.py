import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

from tests.processes import wait_until
from tests.registry.painted import encode, paint, pixels
from tests.serving.endpoints import PATIENCE, metric, started, upload_begun
from uavseg import api
from uavseg.resources import gpu_driver_present
from uavseg_serving.server import run as server_run

pytestmark = pytest.mark.slow


def test_sigterm_closes_the_port_and_finishes_what_was_taken_on(bundle):
    rgb, ids = paint(0)

    def port_is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(served.url).port)) != 0

    with started("serve", bundle) as served, upload_begun(served.url, encode(rgb)) as finish:
        served.process.terminate()
        wait_until(port_is_closed)
        assert np.array_equal(pixels(finish()), ids)
        assert served.process.wait(PATIENCE) == 0


def test_it_listens_on_loopback_only(endpoint):
    bound = [
        each.laddr for each in psutil.Process(endpoint.process.pid).connections() if each.status == "LISTEN"
    ]
    assert len({address.port for address in bound}) == 2
    assert all(address.ip.endswith("127.0.0.1") for address in bound)


@pytest.mark.skipif(gpu_driver_present(), reason="a GPU is served through torch")
def test_the_cpu_needs_no_torch(endpoint):
    libraries = {Path(each.path).name for each in psutil.Process(endpoint.process.pid).memory_maps()}
    assert [name for name in libraries if "onnxruntime" in name]
    assert not [name for name in libraries if "torch" in name]


def test_a_port_in_use_is_named(cli, bundle, endpoint):
    assert "--port" in cli("serve", bundle, "--port", urlsplit(endpoint.url).port, expect=2).err


def test_another_bundle_than_the_pinned_one_is_refused(cli, bundle, tmp_path):
    assert "digest" in cli("serve", bundle, "--digest", "0" * 64, expect=2).err
    (shutil.copytree(bundle, tmp_path / "copy") / "model.onnx").write_bytes(b"cut")
    assert "model.onnx" in cli("serve", tmp_path / "copy", expect=2).err


def test_it_never_gets_ready_without_the_gpu_that_was_asked_for(bundle):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "uavseg_cli", "serve", bundle, "--device", "cuda", "--port", "0"]
    result = subprocess.run(command, env=hidden, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (2, "")
    assert "no GPU" in result.stderr


@pytest.mark.skipif(not gpu_driver_present(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_mask(run, scenes, tmp_path):
    photo = scenes / "images" / "000.jpg"
    (expected,) = api.predict(run, [photo], tmp_path, device="cpu").masks
    with started("serve", run, "--device", "cuda") as served:
        mask = pixels(served.http.post(served.url, content=photo.read_bytes()).content)
        assert metric(served.http.get("/metrics").text, "uavseg_model_info", engine="torch-cuda") == 1
    assert np.mean(mask == pixels(Path(expected).read_bytes())) > 0.999


def test_a_caller_that_stops_reading_does_not_hold_up_a_stop(bundle, monkeypatch):
    monkeypatch.setattr(server_run, "STALL_SECONDS", 0)
    monkeypatch.setattr(server_run, "release_large_blocks", lambda: None)
    server = server_run.Server(server_run.load_predictor(bundle), port=0)
    body = encode(np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8), "BMP")
    request = f"POST {urlsplit(server.url).path}?output=overlay,confidence HTTP/1.1\r\nhost: test\r\n"
    server._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)

    def call_and_stop(caller):
        try:
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            caller.connect(server._socket.getsockname())
            caller.sendall(f"{request}content-length: {len(body)}\r\n\r\n".encode() + body)
            return caller.recv(12), time.monotonic()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    with socket.socket() as caller, ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call_and_stop, caller)
        server.run()
        signal.signal(signal.SIGTERM, handler)
        assert calling.result()[0] == b"HTTP/1.1 200"
        assert time.monotonic() - calling.result()[1] < 30
