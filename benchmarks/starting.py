"""What a user waits for from a cold process: help, a server's readiness, and one photo's mask."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import peer_inference
import servers
from cpu_models import Models
from ratios import Row, interleaved, seconds_of

from uavseg.data.dataset import Dataset

ROUNDS = 2


def _to_ready(*command: object) -> float:
    started = time.perf_counter()
    with servers.ready(*command):
        return time.perf_counter() - started


def _to_exit(*command: object) -> float:
    return seconds_of(partial(subprocess.run, list(map(str, command)), capture_output=True, check=True))


def rows(dataset: Dataset, work: Path, photo: Path) -> list[Row]:
    trained = Models(dataset, work)
    bundle, theirs = trained.bundle(), trained.peer_arguments(trained.weights())

    def predict() -> float:
        with tempfile.TemporaryDirectory(dir=work) as out:
            return _to_exit(*servers.UAVSEG, "predict", bundle, photo, "--out", out, "--device", "cpu")

    pairs = {
        ("`uavseg --help`", "`mlflow --help`"): (
            partial(_to_exit, *servers.UAVSEG, "--help"),
            partial(_to_exit, sys.executable, "-m", "mlflow", "--help"),
        ),
        ("Server start to Ready", "KServe with eager smp"): (
            partial(_to_ready, *servers.serving(bundle)),
            partial(_to_ready, *servers.PEER, *theirs),
        ),
        ("`uavseg predict` on one photo, the whole command", "a script with eager smp"): (
            predict,
            partial(_to_exit, sys.executable, peer_inference.__file__, *theirs, photo, work / "smp.png"),
        ),
    }
    return [
        Row(*names, *interleaved(dict(zip(names, pair, strict=True)), ROUNDS).values())
        for names, pair in pairs.items()
    ]
