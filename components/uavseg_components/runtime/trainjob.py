"""Submitting and following a Kubeflow Trainer TrainJob."""

import logging
import time
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg.storage.documents import file_digest, json_digest
from uavseg.storage.paths import storage_path
from uavseg.storage.workspace import storage_uri
from uavseg_components.runtime.cluster import TRAINER, StepCluster
from uavseg_components.runtime.heartbeat import write_heartbeat
from uavseg_components.runtime.site import VOLUMES, Site, TrainerSettings
from uavseg_components.runtime.training_job import TrainingJob
from uavseg_serving.deploy.manifest import CONFINED

logger = logging.getLogger(__name__)

POLL_SECONDS = 20.0


def build_trainjob(job: TrainingJob, site: Site, gpus: int) -> dict[str, Any]:
    """Return the TrainJob that runs `job` on this many GPUs in all. Its pods get what a GPU step gets."""
    pods, trainer, (count, each) = site.gpu_steps, site.trainer or TrainerSettings(), site.spread_gpus(gpus)
    resources = {"cpu": pods.cpu, "memory": pods.memory, site.accelerator: str(each)}
    variables = [{"name": name, "value": value} for name, value in site.variables.items()]
    from_secrets = [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
        for secret, keys in site.secret_keys.items()
        for key in keys
    ]
    mounts = [{"name": name, "mountPath": path} for name, (path, _) in VOLUMES.items()]
    pod = {
        # With a sidecar a job never ends, and the processes' own traffic would have to pass the mesh.
        "metadata": {"labels": {"sidecar.istio.io/inject": "false"}},
        "spec": {
            "containers": [{"name": "node", "volumeMounts": mounts, "securityContext": CONFINED}],
            "volumes": [
                {"name": name, "emptyDir": {"medium": on or ""}} for name, (_, on) in VOLUMES.items()
            ],
            "serviceAccountName": trainer.service_account,
            "imagePullSecrets": [{"name": name} for name in site.pull_secrets],
            "nodeSelector": pods.node_selector,
            "tolerations": [toleration.model_dump(exclude_none=True) for toleration in pods.tolerations],
        },
    }
    jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
    spec = {
        "runtimeRef": {"name": trainer.runtime},
        "trainer": {
            "image": site.image("uavseg-train"),
            # Trainer tells torchrun of the nodes through PET_ variables.
            "command": ["torchrun"],
            # Kubernetes would put a variable's value, perhaps a secret, in place of a user's $(NAME).
            "args": [argument.replace("$", "$$") for argument in job.worker_arguments(each)],
            "numNodes": count,
            "numProcPerNode": max(1, each),
            "resourcesPerNode": {"requests": resources, "limits": resources},
            "env": [*variables, *from_secrets],
        },
        "runtimePatches": [
            {"manager": "uavseg", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
        ],
    }
    # Named by its content, so that a retried step finds the job that is still running.
    metadata = {"name": f"uavseg-{json_digest(spec)[:16]}", "labels": {"app.kubernetes.io/part-of": "uavseg"}}
    return {"apiVersion": TRAINER, "kind": "TrainJob", "metadata": metadata, "spec": spec}


def _wait(cluster: StepCluster, name: str, job: TrainingJob) -> tuple[bool, str]:
    """Wait for the TrainJob's end. Return whether it completed, and Trainer's message."""
    shown = ""
    while found := cluster.request_trainjob("get", name):
        write_heartbeat(job.state_file("heartbeat"))
        status = found.get("status", {})
        for condition in status.get("conditions", []):
            if condition["status"] == "True" and condition["type"] in ("Complete", "Failed"):
                return condition["type"] == "Complete", condition.get("message", "")
        ready = sum(each.get("ready", 0) for each in status.get("jobsStatus", []))
        if shown != (state := "running" if ready else "waiting for its nodes"):
            logger.info(f"TrainJob {name} is {state}.")
            shown = state
        time.sleep(POLL_SECONDS)
    raise UserError(f"The TrainJob {name} was deleted. Start a new run to resume from its last checkpoint.")


def _upload_manifests(job: TrainingJob) -> TrainingJob:
    """The nodes cannot see this step's input artifact."""
    files = sorted(Path(job.data).glob("*.json"))
    place = storage_uri(f"manifests/{json_digest([file_digest(file) for file in files])[:24]}")
    for file in files:
        storage_path(f"{place}/{file.name}").upload(file)
    return job.model_copy(update={"data": place})


def run_trainjob(job: TrainingJob, site: Site, gpus: int) -> None:
    """Submit the TrainJob, follow it, and start it again from its last checkpoint if it fails."""
    body, cluster = build_trainjob(_upload_manifests(job), site, gpus), StepCluster()
    name = body["metadata"]["name"]
    for restarts_left in range(site.retries, -1, -1):
        write_heartbeat(job.state_file("heartbeat"))
        cluster.request_trainjob("post", body=body)
        logger.info(f"Follow it with: kubectl logs -f -n {cluster.namespace} job/{name}-node-0")
        complete, message = _wait(cluster, name, job)
        if not complete:
            # The job then stays, for its logs.
            job.raise_recorded_failure()
            if not restarts_left:
                raise UserError(f"The TrainJob {name} keeps failing: {message} See the logs of its pods.")
            logger.info(f"TrainJob {name} failed, and starts again from its last checkpoint: {message}")
        cluster.request_trainjob("delete", name)
        if complete:
            return
        # Kubernetes removes the job at once, and its pods, whose names the next ones take, a moment later.
        time.sleep(POLL_SECONDS)
        while cluster.request_trainjob("get", name):
            time.sleep(POLL_SECONDS)
