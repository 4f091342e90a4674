"""Capture keeps a bounded, varied sample, and no request ever waits for it."""

import threading
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
from prometheus_client import generate_latest

from tests.processes import free_port, wait_until
from tests.registry.painted import COLOURS, encode, paint, pixels
from tests.relay import relay
from tests.serving.endpoints import metric, serving
from uavseg import api
from uavseg.errors import UserError
from uavseg.imaging.bands import white_level_bands
from uavseg.labelling.store import CaptureStore
from uavseg.storage.paths import storage_path
from uavseg_serving.server import capture
from uavseg_serving.server.run import load_predictor

pytestmark = pytest.mark.slow


class Replica:
    def __init__(self, predictor, http):
        self._predictor, self._http = predictor, http

    def send(self, *images):
        for image in images:
            self._http.post("/v1/models/uavseg:predict", content=encode(image)).raise_for_status()

    def count(self, **outcome):
        text = generate_latest(self._predictor.metrics.registry).decode()
        return metric(text, "uavseg_captured_frames_total", **outcome)


@contextmanager
def replica(bundle, location, frames):
    predictor = load_predictor(bundle)
    with capture.Capture(predictor, location, frames), serving(predictor) as http:
        yield Replica(predictor, http)


def sure(seed):
    return paint(seed)[0]


def unsure(seed):
    """Its colours lie between the classes'."""
    return np.uint8(0.15 * sure(seed) + 0.85 * COLOURS.mean(axis=0))


def pictures(location):
    store = CaptureStore(storage_path(location))
    store.refresh()
    return {store.read(slot).picture for slot in store.entries}


def test_replicas_and_restarts_share_one_bound_and_keep_the_hard_frames(
    cli, bundle, s3_server, tmp_path, monkeypatch
):
    # A busy machine may need longer for the last frames than a stopping pod waits.
    monkeypatch.setattr(capture, "DRAIN_SECONDS", 120)
    prefix = f"s3://{s3_server.bucket}/{tmp_path.name}"
    with replica(bundle, prefix, 4) as one, replica(bundle, prefix, 4) as other:
        for seed in range(5):
            one.send(sure(seed))
            other.send(sure(10 + seed))
    assert sorted(storage_path(prefix).list_files()) == [f"frame-000{number}.tar" for number in range(4)]
    hard = [unsure(20), unsure(21)]
    with replica(bundle, prefix, 4) as restarted:
        restarted.send(*hard, sure(30), sure(31))
    assert len(storage_path(prefix).list_files()) == 4
    assert pictures(prefix) > {*map(encode, hard)}

    packed = cli("pack", prefix, "--out", tmp_path / "drafts.zip", "--count", 2, "--remove", "--json").json
    assert {frame["model_version"] for frame in packed["frames"]} == {load_predictor(bundle).version}
    with zipfile.ZipFile(packed["out"]) as archive:
        drafts = {
            archive.read(f"JPEGImages/{name}.png"): pixels(archive.read(f"SegmentationClass/{name}.png"))
            for name in (frame["name"] for frame in packed["frames"])
        }
    assert drafts.keys() == {*map(encode, hard)}
    assert np.array_equal(drafts[encode(hard[0])], sure(20))
    assert len(pictures(prefix) - drafts.keys()) == len(storage_path(prefix).list_files()) == 2


def test_near_duplicates_and_blank_frames_take_no_slot_and_other_files_are_left_alone(bundle, tmp_path):
    (tmp_path / "frame-0000.tar").write_text("damaged")
    with replica(bundle, tmp_path, 9) as first:
        first.send(sure(1))
    with replica(bundle, tmp_path, 9) as second:
        second.send(sure(1), sure(1)[::-1], sure(1) // 4 * 3, sure(1) * 0 + 128)
    assert second.count() == second.count(outcome="declined") == 4
    with replica(bundle, tmp_path, 1) as third:
        third.send(unsure(2))
    assert pictures(tmp_path) == {encode(sure(1))}
    assert (tmp_path / "frame-0000.tar").read_text() == "damaged"
    assert len(api.pack(tmp_path, tmp_path / "drafts.zip").frames) == 1


def test_requests_go_on_while_the_store_hangs_and_the_best_frames_wait(bundle, tmp_path, monkeypatch):
    entered, answers, refresh = threading.Event(), threading.Event(), CaptureStore.refresh
    monkeypatch.setattr(CaptureStore, "refresh", lambda self: (entered.set(), answers.wait(), refresh(self)))
    monkeypatch.setattr(capture, "CAPTURE_WAITING_FRAMES", 2)
    with replica(bundle, tmp_path, 9) as pod:
        pod.send(sure(0))
        entered.wait(60)
        pod.send(sure(1), unsure(2), sure(3), unsure(4), sure(5))
        assert pod.count() == pod.count(outcome="dropped") == 3
        answers.set()
    assert pictures(tmp_path) == {encode(sure(0)), encode(unsure(2)), encode(unsure(4))}


def test_frames_are_stored_once_s3_is_back(bundle, s3_server, tmp_path, monkeypatch):
    prefix = f"s3://{s3_server.bucket}/{tmp_path.name}"
    monkeypatch.setattr(capture, "RETRY_SECONDS", 0.1)
    with relay(s3_server.endpoint) as line, replica(bundle, prefix, 9) as pod:
        monkeypatch.setenv("AWS_ENDPOINT_URL", line.address)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        line.down = True
        pod.send(sure(1), sure(2))
        wait_until(lambda: pod.count(outcome="failed") > 2)
        pod.send(sure(3))
        line.down = False
        wait_until(lambda: pod.count(outcome="stored") == 3)
        assert len(pictures(prefix)) == 3


def test_a_refusal_stops_the_start_and_an_outage_does_not(bundle, s3_server, tmp_path, monkeypatch):
    predictor, prefix = load_predictor(bundle), f"s3://{s3_server.bucket}/{tmp_path.name}"
    (tmp_path / "file").touch()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    for refused in (tmp_path / "file", prefix):
        with pytest.raises(UserError, match="Cannot capture frames in"):
            capture.Capture(predictor, refused, 9)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with replica(bundle, prefix, 9) as pod:
        pod.send(sure(1))


def test_a_store_that_can_no_longer_be_written_is_named_once(bundle, tmp_path, capfd):
    with replica(bundle, tmp_path / "file", 9) as pod:
        (tmp_path / "file").rmdir()
        (tmp_path / "file").touch()
        pod.send(sure(1), sure(2))
    assert pod.count(outcome="failed") == 2
    assert capfd.readouterr().err.count("Cannot capture") == 1


def test_a_model_of_other_bands_is_refused(bundle, tmp_path):
    predictor = load_predictor(bundle)
    predictor.info = predictor.info.model_copy(update={"bands": white_level_bands(4000)})
    with pytest.raises(UserError, match="8-bit colour"):
        capture.Capture(predictor, tmp_path, 9)
