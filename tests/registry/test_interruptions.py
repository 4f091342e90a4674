"""Commands that are killed, or cut off from their services, and then repeated."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact import s3_artifact_repo

from tests.processes import free_port, running, wait_until
from uavseg import api
from uavseg.errors import UserError
from uavseg.registry.history import sync_history, was_rolled_back
from uavseg.registry.lookup import resolve, resolve_champion
from uavseg.retry import UnavailableError

pytestmark = pytest.mark.slow

WRITES = ("set_registered_model_tag", "set_registered_model_alias", "delete_registered_model_tag")


class Killed(BaseException):
    pass


def killed_before_write(number, command):
    calls = []

    def counting(write):
        def counted(*arguments):
            calls.append(write)
            if len(calls) == number:
                raise Killed
            return write(*arguments)

        return counted

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        for name in WRITES:
            patch.setattr(MlflowClient, name, counting(getattr(MlflowClient, name)))
        command()


@pytest.mark.parametrize(("write", "reconciler_looks"), [(2, True), (3, False), (3, True)])
def test_a_repeated_promotion_or_rollback_moves_once_and_is_recorded(shelf, write, reconciler_looks):
    versions = [shelf.add().address for _ in range(3)]
    for address in versions[:2]:
        api.promote(address, force=True)
    for command in (lambda: api.promote(versions[2], force=True), lambda: api.rollback(shelf.name)):
        killed_before_write(write, command)
        if reconciler_looks:
            sync_history(shelf.name)
        command()
    assert resolve_champion(shelf.name).version == 2
    assert [(move.action, move.version) for move in api.history(shelf.name)] == [
        *(("forced", version) for version in (1, 2, 3)),
        ("rolled back", 2),
    ]
    assert was_rolled_back(resolve(versions[2]))
    assert api.rollback(shelf.name).version == 1


def test_a_kill_while_the_workspaces_database_is_made_does_no_harm(tmp_path, monkeypatch):
    monkeypatch.setenv("UAVSEG_HOME", str(home := tmp_path / "home"))
    with running([sys.executable, "-m", "uavseg_cli", "history", "fields"], tmp_path):
        wait_until(lambda: any(path.stat().st_size > 100_000 for path in home.glob("*.db")))
    with pytest.raises(UserError, match="not in the registry"):
        api.history("fields")


@pytest.mark.usefixtures("direct_artifacts")
def test_a_store_that_mlflows_client_cannot_use_is_named(shelf, monkeypatch):
    # MLflow keeps its S3 clients, and boto3 its credentials, from earlier tests and for later ones.
    monkeypatch.setattr(
        s3_artifact_repo, "_cached_get_s3_client", s3_artifact_repo._cached_get_s3_client.__wrapped__
    )
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UserError, match=r"artifact store.*credentials") as refusal:
        shelf.add()
    assert not isinstance(refusal.value, UnavailableError)
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UnavailableError, match="artifact store"):
        shelf.add()


def test_an_address_without_its_scheme_is_named(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"127.0.0.1:{free_port()}")
    assert "http://" in cli("history", "fields", expect=2).err


def test_a_refusal_by_istio_points_to_a_narrow_policy(cli, monkeypatch):
    class Sidecar(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403)
            self.end_headers()
            self.wfile.write(b"RBAC: access denied")

    with HTTPServer(("127.0.0.1", 0), Sidecar) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        message = cli("history", "fields", expect=2).err
        server.shutdown()
    assert "manifests/istio" in message
