"""How an endpoint is sized and scaled. Importing this loads neither Kubernetes nor MLflow."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from uavseg.errors import UserError
from uavseg.storage.documents import Record
from uavseg_serving.server.limits import DEFAULT_MAX_REQUESTS

Autoscaler = Literal["knative", "hpa", "keda"]
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=63)]
_listed = BeforeValidator(lambda given: given.replace(",", " ").split() if isinstance(given, str) else given)
Names = Annotated[tuple[Name, ...], _listed]
Quantity = Annotated[str, Field(pattern=r"^\d+(\.\d+)?(m|[KMGT]i?)?$", coerce_numbers_to_str=True)]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]

# KServe adds "-predictor", and Knative a revision number, to a name that must stay under 64 characters.
SERVICE_NAME = r"^[a-z]([-a-z0-9]{0,43}[a-z0-9])?$"

USED_BY: dict[str, tuple[Autoscaler, ...]] = {
    "canary_percent": ("knative",),
    "target_requests": ("knative", "keda"),
    "target_cpu": ("hpa",),
    "prometheus_url": ("keda",),
    # A Knative revision has a single port.
    "grpc": ("hpa", "keda"),
}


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
    max_requests: int = Field(DEFAULT_MAX_REQUESTS, ge=1, le=1000, description="What a pod takes on at once.")
    canary_percent: int | None = Field(None, ge=1, le=99, description="Knative: this version's traffic.")
    prometheus_url: Url | None = Field(None, description="KEDA: the Prometheus that scrapes the pods.")
    grpc: bool = Field(False, description="HPA and KEDA: also answer gRPC, on port 8081.")

    image: str | None = Field(None, description="By default this release's uavseg-serve or uavseg-serve-gpu.")
    gpus: int = Field(0, ge=0, le=1, description="Per pod. A pod that cannot use its GPU never gets ready.")
    cpu: Quantity = Field("2", description="Each pod's request and limit.")
    memory: Quantity = Field("6Gi", description="Each pod's request and limit.")
    pull_secrets: Names = Field((), description="Secrets that pull the image, with commas between them.")
    service_account: Name | None = Field(None, description="The pods' account, for a cloud role.")
    secret: Name = Field(
        "uavseg", description="Its keys become the pods' environment. Only the default one may be absent."
    )
    tracking_uri: Url | None = Field(None, description="MLflow as pods reach it, if not MLFLOW_TRACKING_URI.")

    wait_seconds: int = Field(900, ge=0, description="For Ready and the test call; 0 skips both.")
    test_url: Url | None = Field(None, description="Where the test call goes, if not to KServe's address.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas={self.min_replicas} is above max_replicas={self.max_replicas}.")
        if "target_requests" in self.model_fields_set and self.target_requests > self.max_requests:
            raise ValueError("target_requests is above max_requests, so no pod would ever be added.")
        if self.test_url and not self.wait_seconds:
            raise ValueError("wait_seconds=0 skips the test call, so test_url has no effect. Leave one out.")
        if self.autoscaler != "auto":
            self.require_used_by(self.autoscaler)
        return self

    def require_used_by(self, autoscaler: Autoscaler) -> None:
        """Refuse settings that the cluster would accept and this autoscaler would ignore."""
        for key, readers in USED_BY.items():
            if key in self.model_fields_set and getattr(self, key) and autoscaler not in readers:
                raise UserError(
                    f"{key} has no effect with autoscaler={autoscaler}. Leave it out, or set "
                    f"autoscaler={' or '.join(readers)}."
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
