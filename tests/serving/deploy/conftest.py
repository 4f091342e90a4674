import pytest

from tests.kube.controllers import deployment_controllers, platform  # noqa: F401
from tests.kube.kubelet import fork_server  # noqa: F401
from tests.serving.deploy.registry import add_version, move_alias, options
from uavseg_serving import api


@pytest.fixture
def champion(shelf, namespace):
    """Version 1."""
    move_alias(shelf, add_version(shelf))


@pytest.fixture
def deploy(cli, shelf, platform):  # noqa: F811
    """Run `uavseg deploy` for a version, or for the champion."""

    def run(version=None, expect=0, **settings):
        model = f"models:/{shelf.name}/{version}" if version else shelf.name
        result = cli("deploy", model, *options(**settings), "--json", expect=expect)
        return result.err if expect else result.json

    return run


@pytest.fixture
def reconcile(platform):  # noqa: F811
    """Let the reconciler and the pods take turns until a pass ends in that state. Returns its message."""

    def run(until="Current"):
        for _ in range(100):
            (result,) = api.reconcile()
            if result.state == until:
                platform.sync()
                return result.message
            platform.tick()
        pytest.fail(f"The reconciler never got to {until}: {result}")

    return run


@pytest.fixture
def without_predictors(platform):  # noqa: F811
    """Pods get ready with no process behind them, for tests that send no request."""
    platform.kubelet.runs_predictors = False
