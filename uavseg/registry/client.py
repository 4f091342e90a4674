"""The connection to MLflow: `MLFLOW_TRACKING_URI`, or a SQLite file in the workspace."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from uavseg.errors import UserError
from uavseg.registry.local_store import artifact_root, explain_database_errors, local_client
from uavseg.retry import UnavailableError, is_retryable
from uavseg.settings import redact_credentials
from uavseg.storage.s3 import explain_s3_errors
from uavseg.storage.workspace import workspace

# MLflow takes these from the environment only, so `connect` sets those that the user has not.
_MLFLOW_DEFAULTS = {
    # Its default of seven retries hides a wrong address for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # It makes S3 clients of its own, whose checksum trailers several stores would mistake for content.
    "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
}


@contextmanager
def connect() -> Iterator[MlflowClient]:
    """Yield an MLflow client. MLflow's errors inside the block become a UserError with a remedy."""
    os.environ.update({name: value for name, value in _MLFLOW_DEFAULTS.items() if name not in os.environ})
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    address = os.environ.get("MLFLOW_TRACKING_URI")
    if address and ":/" not in address and address != "databricks":
        raise UserError("MLFLOW_TRACKING_URI lacks its scheme. Start it with http:// or https://.")
    try:
        # Where the server does not proxy artifacts, MLflow's client talks to S3 itself.
        with (
            explain_s3_errors("MLflow's artifact store"),
            nullcontext() if _has_server() else explain_database_errors(),
        ):
            yield MlflowClient(address) if address else local_client()
    except MlflowException as error:
        remedy = (
            "Check MLFLOW_TRACKING_URI and your access." if address else f"Check the disk of {workspace()}."
        )
        if "Invalid Host header" in error.message:
            host = urlsplit(address or "").netloc.rpartition("@")[2]
            remedy = f"Add {host} to the server's --allowed-hosts, or use the service's full name."
        elif "RBAC: access denied" in error.message:
            remedy = "Istio refuses this pod. Allow it with a policy like those in manifests/istio."
        # An address can hold a password, and MLflow quotes it.
        message = redact_credentials(error.message)
        kind = UnavailableError if _is_outage(error) else UserError
        raise kind(f"MLflow failed: {message}\n{remedy}") from None


def _has_server() -> bool:
    return os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")


def _is_outage(error: MlflowException) -> bool:
    return _has_server() and is_retryable(error.get_http_status_code())


@contextmanager
def ignore_already_exists() -> Iterator[None]:
    """Let a creation in the block fail because the thing exists. Unlike looking first, this cannot race."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def experiment_id(client: MlflowClient) -> str:
    """Return the id of uavseg's experiment, creating it if need be."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "uavseg"
    if client.get_experiment_by_name(name) is None:
        local = not os.environ.get("MLFLOW_TRACKING_URI")
        with ignore_already_exists():
            client.create_experiment(name, artifact_root() if local else None)
    experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    return experiment.experiment_id


def has_run(client: MlflowClient, run_id: str | None) -> bool:
    """Return whether this MLflow has the run, and it is not deleted."""
    try:
        return run_id is not None and client.get_run(run_id).info.lifecycle_stage == "active"
    except MlflowException as error:
        if _is_outage(error):
            raise
        return False


def find_run(client: MlflowClient, tag: str, key: str) -> str | None:
    """Return the id of a run whose `tag` is `key`, if there is one."""
    runs = client.search_runs([experiment_id(client)], f"tags.{tag} = '{key}'", max_results=1)
    return runs[0].info.run_id if runs else None
