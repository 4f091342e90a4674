"""Asking the cluster what its KServe supports, and whether it would run a predictor."""

from dataclasses import dataclass

from uavseg.errors import UserError
from uavseg_serving.deploy.cluster import Cluster, RefusedError
from uavseg_serving.deploy.endpoint import SERVICES, Endpoint
from uavseg_serving.deploy.manifest import AUTOSCALER_CLASS, CONTAINER, Manifest, build_service
from uavseg_serving.deploy.settings import Autoscaler, DeploySettings

API_GROUPS = {"knative": "serving.knative.dev", "keda": "keda.sh"}
# The pod fields that Knative refuses until its feature flag kubernetes.podspec-FIELD is enabled.
FLAGGED_FIELDS = ("nodeSelector", "tolerations", "affinity", "priorityClassName")
POD_FIELDS = ("containers", "volumes", "serviceAccountName", "imagePullSecrets", *FLAGGED_FIELDS)


@dataclass(frozen=True)
class KServeInstall:
    """The KServe of a cluster."""

    version: str | None
    """The tag of the controller's image, if this account may read it."""
    autoscalers: tuple[Autoscaler, ...]
    """The values of the setting `autoscaler` that work here, with the default first."""


def detect_kserve(cluster: Cluster | None = None) -> KServeInstall:
    """Return the cluster's KServe, or raise UserError if it has none."""
    cluster = cluster or Cluster()
    autoscalers = _installed_autoscalers(cluster)
    for namespace in ("kubeflow", "kserve"):
        path = f"/apis/apps/v1/namespaces/{namespace}/deployments/kserve-controller-manager"
        if found := cluster.find(path):
            for container in found["spec"]["template"]["spec"]["containers"]:
                if tag := container["image"].partition("kserve-controller:")[2]:
                    return KServeInstall(tag.partition("@")[0].removeprefix("v"), autoscalers)
    return KServeInstall(None, autoscalers)


def _installed_autoscalers(cluster: Cluster) -> tuple[Autoscaler, ...]:
    groups = cluster.api_groups()
    if "serving.kserve.io" not in groups:
        raise UserError("KServe is not installed in this cluster. Install it, or check KUBECONFIG.")
    every: tuple[Autoscaler, ...] = ("knative", "hpa", "keda")
    return tuple(each for each in every if each == "hpa" or API_GROUPS[each] in groups)


def choose_autoscaler(cluster: Cluster, settings: DeploySettings, existing: Endpoint | None) -> Autoscaler:
    """Return the wanted autoscaler, else the existing endpoint's, else the cluster's default."""
    installed = _installed_autoscalers(cluster)
    default = existing.autoscaler if existing else installed[0]
    chosen = default if settings.autoscaler == "auto" else settings.autoscaler
    if chosen not in installed:
        raise UserError(
            f"This cluster has no {API_GROUPS[chosen]}. Install it, or set autoscaler={installed[0]}."
        )
    # KServe refuses a change of mode. Between the HPA and KEDA, it would leave both to fight over the pods.
    if existing and chosen != existing.autoscaler:
        raise UserError(
            f"KServe cannot move an endpoint from {existing.autoscaler} to {chosen}. Deploy under another "
            f"name, or run `uavseg undeploy {existing.name}` first."
        )
    settings.require_complete(chosen)
    return chosen


def deployment_mode(endpoint: Endpoint) -> str:
    """Return the mode annotation for an update. From 0.15.2 on, KServe insists on its status's spelling."""
    older = "Serverless" if endpoint.autoscaler == "knative" else "RawDeployment"
    return endpoint.status.get("deploymentMode") or older


def choose_mode(cluster: Cluster, name: str, autoscaler: Autoscaler) -> str:
    """Return the mode annotation for a new endpoint, as this KServe spells it.

    KServe 0.16 renamed the modes. Earlier versions know only the old names, 0.16's webhook knows only the new
    ones, and later versions take both. Only 0.16 refuses scaling by CPU under the old name.
    """
    older, newer = ("Serverless", "Knative") if autoscaler == "knative" else ("RawDeployment", "Standard")
    containers = [{"name": CONTAINER, "image": "uavseg-serve"}]
    predictor = {"annotations": {AUTOSCALER_CLASS: "hpa"}, "scaleMetric": "cpu", "containers": containers}
    probe = build_service(name, cluster.namespace, "RawDeployment", predictor, {})
    try:
        cluster.request("post", cluster.path(*SERVICES), probe, dry_run="All")
    except RefusedError as error:
        if "not a supported metric" in str(error):
            return newer
    return older


def check_pods(cluster: Cluster, name: str, predictor: Manifest, autoscaler: Autoscaler) -> None:
    """Dry-run the Knative Service or the Deployment that KServe would make, if this account may.

    KServe's webhook does not check a pod's fields, and its controller reports their refusal only in an event.
    """
    labels = predictor["labels"] | {"app": name}
    # KServe puts this one on the Knative Service alone.
    labels.pop("networking.knative.dev/visibility", None)
    pod = {key: predictor[key] for key in POD_FIELDS if key in predictor}
    template = {"metadata": {"labels": labels, "annotations": predictor["annotations"]}, "spec": pod}
    spec: Manifest = {"template": template}
    if autoscaler == "knative":
        version, kind = "serving.knative.dev/v1", "Service"
    else:
        version, kind, spec["selector"] = "apps/v1", "Deployment", {"matchLabels": {"app": name}}
    child = {"apiVersion": version, "kind": kind, "metadata": {"name": f"{name}-dry-run"}, "spec": spec}
    try:
        cluster.request("post", cluster.path(version, f"{kind.lower()}s"), child, dry_run="All")
    except RefusedError as error:
        if error.lacks_rights:
            return
        refused = [field for field in FLAGGED_FIELDS if f"spec.{field}" in str(error)]
        if autoscaler != "knative" or not refused or "must not set" not in str(error):
            raise UserError(f"The cluster would not run the pods of {name}. {error}") from error
        flags = ", ".join(f"kubernetes.podspec-{field.lower()}" for field in refused)
        raise UserError(
            f"This cluster's Knative refuses a pod's {', '.join(refused)}. Have its operator set {flags} to "
            "`enabled` in the ConfigMap config-features of knative-serving, or set autoscaler=hpa or keda."
        ) from error
