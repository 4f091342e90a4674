"""How an endpoint is sized, scaled and placed. Importing this loads neither Kubernetes nor MLflow."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from uavseg.errors import UserError
from uavseg.settings import CREDENTIALS_IN_URL, NONE
from uavseg.storage.documents import Record
from uavseg_serving.server.limits import (
    DEFAULT_CAPTURE_FRAMES,
    DEFAULT_MAX_REQUESTS,
    LATENCY_BUCKETS,
    MAX_CAPTURE_FRAMES,
)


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
Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[dict[str, Text], BeforeValidator(_parse_yaml)]
Entries = Annotated[dict[str, Text | None], BeforeValidator(_parse_yaml)]
"""These are added to an endpoint's own, and None removes one."""
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]

# KServe adds "-predictor", and Knative a revision number, to a name that must stay under 64 characters.
SERVICE_NAME = r"^[a-z]([-a-z0-9]{0,43}[a-z0-9])?$"

AUTOSCALERS_BY_SETTING: dict[str, tuple[Autoscaler, ...]] = {
    "canary_percent": ("knative",),
    "target_requests": ("knative", "keda"),
    "target_cpu": ("hpa",),
    "prometheus_url": ("knative", "keda"),
    # A Knative revision has a single port.
    "grpc": ("hpa", "keda"),
    "rollout": ("hpa", "keda"),
}
# The keys of these settings that uavseg sets itself.
RESERVED = {
    "labels": r"uavseg/has-token|app\.kubernetes\.io/managed-by",
    "annotations": r"uavseg/.*|serving\.kserve\.io/(deploymentMode|autoscalerClass)",
    "env": r"MLFLOW_TRACKING_URI|UAVSEG_HOME|UAVSEG_SPEC|UAVSEG_SCALES_TO_ZERO|HOME",
}
CANARY_LIMITS = {"canary_max_errors", "canary_max_seconds"}
SECRET_VARIABLE = re.compile(r"(SECRET|TOKEN|PASSWORD|KEY|KEY_ID)$", re.IGNORECASE)


