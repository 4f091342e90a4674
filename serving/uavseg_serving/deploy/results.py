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
    share_of_test_calls: float | None
    """The fraction of the test calls that the pinned version answered."""
    manifest: dict[str, Any]
    """The InferenceService."""


class ReconcileResult(Record):
    """What one pass of the reconciler did with one endpoint."""

    service: str
    state: Literal["Current", "Updated", "LeftAlone"]
    message: str
