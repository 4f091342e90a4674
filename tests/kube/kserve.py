"""Doubles of KServe's and Knative's admission webhooks, with only the rules that uavseg relies on.

KServe: pkg/apis/serving/v1beta1/inference_service_{defaults,validation}.go at v0.15.0, v0.15.2, v0.16.0,
v0.17.0 and v0.20.0. Knative: pkg/apis/serving/fieldmask.go and pkg/apis/config/features.go at v1.16.2.
"""

from tests.kube.webhook import Denied

MODE = "serving.kserve.io/deploymentMode"
RENAMED = {"Serverless": "Knative", "RawDeployment": "Standard"}
KNATIVE_POD_FIELDS = {
    "containers",
    "volumes",
    "serviceAccountName",
    "imagePullSecrets",
    "automountServiceAccountToken",
}
KNATIVE_FLAGGED_FIELDS = {"nodeSelector", "tolerations", "affinity", "priorityClassName"}


def resolve_mode(version, service):
    """GetDeploymentMode in pkg/controller/v1beta1/inferenceservice/utils/utils.go."""
    given = service["metadata"]["annotations"].get(MODE)
    # An unknown name stands for the cluster's default, which on Kubeflow is Serverless.
    known = given if given in RENAMED else "Serverless"
    mode = known if version < (0, 16) else RENAMED.get(given, given)
    return service.get("status", {}).get("deploymentMode") or mode


def admit_service(version, new, old):
    annotations, predictor = new["metadata"]["annotations"], new["spec"]["predictor"]
    if version >= (0, 17):
        annotations[MODE] = RENAMED.get(annotations[MODE], annotations[MODE])
    mode, before = annotations[MODE], (old or {}).get("status", {}).get("deploymentMode")
    if version >= (0, 15, 2) and before and mode != before:
        raise Denied(f"update rejected: deploymentMode cannot be changed from '{before}' to '{mode}'")
    if version >= (0, 20) and any(
        each["name"] == "PYTHONPATH" for each in predictor["containers"][0].get("env", [])
    ):
        raise Denied("setting PYTHONPATH is not allowed")

    metric = predictor.get("scaleMetric")
    if mode != ("Standard" if version >= (0, 16) else "RawDeployment"):
        if "deploymentStrategy" in predictor:
            raise Denied("customizing deploymentStrategy is only supported for raw deployment mode")
        allowed = ("concurrency", "rps")
    else:
        allowed = () if annotations.get("serving.kserve.io/autoscalerClass") == "keda" else ("cpu", "memory")
    if metric and metric not in allowed:
        raise Denied(f"[{metric}] is not a supported metric")


def admit_knative_service(enabled_fields, new, _old):
    if refused := sorted(new["spec"]["template"]["spec"].keys() - KNATIVE_POD_FIELDS - enabled_fields):
        paths = ", ".join(f"spec.template.spec.{field}" for field in refused)
        raise Denied(f"validation failed: must not set the field(s): {paths}")
