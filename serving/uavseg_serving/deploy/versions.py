"""The arguments that pin a pod to a registered version, and the check that it can load that version."""

import os
from urllib.parse import urlsplit

from uavseg.errors import UserError
from uavseg.inference.bundle import BundleInfo
from uavseg.registry.lookup import require_servable
from uavseg.registry.names import ResolvedVersion
from uavseg.storage.mirror import list_input
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.s3 import ENDPOINT_VARIABLES


def require_mlflow_server() -> str:
    """Return MLFLOW_TRACKING_URI, which must name a server."""
    if urlsplit(address := os.environ.get("MLFLOW_TRACKING_URI", "")).scheme not in ("http", "https"):
        raise UserError("Pods cannot read a local registry. Set MLFLOW_TRACKING_URI to an MLflow server.")
    return address


def _is_read_from_s3(resolved: ResolvedVersion) -> bool:
    """Return whether pods read the version straight from S3, which lets them start while MLflow is down."""
    # A store that only MLflow is set up for is out of their reach.
    own_store = next(filter(None, map(os.environ.get, ENDPOINT_VARIABLES)), "")
    mlflow_store = os.environ.get("MLFLOW_S3_ENDPOINT_URL") or own_store
    return is_s3_uri(resolved.source) and mlflow_store.rstrip("/") == own_store.rstrip("/")


def pinned_arguments(resolved: ResolvedVersion) -> list[str]:
    """Return the arguments that make `uavseg serve` load this version and no other."""
    model = resolved.source if _is_read_from_s3(resolved) else resolved.address
    return [model, "--model-version", str(resolved.version), "--digest", resolved.digest]


def check_version(resolved: ResolvedVersion) -> BundleInfo:
    """Fetch and run the version, from the store that a new pod would read, and describe it."""
    if _is_read_from_s3(resolved):
        # A pod lists the folder, with uavseg's own S3 client. MLflow's client needs no such right.
        list_input(storage_path(resolved.source))
    return require_servable(resolved)
