"""How a pod gets its version from the registry, and trying that before a rollout."""

import os
from urllib.parse import urlsplit

from uavseg.errors import UserError
from uavseg.registry.lookup import require_servable
from uavseg.registry.names import ResolvedVersion
from uavseg.storage.mirror import list_input
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.s3 import ENDPOINT_VARIABLES


def registry_server() -> str:
    """Return MLFLOW_TRACKING_URI, which must name a server."""
    if urlsplit(address := os.environ.get("MLFLOW_TRACKING_URI", "")).scheme not in ("http", "https"):
        raise UserError("Pods cannot read a local registry. Set MLFLOW_TRACKING_URI to an MLflow server.")
    return address


def _is_read_from_s3(pin: ResolvedVersion) -> bool:
    """Pods read straight from S3, and so start while MLflow is down, unless MLflow has its own store."""
    own_store = next(filter(None, map(os.environ.get, ENDPOINT_VARIABLES)), "")
    mlflow_store = os.environ.get("MLFLOW_S3_ENDPOINT_URL") or own_store
    return is_s3_uri(pin.source) and mlflow_store.rstrip("/") == own_store.rstrip("/")


def pinned_arguments(pin: ResolvedVersion) -> list[str]:
    """Return the arguments that make `uavseg serve` load this version and no other."""
    model = pin.source if _is_read_from_s3(pin) else pin.address
    return [model, "--model-version", str(pin.version), "--digest", pin.digest]


def check_version(pin: ResolvedVersion) -> None:
    """Fetch and run the version, from the store that a new pod would read."""
    if _is_read_from_s3(pin):
        # A pod lists the folder, with uavseg's own S3 client. MLflow's client needs no such right.
        list_input(storage_path(pin.source))
    require_servable(pin)
