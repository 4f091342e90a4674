"""The included MLflow server, started with its manifest's arguments, and its route on the gateway."""

import re
import sys
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml

from tests.components.site import MANIFESTS
from tests.processes import free_port, running, wait_until
from tests.registry.painted import Shelf
from uavseg.registry.lookup import resolve
from uavseg_serving.deploy.versions import pinned_arguments

pytestmark = pytest.mark.slow
HOST = "kubeflow.example.org"


def read_spec(file, kind):
    documents = yaml.safe_load_all((MANIFESTS / file).read_text())
    return next(each["spec"] for each in documents if each["kind"] == kind)


@pytest.fixture(scope="module")
def port(s3_server, tmp_path_factory):
    (container,) = read_spec("mlflow/server.yaml", "Deployment")["template"]["spec"]["containers"]
    port, destination = free_port(), f"s3://{s3_server.bucket}/included"
    arguments = [each.replace("$(MLFLOW_ARTIFACTS_DESTINATION)", destination) for each in container["args"]]
    # The last of a repeated option counts.
    local = f"--host=127.0.0.1 --port={port} --workers=1 --backend-store-uri=sqlite:///mlflow.db".split()
    command = [sys.executable, "-m", *container["command"], *arguments, *local]
    with running(command, tmp_path_factory.mktemp("included")):
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
        yield port


def build_gateway(port):
    """A proxy that routes and rewrites as Istio does for the VirtualService."""
    routes = read_spec("profile/mlflow.yaml", "VirtualService")["http"]

    class Handler(BaseHTTPRequestHandler):
        def matches(self, route):
            (match,) = route["match"]
            wanted = match.get("headers", {})
            has_headers = all(self.headers[name] == rule["exact"] for name, rule in wanted.items())
            return has_headers and self.path.startswith(match["uri"]["prefix"])

        def forward(self):
            if not (route := next(filter(self.matches, routes), None)):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers["content-length"] or 0))
            if "directResponse" in route:
                return self.send_error(route["directResponse"]["status"])
            path = self.path.replace(route["match"][0]["uri"]["prefix"], route["rewrite"]["uri"], 1)
            for name in ("host", *route["headers"]["request"]["remove"]):
                del self.headers[name]
            headers = dict(self.headers) | {"host": route["rewrite"]["authority"]}
            server = HTTPConnection("127.0.0.1", port)
            server.request(self.command, path, body, headers)
            reply = server.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())
            server.close()

        do_GET = do_POST = forward

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


@pytest.fixture
def pages(port):
    with build_gateway(port) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.05], daemon=True).start()
        address = f"http://127.0.0.1:{gateway.server_port}/mlflow/drones/"
        with httpx.Client(base_url=address, headers={"host": HOST}) as client:
            yield client
        gateway.shutdown()


@pytest.fixture
def registered(port, painted, tmp_path, monkeypatch, request):
    """A version, registered at the server's own address as a step does it."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("UAVSEG_HOME", str(tmp_path / "home"))
    return resolve(Shelf(request.node.name, tmp_path, painted).add().address)


def test_a_new_pod_reads_its_version_without_the_server(registered, s3_server):
    assert pinned_arguments(registered)[0].startswith(f"s3://{s3_server.bucket}/included/")


def test_the_pages_load_under_the_prefix_and_in_the_dashboards_frame(pages):
    home = pages.get("")
    assert home.headers["x-frame-options"] == "SAMEORIGIN"
    script = re.search(r'<script[^>]* src="([^"]+)"', home.text)[1]
    assert not script.startswith("/")
    assert pages.get(script).is_success


def test_a_browser_is_not_sent_to_the_store(pages, port):
    route = "ajax-api/2.0/mlflow/artifacts/presigned-download-url"
    assert httpx.post(f"http://127.0.0.1:{port}/{route}", json={}).status_code == 400
    assert pages.post(route, json={}).status_code == 501


def test_only_the_gateways_own_pages_can_move_an_alias(pages, registered):
    def move(origin, site):
        body = {"name": registered.name, "alias": "champion", "version": str(registered.version)}
        headers = {"origin": origin, "sec-fetch-site": site}
        return pages.post("ajax-api/2.0/mlflow/registered-models/alias", json=body, headers=headers)

    assert move("https://elsewhere.example.net", "cross-site").status_code == 403
    assert move(f"https://{HOST}", "same-origin").is_success
    assert resolve(f"models:/{registered.name}@champion").version == registered.version
