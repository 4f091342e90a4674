"""`doctor`'s sizes, against Kubernetes' real scheduler."""

import json
from types import SimpleNamespace

import pytest
import yaml
from kfp.compiler import Compiler

from tests.kube.api_server import api_server
from tests.kube.releases import owner_policy
from tests.pipelines.test_compile import steps_of
from tests.processes import program, running, wait_until
from uavseg.errors import UserError
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import Site
from uavseg_pipelines.catalog import build_pipeline
from uavseg_pipelines.overlay import OverlayRequest, fit_site, write_overlay
from uavseg_pipelines.room import check_room
from uavseg_serving.deploy.manifest import build_predictor
from uavseg_serving.deploy.settings import DeploySettings

pytestmark = pytest.mark.slow

PROFILE = "drones"
# The requests in example/kustomization.yaml of kubeflow/manifests 26.03 with its 31 sidecars, and those of
# kubeadm's control plane.
KUBEFLOW = {"cpu": "2832m", "memory": "8274Mi"}
CONTROL_PLANE = {"cpu": "950m", "memory": "290Mi"}
# Istio's and Knative's defaults.
SIDECAR = {"cpu": "100m", "memory": "128Mi"}
QUEUE_PROXY = {"cpu": "25m"}
# A machine with 16 GB can allocate a little less.
RECOMMENDED = {"cpu": "8", "memory": "15500Mi"}
SMALL = {"cpu": "1930m", "memory": "7000Mi"}
GPU = "nvidia.com/gpu"


@pytest.fixture(scope="module")
def scheduled(tmp_path_factory):
    """A cluster of its own, since a scheduler would take the other tests' pods too."""
    with api_server(tmp_path_factory.mktemp("scheduled")) as server:
        options = "--leader-elect=false", "--secure-port=0", "--kubeconfig", server.kubeconfig
        with running([program("kube-scheduler"), *options], server.folder):
            server.kubectl("create", "namespace", PROFILE)
            server.apply(owner_policy(PROFILE, "ana@example.org"))
            yield server


@pytest.fixture
def kube(scheduled, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(scheduled.kubeconfig))
    client = StepCluster(PROFILE)

    def add_node(name, size, taints=()):
        node = {"metadata": {"name": name}, "status": {"capacity": size | {"pods": "110"}}}
        client.request("post", "/api/v1/nodes", node)
        # The API server taints a new node until its kubelet reports.
        patch = {"spec": {"taints": list(taints)}}
        client.request("patch", f"/api/v1/nodes/{name}", patch, content_type="application/merge-patch+json")

    def add_pod(name, *requests, namespace=PROFILE, labels=None, **spec):
        """Returns whether the scheduler found a node."""
        containers = []
        for number, each in enumerate(requests):
            resources = {"requests": each, "limits": {GPU: each[GPU]} if GPU in each else {}}
            containers.append({"name": f"c{number}", "image": "none", "resources": resources})
        pod = {"metadata": {"name": name, "labels": labels}, "spec": {"containers": containers, **spec}}
        path = f"/api/v1/namespaces/{namespace}/pods"
        client.request("post", path, pod)
        (condition,) = wait_until(lambda: client.request("get", f"{path}/{name}")["status"].get("conditions"))
        return condition["status"] == "True"

    def remove_pod(name):
        client.request("delete", client.path("v1", "pods", name), {"gracePeriodSeconds": 0})

    def fit():
        request = OverlayRequest(tmp_path / "site", "registry.example.com", "s3://drones/uavseg", None)
        return fit_site(client, "2.16.0", "http://localhost:8080", request)

    yield SimpleNamespace(client=client, add_node=add_node, add_pod=add_pod, remove_pod=remove_pod, fit=fit)
    scheduled.kubectl("delete", "pods,nodes,resourcequotas", "--all", "--all-namespaces", "--force")


def one_recommended_node(kube):
    kube.add_node("only", RECOMMENDED)
    assert kube.add_pod("kubeflow", KUBEFLOW, CONTROL_PLANE, namespace="default")


def small_nodes_and_a_gpu(kube):
    for number in range(4):
        kube.add_node(f"small-{number}", SMALL)
    for number in range(3):
        assert kube.add_pod(f"kubeflow-{number}", {"cpu": "944m", "memory": "2758Mi"}, namespace="default")
    taint = {"key": GPU, "value": "present", "effect": "NoSchedule"}
    kube.add_node("gpu", {"cpu": "3920m", "memory": "15000Mi", GPU: "1"}, [taint])


def services_of(scheduled, folder):
    """The name, labels and requests of each pod that the overlay keeps running."""
    for each in yaml.safe_load_all(scheduled.kubectl("kustomize", folder)):
        if each["kind"] in ("Deployment", "StatefulSet"):
            template = each["spec"]["template"]
            labels = template["metadata"]["labels"]
            requests = [container["resources"]["requests"] for container in template["spec"]["containers"]]
            if labels.get("sidecar.istio.io/inject") != "false":
                requests.append(SIDECAR)
            yield each["metadata"]["name"], labels, requests


