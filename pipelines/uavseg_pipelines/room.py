"""Sizing uavseg's pods for the room that a cluster has free, and checking that a site's pods fit.

Room is counted as the scheduler counts it: what a node can allocate, less what its pods request, and no more
than the namespace's quota has left. Steps and Jobs end, so their pods are left out. The pods that uavseg
keeps running are then placed one by one, each on the node with most room. A step must fit what remains.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from kubernetes.utils import parse_quantity

from uavseg.errors import UserError
from uavseg.settings import validate
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import LIGHT, GpuPods, Pods, Site, Toleration
from uavseg_serving.deploy.manifest import MANAGED_BY, Manifest
from uavseg_serving.deploy.settings import DeploySettings

GIBIBYTE = 2**30
# Argo and the Job controller put these on their pods.
SHORT_LIVED_LABELS = {"workflows.argoproj.io/workflow", "job-name"}


@dataclass(frozen=True)
class Size:
    """An amount of CPU and memory."""

    cores: float
    gibibytes: float

    @classmethod
    def of(cls, resources: Mapping[str, Any]) -> Self:
        """Read `cpu` and `memory` in Kubernetes' notation."""
        cores = float(parse_quantity(resources.get("cpu", 0)))
        return cls(cores, float(parse_quantity(resources.get("memory", 0))) / GIBIBYTE)

    def __add__(self, other: "Size") -> "Size":
        return Size(self.cores + other.cores, self.gibibytes + other.gibibytes)

    def __sub__(self, other: "Size") -> "Size":
        return Size(self.cores - other.cores, self.gibibytes - other.gibibytes)

    def __str__(self) -> str:
        return f"{max(0, self.cores):.3g} cores and {max(0, self.gibibytes):.3g} GiB"

    def at_most(self, other: "Size") -> "Size":
        return Size(min(self.cores, other.cores), min(self.gibibytes, other.gibibytes))

    def at_least(self, other: "Size") -> "Size":
        return Size(max(self.cores, other.cores), max(self.gibibytes, other.gibibytes))

    def times(self, other: "Size") -> float:
        """Return how many times the other size fits into this one."""
        return min(self.cores / other.cores, self.gibibytes / other.gibibytes)


NOTHING = Size(0, 0)
# Istio's default, which is more than Kubeflow asks for.
SIDECAR = Size(0.1, 0.125)
QUEUE_PROXY = Size(0.025, 0)
# What the pods of manifests/mlflow and serving/manifests/reconciler request.
SERVICES = {
    "uavseg-mlflow": Size(0.25, 1) + SIDECAR,
    "uavseg-reconciler": Size(0.1, 0.5) + SIDECAR,
    "uavseg-postgres": Size(0.1, 0.25),
}
LEAST_STEP = Size(0.5, 2)
LEAST_ENDPOINT = Size(0.5, 1)


def _requests(container: Manifest) -> Size:
    return Size.of(container.get("resources", {}).get("requests", {}))


def _pod_requests(spec: Manifest) -> Size:
    running = sum(map(_requests, spec["containers"]), NOTHING)
    starting = NOTHING
    for container in spec.get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
        else:
            starting = starting.at_least(_requests(container))
    return running.at_least(starting)


def sees_room(cluster: StepCluster) -> bool:
    """Return whether there are nodes, and this account may list them and all their pods."""
    return bool(cluster.list_nodes() and cluster.find("/api/v1/pods", limit=1))


def _list_other_pods(cluster: StepCluster, adds_endpoint: bool) -> list[Manifest]:
    """Return the pods that stay, but for the services and the one endpoint that are placed afresh."""
    selector = "status.phase!=Succeeded,status.phase!=Failed"
    others = []
    endpoints = []
    for pod in cluster.find("/api/v1/pods", field_selector=selector).get("items", []):
        labels = pod["metadata"].get("labels", {})
        is_here = pod["metadata"]["namespace"] == cluster.namespace
        if labels.keys() & SHORT_LIVED_LABELS:
            continue
        if is_here and labels.get(MANAGED_BY) == "uavseg":
            endpoints.append(pod)
        elif not (is_here and labels.get("app.kubernetes.io/name") in SERVICES):
            others.append(pod)
    return others + (endpoints if adds_endpoint else endpoints[1:])


