import pytest

from tests.browser import browser, downloads  # noqa: F401
from tests.processes import free_port, wait_until
from tests.registry.fixtures import direct_artifacts, painted, shelf  # noqa: F401
from tests.registry.painted import write_bundle
from tests.serving.endpoints import metric, started


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("served") / "bundle", metres_per_pixel=0.5)


@pytest.fixture(scope="session")
def shared_endpoint(bundle):
    port, options = free_port(), ("--name", "fields", "--model-version", 7, "--max-requests", 3)
    with started("serve", bundle, *options, "--grpc-port", port) as endpoint:
        endpoint.grpc = f"127.0.0.1:{port}"
        yield endpoint


@pytest.fixture
def endpoint(shared_endpoint):
    """Version 7 of `fields`, with room for three requests. Whatever a test sends, all room comes back."""
    yield shared_endpoint
    wait_until(lambda: metric(shared_endpoint.http.get("/metrics").text, "uavseg_requests_in_progress") == 0)
