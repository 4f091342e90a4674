"""Submitting and following a Kubeflow Trainer TrainJob."""

import logging
import math
import time
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg.storage.documents import file_digest, json_digest
from uavseg.storage.paths import storage_path
from uavseg.storage.workspace import storage_uri
from uavseg_components.runtime.cluster import TRAINER, StepCluster
from uavseg_components.runtime.heartbeat import write_heartbeat
from uavseg_components.runtime.job_pods import (
    FAULT_SECONDS,
    CannotStartError,
    JobPods,
    Obstacle,
    build_environment,
    build_pod,
)
from uavseg_components.runtime.site import VOLUMES, Pods, Site, TrainerSettings
from uavseg_components.runtime.training_job import TrainingJob
from uavseg_serving.deploy.cluster import RefusedError
from uavseg_serving.deploy.manifest import CONFINED, Manifest

logger = logging.getLogger(__name__)

POLL_SECONDS = 20.0
KUEUE = "kueue.x-k8s.io/v1beta2"
IMAGE_GROUP = 65532
# Trainer's webhook takes only a path below a domain.
MANAGER = "pipelines.kubeflow.org/uavseg"
# By the Trainer releases that have it, the field of a TrainJob that changes its pods.
POD_FIELDS = {"2.2 or later": "runtimePatches", "2.1": "podTemplateOverrides"}


