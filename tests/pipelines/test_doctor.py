import json
import os
import stat

import pytest

from tests.components.site import SITE_FILE
from tests.components.trainer import admit_trainjob
from tests.kube.releases import owner_policy
from tests.kube.webhook import Denied
from tests.pipelines.kfp_server import TOKEN, kubeflow, token_review
from tests.processes import free_port
from uavseg.storage.paths import S3Path, storage_path
from uavseg_pipelines.site import read_site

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


def test_a_working_site_passes_and_is_left_clean(cli, services, profile, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("UAVSEG_KFP_TOKEN", TOKEN)
    with kubeflow() as server:
        found = findings(cli, "--host", server.host, "--namespace", "drones", expect=2)
    assert found["pipelines"] == "ok: 2.16.0, multi-user; steps run in drones"
    assert "may not get inferenceservices in drones" in found["kserve"]
    (site := tmp_path / "site.yaml").write_text("trainer: {}")
    found = findings(cli, "--site", site)
    assert all(found[name].startswith("ok") for name in ("storage", "mlflow", "kserve", "trainer"))
    assert not storage_path(services).list_files()
    assert not namespace.items("trainjobs,inferenceservices")


def test_the_webhooks_are_asked(cli, profile, cluster, tmp_path):
    def refuse(new, old):
        raise Denied("No endpoints on Fridays.")

    cluster.admit(profile, "InferenceService", refuse)
    (site := tmp_path / "site.yaml").write_text("trainer: {runtime: absent}")
    found = findings(cli, "--site", site, expect=2)
    assert "No endpoints on Fridays." in found["kserve"]
    assert "clusterTrainingRuntime must be created" in found["trainer"]


def storage_class(name, provisioner, is_default=False):
    annotations = {"storageclass.kubernetes.io/is-default-class": str(is_default).lower()}
    kind = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    return kind | {"metadata": {"name": name, "annotations": annotations}, "provisioner": provisioner}


@pytest.fixture
def stock(namespace, monkeypatch):
    """What a stock install holds: the backend and its store, and a profile's account and keys."""
    monkeypatch.delenv("UAVSEG_KFP_TOKEN", raising=False)
    for name in ("ml-pipeline", "seaweedfs"):
        namespace.kubectl("create", "service", "clusterip", name, "--clusterip=None")
    keys = "--from-literal=accesskey=its-key", "--from-literal=secretkey=hunter2"
    namespace.kubectl("create", "secret", "generic", "mlpipeline-minio-artifact", *keys)
    namespace.kubectl("create", "serviceaccount", "default-editor")
    size = {"cpu": "3920m", "memory": "15000Mi", "nvidia.com/gpu": "2"}
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": namespace.name},
        "status": {"capacity": size},
    }
    namespace.kubectl("create", "-f", "-", input=json.dumps(node))
    # The API server taints a new node until its kubelet reports.
    namespace.kubectl("patch", "node", namespace.name, "--type=merge", "-p", '{"spec": {"taints": []}}')
    namespace.cluster.apply(storage_class("standard", "ebs.csi.aws.com", is_default=True))
    namespace.cluster.admit(namespace.name, "TrainJob", admit_trainjob)
    yield namespace
    namespace.kubectl("delete", "service/ml-pipeline", f"node/{namespace.name}")
    namespace.kubectl("delete", "storageclasses", "--all")


def test_a_standalone_backend_runs_steps_in_its_own_namespace(cli, stock):
    with kubeflow(version="2.17.0", namespace=None, review=lambda token: True) as server:
        found = findings(cli, "--host", server.host, expect=2)
        assert found["pipelines"] == f"ok: 2.17.0, standalone; steps run in {stock.name}"
        assert f"The Secret uavseg does not exist in {stock.name}" in found["secrets"]
        found = findings(cli, "--host", server.host, "--namespace", "drones", expect=2)
        assert f"runs steps in {stock.name}, not in drones" in found["pipelines"]


