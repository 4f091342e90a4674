"""The pods of a Job that a step starts: what they inherit from it, their log, and why they do not run."""

import logging
import os
import sys
import time
from typing import NamedTuple

from uavseg.errors import UserError
from uavseg.resources import in_pod
from uavseg.retry import RETRY_SECONDS
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import SIDECAR_KEY, Pods, Site
from uavseg_components.runtime.step import ACCOUNT_VARIABLE
from uavseg_serving.deploy.manifest import Manifest

logger = logging.getLogger(__name__)

# How long a fault, such as a failed pull, and a lack of room are waited out.
FAULT_SECONDS = RETRY_SECONDS
ROOM_SECONDS = 24 * 3600.0
# Kubeflow gives steps these, in both letter cases.
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# Any other reason for a container's waiting is a fault.
STARTING = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff")
INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"


def build_environment(site: Site, pods: Pods) -> list[Manifest]:
    """Return a container's `env`: the site's variables and Secrets, and this step's proxy."""
    proxy = {key: value for key, value in os.environ.items() if in_pod() and key.upper() in PROXY_VARIABLES}
    variables = [{"name": name, "value": value} for name, value in (proxy | site.variables_for(pods)).items()]
    from_secrets = [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
        for secret, keys in site.secret_keys.items()
        for key in keys
    ]
    return [*variables, *from_secrets]


def build_pod(site: Site, pods: Pods, service_account: str | None = None) -> Manifest:
    """Return a pod template without containers, which by default has this step's service account."""
    spec = {
        "serviceAccountName": service_account or os.environ.get(ACCOUNT_VARIABLE, "default"),
        "imagePullSecrets": [{"name": name} for name in site.pull_secrets],
        "tolerations": [toleration.model_dump(exclude_none=True) for toleration in pods.tolerations],
    }
    # With a sidecar a job never ends, and the processes' own traffic would have to pass the mesh.
    labels = site.labels | pods.labels | {SIDECAR_KEY: "false"}
    return {"metadata": {"labels": labels, "annotations": site.annotations | pods.annotations}, "spec": spec}


class CannotStartError(UserError):
    """A job's pods have waited in vain."""


class Obstacle(NamedTuple):
    """Why a job's pods do not run, and for how many seconds that is waited out."""

    reason: str
    patience: float


class JobPods:
    """Follows the pods of one Kubernetes Job. `exits` says how each container that failed has ended."""

    def __init__(self, cluster: StepCluster, job: str) -> None:
        self.exits: list[str] = []
        self._cluster, self._job = cluster, job
        self._pods: list[Manifest] = []
        self._copied_until = ""
        self._obstacle: Obstacle | None = None
        self._waiting_since = 0.0

    def refresh(self) -> None:
        """Read the pods, copy the first one's new log lines, and report the containers that have failed."""
        self._pods = self._cluster.list_items("v1", "pods", label_selector=f"job-name={self._job}")
        for pod in sorted(self._pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            index = pod["metadata"].get("annotations", {}).get(INDEX_ANNOTATION, "0")
            for container in pod["status"].get("containerStatuses", []):
                if index == "0":
                    self._copy_log(pod["metadata"]["name"], container)
                self._report_exit(index, container)

    def _copy_log(self, pod: str, container: Manifest) -> None:
        for previous in ("true", "false") if container["restartCount"] else ("false",):
            query = {"container": container["name"], "previous": previous}
            since = self._copied_until
            if since:
                query["sinceTime"] = since
            for line in self._cluster.read_log(pod, **query).split("\n"):
                timestamp, _, text = line.partition(" ")
                # `sinceTime` is rounded to seconds. The kubelet's own errors have no timestamp.
                if timestamp[:4].isdigit() and timestamp > since:
                    print(text, file=sys.stderr, flush=True)
                    self._copied_until = timestamp

    def _report_exit(self, index: str, container: Manifest) -> None:
        ended = container["state"].get("terminated") or container.get("lastState", {}).get("terminated")
        if not ended or not ended["exitCode"]:
            return
        reason = ended.get("message") or f"{ended.get('reason', 'Error')}, exit code {ended['exitCode']}."
        if ended.get("reason") == "OOMKilled":
            reason = "It ran out of memory. Raise `memory` in the site file."
        if (text := f"Pod {index} failed: {reason}") not in self.exits:
            logger.warning(text)
            self.exits.append(text)

    def find_obstacle(self) -> Obstacle | None:
        """Return the worst of what kept the pods from running at the last `refresh`, if anything did."""
        found = [obstacle for pod in self._pods if (obstacle := self._obstacle_of(pod))]
        if not self._pods:
            refusal = self._last_warning(self._job)
            is_fault = refusal and "exceeded quota" not in refusal
            found = [
                Obstacle(f"It has no pods. {refusal}".rstrip(), FAULT_SECONDS if is_fault else ROOM_SECONDS)
            ]
        return min(found, key=lambda obstacle: obstacle.patience, default=None)

    def _obstacle_of(self, pod: Manifest) -> Obstacle | None:
        status = pod["status"]
        for container in status.get("containerStatuses", []):
            waiting = container["state"].get("waiting")
            if waiting and waiting["reason"] not in STARTING:
                return Obstacle(f"{waiting['reason']}: {waiting.get('message', '')}", FAULT_SECONDS)
        if status["phase"] != "Pending":
            return None
        # The scheduler explains itself in a condition, and a volume that does not mount only in events.
        messages = [
            each.get("message") for each in status.get("conditions", []) if each["type"] == "PodScheduled"
        ]
        reason = next(filter(None, messages), "") or self._last_warning(pod["metadata"]["name"])
        return Obstacle(f"A pod is pending. {reason}".rstrip(), ROOM_SECONDS)

    def _last_warning(self, name: str) -> str:
        events = self._cluster.list_items(
            "v1", "events", field_selector=f"involvedObject.name={name},type=Warning"
        )
        return max(events, key=lambda event: event.get("lastTimestamp") or "")["message"] if events else ""

    def wait_for(self, obstacle: Obstacle | None) -> None:
        """Log an obstacle that is new, and raise CannotStartError at one that has lasted too long."""
        before, self._obstacle = self._obstacle, obstacle
        if not obstacle:
            return
        if obstacle != before:
            logger.info(f"{self._job} waits. {obstacle.reason}")
        # One fault can take turns between two wordings, as ErrImagePull and ImagePullBackOff do.
        if not before or before.patience != obstacle.patience:
            self._waiting_since = time.monotonic()
        if time.monotonic() - self._waiting_since > obstacle.patience:
            raise CannotStartError(
                f"{self._job} does not start. {obstacle.reason}\nCorrect the site file or the cluster, and "
                "start a new run."
            )
