"""Finding out early what would stop a run later."""

import os
import uuid
from pathlib import Path

from uavseg.errors import UserError
from uavseg.resources import in_pod
from uavseg.retry import no_retry
from uavseg.storage.documents import json_digest
from uavseg.storage.mirror import list_input
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.workspace import STORAGE_VARIABLE, storage_uri


@no_retry()
def check_storage() -> str:
    """Write, read back and compare. Returns the place that passed."""
    probe, text = storage_uri(f"probe-{uuid.uuid4().hex}"), os.urandom(2**16).hex()
    storage_path(probe).write_text(text)
    returned = storage_path(probe).read_text()
    storage_path(probe).unlink()
    if returned != text:
        raise UserError(
            f"{storage_uri()} returns other bytes than were written. Upgrade the store, "
            "or remove a proxy in front of it that changes requests."
        )
    return storage_uri()


def check_mlflow() -> str:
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
    """For a pipeline's first step. Pods share no disk, so they need both services."""
    tracking = os.environ.get("MLFLOW_TRACKING_URI", "")
    if in_pod() and not (is_s3_uri(storage_uri()) and tracking):
        raise UserError(
            f"Steps in pods need an s3:// address in {STORAGE_VARIABLE} and a server in MLFLOW_TRACKING_URI. "
            "Give `storage` and `mlflow` in the site file, and compile again."
        )
    check_storage()
    if tracking:
        check_mlflow()


def check_gpus(wanted: int) -> list[str]:
    """The names of the GPUs. A pod whose request was dropped or cut must not go on with less."""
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


def revision_of(*locations: str | None) -> str:
    """Changes whenever the files at these places may have. A folder always may have: it has no checksums."""
    revisions = []
    for location in filter(None, locations):
        if not is_s3_uri(location) and not Path(location).expanduser().exists():
            raise UserError(f"{location} does not exist. Give a path that steps see, or an s3:// address.")
        revisions.append(list_input(storage_path(location)) if is_s3_uri(location) else uuid.uuid4().hex)
    return json_digest(revisions)[:24]