def run_steps(kube, site, folder, gpus):
    """Schedules each step of `single` in turn, and returns those that got no node."""
    Compiler().compile(build_pipeline("single", site), str(folder / "single.yaml"))
    steps = steps_of(folder / "single.yaml")
    assert {"check", "train", "promote", "deploy", "summarise"} <= steps.keys()
    pending = []
    for name, step in steps.items():
        resources = step.container["resources"]
        requests = {"cpu": resources["resourceCpuRequest"], "memory": resources["resourceMemoryRequest"]}
        if gpus and "accelerator" in resources:
            requests[GPU] = str(gpus)
        if not kube.add_pod(name, requests, tolerations=step.pod.get("tolerations", [])):
            pending.append(name)
        kube.remove_pod(name)
    return pending


@pytest.mark.parametrize(("nodes", "gpus"), [(one_recommended_node, 0), (small_nodes_and_a_gpu, 1)])
def test_every_pod_of_a_first_run_and_of_the_next_release_gets_a_node(scheduled, kube, tmp_path, nodes, gpus):
    nodes(kube)
    values = kube.fit()
    site = Site(**values)
    write_overlay(tmp_path / "site", kube.client, values, has_own_store=True)
    services = list(services_of(scheduled, tmp_path / "site"))
    assert len(services) == 3
    for name, labels, requests in services:
        assert kube.add_pod(name, *requests, labels=labels), name
    assert run_steps(kube, site, tmp_path, gpus) == []

    predictor = build_predictor(
        "farm", PROFILE, DeploySettings(**site.endpoint_settings({})), "knative", None
    )
    endpoint = predictor["containers"][0]["resources"]["requests"], SIDECAR, QUEUE_PROXY
    assert kube.add_pod("farm-1", *endpoint, labels=predictor["labels"])
    assert run_steps(kube, site, tmp_path, gpus) == []
    assert "gpu_steps fit" in check_room(kube.client, site, has_kserve=True)
    assert kube.fit() == values

    # The usual sizes are too large here, and doctor agrees with the scheduler.
    assert "train" in run_steps(kube, Site(), tmp_path, gpus)
    with pytest.raises(UserError, match="A pod of `cpu_steps` needs 2 cores and 8 GiB"):
        check_room(kube.client, Site(), has_kserve=True)

    assert kube.add_pod("deploy", {"cpu": "100m", "memory": "256Mi"})
    assert kube.add_pod("farm-2", *endpoint, labels=predictor["labels"])


def test_a_large_cluster_keeps_the_usual_sizes_while_steps_fill_it(kube):
    kube.add_node("large", {"cpu": "32", "memory": "128Gi"})
    step = {"workflows.argoproj.io/workflow": "training"}
    assert kube.add_pod("busy", {"cpu": "31", "memory": "120Gi"}, namespace="default", labels=step)
    site = Site(**kube.fit())
    assert (site.cpu_steps, site.gpu_steps, site.endpoint) == (Site().cpu_steps, Site().gpu_steps, {})


def test_a_second_endpoint_and_one_with_a_gpu_need_their_own_room(kube):
    one_recommended_node(kube)
    values = kube.fit()
    assert values["gpu_steps"]["memory"] == "2560Mi"
    labels = {"app.kubernetes.io/managed-by": "uavseg"}
    assert kube.add_pod("farm", values["endpoint"], labels=labels)
    check_room(kube.client, Site(**values), has_kserve=True)
    with pytest.raises(UserError, match="add one"):
        check_room(kube.client, Site(**values), has_kserve=True, adds_endpoint=True)
    values["endpoint"] |= {"gpus": 1, "tolerations": [{"operator": "Exists", "tolerationSeconds": 5}]}
    with pytest.raises(UserError, match="A pod of `endpoint`"):
        check_room(kube.client, Site(**values), has_kserve=True)


def test_a_cluster_without_kserve_gets_no_size_for_an_endpoint(kube, monkeypatch):
    one_recommended_node(kube)
    assert "endpoint" in kube.fit()
    groups = kube.client.api_groups() - {"serving.kserve.io"}
    monkeypatch.setattr(kube.client, "api_groups", lambda: groups)
    assert "endpoint" not in kube.fit()


def test_the_profiles_quota_bounds_the_sizes(scheduled, kube):
    kube.add_node("large", {"cpu": "32", "memory": "128Gi"})
    assert kube.add_pod("notebook", {"cpu": "1", "memory": "2Gi"})

    def set_quota(memory, name="profile", **spec):
        spec["hard"] = {"cpu": "8", "requests.memory": memory, "limits.memory": "64Gi"}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec}
        scheduled.kubectl("apply", "-n", PROFILE, "-f", "-", input=json.dumps(quota))

    set_quota("16Gi")
    set_quota("0", "others", scopes=["CrossNamespacePodAffinity"])
    # The notebook, the services and a waiting step leave 6.25 cores and 11.75 GiB. The endpoint gets a third.
    site = Site(**kube.fit())
    assert site.endpoint == {"cpu": "2", "memory": "3584Mi"}
    assert (site.gpu_steps.cpu, site.gpu_steps.memory) == ("4", "8Gi")
    assert "quota on limits is not counted" in check_room(kube.client, site, has_kserve=True)
    set_quota("6Gi")
    with pytest.raises(UserError, match="raise the quota"):
        check_room(kube.client, Site(**kube.fit()), has_kserve=True)
