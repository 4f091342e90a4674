"""Finding a model from what a user gives: a folder, an s3:// URI, or a models:/ URI of the registry.

Only a models:/ URI loads MLflow.
"""

from pathlib import Path

from uavseg.registry.names import is_model_uri
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location


def model_folder(model: Location) -> Path:
    """Return the local folder of a run or bundle, downloading it from S3 or the registry if need be."""
    if not is_model_uri(model):
        return local_path(model)
    from uavseg.registry.lookup import download

    return download(str(model))


def pin_model(model: Location) -> str:
    """Return `model` with a registry alias replaced by the version that has the alias now."""
    if not is_model_uri(model):
        return str(model)
    from uavseg.registry.lookup import resolve

    return resolve(str(model)).address
