"""A workspace that is renamed or copied."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from mlflow import MlflowClient

from tests.registry.painted import Shelf
from uavseg import api
from uavseg.registry import local_store
from uavseg.registry.lookup import require_servable, resolve

pytestmark = pytest.mark.slow


def test_a_moved_workspace_keeps_its_versions_and_writes_to_its_new_place(painted, tmp_path, monkeypatch):
    first, second, third = (tmp_path / name / ".uavseg" for name in ("100% \u00e4_", "second", "a copy"))
    shelf = Shelf("fields", tmp_path, painted)
    monkeypatch.setenv("UAVSEG_HOME", str(first))
    api.promote(shelf.add().address, force=True)
    # This is the layout that release 0.1.0 writes too.
    assert resolve("models:/fields/1").source.startswith(f"{first.as_uri()}/mlflow-artifacts/")

    first.parent.rename(second.parent)
    monkeypatch.setenv("UAVSEG_HOME", str(second))
    with monkeypatch.context() as release:
        # That release took no notice of a move, and so put new versions at the old place.
        release.setattr(local_store, "_relocate", lambda *_: None)
        shelf.add()
    assert len(list(first.rglob("model.onnx"))) == 1

    api.promote(shelf.add().address, force=True)
    assert len(list(first.rglob("model.onnx"))) == 1
    shutil.rmtree(first.parent)
    shutil.copytree(second, third)
    monkeypatch.setenv("UAVSEG_HOME", str(third))
    assert api.rollback("fields").version == 1
    shutil.rmtree(second)
    for version in (1, 2, 3):
        require_servable(resolve(f"models:/fields/{version}"))
    client = MlflowClient(f"sqlite:///{third}/mlflow.db")
    assert client.list_artifacts(client.get_model_version("fields", "2").run_id)
    with closing(sqlite3.connect(third / "mlflow.db")) as database:
        assert not [line for line in database.iterdump() if first.as_uri() in line or second.as_uri() in line]
