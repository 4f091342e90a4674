"""Reading how far a rollout has come, and why it is stuck.

The InferenceService alone cannot tell: it stays Ready while old pods answer, and its `observedGeneration` is
not its own. So this reads the Knative revisions or the Deployment, and the pods.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import Endpoint, PodTemplate
from uavseg_serving.deploy.manifest import START_SECONDS, TIME_LIMIT, Manifest, predictor_container

# The reasons for which a container waits until someone mends the cause.
FATAL_WAITS = {
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
}
MESSAGE_LENGTH = 600
# For this long after a change, a failure in KServe's status may still be that of the spec before it.
STALE_SECONDS = 10


@dataclass(frozen=True)
class RolloutProgress:
    """The state of an endpoint's latest spec."""

    state: Literal["Current", "Rolling", "Failed"]
    cause: str = ""
    """Why the state is not `Current`."""
    ready: bool = False
    """Whether the new pods can answer, even if requests do not reach them yet."""
    blocked: bool = False
    """Whether a new pod waits for room in the cluster."""
    traffic: dict[int, int] = field(default_factory=dict)
    """The percent of requests that each version answers."""
    observed: bool = True
    """False if it comes only from KServe's status, which may describe the old pods."""


STARTING = RolloutProgress("Rolling", "The new pods are starting.")
READY = RolloutProgress("Current", ready=True)
MOVING_TRAFFIC = "Knative is moving the traffic."


def _condition(resource: Manifest, kind: str) -> Manifest:
    conditions = resource.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def _describe(report: Manifest) -> str:
    # A pod's message is the end of its log, where the error is.
    message = report.get("message", "").strip()[-MESSAGE_LENGTH:]
    return ": ".join(filter(None, [report.get("reason"), message]))


def _from_failed_condition(condition: Manifest) -> RolloutProgress:
    cause = _describe(condition)
    # A node autoscaler, a queue or a finished job may yet make room.
    if condition.get("reason") in ("Unschedulable", "SchedulingGated") or "exceeded quota" in cause:
        return RolloutProgress("Rolling", f"No node has room for a new pod. {cause}", blocked=True)
    return RolloutProgress("Failed", cause)


def _from_pods(endpoint: Endpoint, pods: list[Manifest]) -> RolloutProgress | None:
    """Return what holds up a pod of the latest spec, if anything does."""
    blocked = None
    for pod in (each for each in pods if PodTemplate.of(each["spec"]) == endpoint.template):
        status = pod.get("status", {})
        for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
            if (waiting := container.get("state", {}).get("waiting", {})).get("reason") in FATAL_WAITS:
                cause = _describe(container.get("lastState", {}).get("terminated") or waiting)
                return RolloutProgress("Failed", f"The pod {pod['metadata']['name']} cannot start. {cause}")
        if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
            blocked = _from_failed_condition(scheduled | {"reason": "Unschedulable"})
    return blocked


def _from_revisions(endpoint: Endpoint, revisions: list[Manifest], pods: list[Manifest]) -> RolloutProgress:
    by_name = {each["metadata"]["name"]: each for each in revisions}
    status, traffic = endpoint.predictor_status, Counter[int]()
    targets = [each for each in status.get("traffic", []) if each.get("revisionName") in by_name]
    for target in targets:
        traffic[PodTemplate.of(by_name[target["revisionName"]]["spec"]).version] += target.get("percent", 0)

    latest = by_name.get(name := status.get("latestCreatedRevision"))
    share = sum(each.get("percent", 0) for each in targets if each["revisionName"] == name)
    if not latest or PodTemplate.of(latest["spec"]) != endpoint.template:
        progress = RolloutProgress("Rolling", "KServe has not made a revision of the new spec yet.")
    elif (ready := _condition(latest, "Ready")).get("status") == "False":
        progress = _from_pods(endpoint, pods) or _from_failed_condition(ready)
    elif status.get("latestReadyRevision") != name:
        progress = _from_pods(endpoint, pods) or STARTING
    elif share != (100 if endpoint.percent is None else endpoint.percent):
        progress = RolloutProgress("Rolling", MOVING_TRAFFIC, ready=True)
    else:
        progress = READY
    return replace(progress, traffic=dict(+traffic))


