"""How an endpoint is sized, scaled and placed. Importing this loads neither Kubernetes nor MLflow."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from uavseg.errors import UserError
from uavseg.storage.documents import Record
from uavseg_serving.server.limits import DEFAULT_MAX_REQUESTS


def _parse_yaml(given: Any) -> Any:
    """Read a list or a mapping that was typed on one line, as in `--set 'labels={team: survey}'`."""
    with suppress(yaml.YAMLError):
        parsed = yaml.safe_load(given) if isinstance(given, str) else given
        if isinstance(parsed, dict | list | tuple):
            return parsed
    raise ValueError("write it as {key: value} or [item, item]")


def _as_text(given: Any) -> Any:
    # Not a float: YAML has already read 12.10 as 12.1.
    return str(given).lower() if isinstance(given, bool | int) else given


def _split_names(given: Any) -> Any:
    return given.replace(",", " ").split() if isinstance(given, str) else given


Autoscaler = Literal["knative", "hpa", "keda"]
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=63)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_split_names)]
Quantity = Annotated[str, Field(pattern=r"^\d+(\.\d+)?(m|[KMGT]i?)?$", coerce_numbers_to_str=True)]
Texts = Annotated[dict[str, Annotated[str, BeforeValidator(_as_text)]], BeforeValidator(_parse_yaml)]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]

# KServe adds "-predictor", and Knative a revision number, to a name that must stay under 64 characters.
SERVICE_NAME = r"^[a-z]([-a-z0-9]{0,43}[a-z0-9])?$"

AUTOSCALERS_BY_SETTING: dict[str, tuple[Autoscaler, ...]] = {
    "canary_percent": ("knative",),
    "target_requests": ("knative", "keda"),
    "target_cpu": ("hpa",),
    "prometheus_url": ("keda",),
    # A Knative revision has a single port.
    "grpc": ("hpa", "keda"),
    "rollout": ("hpa", "keda"),
}
# The keys of these settings that uavseg sets itself.
RESERVED = {
    "labels": r"app\.kubernetes\.io/managed-by",
    "annotations": r"uavseg/.*|serving\.kserve\.io/(deploymentMode|autoscalerClass)",
    "env": r"MLFLOW_TRACKING_URI|UAVSEG_HOME|UAVSEG_SPEC|HOME",
}
SECRET_VARIABLE = re.compile(r"(SECRET|TOKEN|PASSWORD|KEY|KEY_ID)$", re.IGNORECASE)


class DeploySettings(Record):
    """The settings of `uavseg deploy`."""

    name: str | None = Field(
        None,
        pattern=SERVICE_NAME,
        description="The endpoint's name, which its URL holds. By default the model's name, with dashes.",
    )
    namespace: Name | None = Field(None, description="By default the kubeconfig's, or the deploying pod's.")

    autoscaler: Autoscaler | Literal["auto"] = Field(
        "auto", description="`auto` keeps an existing endpoint's, else takes Knative if installed, else HPA."
    )
    min_replicas: int = Field(1, ge=0, description="The fewest pods. 0 scales to zero, with Knative only.")
    max_replicas: int = Field(3, ge=1, description="The most pods.")
    target_requests: int = Field(
        2, ge=1, description="Knative and KEDA: requests in progress per pod, above which pods are added."
    )
    target_cpu: int = Field(70, ge=1, le=100, description="HPA: percent of `cpu` above which pods are added.")
    max_requests: int = Field(
        DEFAULT_MAX_REQUESTS, ge=1, le=1000, description="Requests in progress per pod."
    )
    canary_percent: int | None = Field(
        None, ge=1, le=99, description="Knative: the percent of requests that this version gets."
    )
    prometheus_url: Url | None = Field(None, description="KEDA: the Prometheus that scrapes the pods.")
    grpc: bool = Field(False, description="HPA and KEDA: also answer gRPC, on port 8081.")

    image: str | None = Field(None, description="By default this release's uavseg-serve or uavseg-serve-gpu.")
    gpus: int = Field(0, ge=0, le=1, description="Per pod. A pod that cannot use its GPU never gets ready.")
    accelerator: str = Field(
        "nvidia.com/gpu", pattern=r"^[\w.-]+/[\w.-]+$", description="The GPU's resource name."
    )
    cpu: Quantity = Field("2", description="Each pod's request and limit.")
    memory: Quantity = Field("6Gi", description="Each pod's request and limit.")
    scratch: Quantity | None = Field(None, description="Each pod's request and limit of local disk.")
    pull_secrets: Names = Field((), description="Secrets that pull the image, with commas between them.")
    service_account: Name | None = Field(None, description="The pods' account, for a cloud role.")
    secret: Name = Field(
        "uavseg", description="Its keys become the pods' environment. Only the default one may be absent."
    )
    token_secret: Name | None = Field(
        None, description="A Secret whose key `token` every caller must send as a bearer token."
    )
    tracking_uri: Url | None = Field(None, description="MLflow as pods reach it, if not MLFLOW_TRACKING_URI.")

    labels: Texts = Field({}, description="Labels of the InferenceService and its pods.")
    annotations: Texts = Field({}, description="Annotations of the InferenceService and its pods.")
    env: Texts = Field({}, description="More environment variables for the pods; never secrets.")
    node_selector: Texts = Field({}, description="Labels that a pod's node must have.")
    tolerations: Annotated[tuple[dict[str, Any], ...], BeforeValidator(_parse_yaml)] = Field(
        (), description="The pods' tolerations, as Kubernetes writes them."
    )
    affinity: Annotated[dict[str, Any], BeforeValidator(_parse_yaml)] = Field(
        {}, description="The pods' affinity, as Kubernetes writes it."
    )
    priority_class: Name | None = Field(None, description="The pods' PriorityClass.")
    queue: Name | None = Field(None, description="The Kueue LocalQueue that admits the pods.")

    rollout: Literal["auto", "surge", "replace"] = Field(
        "auto",
        description="HPA and KEDA: `surge` starts a new pod beside the old ones, and `replace` stops an old "
        "pod first. `auto` surges, but replaces when only the version changes and no GPU is free.",
    )
    rollout_seconds: int | None = Field(
        None,
        ge=10,
        description="How long new pods may take to get ready. By default 1200 with Knative, and otherwise "
        "600 without progress.",
    )
    wait_seconds: int = Field(
        900, ge=0, description="How long `deploy` waits for the rollout and its test call; 0 skips both."
    )
    test_url: Url | None = Field(None, description="Where the test call goes, if not to KServe's address.")
    test_host: str | None = Field(
        None, pattern=r"^[\w.-]+(:\d+)?$", description="The test call's Host header, for a forwarded gateway."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas={self.min_replicas} is above max_replicas={self.max_replicas}.")
        if "target_requests" in self.model_fields_set and self.target_requests > self.max_requests:
            raise ValueError("target_requests is above max_requests, so no pod would ever be added.")
        if (self.test_url or self.test_host) and not self.wait_seconds:
            raise ValueError("wait_seconds=0 skips the test call, so test_url and test_host have no effect.")
        if "accelerator" in self.model_fields_set and not self.gpus:
            raise ValueError("accelerator has no effect without a GPU. Leave it out, or set gpus=1.")
        for setting, pattern in RESERVED.items():
            if taken := [key for key in getattr(self, setting) if re.fullmatch(pattern, key)]:
                raise ValueError(f"uavseg sets {taken[0]} itself. Leave it out of {setting}.")
        if secrets := [key for key in self.env if SECRET_VARIABLE.search(key)]:
            raise ValueError(f"The InferenceService would show {secrets[0]}. Put it into the secret instead.")
        if self.autoscaler != "auto":
            self.refuse_unused(self.autoscaler)
        return self

    @property
    def changes_pods(self) -> bool:
        """Whether any setting was given beyond those that find, split and test an endpoint."""
        others = {"name", "namespace", "canary_percent", "wait_seconds", "test_url", "test_host"}
        return bool(self.model_fields_set - others)

    def refuse_unused(self, autoscaler: Autoscaler) -> None:
        """Refuse settings that the cluster would accept and this autoscaler would ignore."""
        for key, autoscalers in AUTOSCALERS_BY_SETTING.items():
            given = key in self.model_fields_set and getattr(self, key) not in (None, False, "auto")
            if given and autoscaler not in autoscalers:
                raise UserError(
                    f"{key} has no effect with autoscaler={autoscaler}. Leave it out, or set "
                    f"autoscaler={' or '.join(autoscalers)}."
                )
        if self.min_replicas == 0 and autoscaler != "knative":
            raise UserError("Only Knative holds a request while a pod starts. Set min_replicas to 1 or more.")
        if autoscaler == "keda" and not self.prometheus_url:
            raise UserError("KEDA reads the predictor's load from Prometheus. Set prometheus_url.")
        if autoscaler == "hpa" and self.gpus and self.min_replicas != self.max_replicas:
            raise UserError(
                "The HPA watches the CPU, which a GPU predictor hardly uses. Set autoscaler=knative or keda, "
                "or make min_replicas and max_replicas equal."
            )