def _read_quotas(cluster: StepCluster) -> dict[str, float]:
    """Return the namespace's tightest quota on each resource. One with a scope is for other kinds of pod."""
    tightest: dict[str, float] = {}
    for quota in cluster.list_items("v1", "resourcequotas"):
        if quota["spec"].keys() & {"scopes", "scopeSelector"}:
            continue
        for key, amount in quota["spec"].get("hard", {}).items():
            resource = key.removeprefix("requests.")
            tightest[resource] = min(tightest.get(resource, math.inf), float(parse_quantity(amount)))
    return tightest


def _is_tolerated(taint: Manifest, tolerations: Iterable[Toleration]) -> bool:
    for toleration in tolerations:
        has_value = toleration.operator == "Exists" or toleration.value == taint.get("value")
        if (
            has_value
            and toleration.key in (None, taint["key"])
            and toleration.effect in (None, taint["effect"])
        ):
            return True
    return taint["effect"] == "PreferNoSchedule"


def _admits(node: Manifest, selector: Mapping[str, str], tolerations: Iterable[Toleration]) -> bool:
    is_selected = selector.items() <= node["metadata"].get("labels", {}).items()
    return is_selected and all(_is_tolerated(taint, tolerations) for taint in node["spec"].get("taints", []))


def count_gpus(node: Manifest, accelerator: str) -> int:
    """Return the number of these accelerators that a node has."""
    return int(node["status"]["allocatable"].get(accelerator, 0))


class Room:
    """What the nodes and the quota have left beside uavseg's services and a step that waits."""

    def __init__(self, cluster: StepCluster, adds_endpoint: bool = False) -> None:
        self._nodes = {node["metadata"]["name"]: node for node in cluster.list_nodes()}
        self._free = {name: Size.of(node["status"]["allocatable"]) for name, node in self._nodes.items()}
        quotas = _read_quotas(cluster)
        self._quota = Size(quotas.get("cpu", math.inf), quotas.get("memory", math.inf) / GIBIBYTE)
        self.has_quota_on_limits = bool(quotas.keys() & {"limits.cpu", "limits.memory"})
        for pod in _list_other_pods(cluster, adds_endpoint):
            requests = _pod_requests(pod["spec"])
            if pod["spec"].get("nodeName") in self._free:
                self._free[pod["spec"]["nodeName"]] -= requests
            if pod["metadata"]["namespace"] == cluster.namespace:
                self._quota -= requests
        for size in (*SERVICES.values(), Size.of(LIGHT["requests"])):
            self.reserve(size)

    def nodes_for(
        self, selector: Mapping[str, str], tolerations: Iterable[Toleration], accelerator: str | None = None
    ) -> list[str]:
        """Return the nodes that would take a pod, whatever its size. `accelerator` is one that it needs."""
        names = []
        for name, node in self._nodes.items():
            if _admits(node, selector, tolerations) and (not accelerator or count_gpus(node, accelerator)):
                names.append(name)
        return names

    def nodes_for_gpu_steps(self, site: Site) -> list[str]:
        """Return the nodes of a training. In a cluster without GPUs, it loses its selector."""
        pods = site.gpu_steps
        if not any(count_gpus(node, site.accelerator) for node in self._nodes.values()):
            return self.nodes_for({}, pods.tolerations)
        return self.nodes_for(pods.node_selector, pods.tolerations, site.accelerator)

    def free_for(self, wanted: Size, nodes: list[str]) -> Size:
        """Return the room on that one of the nodes which suits a pod best."""
        if not nodes:
            return NOTHING
        return self._free[self._roomiest(wanted, nodes)].at_most(self._quota)

    def reserve(self, size: Size) -> None:
        """Take the room of a pod that has no selector and no toleration."""
        self._quota -= size
        if nodes := self.nodes_for({}, ()):
            self._free[self._roomiest(size, nodes)] -= size

    def _roomiest(self, wanted: Size, nodes: list[str]) -> str:
        return max(nodes, key=lambda name: self._free[name].times(wanted))


