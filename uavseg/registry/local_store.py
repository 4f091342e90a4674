"""The MLflow store in the workspace: a SQLite file, beside a folder of artifacts."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import filelock
from mlflow import MlflowClient

from uavseg.errors import UserError
from uavseg.storage.atomic import atomic_write
from uavseg.storage.paths import storage_path
from uavseg.storage.workspace import workspace

logger = logging.getLogger(__name__)

_ARTIFACTS = "mlflow-artifacts"
# MLflow keeps absolute URIs in these tables and columns, and its API cannot change them.
_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifact_root() -> str:
    """Return the URI of the workspace's artifact folder."""
    return (workspace() / _ARTIFACTS).as_uri()


@contextmanager
def explain_database_errors() -> Iterator[None]:
    """Turn a failure of the database in the block into a UserError."""
    # MLflow's thin client, which only talks to servers, comes without SQLAlchemy.
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise UserError(f"MLflow's database failed: {cause}. Check the disk of {workspace()}.") from None


def local_client() -> MlflowClient:
    """Return a client of the workspace's store, creating the store or following it to where it was moved."""
    database = workspace() / "mlflow.db"
    with filelock.FileLock(workspace() / "mlflow.lock"):
        if not database.exists():
            # MLflow creates its tables in many steps, and cannot go on from the middle of them.
            with atomic_write(database) as scratch:
                MlflowClient(f"sqlite:///{quote(str(scratch))}").search_registered_models(max_results=1)
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
            for (root,) in connection.execute(query, [f"file://%/{_ARTIFACTS}"]).fetchall():
                if root != artifact_root():
                    _relocate(connection, root)
        return MlflowClient(f"sqlite:///{quote(str(database))}")


def _relocate(connection: sqlite3.Connection, old_root: str) -> None:
    """Point every URI below `old_root` into this workspace, in one transaction."""
    old, new = storage_path(unquote(urlsplit(old_root).path)), workspace() / _ARTIFACTS
    logger.info(f"The workspace was moved from {old.parent}. Updating its registry.")
    # Release 0.1.0 went on writing to the old place after a move. Those files are copied, and left there.
    for (run_id,) in connection.execute("SELECT run_uuid FROM runs").fetchall():
        for name in (old / run_id).list_files():
            if not Path(new, run_id, name).exists():
                (old / run_id / name).download(new / run_id / name)
    with connection:
        for table, column in _URI_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column} || '/', :old || '/') = 1",
                {"old": old_root, "new": artifact_root()},
            )