def _build_volumes(pods: Pods) -> list[Manifest]:
    """Like a step, a pod requests no `ephemeral-storage`, which few of Kueue's queues offer."""
    scratch: Manifest = {"emptyDir": {"sizeLimit": pods.scratch} if pods.scratch else {}}
    if pods.scratch_class:
        claim = {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": pods.scratch_class,
            "resources": {"requests": {"storage": pods.scratch}},
        }
        scratch = {"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    return [{"name": "scratch", **scratch}, {"name": "shared-memory", "emptyDir": {"medium": "Memory"}}]


def _build_pod(site: Site, gpus: int, service_account: str | None) -> Manifest:
    pods = site.gpu_steps
    mounts = [{"name": name, "mountPath": path} for name, (path, _) in VOLUMES.items()]
    pod = build_pod(site, pods, service_account)
    pod["spec"] |= {"containers": [{"name": "node", "volumeMounts": mounts}], "volumes": _build_volumes(pods)}
    if gpus:
        pod["spec"] |= {"nodeSelector": pods.node_selector, "affinity": pods.affinity}
    return pod


def build_trainjob(job: TrainingJob, site: Site, gpus: int, pod_field: str) -> Manifest:
    """Return the TrainJob that runs `job` on this many GPUs in all. Its pods get what a GPU step gets."""
    pods, trainer, (nodes, each) = site.gpu_steps, site.trainer or TrainerSettings(), site.spread_gpus(gpus)
    resources = {"cpu": pods.cpu, "memory": pods.memory, site.accelerator: str(each)}
    pod = _build_pod(site, gpus, trainer.service_account)
    patch: dict[str, Any] = {"targetJobs": [{"name": "node"}], **pod}
    if pod_field == "runtimePatches":
        pod["spec"]["containers"][0]["securityContext"] = CONFINED
        if pods.scratch_class:
            # A new block volume belongs to root.
            pod["spec"]["securityContext"] = {"fsGroup": IMAGE_GROUP}
        jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
        patch = {"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
    spec = {
        "runtimeRef": {"name": trainer.runtime},
        "trainer": {
            "image": site.image("uavseg-train"),
            # Trainer tells torchrun of the nodes through PET_ variables.
            "command": ["torchrun"],
            # Kubernetes would put a variable's value, perhaps a secret, in place of a user's $(NAME).
            "args": [argument.replace("$", "$$") for argument in job.worker_arguments(each)],
            "numNodes": nodes,
            "numProcPerNode": max(1, each),
            "resourcesPerNode": {"requests": resources, "limits": resources},
            "env": build_environment(site, pods),
        },
        pod_field: [patch],
    }
    metadata = {
        # Named by its content, so that a retried step finds the job that is still running.
        "name": f"uavseg-{json_digest(spec)[:16]}",
        "labels": {"app.kubernetes.io/part-of": "uavseg"} | site.labels_for(pods),
        "annotations": pod["metadata"]["annotations"],
    }
    return {"apiVersion": TRAINER, "kind": "TrainJob", "metadata": metadata, "spec": spec}


def check_trainjob(cluster: StepCluster, site: Site, gpus: int) -> str:
    """Send a TrainJob as a server-side dry run, and return the key of POD_FIELDS that the cluster takes."""
    cluster.require_trainer()
    job = TrainingJob(data="", run="", preset="", settings={}, attempts="")
    for release, field in POD_FIELDS.items():
        try:
            cluster.request_trainjob("post", body=build_trainjob(job, site, gpus, field), dry_run="All")
        except RefusedError as error:
            if "unknown field" not in str(error) or f"spec.{field}\\" not in str(error).replace('"', "\\"):
                raise UserError(f"{error}\nCheck the site file's `trainer` and `gpu_steps`.") from error
        else:
            return release
    raise UserError(
        "TrainJobs need Kubeflow Trainer 2.1 or later. Upgrade it, or remove the site's `trainer`."
    )


def _upload_manifests(job: TrainingJob) -> TrainingJob:
    """The nodes cannot see this step's input artifact."""
    files = sorted(file for file in Path(job.data).iterdir() if file.is_file() and file.suffix != ".html")
    place = storage_path(storage_uri("manifests")) / json_digest([file_digest(file) for file in files])[:24]
    for file in files:
        (place / file.name).upload(file)
    return job.model_copy(update={"data": place.uri})


def _queue_obstacle(cluster: StepCluster, trainjob: Manifest) -> Obstacle:
    """Kueue says in its Workload why it holds a job back."""
    own = f"kueue.x-k8s.io/job-uid={trainjob['metadata']['uid']}"
    reason = " ".join(
        condition["message"]
        for workload in cluster.list_items(KUEUE, "workloads", label_selector=own)
        for condition in workload.get("status", {}).get("conditions", [])
        if (condition["type"], condition["status"]) == ("QuotaReserved", "False")
    )
    is_mistake = "unavailable in ClusterQueue" in reason or "doesn't exist" in reason
    return Obstacle(f"It is queued. {reason}".rstrip(), FAULT_SECONDS if is_mistake else math.inf)


def _wait(cluster: StepCluster, name: str, job: TrainingJob, time_limit: int | None) -> str | None:
    """Wait for the TrainJob's end. Return why it failed, or None if it completed."""
    # JobSet names the Job so. Kubernetes deletes the pods of a failed one, and their logs with them.
    pods, started, crashes = JobPods(cluster, f"{name}-node-0"), None, set[str]()
    while found := cluster.request_trainjob("get", name):
        write_heartbeat(job.state_file("heartbeat"))
        status = found.get("status", {})
        conditions = {each["type"]: each for each in status.get("conditions", []) if each["status"] == "True"}
        pods.refresh()
        for crash in job.read_crashes() - crashes:
            logger.warning(f"A process of TrainJob {name} crashed:\n{crash}")
            crashes.add(crash)
        # JobSet would restart the pods six times before it gave up.
        if failure := job.state_file("failure").read_text():
            return failure
        if "Complete" in conditions:
            return None
        if "Failed" in conditions:
            reason = conditions["Failed"].get("message") or "Trainer gives no reason."
            return " ".join([reason, *pods.exits])
        pods.wait_for(_queue_obstacle(cluster, found) if "Suspended" in conditions else pods.find_obstacle())
        ready = sum(each.get("ready", 0) for each in status.get("jobsStatus", []))
        started = (started or time.monotonic()) if ready else started
        if time_limit and started and time.monotonic() - started > time_limit:
            return f"It ran for more than the site's {time_limit} seconds."
        time.sleep(POLL_SECONDS)
    raise UserError(f"The TrainJob {name} was deleted. Start a new run to resume from its last checkpoint.")


def run_trainjob(job: TrainingJob, site: Site, gpus: int) -> None:
    """Submit the TrainJob, follow it, and start it again from its last checkpoint if it fails."""
    cluster = StepCluster()
    body = build_trainjob(_upload_manifests(job), site, gpus, POD_FIELDS[check_trainjob(cluster, site, gpus)])
    name, saved_before = body["metadata"]["name"], None
    for restarts_left in range(site.retries, -1, -1):
        write_heartbeat(job.state_file("heartbeat"))
        cluster.request_trainjob("post", body=body)
        logger.info(f"Submitted the TrainJob {name}. The log of its first node follows.")
        try:
            failure = _wait(cluster, name, job, site.gpu_steps.timeout_seconds)
        except CannotStartError:
            cluster.request_trainjob("delete", name)
            raise
        cluster.request_trainjob("delete", name)
        if failure is None:
            return
        job.raise_recorded_failure()
        # A process that is killed, as for lack of memory, records nothing.
        saved = job.list_checkpoints()
        if not restarts_left or saved == saved_before:
            raise UserError(f"The TrainJob {name} keeps failing: {failure} See its log above.")
        saved_before = saved
        logger.warning(f"TrainJob {name} failed, and starts again from its last checkpoint: {failure}")
        # Kubernetes removes the job at once, and its pods, whose names the next ones take, a moment later.
        time.sleep(POLL_SECONDS)
        while cluster.request_trainjob("get", name):
            time.sleep(POLL_SECONDS)
