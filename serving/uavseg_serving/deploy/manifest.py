"""The InferenceService that serves one pinned version."""

from copy import deepcopy
from typing import Any

from uavseg import __version__
from uavseg.registry.names import ResolvedVersion
from uavseg.storage.paths import is_s3_uri
from uavseg_serving.deploy.settings import Autoscaler, DeploySettings
from uavseg_serving.server.limits import REQUEST_SECONDS

Manifest = dict[str, Any]

MANAGED_BY = "app.kubernetes.io/managed-by"
FOLLOWS = "uavseg/follows"
"""The address with an alias that the reconciler watches."""
STABLE = "uavseg/stable"
"""The version that was last given all traffic; during a canary, not the one in the container's arguments."""
MODE, SCALER = "serving.kserve.io/deploymentMode", "serving.kserve.io/autoscalerClass"
CONTAINER = "kserve-container"
REST_PORT, GRPC_PORT = 8080, 8081
START_SECONDS = 1200
UNROUTING_SECONDS = 10
CONFINED: Manifest = {
    "runAsNonRoot": True,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def version_key(pin: ResolvedVersion) -> str:
    """Return the version's address and digest.

    Both are needed: a bundle can be registered anew, and a deleted model's numbers start again.
    """
    return f"{pin.address} {pin.digest}"


def pinned_arguments(pin: ResolvedVersion) -> list[str]:
    """Return the arguments that make `uavseg serve` load this version and no other."""
    # Files that lie in S3 are read from there, so that new pods start even while MLflow is down.
    model = pin.source if is_s3_uri(pin.source) else pin.address
    return [model, "--model-version", str(pin.version), "--digest", pin.digest]


def autoscaler_of(service: Manifest) -> Autoscaler:
    """Return the autoscaler of an existing InferenceService."""
    annotations = service["metadata"].get("annotations", {})
    if annotations.get(MODE) == "Knative":
        return "knative"
    return "keda" if annotations.get(SCALER) == "keda" else "hpa"


def _container(pin: ResolvedVersion, name: str, settings: DeploySettings, tracking_uri: str) -> Manifest:
    command = ["uavseg", "serve", "--name", name, "--host", "0.0.0.0", "--port", str(REST_PORT)]
    command += ["--device", "cuda" if settings.gpus else "cpu", "--max-requests", str(settings.max_requests)]
    ports: list[Manifest] = [{"name": "http1", "containerPort": REST_PORT, "protocol": "TCP"}]
    if settings.grpc:
        command += ["--grpc-port", str(GRPC_PORT)]
        ports.append({"name": "grpc", "containerPort": GRPC_PORT, "protocol": "TCP"})
    size = {"cpu": settings.cpu, "memory": settings.memory} | (
        {"nvidia.com/gpu": "1"} if settings.gpus else {}
    )
    variables = {"MLFLOW_TRACKING_URI": tracking_uri, "UAVSEG_HOME": "/tmp/uavseg", "HOME": "/tmp"}

    def probe(path: str, period: int, failures: int) -> Manifest:
        get = {"path": f"/v2/health/{path}", "port": REST_PORT}
        return {"httpGet": get, "periodSeconds": period, "timeoutSeconds": 2, "failureThreshold": failures}

    return {
        "name": CONTAINER,
        "image": settings.image or f"uavseg-serve{'-gpu' * settings.gpus}:{__version__}",
        "command": command,
        "args": pinned_arguments(pin),
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "envFrom": [
            {"secretRef": {"name": settings.secret, "optional": "secret" not in settings.model_fields_set}}
        ],
        "ports": ports,
        "resources": {"requests": size, "limits": dict(size)},
        # The port opens only after the warm-up.
        "startupProbe": probe("ready", 2, START_SECONDS // 2),
        "readinessProbe": probe("ready", 5, 3),
        "livenessProbe": probe("live", 10, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": deepcopy(CONFINED),
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }


def _scaling(
    name: str, namespace: str, settings: DeploySettings, by: Autoscaler
) -> tuple[Manifest, Manifest]:
    """Return the annotations and the predictor's fields that set up the autoscaler."""
    target = min(settings.target_requests, settings.max_requests)
    if by == "knative":
        annotations = {
            MODE: "Knative",
            "serving.knative.dev/progress-deadline": f"{START_SECONDS}s",
            # Knative would otherwise aim at 70% of the target.
            "autoscaling.knative.dev/target-utilization-percentage": "100",
        }
        fields = {
            "scaleMetric": "concurrency",
            "scaleTarget": target,
            "containerConcurrency": settings.max_requests,
        }
        canary = {"canaryTrafficPercent": settings.canary_percent} if settings.canary_percent else {}
        return annotations, fields | canary
    annotations = {MODE: "Standard", SCALER: by}
    if by == "hpa":
        return annotations, {"scaleMetric": "cpu", "scaleTarget": settings.target_cpu}
    # KEDA divides this sum by the number of pods before it compares it with the target.
    query = f'sum(avg_over_time(uavseg_requests_in_progress{{namespace="{namespace}",model="{name}"}}[1m]))'
    external = {
        "metric": {"backend": "prometheus", "serverAddress": settings.prometheus_url, "query": query},
        "target": {"type": "Value", "value": str(target)},
    }
    return annotations, {"autoScaling": {"metrics": [{"type": "External", "external": external}]}}


def inference_service(
    pin: ResolvedVersion,
    name: str,
    namespace: str,
    settings: DeploySettings,
    autoscaler: Autoscaler,
    tracking_uri: str,
    following: dict[str, str],
) -> Manifest:
    """Return the InferenceService. `following` holds the annotations for the reconciler."""
    annotations, scaling = _scaling(name, namespace, settings, autoscaler)
    container = _container(pin, name, settings, tracking_uri)
    predictor = {
        "minReplicas": settings.min_replicas,
        "maxReplicas": settings.max_replicas,
        **scaling,
        "timeout": REQUEST_SECONDS,
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    if settings.service_account:
        predictor["serviceAccountName"] = settings.service_account
    if settings.pull_secrets:
        predictor["imagePullSecrets"] = [{"name": name} for name in settings.pull_secrets]
    if autoscaler != "knative":
        # Knative drains by itself, and refuses both fields. Elsewhere requests still arrive for a moment.
        container["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(UNROUTING_SECONDS)]}}}
        predictor["terminationGracePeriodSeconds"] = REQUEST_SECONDS + UNROUTING_SECONDS
    scraping = {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(REST_PORT),
        "prometheus.io/path": "/metrics",
    }
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": {MANAGED_BY: "uavseg"},
            "annotations": annotations | scraping | following,
        },
        "spec": {"predictor": predictor},
    }
