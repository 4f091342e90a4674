"""Starting uavseg's predictor or the peer's, each in its own process on loopback."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

UAVSEG = sys.executable, "-m", "uavseg_cli"
PEER = sys.executable, str(Path(__file__).with_name("peer_server.py"))
NAME = "model"


@dataclass(frozen=True)
class Running:
    base: str
    pid: int


@contextmanager
def ready(*command: object) -> Iterator[Running]:
    """The command prints its address once its port is open."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as server:
        try:
            if not (line := server.stdout.readline()):
                sys.exit(server.wait())
            base = json.loads(line)["page"]
            requests.get(f"{base}v2/health/ready", timeout=60).raise_for_status()
            yield Running(base, server.pid)
        finally:
            server.terminate()


def serving(model: object, device: str = "cpu") -> tuple[object, ...]:
    return *UAVSEG, "serve", model, "--name", NAME, "--port", 0, "--device", device, "--json"
