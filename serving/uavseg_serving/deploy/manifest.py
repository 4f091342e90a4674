"""Building the InferenceService that serves one pinned version."""

from copy import deepcopy
from typing import Any

from uavseg import __version__
from uavseg.settings import NONE
from uavseg.storage.documents import json_digest
from uavseg_serving.deploy.settings import Autoscaler, DeploySettings
from uavseg_serving.server.limits import REQUEST_SECONDS

Manifest = dict[str, Any]

MANAGED_BY = "app.kubernetes.io/managed-by"
MODE, AUTOSCALER_CLASS = "serving.kserve.io/deploymentMode", "serving.kserve.io/autoscalerClass"
FOLLOWS, STABLE, ROLLOUT = "uavseg/follows", "uavseg/stable", "uavseg/rollout"
"""The annotations that hold the followed alias, the stable version and the `RolloutState`."""
STRATEGY, TIME_LIMIT = "uavseg/strategy", "uavseg/rollout-seconds"
"""The annotations that pass the settings `rollout` and `rollout_seconds` on to later rollouts."""
SPEC_VARIABLE = "UAVSEG_SPEC"
"""Holds a digest of the pod's settings, which the predictor returns in a header."""
TOKEN_VARIABLE = "UAVSEG_SERVE_TOKEN"
HAS_TOKEN = "uavseg/has-token"
"""The label of the pods that check a token themselves, to which the mesh therefore lets one through."""
QUEUE = "kueue.x-k8s.io/queue-name"

