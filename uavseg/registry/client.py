"""The connection to MLflow: `MLFLOW_TRACKING_URI`, or a SQLite file in the workspace."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import filelock

from uavseg.errors import UserError
from uavseg.retry import UnavailableError, is_retryable
from uavseg.settings import redact_credentials
from uavseg.storage.atomic import atomic_write
from uavseg.storage.s3 import explain_s3_errors
from uavseg.storage.workspace import workspace

# MLflow's default of seven retries hides a wrong address for four minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# MLflow makes S3 clients of its own, whose checksum trailers several stores would mistake for content.
os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import DBAPIError

logging.getLogger("mlflow").setLevel(logging.WARNING)


def _local_client() -> MlflowClient:
    database = workspace() / "mlflow.db"
    with filelock.FileLock(workspace() / "mlflow.lock"):
        if not database.exists():
            # MLflow creates its tables in many steps, and cannot go on from the middle of them.
            with atomic_write(database) as scratch:
                MlflowClient(f"sqlite:///{quote(str(scratch))}").search_registered_models(max_results=1)
        return MlflowClient(f"sqlite:///{quote(str(database))}")


@contextmanager
def connect() -> Iterator[MlflowClient]:
    """A client. MLflow's refusals inside the block become a user's errors."""
    address = os.environ.get("MLFLOW_TRACKING_URI")
    if address and ":/" not in address and address != "databricks":
        raise UserError("MLFLOW_TRACKING_URI lacks its scheme. Start it with http:// or https://.")
    try:
        # Where the server does not proxy artifacts, MLflow's client talks to S3 itself.
        with explain_s3_errors("MLflow's artifact store"):
            yield MlflowClient(address) if address else _local_client()
    except DBAPIError as error:
        raise UserError(f"MLflow's database failed: {error.orig}. Check the disk of {workspace()}.") from None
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
        raise (UnavailableError if _is_outage(error) else UserError)(
            f"MLflow failed: {message}\n{remedy}"
        ) from None


def _is_outage(error: MlflowException) -> bool:
    remote = os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")
    return remote and is_retryable(error.get_http_status_code())


@contextmanager
def unless_it_exists() -> Iterator[None]:
    """Creating without looking first is safe when runs race."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def experiment_id(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "uavseg"
    if client.get_experiment_by_name(name) is None:
        local = not os.environ.get("MLFLOW_TRACKING_URI")
        with unless_it_exists():
            client.create_experiment(name, (workspace() / "mlflow-artifacts").as_uri() if local else None)
    experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    return experiment.experiment_id


def has_run(client: MlflowClient, run_id: str | None) -> bool:
    """False too for a run of another MLflow, or one that was deleted."""
    try:
        return run_id is not None and client.get_run(run_id).info.lifecycle_stage == "active"
    except MlflowException as error:
        if _is_outage(error):
            raise
        return False


def find_run(client: MlflowClient, tag: str, key: str) -> str | None:
    runs = client.search_runs([experiment_id(client)], f"tags.{tag} = '{key}'", max_results=1)
    return runs[0].info.run_id if runs else None