def _size_of(pods: Pods | DeploySettings) -> Size:
    return Size.of({"cpu": pods.cpu, "memory": pods.memory})


def _shrink(usual: Size, free: Size, least: Size) -> dict[str, str]:
    """Return a pod's `cpu` and `memory`, in whole cores if it can have one, and in halves of a GiB."""
    size = usual.at_most(free).at_least(least)
    cpu = str(int(size.cores)) if size.cores >= 1 else "500m"
    halves = int(2 * size.gibibytes)
    return {"cpu": cpu, "memory": f"{512 * halves}Mi" if halves % 2 else f"{halves // 2}Gi"}


def fit_sizes(cluster: StepCluster, site: Site) -> dict[str, dict[str, str]]:
    """Return the sizes of the steps and the endpoint: the usual ones, or what there is room for."""
    room = Room(cluster)
    plain_nodes = room.nodes_for({}, ())
    usual = _size_of(DeploySettings())
    free = room.free_for(usual, plain_nodes)
    # A step runs beside the endpoint, and so does its next pod during a rollout.
    endpoint = _shrink(usual, Size(free.cores / 3, free.gibibytes / 3), LEAST_ENDPOINT)
    room.reserve(Size.of(endpoint) + SIDECAR + QUEUE_PROXY)
    # A site file's value would undo any later change of an endpoint's size, so the usual one is left out.
    sizes = {} if Size.of(endpoint) == usual else {"endpoint": endpoint}
    for key, pods, nodes in (
        ("cpu_steps", Pods(), plain_nodes),
        ("gpu_steps", GpuPods(), room.nodes_for_gpu_steps(site)),
    ):
        usual = _size_of(pods)
        sizes[key] = _shrink(usual, room.free_for(usual, nodes), LEAST_STEP)
    return sizes


def check_room(cluster: StepCluster, site: Site, has_kserve: bool, adds_endpoint: bool = False) -> str:
    """Refuse a site that has a pod for which no node has room, and otherwise name the pods' sizes."""
    room = Room(cluster, adds_endpoint)
    needs = {
        "cpu_steps": (
            _size_of(site.cpu_steps),
            room.nodes_for(site.cpu_steps.node_selector, site.cpu_steps.tolerations),
        ),
        "gpu_steps": (_size_of(site.gpu_steps), room.nodes_for_gpu_steps(site)),
    }
    if has_kserve:
        endpoint = validate(DeploySettings, site.endpoint_settings({}))
        tolerations = [Toleration.model_construct(**each) for each in endpoint.tolerations]
        pod = _size_of(endpoint) + SIDECAR + QUEUE_PROXY
        if not endpoint.node_selector and not tolerations:
            # This is the running pod, beside which a rollout starts the next.
            room.reserve(pod)
        accelerator = endpoint.accelerator if endpoint.gpus else None
        needs["endpoint"] = pod, room.nodes_for(endpoint.node_selector, tolerations, accelerator)
    for key, (size, nodes) in needs.items():
        free = room.free_for(size, nodes)
        if free.times(size) < 1:
            raise UserError(
                f"A pod of `{key}` needs {size}, but its nodes and the quota of {cluster.namespace} leave at "
                f"most {free} beside uavseg's other pods. Unless the cluster adds nodes by itself, add one, "
                f"raise the quota, or change `{key}` in the site file."
            )
    findings = [f"{key} fit with {size}" for key, (size, _) in needs.items()]
    if room.has_quota_on_limits:
        findings.append("the quota on limits is not counted, so compare these sizes with it yourself")
    return "; ".join(findings)
