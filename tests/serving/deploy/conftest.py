import pytest

from tests.kube.controllers import deployment_controllers, platform  # noqa: F401
from tests.kube.kubelet import fork_server  # noqa: F401
from tests.serving.deploy.registry import add_version, move_alias


@pytest.fixture
def champion(shelf, namespace):
    """Version 1."""
    move_alias(shelf, add_version(shelf))
