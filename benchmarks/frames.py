"""Requests with one 1280x720 JPEG each, to uavseg's predictor and to a KServe predictor of the baseline."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cv2
import requests
import servers
from inference import PRESETS
from models import BASELINES, Models
from ratios import Row, interleaved, seconds_of

SIZE = 1280, 720
CALLERS = {"cpu": 4, "cuda": 16}
REQUESTS = {"cpu": 16, "cuda": 320}
ROUNDS = 2


def _seconds_a_request(server: servers.Running, jpeg: bytes, device: str) -> float:
    def post(_: int) -> None:
        url, headers = f"{server.base}v1/models/{servers.NAME}:predict", {"Content-Type": "image/jpeg"}
        requests.post(url, jpeg, headers=headers, timeout=600).raise_for_status()

    with ThreadPoolExecutor(CALLERS[device]) as pool:
        return seconds_of(lambda: list(pool.map(post, range(REQUESTS[device])))) / REQUESTS[device]


def rows(models: Models, photo: Path) -> list[Row]:
    frame = cv2.resize(cv2.imread(str(photo)), SIZE, interpolation=cv2.INTER_AREA)
    jpeg, theirs = cv2.imencode(".jpg", frame)[1].tobytes(), f"KServe with {BASELINES[models.device]}"
    commands = {preset: servers.serving(models.ours(preset), models.device) for preset in PRESETS}
    commands[theirs] = *servers.PEER, models.theirs()
    with ExitStack() as stack:
        running = {name: stack.enter_context(servers.ready(*command)) for name, command in commands.items()}
        timings = interleaved(
            {name: partial(_seconds_a_request, each, jpeg, models.device) for name, each in running.items()},
            ROUNDS,
        )
    work = f"a REST request with a 720p JPEG, {CALLERS[models.device]} callers"
    return [Row(f"`{preset}`, {work}", theirs, timings[preset], timings[theirs]) for preset in PRESETS]