class DeploySettings(Record):
    """The settings of `uavseg deploy`."""

    name: str | None = Field(
        None,
        pattern=SERVICE_NAME,
        description="The endpoint's name, which is part of its URL. It defaults to the model's name.",
    )
    namespace: Name | None = Field(
        None,
        description="The endpoint's namespace. It defaults to that of the kubeconfig or the deploying pod.",
    )

    autoscaler: Autoscaler | Literal["auto"] = Field(
        "auto",
        description="`auto` keeps an endpoint's autoscaler. A new one gets `knative` if that is installed, "
        "and otherwise `hpa`. `keda` scales by Prometheus's metrics.",
    )
    min_replicas: int = Field(1, ge=0, description="The smallest number of pods. Only Knative takes 0.")
    max_replicas: int = Field(3, ge=1, description="The largest number of pods.")
    target_requests: int = Field(
        2,
        ge=1,
        description="Knative and KEDA add pods when each has more than this many requests in progress.",
    )
    target_cpu: int = Field(
        70, ge=1, le=100, description="`hpa` adds pods when they use more than this percentage of `cpu`."
    )
    max_requests: int = Field(
        DEFAULT_MAX_REQUESTS,
        ge=1,
        le=1000,
        description="The largest number of requests that a pod works on at once.",
    )
    canary_percent: int | None = Field(
        None,
        ge=1,
        le=99,
        description="Deploy this version as a canary for this percentage of the requests. It needs Knative.",
    )
    canary_max_errors: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The reconciler ends the canary if more than this fraction of its answers are server "
        "errors, such as 0.02.",
    )
    canary_max_seconds: float | None = Field(
        None,
        description="The reconciler ends the canary if its 95th percentile latency is above this. It must be "
        "a bound of the latency histogram, such as 0.5, 1, 2.5, 5 or 10.",
    )
    prometheus_url: Url | None = Field(
        None, description="The Prometheus that scrapes the pods, for KEDA and for a canary's limits."
    )
    grpc: bool = Field(False, description="Also answer gRPC, on port 8081. It needs `hpa` or `keda`.")
    capture: str = Field(
        NONE,
        description="The s3:// prefix under which the pods keep the frames most worth labelling. It stores "
        "callers' imagery.",
    )
    capture_frames: int = Field(
        DEFAULT_CAPTURE_FRAMES, ge=1, le=MAX_CAPTURE_FRAMES, description="The most frames that are kept."
    )

    image: str | None = Field(
        None,
        description="The container image. It defaults to this release's `uavseg-serve` or "
        "`uavseg-serve-gpu`.",
    )
    gpus: int = Field(
        0,
        ge=0,
        le=1,
        description="The number of GPUs for each pod, 0 or 1. A pod that cannot use its GPU never gets "
        "ready.",
    )
    accelerator: str = Field(
        "nvidia.com/gpu",
        pattern=r"^[\w.-]+/[\w.-]+$",
        description="The name of the GPU resource in Kubernetes.",
    )
    cpu: Quantity = Field("2", description="The number of cores for each pod.")
    memory: Quantity = Field("6Gi", description="The memory for each pod.")
    scratch: Quantity | None = Field(None, description="The local disk space for each pod.")
    pull_secrets: Names = Field((), description="Secrets that pull the image, with commas between them.")
    service_account: Name | None = Field(
        None, description="The pods' service account, such as one with a cloud role."
    )
    secret: Name | None = Field(
        None,
        description="The Secret whose keys become the pods' environment variables. It defaults to `uavseg`, "
        "if that exists.",
    )
    token_secret: Name | None = Field(
        None,
        description="A Secret whose key `token` every caller must send as a bearer token. Only `none` "
        "removes an endpoint's token.",
    )
    tracking_uri: Url | None = Field(
        None,
        description="The URL at which pods reach MLflow. A new endpoint takes your MLFLOW_TRACKING_URI, and "
        "so does one that is given `none`. If that is on this machine, the pods take their Secret's.",
    )

    labels: Entries = Field({}, description="Labels of the InferenceService and its pods.")
    annotations: Entries = Field({}, description="Annotations of the InferenceService and its pods.")
    env: Entries = Field(
        {}, description="Further environment variables for the pods. They must not hold secrets."
    )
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
        description="Under `hpa` and `keda`, `surge` starts a new pod beside the old ones, and `replace` "
        "stops an old one first. `auto` replaces only if just the version changes and no GPU is free.",
    )
    rollout_seconds: int | None = Field(
        None,
        ge=10,
        description="How long new pods may take to get ready. The default is 1200 with Knative, and "
        "otherwise 600 without progress.",
    )
    wait_seconds: int = Field(
        900,
        ge=0,
        description="How long `deploy` waits for the rollout and its test call. At 0, it skips both, "
        "which a pipeline refuses.",
    )
    test_url: Url | None = Field(
        None,
        description="The URL for the test call, if the endpoint's own cannot be reached or needs a token.",
    )
    test_host: str | None = Field(
        None,
        pattern=r"^[\w.-]+(:\d+)?$",
        description="The endpoint's host name, for a test call through a forwarded gateway.",
    )

    @model_validator(mode="before")
    @classmethod
    def _read_none(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The word `none` clears a setting that an endpoint has. An empty value only leaves it out."""
        read = {}
        for key, value in values.items():
            field = cls.model_fields.get(key)
            if field and value == NONE and not field.default:
                read[key] = field.default
            elif value is not None:
                read[key] = value
        return read

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.test_url or self.test_host) and not self.wait_seconds:
            raise ValueError("wait_seconds=0 skips the test call, so test_url and test_host have no effect.")
        if not re.fullmatch(rf"{NONE}|s3://[^/\s]+(/.*)?", self.capture):
            raise ValueError("A pod's disk does not outlast it. Give capture as s3://BUCKET/PREFIX.")
        for setting, pattern in RESERVED.items():
            if taken := [key for key in getattr(self, setting) if re.fullmatch(pattern, key)]:
                raise ValueError(f"uavseg sets {taken[0]} itself. Leave it out of {setting}.")
        if secrets := [key for key in self.env if SECRET_VARIABLE.search(key)]:
            raise ValueError(f"The InferenceService would show {secrets[0]}. Put it into the secret instead.")
        if CREDENTIALS_IN_URL.search(self.prometheus_url or ""):
            raise ValueError(
                "prometheus_url holds a login, which the InferenceService would show. Leave it out."
            )
        if self.autoscaler != "auto":
            self.refuse_unused(self.autoscaler)
        return self

    @model_validator(mode="after")
    def _check_canary_limits(self) -> Self:
        if self.canary_max_seconds not in (None, *LATENCY_BUCKETS):
            bounds = ", ".join(map(str, LATENCY_BUCKETS))
            raise ValueError(f"Latency is counted in buckets. Set canary_max_seconds to one of {bounds}.")
        if self.has_canary_limits and not (self.canary_percent and self.prometheus_url):
            raise ValueError("A canary's limits need canary_percent, and prometheus_url for its metrics.")
        return self

    @property
    def has_canary_limits(self) -> bool:
        return any(getattr(self, key) is not None for key in CANARY_LIMITS)

    def require_test_call(self) -> None:
        """Refuse to skip the test call, without which a pipeline's step would succeed on trust."""
        if not self.wait_seconds:
            raise UserError(
                "A pipeline always makes the test call, which wait_seconds=0 skips. Leave it out."
            )

    def refuse_unused(self, autoscaler: Autoscaler) -> None:
        """Refuse settings that the cluster would accept and this autoscaler would ignore."""
        for key, autoscalers in AUTOSCALERS_BY_SETTING.items():
            given = key in self.model_fields_set and getattr(self, key) not in (None, False, "auto")
            if given and autoscaler not in autoscalers:
                raise UserError(
                    f"{key} has no effect with autoscaler={autoscaler}. Leave it out, or set "
                    f"autoscaler={' or '.join(autoscalers)}."
                )
        if autoscaler == "knative" and self.prometheus_url and not self.has_canary_limits:
            raise UserError(
                "prometheus_url has no effect with autoscaler=knative, unless a canary has limits. Set "
                "canary_max_errors or canary_max_seconds, or autoscaler=keda."
            )
        if self.min_replicas == 0 and autoscaler != "knative":
            raise UserError("Only Knative holds a request while a pod starts. Set min_replicas to 1 or more.")

    def require_complete(self, autoscaler: Autoscaler) -> None:
        """Refuse settings that do not fit together, once those that the endpoint keeps are among them."""
        self.refuse_unused(autoscaler)
        if self.min_replicas > self.max_replicas:
            raise UserError(f"min_replicas={self.min_replicas} is above max_replicas={self.max_replicas}.")
        if "target_requests" in self.model_fields_set and self.target_requests > self.max_requests:
            raise UserError(
                f"target_requests={self.target_requests} is above max_requests={self.max_requests}, so "
                "no pod would ever be added."
            )
        if "accelerator" in self.model_fields_set and not self.gpus:
            raise UserError("accelerator has no effect without a GPU. Leave it out, or set gpus=1.")
        if "capture_frames" in self.model_fields_set and self.capture == NONE:
            raise UserError("capture_frames has no effect without capture=s3://BUCKET/PREFIX.")
        if autoscaler == "keda" and not self.prometheus_url:
            raise UserError("KEDA reads the predictor's load from Prometheus. Set prometheus_url.")
        if autoscaler == "hpa" and self.gpus and self.min_replicas != self.max_replicas:
            raise UserError(
                "The HPA watches the CPU, which a GPU predictor hardly uses. Set autoscaler=knative or keda, "
                "or make min_replicas and max_replicas equal."
            )
