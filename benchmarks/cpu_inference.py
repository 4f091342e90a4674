"""A photo from its file to its mask's file on the CPU, with every model loaded.

The rows with a target run the peer's own weights, so that quality is equal.
"""

import tempfile
from functools import partial
from pathlib import Path

import models
import peer_inference
import requests
import servers
from cpu_models import Models
from ratios import Row, interleaved, seconds_of

from uavseg.data.dataset import Dataset
from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.plan import make_plan
from uavseg.prediction.run import predict
from uavseg.prediction.settings import PredictSettings

ROUNDS = 3
EAGER, ONNX = "eager smp", "smp on fp32 ONNX Runtime"
TARGETS = {EAGER: 3, ONNX: 2}


def _predict(segmenter: Segmenter, photo: Path, work: Path) -> None:
    # In a new folder, since finished work is not done again.
    with tempfile.TemporaryDirectory(dir=work) as out:
        if failures := predict(segmenter, make_plan([photo], PredictSettings()), Path(out)).failures:
            raise RuntimeError(failures)


def _post(server: servers.Running, photo: Path, work: Path) -> None:
    reply = requests.post(f"{server.base}v1/models/{servers.NAME}:predict", photo.read_bytes(), timeout=600)
    reply.raise_for_status()
    (work / "uavseg.png").write_bytes(reply.content)


def _peer(tiled: peer_inference.Tiled, photo: Path, work: Path) -> None:
    peer_inference.write(work / "smp.png", tiled(peer_inference.read(photo)))


def rows(dataset: Dataset, work: Path, photo: Path) -> list[Row]:
    trained = Models(dataset, work)
    alike, dense = (Segmenter.open(trained.bundle(separable), "cpu") for separable in (True, False))
    same = Segmenter.open(trained.peers_bundle(), "cpu")
    peers = {EAGER: trained.tiled(on_onnx_runtime=False), ONNX: trained.tiled(on_onnx_runtime=True)}
    with servers.ready(*servers.serving(trained.peers_bundle())) as server:
        ours = {
            "CPU inference, REST": (same, partial(_post, server)),
            "CPU inference, `predict`": (same, partial(_predict, same)),
            "`predict`, uavseg's separable DeepLab": (alike, partial(_predict, alike)),
            "`predict`, uavseg's dense DeepLab": (dense, partial(_predict, dense)),
        }
        runs = {name: run for name, (_, run) in ours.items()}
        runs |= {name: partial(_peer, tiled) for name, tiled in peers.items()}
        timings = interleaved(
            {name: partial(seconds_of, partial(run, photo, work)) for name, run in runs.items()}, ROUNDS
        )
    scores = {model: models.miou(dataset, model.class_indices) for model in (alike, same, dense)}
    theirs = models.miou(dataset, peers[ONNX])
    return [
        Row(
            name,
            peer,
            timings[name],
            timings[peer],
            TARGETS[peer] if model is same else None,
            (scores[model], theirs),
            model.engine.name,
        )
        for name, (model, _) in ours.items()
        for peer in peers
    ]
