"""Requests with one 1280x720 frame each, to uavseg's predictor and to a plain KServe one, on the CPU."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cv2
import models
import numpy as np
import peer_inference
import requests
import servers
from cpu_models import Models
from prometheus_client.parser import text_string_to_metric_families
from ratios import Row, interleaved, seconds_of

from uavseg.data.dataset import Dataset
from uavseg.imaging.encode import encode_jpeg

SIZE = 1280, 720
CALLERS, REQUESTS, ROUNDS = 4, 8, 3
JSON_LENGTH = "Inference-Header-Content-Length"


def infer(server: servers.Running, rgb: np.ndarray) -> np.ndarray:
    """Pixels in and class ids out, by the binary extension of v2."""
    tensor = {"name": "image", "datatype": "UINT8", "shape": [1, *rgb.shape]}
    inputs = [tensor | {"parameters": {"binary_data_size": rgb.size}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = {JSON_LENGTH: str(len(head)), "Content-Type": "application/octet-stream"}
    url = f"{server.base}v2/models/{servers.NAME}/infer"
    reply = requests.post(url, head + rgb.tobytes(), headers=headers, timeout=600)
    reply.raise_for_status()
    return np.frombuffer(reply.content, np.uint8, offset=int(reply.headers[JSON_LENGTH])).reshape(
        rgb.shape[:2]
    )


def _post(server: servers.Running, file: bytes) -> None:
    requests.post(f"{server.base}v1/models/{servers.NAME}:predict", file, timeout=600).raise_for_status()


def _seconds_a_request(call: Callable[[], object], callers: int = CALLERS) -> float:
    with ThreadPoolExecutor(callers) as pool:
        return seconds_of(lambda: list(pool.map(lambda _: call(), range(REQUESTS)))) / REQUESTS


def _network_seconds(server: servers.Running) -> float:
    families = text_string_to_metric_families(requests.get(f"{server.base}metrics", timeout=60).text)
    return next(
        each.value
        for family in families
        for each in family.samples
        if each.name == "uavseg_batch_seconds_sum"
    )


def _outside_the_network(server: servers.Running, call: Callable[[], object]) -> float:
    """The share of a lone caller's wait."""
    before, seconds = _network_seconds(server), _seconds_a_request(call, callers=1)
    return 1 - (_network_seconds(server) - before) / REQUESTS / seconds


def _miou(dataset: Dataset, server: servers.Running) -> float:
    indices = np.zeros(256, np.uint8)
    indices[[label.id for label in dataset.manifest.classes]] = range(len(dataset.manifest.classes))
    return models.miou(dataset, lambda rgb: indices[infer(server, rgb)])


def _peers_miou(dataset: Dataset, server: servers.Running) -> float:
    def predict(rgb: np.ndarray) -> np.ndarray:
        height, width = rgb.shape[:2]
        padded = cv2.copyMakeBorder(rgb, 0, -height % 16, 0, -width % 16, cv2.BORDER_REFLECT)
        return infer(server, padded)[:height, :width]

    return models.miou(dataset, predict)


def rows(dataset: Dataset, work: Path, photo: Path) -> list[Row]:
    trained, frame = (
        Models(dataset, work),
        cv2.resize(peer_inference.read(photo), SIZE, None, 0, 0, cv2.INTER_AREA),
    )
    files = {"KServe with eager smp": trained.weights(), "KServe with ONNX Runtime": trained.graph(*SIZE)}
    with ExitStack() as stack:
        ours = stack.enter_context(servers.ready(*servers.serving(trained.peers_bundle())))
        peers = {
            name: stack.enter_context(servers.ready(*servers.PEER, *trained.peer_arguments(file)))
            for name, file in files.items()
        }
        calls = {
            "REST, a 720p frame as a v2 tensor": partial(infer, ours, frame),
            "REST, a 720p frame as a JPEG": partial(_post, ours, encode_jpeg(frame)),
        }
        contenders = calls | {name: partial(infer, server, frame) for name, server in peers.items()}
        timings = interleaved(
            {name: partial(_seconds_a_request, call) for name, call in contenders.items()}, ROUNDS
        )
        outside = {name: _outside_the_network(ours, call) for name, call in calls.items()}
        mious = _miou(dataset, ours), _peers_miou(dataset, peers["KServe with eager smp"])
    return [
        Row(name, peer, timings[name], timings[peer], 2, mious, f"{outside[name]:.1%} outside the network")
        for name in calls
        for peer in peers
    ]
