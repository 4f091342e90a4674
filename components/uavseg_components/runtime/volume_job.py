"""The Job that mounts a volume and runs `volume_copy` on it."""

import logging
import time
import uuid

from uavseg.errors import UserError, unknown_name_error
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.job_pods import JobPods, build_environment, build_pod
from uavseg_components.runtime.site import LIGHT, Site
from uavseg_serving.deploy.manifest import CONFINED, Manifest

logger = logging.getLogger(__name__)

POLL_SECONDS = 3.0
PROGRAM = "uavseg_components.runtime.volume_copy"
# Where a notebook has its workspace, so that the absolute links in one still lead somewhere.
MOUNT_PATH = "/home/jovyan"
# Those of Kubeflow's notebooks. An `fsGroup` is not set, since it would change the owner of the files.
NOTEBOOK_USER = {"runAsUser": 1000, "runAsGroup": 100}
# It removes the Job of a run that was terminated.
KEPT_SECONDS = 600


def _find_holder(cluster: StepCluster, claim: str) -> Manifest | None:
    """Return the pod that keeps the volume attached to its node, if the volume can be on only one."""
    found = cluster.request("get", cluster.path("v1", "persistentvolumeclaims"))["items"]
    modes = {each["metadata"]["name"]: each["spec"]["accessModes"] for each in found}
    if claim not in modes:
        raise unknown_name_error("volume", claim, modes)
    if "ReadWriteMany" in modes[claim] or "ReadOnlyMany" in modes[claim]:
        return None
    for pod in cluster.list_items(
        "v1", "pods", field_selector="status.phase!=Succeeded,status.phase!=Failed"
    ):
        claims = [
            each.get("persistentVolumeClaim", {}).get("claimName") for each in pod["spec"].get("volumes", [])
        ]
        if claim in claims and pod["spec"].get("nodeName"):
            if "ReadWriteOncePod" in modes[claim]:
                raise UserError(
                    f"The volume {claim} admits only one pod, and {pod['metadata']['name']} has it. Stop "
                    "that notebook or pod, and start a new run."
                )
            return pod
    return None


def _build_job(site: Site, claim: str, arguments: list[str], holder: Manifest | None) -> Manifest:
    container = {
        "name": "copy",
        "image": site.image("uavseg-steps"),
        "command": ["python3", "-m", PROGRAM, MOUNT_PATH],
        # Kubernetes would put a variable's value, perhaps a secret, in place of a user's $(NAME).
        "args": [argument.replace("$", "$$") for argument in arguments],
        "env": build_environment(site, site.cpu_steps),
        "resources": LIGHT,
        "securityContext": CONFINED | NOTEBOOK_USER,
        # Only the mount is read-only, since some drivers cannot attach one disk in both modes.
        "volumeMounts": [
            {"name": "source", "mountPath": MOUNT_PATH, "readOnly": True},
            {"name": "scratch", "mountPath": "/tmp"},
        ],
    }
    volumes = [
        {"name": "source", "persistentVolumeClaim": {"claimName": claim}},
        {"name": "scratch", "emptyDir": {}},
    ]
    pod = build_pod(site, site.cpu_steps)
    pod["spec"] |= {"containers": [container], "volumes": volumes, "restartPolicy": "Never"}
    if holder:
        term = {
            "matchFields": [
                {"key": "metadata.name", "operator": "In", "values": [holder["spec"]["nodeName"]]}
            ]
        }
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["spec"]["affinity"] = {"nodeAffinity": required}
        pod["spec"]["tolerations"] += holder["spec"].get("tolerations", [])
    metadata = {"name": f"uavseg-copy-{uuid.uuid4().hex[:8]}", "labels": site.labels}
    spec = {"template": pod, "backoffLimit": 0, "ttlSecondsAfterFinished": KEPT_SECONDS}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _wait(cluster: StepCluster, name: str, claim: str) -> None:
    pods = JobPods(cluster, name)
    while True:
        status = cluster.request("get", cluster.path("batch/v1", "jobs", name))["status"]
        pods.refresh()
        if status.get("succeeded"):
            return
        if status.get("failed"):
            reason = " ".join(pods.exits) or "Its pod was lost. Start a new run, which goes on with the copy."
            raise UserError(f"The volume {claim} could not be copied. {reason}")
        pods.wait_for(pods.find_obstacle())
        time.sleep(POLL_SECONDS)


def run_copy_job(site: Site, claim: str, paths: list[str], target: str) -> None:
    """Copy these paths of a volume to the same paths below `target`."""
    cluster = StepCluster()
    cluster.require_jobs()
    job = _build_job(site, claim, [target, *paths], _find_holder(cluster, claim))
    name = job["metadata"]["name"]
    logger.info(f"Copying from the volume {claim} to {target}.")
    cluster.request("post", cluster.path("batch/v1", "jobs"), job)
    try:
        _wait(cluster, name, claim)
    finally:
        # By default, a Job's pods outlive it.
        cluster.request("delete", cluster.path("batch/v1", "jobs", name), propagation_policy="Background")
