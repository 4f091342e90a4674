"""What the endpoint commands return. Importing this loads neither Kubernetes nor MLflow."""

from typing import Any, Literal

from uavseg.storage.documents import Record
from uavseg_serving.deploy.settings import Autoscaler


class DeployResult(Record):
    """The endpoint that `deploy` applied."""

    name: str
    namespace: str
    serves: str
    """The pinned version, as models:/NAME/N."""
    digest: str
    """The digest of that version's bundle."""
    follows: str | None
    """The alias that the reconciler keeps the endpoint on, as models:/NAME@ALIAS."""
    autoscaler: Autoscaler
    url: str | None
    """Where to send images. It is None unless the test call was made."""
    canary_percent: int | None
    share_of_test_calls: float | None
    """The fraction of the test calls that the pinned version answered."""
    manifest: dict[str, Any]
    """The InferenceService."""
    notes: tuple[str, ...] = ()
    """What an unattended deploy left as it was: a canary, a pin, or settings other than those given."""


class ReconcileResult(Record):
    """What one pass of the reconciler did with one endpoint."""

    service: str
    state: Literal["Current", "Updated", "Rolling", "Failed", "CanaryEnded", "LeftAlone"]
    """`Updated` means that this pass began a rollout, and `CanaryEnded` that the canary broke its limits.
    `LeftAlone` means that the alias could not be followed, or the canary could not be judged."""
    message: str


class EndpointStatus(Record):
    """What the alias, the InferenceService and the answering pods each hold."""

    name: str
    namespace: str
    state: Literal["Current", "Rolling", "Failed", "Behind"]
    """`Behind` means that the alias names a version whose rollout has not started."""
    cause: str | None
    """Why the state is not `Current`."""
    follows: str | None
    """The alias that the reconciler keeps the endpoint on, as models:/NAME@ALIAS."""
    alias_version: int | None
    """The version that has the alias now. It is None if the registry could not be asked."""
    pinned_version: int
    """The version that the InferenceService asks for."""
    traffic: dict[int, int]
    """The percent of requests that each version answers. Without Knative, it is the share of ready pods."""
    canary_percent: int | None
    """The share that the pinned version is to get, if it is a canary."""
    last_failure: str | None
    """Why the last rollout was undone or the last canary was ended, if it was."""
    autoscaler: Autoscaler
    url: str | None
