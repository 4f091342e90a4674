"""Where things go that the user gave no place for."""

import os
import re
from pathlib import Path

from uavseg.errors import UserError

STORAGE_VARIABLE = "UAVSEG_STORAGE"


def workspace() -> Path:
    """Return the local folder for caches, pipeline runs and MLflow's SQLite file."""
    return Path(os.environ.get("UAVSEG_HOME") or ".uavseg").expanduser().absolute()


def storage_uri(name: str = "") -> str:
    """Return the URI or path of `name` in the storage that a pipeline's steps share."""
    root = os.environ.get(STORAGE_VARIABLE) or str(workspace())
    root = root if "://" in root else str(Path(root).expanduser().absolute())
    if "://" in root and not re.match("s3://[^/]", root):
        raise UserError(f"{STORAGE_VARIABLE} is neither a folder nor s3://BUCKET/PATH. Give one of those.")
    return f"{root.rstrip('/')}/{name}".rstrip("/")
