"""A double of Kubeflow Trainer's admission of TrainJobs, and of the status that its controller writes.

The rules are those of kubeflow/trainer v2.1.0, v2.2.0 and v2.3.0: `ValidateObjects` in
pkg/runtime/core/clustertrainingruntime.go, and `Validate` in pkg/runtime/framework/plugins/jobset/jobset.go
and in torch/torch.go beside it.
"""

import json
import re
from copy import deepcopy

from tests.kube.crds import KINDS, build_crd
from tests.kube.webhook import Denied

CRD = "trainjobs.trainer.kubeflow.org"
# By runtime, each job's containers, as in manifests/base/runtimes/torch_distributed.yaml.
RUNTIMES = {"torch-distributed": {"node": {"node"}}}
RESERVED = {"PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"}


def pod_patches(spec):
    """Each change to a pod template, with the name of the job that it is for."""
    for override in spec.get("podTemplateOverrides", []):
        yield from ((target["name"], override) for target in override["targetJobs"])
    for patch in spec.get("runtimePatches", []):
        for job in patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]:
            yield job["name"], job["template"]["spec"]["template"]


def admit_trainjob(new, old):
    spec = new["spec"]
    if (jobs := RUNTIMES.get(spec["runtimeRef"]["name"])) is None:
        raise Denied("specified clusterTrainingRuntime must be created before the TrainJob is created")
    for patch in spec.get("runtimePatches", []):
        if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?/[\w/.~-]+", patch["manager"]):
            raise Denied("spec.runtimePatches.manager: must be a domain-prefixed path")
    for name, pod in pod_patches(spec):
        for container in pod["spec"].get("containers", []):
            if container["name"] not in jobs.get(name, ()):
                raise Denied(f"must not have container that doesn't exist in the runtime job {name}")
            if container.get("env"):
                raise Denied("must not have envs for the node container")
    if taken := RESERVED & {variable["name"] for variable in spec["trainer"].get("env", [])}:
        raise Denied(f"must not have reserved envs, invalid envs configured: {sorted(taken)}")


def trainjob_crd(release):
    """The current CRD, or that of v2.1.0's pkg/apis/trainer/v1alpha1/trainjob_types.go."""
    kind, version, build_spec = KINDS[CRD]
    spec = build_spec()
    if release == "2.1":
        fields = spec["properties"]
        del fields["activeDeadlineSeconds"]
        pod = fields.pop("runtimePatches")
        for key in (
            "trainingRuntimeSpec",
            "template",
            "spec",
            "replicatedJobs",
            "template",
            "spec",
            "template",
        ):
            pod = pod.get("items", pod)["properties"][key]
        pod = deepcopy(pod)
        in_pod = pod["properties"]["spec"]["properties"]
        del in_pod["securityContext"], in_pod["containers"]["items"]["properties"]["securityContext"]
        target = {"type": "object", "properties": {"name": {"type": "string"}}}
        pod["properties"]["targetJobs"] = {"type": "array", "items": target}
        fields["podTemplateOverrides"] = {"type": "array", "items": pod}
    return build_crd(CRD, kind, version, spec)


def set_status(cluster, namespace, name, outcome=None):
    """Mark a TrainJob, named as `trainjob/NAME`, as running, or as "Complete" or "Failed"."""
    condition = {"type": outcome, "status": "True", "reason": outcome, "message": "node lost."}
    status = {"conditions": [condition]} if outcome else {"jobsStatus": [{"name": "node", "ready": 1}]}
    patch = "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    cluster.kubectl("patch", name, "-n", namespace, *patch)