def test_the_written_site_fits_and_its_overlay_completes_the_install(cli, stock, tmp_path):
    with kubeflow(version="2.15.0", namespace=stock.name, review=token_review(stock)) as server:
        cluster = "--host", server.host, "--namespace", stock.name
        write = "--write", tmp_path / "my site", "--registry", "registry.example.com/drones"
        assert "hunter2" not in str(findings(cli, *cluster, *write))
        site = read_site(file := tmp_path / "my site" / "site.yaml")
        assert (site.backend, site.gpus_per_node, bool(site.trainer)) == ("2.15.0", 2, True)
        assert (site.gpu_steps.cpu, site.gpu_steps.memory) == ("2", "8Gi")
        # The profile controller's sync.py lets a profile's keys open this prefix.
        assert site.storage.startswith(f"s3://mlpipeline/private/{stock.name}/")
        assert stat.S_IMODE(file.with_name("secrets.yaml").stat().st_mode) == 0o600
        assert "hunter2" not in file.read_text()

        stock.cluster.kubectl("apply", "--validate=strict", "-k", file.parent)
        found = findings(cli, *cluster, "--site", file)
        assert all(
            found[name].startswith("ok")
            for name in ("secrets", "room", "volumes", "kserve", "trainer", "gpus in cluster")
        )
        images = {each["metadata"]["name"]: str(each["spec"]) for each in stock.items("deployments")}
        assert "registry.example.com/drones/uavseg-serve:" in images["uavseg-reconciler"]
        assert "uavseg-mlflow" in images
        assert stock.items("authorizationpolicies")
        cli("run", "single", "source=demo://scenes", *cluster, "--site", file)
        assert "exec-train-job" in server.uploaded

        assert "already holds files" in findings(cli, *cluster, *write, expect=2)["site file"]
        # The database keeps its password.
        findings(cli, *cluster, "--write", tmp_path / "again", *write[2:])
        assert not (tmp_path / "again" / "secrets.yaml").exists()


def test_an_own_bucket_is_written_without_the_keys_of_the_shell(cli, stock, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "an-administrators")
    stock.kubectl("delete", "service", "seaweedfs")
    with kubeflow(namespace=stock.name, review=token_review(stock)) as server:
        cluster = "--host", server.host, "--namespace", stock.name
        write = *cluster, "--write", tmp_path / "site", "--registry", "registry.example.com"
        assert "--storage" in findings(cli, *write, expect=2)["site file"]
        # Kubeflow 1.10 gives every profile the same keys.
        stock.kubectl("create", "service", "clusterip", "minio-service", "--clusterip=None")
        stock.cluster.apply(owner_policy(stock.name, "ana@example.org"))
        assert "could read your data" in findings(cli, *write, expect=2)["site file"]

        assert (
            "put your bucket's keys" in findings(cli, *write, "--storage", "s3://drones/uavseg/")["site file"]
        )
        site = read_site(tmp_path / "site" / "site.yaml")
        assert (site.storage, site.s3_endpoint) == ("s3://drones/uavseg", None)
        secrets = (tmp_path / "site" / "secrets.yaml").read_text()
        assert "s3://drones/uavseg/mlflow" in secrets
        assert not any(word in secrets for word in ("an-administrators", "hunter2", "AWS_ENDPOINT_URL"))
        stock.cluster.kubectl("apply", "-k", tmp_path / "site")
        found = findings(cli, *cluster, "--site", tmp_path / "site" / "site.yaml", expect=2)
        assert "lacks AWS_ACCESS_KEY_ID" in found["secrets"]
        again = *cluster, "--write", tmp_path / "again", *write[-2:], "--storage", "s3://other"
        assert "edit the Secrets uavseg and uavseg-mlflow" in findings(cli, *again)["site file"]
    assert "needs --storage" in cli("doctor", *write, "--s3-endpoint", "http://store", expect=2).err


def test_volumes_that_would_never_come_or_be_unwritable_are_named(cli, stock, tmp_path):
    def volumes(scratch_class):
        steps = {"scratch": "10Gi", "scratch_class": scratch_class}
        site = {"storage": "s3://drones", "mlflow": "http://uavseg-mlflow:5000", "cpu_steps": steps}
        (tmp_path / "site.yaml").write_text(json.dumps(site))
        return findings(cli, "--site", tmp_path / "site.yaml", expect=2)["volumes"]

    assert "no StorageClass absent" in volumes("absent")
    assert "fsGroup" in volumes("standard")
    stock.cluster.apply(storage_class("local", "rancher.io/local-path"))
    assert volumes("local").startswith("ok")
    defaults = "--from-literal=workflowDefaults=spec: {securityContext: {fsGroup: 65532}}"
    stock.kubectl("create", "configmap", "workflow-controller-configmap", defaults)
    assert volumes("standard").startswith("ok")
    stock.kubectl("delete", "storageclass", "standard")
    assert "no default StorageClass" in volumes("local")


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


def test_the_gpus_of_the_nodes_are_counted(cli, cluster, profile, tmp_path, monkeypatch, request):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    (site := tmp_path / "site.yaml").write_text(f"accelerator: example.com/{profile}")
    assert "device plugin" in findings(cli, "--site", site, expect=2)["gpus in cluster"]
    status = {"capacity": {f"example.com/{profile}": "4", "cpu": "8", "memory": "8Gi"}}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": profile}, "status": status}
    cluster.kubectl("create", "-f", "-", input=json.dumps(node))
    request.addfinalizer(lambda: cluster.kubectl("delete", "node", profile))
    assert findings(cli, "--site", site, expect=2)["gpus in cluster"].startswith("ok: 4 x")
