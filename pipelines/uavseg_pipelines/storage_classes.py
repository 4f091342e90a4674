"""Whether the cluster can give the database and the steps their volumes."""

import yaml

from uavseg.errors import UserError
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import Site
from uavseg_serving.deploy.manifest import Manifest

DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
DATABASE_CLAIM = "data-uavseg-postgres-0"
# The provisioner of kind and k3s makes folders that anyone may write to.
OPEN_PROVISIONER = "rancher.io/local-path"
ARGO_CONFIG = "workflow-controller-configmap"


def _has_default_group(cluster: StepCluster) -> bool:
    """Return whether Argo gives every step an `fsGroup`. Kubeflow Pipelines has no setting for one."""
    config = cluster.find(f"/api/v1/namespaces/{cluster.pipelines_namespace()}/configmaps/{ARGO_CONFIG}")
    defaults = yaml.safe_load(config.get("data", {}).get("workflowDefaults", "")) or {}
    return "fsGroup" in defaults.get("spec", {}).get("securityContext", {})


def _check_database(cluster: StepCluster, classes: dict[str, Manifest]) -> str:
    claim = cluster.find(cluster.path("v1", "persistentvolumeclaims", DATABASE_CLAIM))
    if claim.get("status", {}).get("phase") == "Bound":
        return "MLflow's database has its volume"
    for name, each in classes.items():
        if each["metadata"].get("annotations", {}).get(DEFAULT_CLASS) == "true":
            return f"MLflow's database gets a volume of the class {name}"
    raise UserError(
        "The cluster has no default StorageClass, so MLflow's database would never start. Choose one with "
        f"`kubectl annotate storageclass NAME {DEFAULT_CLASS}=true`."
    )


def _check_scratch(cluster: StepCluster, classes: dict[str, Manifest], name: str) -> str:
    if name not in classes:
        raise UserError(f"There is no StorageClass {name}. Correct `scratch_class` in the site file.")
    if classes[name]["provisioner"] != OPEN_PROVISIONER and not _has_default_group(cluster):
        raise UserError(
            f"A new volume of the class {name} may belong to root, and no step could then write to it. In "
            f"the ConfigMap {ARGO_CONFIG}, set spec.securityContext.fsGroup under `workflowDefaults`, or "
            "leave `scratch_class` out."
        )
    return f"steps can write to a volume of the class {name}"


def check_storage_classes(cluster: StepCluster, site: Site) -> list[str]:
    """Return a finding for each kind of volume that the site needs, or refuse one that it cannot have."""
    listing = cluster.request("get", "/apis/storage.k8s.io/v1/storageclasses")
    classes = {each["metadata"]["name"]: each for each in listing["items"]}
    findings = []
    if (site.mlflow or "").startswith("http://uavseg-mlflow"):
        findings.append(_check_database(cluster, classes))
    for name in dict.fromkeys(pods.scratch_class for pods in (site.cpu_steps, site.gpu_steps)):
        if name:
            findings.append(_check_scratch(cluster, classes, name))
    return findings
