import json
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

from uavseg.logging import configure_logging
from uavseg_cli.main import main

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    GLOO_SOCKET_IFNAME="lo",
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
)
# No test may reach the services of whoever runs it.
os.environ["KUBECONFIG"] = os.devnull
for name in ("MLFLOW_TRACKING_URI", "UAVSEG_STORAGE", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(name, None)


pytest_plugins = ["tests.models", "tests.services", "tests.kube.api_server"]

# A test that uses one of these is slow without saying so.
SLOW_FIXTURES = {"run", "s3_server", "mlflow_server", "cluster"}

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def workspace(tmp_path_factory):
    home = tmp_path_factory.mktemp("workspace")
    os.environ["UAVSEG_HOME"] = str(home)
    return home


@pytest.fixture(autouse=True)
def _log_to_stderr():
    configure_logging("INFO")


@pytest.fixture(autouse=True)
def _forget_earlier_splits(workspace):
    shutil.rmtree(workspace / "splits", ignore_errors=True)


@pytest.fixture
def cli(monkeypatch, capfd):
    """Run the real command in this process: `cli("train", folder, "--json").json["bundle"]`."""

    def run(*arguments, expect=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["uavseg", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        assert stop.value.code == expect, out + err
        return SimpleNamespace(
            out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None
        )

    return run


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
