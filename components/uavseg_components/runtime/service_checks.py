"""Checks of the storage, MLflow and the GPUs, for `uavseg doctor` and a pipeline's first step."""

import os
import uuid
from collections.abc import Callable
from typing import TypeVar

from uavseg.errors import UserError
from uavseg.resources import in_pod
from uavseg.retry import no_retry, retry
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.workspace import STORAGE_VARIABLE, storage_uri

T = TypeVar("T")


def retry_in_pod(call: Callable[[], T]) -> T:
    """Return `call()`. A pod waits out an outage; elsewhere, the address is probably mistyped."""
    return retry(call) if in_pod() else call()


@no_retry()
def check_storage() -> str:
    """Write a file to the shared storage, read it back and compare. Return the storage's URI."""
    probe, text = storage_path(storage_uri(f"probe-{uuid.uuid4().hex}")), os.urandom(2**16).hex()
    probe.write_text(text)
    returned = probe.read_text()
    probe.unlink()
    if returned != text:
        raise UserError(
            f"{storage_uri()} returns other bytes than were written. Upgrade the store, "
            "or remove a proxy in front of it that changes requests."
        )
    return storage_uri()


def check_mlflow() -> str:
    """Call MLflow's tracking and registry routes. Return the experiment that runs go to."""
    from uavseg.registry.client import connect, experiment_id

    # The health route passes where real calls are refused.
    with connect() as client:
        experiment = client.get_experiment(experiment_id(client))
        client.search_registered_models(max_results=1)
    if experiment.lifecycle_stage != "active":
        raise UserError(
            f"MLflow's experiment '{experiment.name}' is deleted. Restore it, or set MLFLOW_EXPERIMENT_NAME."
        )
    return f"experiment '{experiment.name}'"


def check_services() -> None:
    """Check the storage, and MLflow if a server is given. Pods share no disk, so they need both."""
    tracking = os.environ.get("MLFLOW_TRACKING_URI", "")
    if in_pod() and not (is_s3_uri(storage_uri()) and tracking):
        raise UserError(
            f"Steps in pods need an s3:// URI in {STORAGE_VARIABLE} and a server in MLFLOW_TRACKING_URI. "
            "Give `storage` and `mlflow` in the site file, and compile again."
        )
    check_storage()
    if tracking:
        check_mlflow()


def check_gpus(wanted: int) -> list[str]:
    """Return the names of the GPUs, or refuse to go on with fewer than `wanted`."""
    from uavseg.inference.engines.engine import resolve_device

    found = []
    if resolve_device("auto") == "cuda":
        import torch

        found = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if len(found) < wanted:
        raise UserError(
            f"gpus={wanted} was asked for, and torch finds {len(found)}. Check the driver and the site "
            "file's `accelerator`, or lower `gpus`; 0 uses the CPU."
        )
    return found
