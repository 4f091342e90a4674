"""The time from a server's start until it is ready."""

import time
from functools import partial
from pathlib import Path

import servers
from models import BASELINES, Models
from ratios import Row, interleaved

from uavseg.training.presets import DEFAULT_PRESET

ROUNDS = 4


def _to_ready(*command: object) -> float:
    started = time.perf_counter()
    with servers.ready(*command):
        return time.perf_counter() - started


def rows(models: Models, _photo: Path) -> list[Row]:
    contenders = {
        "ours": partial(_to_ready, *servers.serving(models.ours(DEFAULT_PRESET), models.device)),
        "theirs": partial(_to_ready, *servers.PEER, models.theirs()),
    }
    timings = interleaved(contenders, ROUNDS)
    return [
        Row("A server's start, until Ready", f"KServe with {BASELINES[models.device]}", *timings.values())
    ]