CONTAINER = "kserve-container"
REST_PORT, GRPC_PORT = 8080, 8081
START_SECONDS = 1200
PRE_STOP_SECONDS = 10
REPLACE_PODS: Manifest = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
CONFINED: Manifest = {
    "runAsNonRoot": True,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def predictor_container(pod: Manifest) -> Manifest:
    """Return the predictor's container in the spec of a predictor, a revision or a pod."""
    return next(each for each in pod["containers"] if each["name"] == CONTAINER)


def env_entry(pod: Manifest, name: str) -> Manifest:
    """Return that container's entry for an environment variable, which is empty if there is none."""
    return next((each for each in predictor_container(pod).get("env", []) if each["name"] == name), {})


def set_spec_id(predictor: Manifest, spec_id: str) -> None:
    """Set the environment variable that identifies this spec's pods."""
    if entry := env_entry(predictor, SPEC_VARIABLE):
        entry["value"] = spec_id
    elif spec_id:
        predictor_container(predictor)["env"].append({"name": SPEC_VARIABLE, "value": spec_id})


def _literal(text: str) -> str:
    """Kubernetes would expand $(NAME) in a container's variables and command."""
    return text.replace("$", "$$")


def token_secret(predictor: Manifest) -> str | None:
    """Return the name of the Secret that holds the token which callers must send, if they must."""
    return env_entry(predictor, TOKEN_VARIABLE).get("valueFrom", {}).get("secretKeyRef", {}).get("name")


def _environment(settings: DeploySettings, tracking_uri: str | None) -> list[Manifest]:
    variables = _without_null({"MLFLOW_TRACKING_URI": tracking_uri})
    variables |= {"UAVSEG_HOME": "/tmp/uavseg", "HOME": "/tmp"}
    if settings.min_replicas == 0:
        # The predictor reports this, so that no alert takes an idle endpoint for a missing one.
        variables["UAVSEG_SCALES_TO_ZERO"] = "1"
    variables |= {key: _literal(value) for key, value in _without_null(settings.env).items()}
    entries: list[Manifest] = [{"name": key, "value": value} for key, value in variables.items()]
    if settings.token_secret:
        source = {"secretKeyRef": {"name": settings.token_secret, "key": "token"}}
        entries.append({"name": TOKEN_VARIABLE, "valueFrom": source})
    return entries


def _container(name: str, settings: DeploySettings, tracking_uri: str | None) -> Manifest:
    command = ["uavseg", "serve", "--name", name, "--host", "0.0.0.0", "--port", str(REST_PORT)]
    command += ["--device", "cuda" if settings.gpus else "cpu", "--max-requests", str(settings.max_requests)]
    ports: list[Manifest] = [{"name": "http1", "containerPort": REST_PORT, "protocol": "TCP"}]
    if settings.grpc:
        command += ["--grpc-port", str(GRPC_PORT)]
        ports.append({"name": "grpc", "containerPort": GRPC_PORT, "protocol": "TCP"})
    if settings.capture != NONE:
        command += ["--capture", _literal(settings.capture), "--capture-frames", str(settings.capture_frames)]
    size = {"cpu": settings.cpu, "memory": settings.memory}
    if settings.gpus:
        size[settings.accelerator] = "1"
    if settings.scratch:
        size["ephemeral-storage"] = settings.scratch

    def probe(path: str, period: int, failures: int) -> Manifest:
        get = {"path": f"/v2/health/{path}", "port": REST_PORT}
        return {"httpGet": get, "periodSeconds": period, "timeoutSeconds": 2, "failureThreshold": failures}

    return {
        "name": CONTAINER,
        "image": settings.image or f"uavseg-serve{'-gpu' * settings.gpus}:{__version__}",
        "command": command,
        "env": _environment(settings, tracking_uri),
        "envFrom": [{"secretRef": {"name": settings.secret or "uavseg", "optional": not settings.secret}}],
        "ports": ports,
        "resources": {"requests": size, "limits": dict(size)},
        # The port opens only after the warm-up.
        "startupProbe": probe("ready", 1, settings.rollout_seconds or START_SECONDS),
        "readinessProbe": probe("ready", 5, 3),
        "livenessProbe": probe("live", 10, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": deepcopy(CONFINED),
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }


def _scaling(
    name: str, namespace: str, settings: DeploySettings, autoscaler: Autoscaler
) -> tuple[Manifest, Manifest]:
    """Return the annotations and the predictor's fields that set up the autoscaler."""
    target = min(settings.target_requests, settings.max_requests)
    if autoscaler == "knative":
        annotations = {
            # Knative's own deadline is ten minutes, which the start of a GPU node can exceed.
            "serving.knative.dev/progress-deadline": f"{settings.rollout_seconds or START_SECONDS}s",
            # Knative would otherwise aim at 70% of the target.
            "autoscaling.knative.dev/target-utilization-percentage": "100",
        }
        fields = {
            "scaleMetric": "concurrency",
            "scaleTarget": target,
            "containerConcurrency": settings.max_requests,
        }
        return annotations, fields
    annotations = {AUTOSCALER_CLASS: autoscaler}
    if autoscaler == "hpa":
        return annotations, {"scaleMetric": "cpu", "scaleTarget": settings.target_cpu}
    # KEDA divides this sum by the number of pods before it compares it with the target.
    query = f'sum(avg_over_time(uavseg_requests_in_progress{{namespace="{namespace}",model="{name}"}}[1m]))'
    external = {
        "metric": {"backend": "prometheus", "serverAddress": settings.prometheus_url, "query": query},
        "target": {"type": "Value", "value": str(target)},
    }
    return annotations, {"autoScaling": {"metrics": [{"type": "External", "external": external}]}}


def _pod_spec(
    name: str, settings: DeploySettings, autoscaler: Autoscaler, tracking_uri: str | None
) -> Manifest:
    container = _container(name, settings, tracking_uri)
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    optional = {
        "serviceAccountName": settings.service_account,
        "imagePullSecrets": [{"name": secret} for secret in settings.pull_secrets],
        "nodeSelector": settings.node_selector,
        "tolerations": list(settings.tolerations),
        "affinity": settings.affinity,
        "priorityClassName": settings.priority_class,
    }
    if autoscaler != "knative":
        # Knative drains by itself, and refuses both fields. Elsewhere requests still arrive for a moment.
        container["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(PRE_STOP_SECONDS)]}}}
        pod["terminationGracePeriodSeconds"] = REQUEST_SECONDS + PRE_STOP_SECONDS
    return pod | _without_empty(optional)


def _without_empty(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value}


def _without_null(entries: dict[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if value is not None}


def build_predictor(
    name: str, namespace: str, settings: DeploySettings, autoscaler: Autoscaler, tracking_uri: str | None
) -> Manifest:
    """Return the InferenceService's `spec.predictor`, without the arguments that name a version."""
    annotations, scaling = _scaling(name, namespace, settings, autoscaler)
    scaling |= {"minReplicas": settings.min_replicas, "maxReplicas": settings.max_replicas}
    annotations |= {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(REST_PORT),
        "prometheus.io/path": "/metrics",
        STRATEGY: settings.rollout if settings.rollout != "auto" else "",
        TIME_LIMIT: str(settings.rollout_seconds or ""),
    }
    labels = _without_empty({MANAGED_BY: "uavseg", QUEUE: settings.queue})
    if settings.token_secret:
        labels[HAS_TOKEN] = "true"
    predictor = {
        "labels": _without_null(settings.labels) | labels,
        "annotations": _without_empty(annotations) | _without_null(settings.annotations),
        "timeout": REQUEST_SECONDS,
        **_pod_spec(name, settings, autoscaler, tracking_uri),
    }
    # Knative keeps the scaling in the revision. Elsewhere a change of it needs no new pods.
    set_spec_id(predictor, json_digest([predictor, scaling if autoscaler == "knative" else None])[:12])
    if settings.rollout == "replace":
        predictor["deploymentStrategy"] = deepcopy(REPLACE_PODS)
    return scaling | predictor


def build_service(
    name: str, namespace: str, mode: str, predictor: Manifest, state_annotations: Manifest
) -> Manifest:
    """Return the InferenceService. `state_annotations` holds FOLLOWS, STABLE and ROLLOUT."""
    annotations = predictor.get("annotations", {})
    # KServe copies a service's annotations to its pods, so a changed state would restart them all. The
    # predictor's annotations win over the service's, and these constant ones keep the state off the pods.
    masked = predictor | {"annotations": annotations | dict.fromkeys(state_annotations, "-")}
    own = {key: value for key, value in annotations.items() if key not in state_annotations}
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": predictor.get("labels", {}) | {MANAGED_BY: "uavseg"},
            "annotations": {MODE: mode} | own | _without_empty(state_annotations),
        },
        "spec": {"predictor": masked},
    }