def _from_deployment(endpoint: Endpoint, deployment: Manifest, pods: list[Manifest]) -> RolloutProgress:
    ready = [pod for pod in pods if _condition(pod, "Ready").get("status") == "True"]
    serving = [PodTemplate.of(pod["spec"]).version for pod in ready]
    traffic = {version: round(100 * count / len(serving)) for version, count in Counter(serving).items()}

    status, progressing = deployment.get("status", {}), _condition(deployment, "Progressing")
    if (
        PodTemplate.of(deployment["spec"]["template"]["spec"]) != endpoint.template
        or status.get("observedGeneration", 0) < deployment["metadata"]["generation"]
    ):
        progress = RolloutProgress("Rolling", "KServe has not passed the new spec on yet.")
    elif status.get("availableReplicas") and status.get("updatedReplicas") == status["replicas"]:
        progress = READY
    else:
        progress = _from_pods(endpoint, pods) or STARTING
        if (refusal := _condition(deployment, "ReplicaFailure")).get("status") == "True":
            progress = _from_failed_condition(refusal)
        # KServe fixes the Deployment's deadline at ten minutes, so an endpoint's own limit overrides it.
        if progressing.get("reason") == "ProgressDeadlineExceeded" and TIME_LIMIT not in endpoint.annotations:
            progress = replace(progress, state="Failed", cause=f"{_describe(progressing)} {progress.cause}")
    return replace(progress, traffic=traffic)


def _from_status(endpoint: Endpoint, seconds: float) -> RolloutProgress:
    """Read KServe's status alone: no workload exists yet, or this account may not read it."""
    status, model = endpoint.predictor_status, endpoint.status.get("modelStatus", {})
    created, transition = status.get("latestCreatedRevision"), model.get("transitionStatus", "UpToDate")
    is_stale = created and endpoint.rollout.started and created == endpoint.rollout.replaced_revision
    ready = _condition(endpoint.service, "Ready")
    has_failed = transition in ("BlockedByFailedLoad", "InvalidSpec")
    has_timed_out = ready.get("reason") == "ProgressDeadlineExceeded"
    if (has_failed or has_timed_out) and not is_stale and seconds > STALE_SECONDS:
        progress = RolloutProgress("Failed", _describe(model.get("lastFailureInfo") or ready))
    elif is_stale or transition != "UpToDate" or created != status.get("latestReadyRevision"):
        progress = STARTING
    else:
        progress = replace(READY, ready=ready.get("status") == "True")
    return replace(progress, observed=False)


def read_progress(cluster: Cluster, endpoint: Endpoint) -> RolloutProgress:
    """Return the state of the endpoint's latest spec, and which versions answer meanwhile."""

    def children(api_version: str, plural: str) -> list[Manifest]:
        selector = f"serving.kserve.io/inferenceservice={endpoint.name},component=predictor"
        found = cluster.find(cluster.path(api_version, plural), label_selector=selector).get("items", [])
        return [each for each in found if "deletionTimestamp" not in each["metadata"]]

    started, is_knative = endpoint.rollout.started, endpoint.autoscaler == "knative"
    seconds = (datetime.now(UTC) - started).total_seconds() if started else float("inf")
    if is_knative and (revisions := children("serving.knative.dev/v1", "revisions")):
        progress = _from_revisions(endpoint, revisions, children("v1", "pods"))
    elif not is_knative and (
        deployment := cluster.find(cluster.path("apps/v1", "deployments", f"{endpoint.name}-predictor"))
    ):
        progress = _from_deployment(endpoint, deployment, children("v1", "pods"))
    else:
        progress = _from_status(endpoint, seconds)

    limit = int(endpoint.annotations.get(TIME_LIMIT, START_SECONDS if is_knative else 0))
    if progress.state == "Current" and _condition(endpoint.service, "Ready").get("status") != "True":
        conditions = [each for each in endpoint.status.get("conditions", []) if each["status"] != "True"]
        causes = "; ".join(dict.fromkeys(filter(None, map(_describe, conditions)))) or "no cause given"
        progress = replace(progress, state="Rolling", cause=f"It is not Ready ({causes}).")
    elif progress.state == "Current" and endpoint.rollout.next_percent and endpoint.percent is not None:
        progress = replace(progress, state="Rolling", cause="The new pods are ready, and wait for traffic.")
    if lacks_gpu(endpoint, progress) and "deploymentStrategy" not in endpoint.predictor:
        remedy = "Free a GPU for it" + ("." if is_knative else ", or deploy with rollout=replace.")
        progress = replace(progress, cause=f"{progress.cause} {remedy}")
    if progress.state == "Rolling" and not progress.ready and started and 0 < limit < seconds:
        return replace(progress, state="Failed", cause=f"It is not ready after {limit} s. {progress.cause}")
    return progress


def lacks_gpu(endpoint: Endpoint, progress: RolloutProgress) -> bool:
    """Return whether the scheduler or a quota holds a new pod back for want of its accelerator."""
    accelerators = [
        name for name in predictor_container(endpoint.predictor)["resources"]["limits"] if "/" in name
    ]
    return progress.blocked and any(name in progress.cause for name in accelerators)
