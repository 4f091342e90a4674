"""A double of the scheduler and the kubelet, which runs each pod's real `uavseg serve` on loopback.

The states that it reports are those of https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle/.
"""

import base64
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.processes import wait_until

GPU = "nvidia.com/gpu"
NOW = "2027-01-01T00:00:00Z"


@pytest.fixture(scope="session")
def fork_server():
    command = [sys.executable, "-m", "tests.kube.fork_server"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        yield process


def _condition(kind, is_true, **details):
    return {"type": kind, "status": str(is_true), "lastTransitionTime": NOW, **details}


def _waiting(reason, message="", **more):
    container = {"name": "kserve-container", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    return {
        "containerStatuses": [
            container | {"state": {"waiting": {"reason": reason, "message": message}}} | more
        ]
    }


def _crashed(log):
    return _waiting(
        "CrashLoopBackOff", lastState={"terminated": {"exitCode": 2, "reason": "Error", "message": log}}
    )


class Kubelet:
    """A pod is scheduled at one tick and started at the next."""

    def __init__(self, api, fork_server, folder):
        self._api, self._fork_server, self._folder = api, fork_server, folder
        self._scheduled, self._done, self._processes = {}, set(), {}
        self.gpus = 0
        self.is_paused = False
        """While this is set, scheduled pods do not start."""
        self.damaged_versions = set()
        """Pods of these versions get other files than the pinned ones."""
        self.runs_predictors = True
        """Without this, pods get ready with no process behind them."""
        self.running = {}
        """The address and the version of each ready pod, by name."""

    def forget_deleted(self, pods):
        for name in self._scheduled.keys() - {pod["metadata"]["name"] for pod in pods}:
            del self._scheduled[name]
            self.running.pop(name, None)
            with suppress(KeyError, ProcessLookupError):
                os.kill(self._processes.pop(name), signal.SIGKILL)

    def tick(self):
        self.forget_deleted(pods := self._api.list("pods"))
        for pod in pods:
            name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
            if name not in self._scheduled:
                status = self._schedule(name, int(container["resources"]["limits"].get(GPU, 0)))
            elif name in self._done or self.is_paused:
                continue
            else:
                self._done.add(name)
                status = self._start(name, container)
            self._api.set_status("pods", name, status)

    def _schedule(self, name, gpus):
        if sum(self._scheduled.values()) + gpus > self.gpus:
            message = f"0/1 nodes are available: 1 Insufficient {GPU}."
            return {
                "conditions": [_condition("PodScheduled", False, reason="Unschedulable", message=message)]
            }
        self._scheduled[name] = gpus
        return {"conditions": [_condition("PodScheduled", True)]} | _waiting("ContainerCreating")

    def _environment(self, container, home):
        # The test's own variables stand for the Secret's, which those of the container override.
        variables = dict(os.environ)
        for entry in container["env"]:
            if source := entry.get("valueFrom", {}).get("secretKeyRef"):
                data = self._api.get("secrets", source["name"])["data"]
                variables[entry["name"]] = base64.b64decode(data[source["key"]]).decode()
            else:
                variables[entry["name"]] = entry["value"].replace("/tmp", str(home))
        return variables

    def _start(self, name, container):
        if "uavseg-serve" not in container["image"]:
            return _waiting("ImagePullBackOff", f'Back-off pulling image "{container["image"]}"')
        version = int(container["args"][container["args"].index("--model-version") + 1])
        if not self.runs_predictors:
            return _crashed("") if version in self.damaged_versions else self._ready(name, "", version)
        (home := self._folder / name).mkdir()
        command = [*container["command"], *container["args"], "--host", "127.0.0.1", "--port", "0"]
        command += ["--device", "cpu", "--json"]
        if version in self.damaged_versions:
            command += ["--digest", "0" * 64]
        (stdout := home / "stdout").touch()
        (stderr := home / "stderr").touch()
        job = {"command": command, "env": self._environment(container, home)}
        print(
            json.dumps(job | {"stdout": str(stdout), "stderr": str(stderr)}),
            file=self._fork_server.stdin,
            flush=True,
        )
        process = self._processes[name] = int(self._fork_server.stdout.readline())
        wait_until(lambda: stdout.read_text().endswith("\n") or not _is_running(process))
        if not stdout.read_text():
            del self._processes[name]
            return _crashed(stderr.read_text())
        address = json.loads(stdout.read_text())["page"].rstrip("/")
        probe = httpx.get(address + container["readinessProbe"]["httpGet"]["path"], timeout=120, verify=False)
        return self._ready(name, address, int(probe.raise_for_status().headers["x-model-version"]))

    def _ready(self, name, address, version):
        self.running[name] = address, version
        conditions = [_condition("PodScheduled", True), _condition("Ready", True)]
        return {"phase": "Running", "conditions": conditions, "containerStatuses": []}


def _is_running(process):
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True
