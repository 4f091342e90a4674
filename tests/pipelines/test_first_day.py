"""The demo on a cluster and the example notebook, which both make the three uses.

S3, MLflow, the Kubernetes API server, the steps, the reconciler and the predictors are real. The Pipelines
API, KServe, Knative, the kubelet and the gateway are doubles.
"""

import subprocess
import sys
import threading
from contextlib import contextmanager, redirect_stdout
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import nbformat
import pytest
import yaml
from PIL import Image

from tests.components.site import words
from tests.models import TINY
from tests.pipelines.kfp_server import TOKEN, kubeflow
from tests.processes import program, running, wait_until
from uavseg.registry.client import connect
from uavseg_components.runtime.site import Site
from uavseg_pipelines import cluster_demo, demo, local_runner, remote
from uavseg_serving import api

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::kfp")]

REPOSITORY = Path(__file__).parents[2]
COOKIE = "a-members-login"
SMALL = TINY | {"backbone": "test_resnet", "pretrained": False, "steps": 40, "learning_rate": 0.01}


@contextmanager
def login_gateway(endpoints, mlflow):
    """Sends anyone without the cookie to the login, and passes on the rest by their path."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers["content-length"] or 0))
            if self.headers["cookie"] != f"oauth2_proxy_kubeflow={COOKIE}":
                reply = httpx.Response(302, headers={"location": "/dex/auth"})
            elif self.path.startswith("/mlflow/drones/"):
                reply = httpx.get(mlflow + self.path.removeprefix("/mlflow/drones"))
            else:
                host = {"host": self.headers["host"]}
                reply = httpx.post(endpoints + self.path, content=body, headers=host, timeout=120)
            self.send_response(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def install(services, namespace, platform, steps_in_process, mlflow_server, tmp_path_factory, monkeypatch):
    """A Kubeflow whose runs really run, with a placeholder for a domain. `options` name it to a command."""
    platform.outside_url = "http://endpoint.drones.example.com"
    # A step in a pod would call the endpoint's internal address by itself.
    values = {"mlflow_ui": "/mlflow/drones/", "endpoint": {"test_url": platform.url}}
    site = tmp_path_factory.mktemp("site") / "site.yaml"
    site.write_text(yaml.safe_dump(values))
    monkeypatch.setenv("UAVSEG_KFP_TOKEN", TOKEN)
    monkeypatch.setattr(demo, "SETTINGS", words(SMALL))

    def execute(name, parameters):
        with redirect_stdout(sys.stderr):
            local_runner.execute(name, parameters, Site(retries=0, **values), tmp_path_factory.mktemp("run"))

    with (
        kubeflow(namespace=namespace.name, execute=execute) as server,
        login_gateway(platform.url, mlflow_server) as gateway,
    ):
        options = "--host", server.host, "--namespace", namespace.name, "--site", site
        yield SimpleNamespace(server=server, gateway=gateway, options=options)


@pytest.fixture
def reconciler(install):
    stop = threading.Event()
    thread = threading.Thread(target=api.reconcile, kwargs={"until": stop})
    thread.start()
    yield
    stop.set()
    thread.join()


def checks(cli, install, expect):
    results = cli("demo", *install.options, "--gateway", install.gateway, "--json", expect=expect).json
    return {each["name"]: f"{each['status']}: {each['detail']}" for each in results}


def demo_models():
    with connect() as client:
        return client.search_registered_models("name LIKE 'uavseg-demo-%'")


@pytest.mark.usefixtures("reconciler")
def test_the_demo_sees_the_answer_change_and_leaves_nothing(cli, install, namespace, platform, monkeypatch):
    monkeypatch.setenv("UAVSEG_COOKIE", COOKIE)
    found = checks(cli, install, expect=0)
    assert list(found) == ["mlflow", *cluster_demo.NEEDS, "clean-up"]
    assert all(result.startswith("ok") for result in found.values()), found
    assert found["gateway"].startswith("ok: version 1 ")
    assert found["new answer"].startswith("ok: version 2 ")
    assert platform.last_host == "endpoint.drones.example.com"
    assert COOKIE not in str(found)
    assert (namespace.items("inferenceservices"), demo_models()) == ([], [])


def test_each_failed_check_has_its_remedy_and_the_others_are_still_tried(
    cli, install, namespace, monkeypatch
):
    monkeypatch.setenv("UAVSEG_COOKIE", "an-expired-login")
    monkeypatch.setattr(cluster_demo, "ROLLOUT_SECONDS", 0)
    found = checks(cli, install, expect=2)
    remedies = {"gateway": "UAVSEG_COOKIE", "mlflow page": "Log in as a member", "alias": "uavseg-reconciler"}
    assert [name for name in found if found[name].startswith("failed")] == list(remedies)
    assert all(remedy in found[name] for name, remedy in remedies.items())
    assert found["new answer"] == "skipped: It needs the check 'alias'."
    assert (namespace.items("inferenceservices"), demo_models()) == ([], [])


def test_an_interrupted_demo_ends_its_run(cli, install, monkeypatch):
    def interrupt(client, started):
        raise KeyboardInterrupt

    install.server.execute = None
    monkeypatch.setattr(remote, "follow", interrupt)
    cli("demo", *install.options, expect=130)
    assert install.server.terminated == ["runs-0"]


def test_the_demo_starts_nothing_without_the_clusters_mlflow(cli, install, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert "port-forward" in checks(cli, install, expect=2)["mlflow"]
    assert not install.server.stored["runs"]
    assert "Add --site" in cli("demo", "--host", install.server.host, expect=2).err
    assert "Add --host" in cli("demo", "--gateway", install.gateway, expect=2).err


def test_the_notebook_makes_the_three_uses(cli, install, namespace, platform, tmp_path, monkeypatch):
    cli("upload", *install.options)
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    # Jupyter and kfp keep files there.
    monkeypatch.setenv("HOME", str(tmp_path))
    own = {"PROFILE": namespace.name, "MODEL": namespace.name, "SETTINGS": words(SMALL)}
    own |= {"PIPELINES": install.server.host, "ENDPOINT": platform.url}
    notebook = nbformat.read(REPOSITORY / "examples" / "kubeflow.ipynb", 4)
    (cell,) = [each for each in notebook.cells if "parameters" in each.metadata.get("tags", ())]
    cell.source += "".join(f"\n{name} = {value!r}" for name, value in own.items())
    nbformat.write(notebook, tmp_path / "own.ipynb")

    with running(
        [Path(sys.executable).with_name("jupyter-execute"), "--inplace", "own.ipynb"], tmp_path
    ) as run:
        wait_until(lambda: platform.tick() or run.poll() is not None, 600)
    assert run.returncode == 0, (tmp_path / "jupyter-execute.log").read_text()
    assert "Version 1 answered." in (tmp_path / "own.ipynb").read_text()
    with Image.open(tmp_path / "mask.png") as mask:
        assert (mask.mode, mask.size) == ("P", (640, 480))


def test_the_scripts_and_the_workflow_pass_their_linters():
    scripts = ".ci/kind", ".ci/run", "docker/build", "docker/trim"
    shellcheck = program("shellcheck")
    for command in (
        [shellcheck, *scripts],
        [program("actionlint"), "-shellcheck", shellcheck, ".github/workflows/cluster.yaml"],
    ):
        result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
