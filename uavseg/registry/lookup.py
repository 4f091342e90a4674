"""Finding a registered version by its models:/ URI, and downloading its files."""

import re
import tempfile
from collections.abc import Collection
from pathlib import Path

import filelock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from uavseg.data.lineage import TRAINED_ON_FILE
from uavseg.errors import UserError
from uavseg.inference.bundle import GRAPH_FILE, REFERENCE_FILE, WEIGHTS_FILE, Bundle, BundleInfo
from uavseg.inference.segmenter import require_runnable
from uavseg.registry.client import connect
from uavseg.registry.names import (
    CHAMPION,
    ResolvedVersion,
    check_model_name,
    parse_address,
    version_address,
)
from uavseg.storage.atomic import atomic_folder
from uavseg.storage.workspace import workspace

DIGEST_TAG = "bundle_digest"


def _missing(client: MlflowClient, what: str) -> UserError:
    models = client.search_registered_models()
    known = [f"models:/{model.name}@{alias}" for model in models for alias in model.aliases]
    if_empty = "Register and promote a model first, or check MLFLOW_TRACKING_URI and UAVSEG_HOME."
    remedy = f"It has: {', '.join(known)}." if known else if_empty
    return UserError(f"{what} is not in the registry. {remedy}")


def find_model(client: MlflowClient, name: str) -> RegisteredModel:
    """Return the registered model, or raise an error that lists those there are."""
    check_model_name(name)
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise _missing(client, f"The model '{name}'") from error


def champion_of(model: RegisteredModel) -> int | None:
    """Return the number of the version that has the champion alias, if any has."""
    return int(model.aliases[CHAMPION]) if CHAMPION in model.aliases else None


def _find_version(client: MlflowClient, address: str) -> ModelVersion:
    parts = parse_address(address)
    try:
        if parts["alias"]:
            return client.get_model_version_by_alias(parts["name"], parts["alias"])
        return client.get_model_version(parts["name"], parts["version"])
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise _missing(client, address) from error


def resolve(address: str) -> ResolvedVersion:
    """Return the version that a models:/ URI names now."""
    with connect() as client:
        version = _find_version(client, address)
        digest = version.tags.get(DIGEST_TAG, "")
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise UserError(f"{address} is not a uavseg model. Add one with `uavseg register`.")
        source = client.get_model_version_download_uri(version.name, version.version)
    return ResolvedVersion(name=version.name, version=version.version, digest=digest, source=source)


def resolve_champion(name: str) -> ResolvedVersion | None:
    """Return the model's champion, if it has one."""
    with connect() as client:
        version = champion_of(find_model(client, name))
    return None if version is None else resolve(version_address(name, version))


def fetch_files(resolved: ResolvedVersion, folder: Path, optional: Collection[str] = ()) -> None:
    """Download the version's bundle into `folder`, with the `optional` files that it has, and verify it."""
    try:
        with connect() as client:
            listed = list_artifacts(resolved.source, tracking_uri=client.tracking_uri)
            present = {Path(file.path).name for file in listed} & {REFERENCE_FILE, *optional}
            for file in (BundleInfo.FILE, GRAPH_FILE, WEIGHTS_FILE, *present):
                download_artifacts(
                    f"{resolved.source}/{file}", dst_path=str(folder), tracking_uri=client.tracking_uri
                )
    except UserError as error:
        raise type(error)(f"Cannot fetch the files of {resolved.address}. {error}") from error
    try:
        Bundle.open(folder).verify(resolved.digest)
    except UserError as error:
        raise UserError(
            f"The files of {resolved.address} were changed. Delete that version, and register it again."
        ) from error


def require_servable(resolved: ResolvedVersion) -> BundleInfo:
    """Refuse a version that a new pod could not download and run. The cache would hide lost files."""
    with tempfile.TemporaryDirectory() as scratch:
        fetch_files(resolved, Path(scratch))
        bundle = Bundle.open(Path(scratch))
        require_runnable(bundle)
    return bundle.info


def download(address: str) -> Path:
    """Return the bundle folder of a registered version, downloading it into the workspace's cache."""
    resolved = resolve(address)
    folder = workspace() / "cache" / "models" / resolved.digest
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomic_folder(folder) as scratch:
                fetch_files(resolved, scratch, [TRAINED_ON_FILE])
    return folder
