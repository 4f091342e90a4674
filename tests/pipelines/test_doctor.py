import json
import os

import pytest

from tests.components.site import SITE_FILE
from tests.pipelines.kfp_server import TOKEN, kubeflow
from tests.processes import free_port
from uavseg.storage.paths import S3Path, storage_path

pytestmark = pytest.mark.slow


def findings(cli, *options, expect=0):
    return {
        each["name"]: f"{each['status']}: {each['detail']}"
        for each in cli("doctor", *options, "--json", expect=expect).json
    }


def test_a_laptop_with_nothing_configured_passes(cli):
    found = findings(cli)
    assert [name for name in found if found[name].startswith("ok") and name != "gpus here"] == [
        "storage",
        "mlflow",
    ]


def test_the_workspace_does_not_pass_for_a_sites_services(cli):
    found = findings(cli, "--site", SITE_FILE)
    assert found["storage"].startswith("skipped: Set UAVSEG_STORAGE")
    assert found["mlflow"].startswith("skipped: Set MLFLOW_TRACKING_URI")


def test_a_working_site_passes_and_is_left_clean(cli, services, profile, tmp_path, monkeypatch):
    monkeypatch.setenv("UAVSEG_KFP_TOKEN", TOKEN)
    (tmp_path / "site.yaml").write_text("trainer: {}")
    with kubeflow() as server:
        found = findings(cli, "--host", server.host, "--namespace", "drones", expect=2)
    assert found["pipelines"].startswith("ok")
    assert "may not get inferenceservices in drones" in found["kserve"]
    found = findings(cli, "--site", tmp_path / "site.yaml")
    assert all(found[name].startswith("ok") for name in ("storage", "mlflow", "kserve", "trainer"))
    assert not storage_path(services).list_files()


def test_each_failure_has_its_remedy(cli, services, monkeypatch):
    nobody = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-hunter2")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", nobody)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    found = findings(cli, "--host", nobody, "--gpus", 64, expect=2)
    remedies = {
        "storage": "credentials",
        "mlflow": "MLFLOW_TRACKING_URI",
        "pipelines": "--host",
        "gpus here": "driver",
    }
    for name, remedy in remedies.items():
        assert found[name].startswith("failed")
        assert remedy in found[name]
    assert "hunter2" not in str(found)


def test_a_store_that_changes_bytes_is_caught(cli, services, monkeypatch):
    write = S3Path.write_text
    monkeypatch.setattr(S3Path, "write_text", lambda address, text: write(address, f"20000\r\n{text}"))
    assert "other bytes" in findings(cli, expect=2)["storage"]


def test_a_host_name_that_mlflow_refuses_is_the_one_to_allow(cli, services, monkeypatch):
    # As its own proxy, the server gets requests for a name that nothing has to resolve.
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, os.environ["MLFLOW_TRACKING_URI"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://mlflow:5000")
    assert "Add mlflow:5000 to the server's --allowed-hosts" in findings(cli, expect=2)["mlflow"]


def test_the_gpus_of_the_nodes_are_counted(cli, cluster, profile, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    (site := tmp_path / "site.yaml").write_text(f"accelerator: example.com/{profile}")
    assert "device plugin" in findings(cli, "--site", site, expect=2)["gpus in cluster"]
    status = {"capacity": {f"example.com/{profile}": "4"}}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": profile}, "status": status}
    cluster.kubectl("create", "-f", "-", input=json.dumps(node))
    assert findings(cli, "--site", site)["gpus in cluster"].startswith("ok: 4 x")
