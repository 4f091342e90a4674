"""What `deploy` applies and refuses, against real MLflow and Kubernetes API servers."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
import yaml

from tests.kube.kserve import MODE, admit_knative_service, admit_service, resolve_mode
from tests.kube.webhook import Denied
from tests.processes import free_port, wait_until
from tests.relay import relay
from tests.serving.deploy.registry import (
    MANIFESTS,
    NO_WAIT,
    add_version,
    container,
    move_alias,
    options,
    pinned_version,
)
from tests.serving.endpoints import metric
from uavseg import __version__, retry
from uavseg.errors import UserError
from uavseg.registry.client import connect
from uavseg.registry.lookup import resolve
from uavseg_serving.api import check_endpoint, deploy, reconcile, status
from uavseg_serving.deploy import progress, run
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.kserve import KServeInstall, detect_kserve

pytestmark = pytest.mark.slow

MLFLOW = {"tracking_uri": "http://mlflow"}


def refusal(function, *arguments):
    with pytest.raises(UserError) as error:
        function(*arguments)
    return str(error.value)


def set_status(namespace, name, status, kind="inferenceservice"):
    patch = json.dumps({"status": status})
    namespace.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)


@pytest.mark.usefixtures("champion")
def test_every_kserve_runs_the_wanted_mode_and_takes_a_promotion(shelf, namespace):
    wanted = {}
    for version in ((0, 15, 0), (0, 15, 2), (0, 16, 0), (0, 20, 0)):
        for autoscaler in ("knative", "hpa"):
            wanted[f"{autoscaler}-{version[1]}-{version[2]}"] = version, autoscaler

    def admit(new, old):
        admit_service(wanted[new["metadata"]["name"]][0], new, old)

    namespace.cluster.admit(namespace.name, "InferenceService", admit)
    for name, (version, autoscaler) in wanted.items():
        service = deploy(shelf.name, NO_WAIT | {"name": name, "autoscaler": autoscaler}).manifest
        mode = resolve_mode(version, service)
        assert mode == service["metadata"]["annotations"][MODE]
        assert (mode in ("Serverless", "Knative")) == (autoscaler == "knative")
        if version > (0, 15, 0):
            set_status(namespace, name, {"deploymentMode": mode})
    move_alias(shelf, add_version(shelf))
    assert [result.state for result in reconcile()] == ["Updated"] * len(wanted)
    assert {pinned_version(service) for service in namespace.items("inferenceservices")} == {2}


@pytest.mark.usefixtures("direct_artifacts")
def test_a_broken_bundle_or_an_absent_mlflow_leaves_the_endpoint_alone(
    cli, shelf, namespace, platform, s3_server, monkeypatch
):
    move_alias(shelf, shelf.add().version)
    # The store is named only as MLflow names it, and the pods cannot reach MLflow.
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    nowhere = f"http://127.0.0.1:{free_port()}"
    assert deploy(shelf.name, {"tracking_uri": nowhere}).share_of_test_calls == 1
    before, broken = namespace.service()["spec"], shelf.add()
    key = resolve(broken.address).source.removeprefix(f"s3://{s3_server.bucket}/")
    s3_server.client.put_object(Bucket=s3_server.bucket, Key=f"{key}/model.onnx", Body=b"cut")
    move_alias(shelf, broken.version)
    assert reconcile()[0].state == "LeftAlone"
    (event,) = namespace.items("events")
    assert (event["type"], f"files of {broken.address} were changed" in event["message"]) == ("Warning", True)
    assert (status(shelf.name).state, status(shelf.name).cause) == ("Behind", event["message"])
    assert "were changed" in cli("deploy", shelf.name, expect=2).err

    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", nowhere)
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        (outcome,) = cli("reconcile", "--json").json
        assert "is unknown" in cli("status", shelf.name).out
    assert (outcome["state"], nowhere in outcome["message"]) == ("LeftAlone", True)
    assert namespace.service()["spec"] == before

    move_alias(shelf, 1)
    assert reconcile()[0].state == "Current"
    # With two stores, only MLflow's own client finds the files.
    monkeypatch.setenv("AWS_ENDPOINT_URL", nowhere)
    assert container(deploy(shelf.name, dry_run=True).manifest)["args"][0] == f"models:/{shelf.name}/1"


def test_a_bundle_registered_anew_is_pinned_by_its_new_number_and_a_number_is_not_followed(
    cli, shelf, namespace
):
    move_alias(shelf, shelf.add().version)
    deploy(shelf.name, NO_WAIT)
    with connect() as client:
        client.delete_model_version(shelf.name, "1")
    move_alias(
        shelf, cli("register", shelf.folder / "bundle0", "--name", shelf.name, "--json").json["version"]
    )
    reconcile()
    assert pinned_version(namespace.service()) == 2

    assert deploy(shelf.add().address, NO_WAIT).follows is None
    reconcile()
    assert pinned_version(namespace.service()) == 3


@pytest.mark.usefixtures("champion")
def test_kserves_schema_takes_each_example(cli, shelf, namespace):
    expected = {
        "knative": {
            "minReplicas": 0,
            "scaleMetric": "concurrency",
            "scaleTarget": 2,
            "containerConcurrency": 8,
        },
        "hpa": {"maxReplicas": 6, "scaleMetric": "cpu", "scaleTarget": 60},
        "keda": {"maxReplicas": 4, "scaleMetric": None},
    }
    namespace.cluster.admit(namespace.name, "InferenceService", partial(admit_service, (0, 20, 0)))
    for kind, fields in expected.items():
        given = "--config", MANIFESTS / f"examples/{kind}.yaml", *options(name=kind, pull_secrets="one, two")
        service = yaml.safe_load(cli("deploy", shelf.name, *given, "--dry-run").out)
        predictor = service["spec"]["predictor"]
        assert {key: predictor.get(key) for key in fields} == fields
        assert predictor["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
        assert ("cuda" in container(service)["command"]) == (
            "nvidia.com/gpu" in container(service)["resources"]["limits"]
        )
        if kind == "knative":
            probe = container(service)["startupProbe"]
            deadline = service["metadata"]["annotations"]["serving.knative.dev/progress-deadline"]
            assert deadline == f"{probe['periodSeconds'] * probe['failureThreshold']}s" == "1200s"
    assert (
        "uavseg_requests_in_progress" in predictor["autoScaling"]["metrics"][0]["external"]["metric"]["query"]
    )
    assert namespace.items("inferenceservices") == []


@pytest.mark.usefixtures("champion")
def test_the_pods_fit_a_shared_cluster(cli, shelf, namespace):
    required = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}
    pod = {
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "amd.com/gpu", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "priorityClassName": "serving",
    }
    given = options(
        **dict(
            zip(
                ("node_selector", "tolerations", "affinity", "priority_class"),
                map(json.dumps, pod.values()),
                strict=True,
            )
        )
        | {
            "priority_class": "serving",
            "queue": "surveys",
            "scratch": "5Gi",
            "gpus": 1,
            "accelerator": "amd.com/gpu",
        },
        labels="{team: 7}",
        annotations="{sidecar.istio.io/inject: false}",
        env="{NOTE: $(HOME)}",
        wait_seconds=0,
    )
    enabled = {"tolerations"}
    namespace.cluster.admit(namespace.name, "Service", partial(admit_knative_service, enabled))
    error = cli("deploy", shelf.name, *given, expect=2).err
    assert "podspec-nodeselector, kubernetes.podspec-affinity, kubernetes.podspec-priorityclassname" in error

    enabled.update(pod)
    cli("deploy", shelf.name, *given)
    namespace.kubectl("label", "inferenceservice", shelf.name, "owner=someone-else")
    service = namespace.service()
    assert {key: service["spec"]["predictor"][key] for key in pod} == pod
    assert {"team": "7", "kueue.x-k8s.io/queue-name": "surveys"}.items() <= service["metadata"][
        "labels"
    ].items()
    assert service["metadata"]["annotations"]["sidecar.istio.io/inject"] == "false"
    assert {"name": "NOTE", "value": "$$(HOME)"} in container(service)["env"]
    assert {"amd.com/gpu": "1", "ephemeral-storage": "5Gi"}.items() <= container(service)["resources"][
        "limits"
    ].items()

    deploy(shelf.name, NO_WAIT)
    assert namespace.service()["spec"] == service["spec"]
    deploy(shelf.name, NO_WAIT | {"labels": "none", "queue": "none"})
    assert namespace.service()["metadata"]["labels"] == {
        "app.kubernetes.io/managed-by": "uavseg",
        "owner": "someone-else",
    }


@pytest.mark.usefixtures("champion")
def test_a_gpu_endpoint_takes_its_image_and_nodes_from_the_site_file(cli, shelf):
    path = MANIFESTS.parents[1] / "manifests/site/site.yaml"
    site = yaml.safe_load(path.read_text())
    service = cli("deploy", shelf.name, "--site", path, "--set", "gpus=1", "--dry-run", "--json").json[
        "manifest"
    ]
    predictor = service["spec"]["predictor"]
    assert container(service)["image"] == f"{site['registry']}/uavseg-serve-gpu:{__version__}"
    assert predictor["nodeSelector"] == site["gpu_steps"]["node_selector"]
    assert predictor["tolerations"] == site["gpu_steps"]["tolerations"]


@pytest.mark.usefixtures("champion")
def test_a_capture_prefix_that_the_pods_are_refused_is_undone(
    shelf, namespace, platform, s3_server, monkeypatch
):
    deploy(shelf.name)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    error = refusal(deploy, shelf.name, {"capture": f"s3://{s3_server.bucket}/frames"})
    assert "Cannot capture frames in" in error
    assert "--capture" not in container(namespace.service())["command"]


@pytest.mark.usefixtures("champion")
def test_an_endpoint_that_scales_to_zero_tells_prometheus(shelf, platform):
    deploy(shelf.name, {"min_replicas": 0})
    assert metric(httpx.get(f"{platform.url}/metrics").text, "uavseg_scales_to_zero") == 1


@pytest.mark.usefixtures("champion")
def test_a_forwarded_mlflow_is_left_to_the_secret(cli, shelf, namespace, monkeypatch):
    def pods_mlflow(*given):
        cli("deploy", shelf.name, *given, *options(**NO_WAIT))
        pod = container(namespace.service())
        assert pod["envFrom"][0]["secretRef"]["name"] == "uavseg"
        return {each["name"]: each["value"] for each in pod["env"]}.get("MLFLOW_TRACKING_URI")

    assert pods_mlflow("--config", MANIFESTS / "examples/knative.yaml") is None
    monkeypatch.setattr(run, "require_mlflow_server", lambda: "https://mlflow.test")
    assert pods_mlflow() is None
    assert pods_mlflow(*options(tracking_uri="none")) == "https://mlflow.test"


@pytest.mark.usefixtures("champion")
def test_a_failure_is_read_from_kserve_or_from_the_deployment(shelf, namespace, monkeypatch):
    monkeypatch.setattr(progress, "STALE_SECONDS", 0)
    service = deploy(shelf.name, NO_WAIT | {"autoscaler": "hpa", "gpus": 1, "max_replicas": 1}).manifest
    failure = {"reason": "ModelLoadFailed", "message": "Error: There is no GPU."}
    set_status(
        namespace,
        shelf.name,
        {"modelStatus": {"transitionStatus": "BlockedByFailedLoad", "lastFailureInfo": failure}},
    )
    assert status(shelf.name).cause == "ModelLoadFailed: Error: There is no GPU."

    name, labels = f"{shelf.name}-predictor", {"app": "predictor"}
    template = {
        "metadata": {"labels": labels},
        "spec": {key: service["spec"]["predictor"][key] for key in ("containers", "volumes")},
    }
    spec = {"selector": {"matchLabels": labels}, "template": template}
    namespace.cluster.apply(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "namespace": namespace.name},
            "spec": spec,
        }
    )
    quota = {
        "type": "ReplicaFailure",
        "status": "True",
        "message": "exceeded quota: requests.nvidia.com/gpu=1",
    }
    late = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}
    for conditions, state in (([quota], "Rolling"), ([quota, late], "Failed")):
        set_status(namespace, name, {"observedGeneration": 1, "conditions": conditions}, "deployment")
        found = status(shelf.name)
        assert (found.state, "exceeded quota" in found.cause, "Free a GPU" in found.cause) == (
            state,
            True,
            True,
        )


def test_the_dry_run_needs_no_model_and_brings_the_clusters_refusal(namespace):
    def check(**settings):
        return refusal(check_endpoint, "untrained", MLFLOW | settings)

    def quota(new, _):
        if new["spec"]["predictor"].get("maxReplicas", 0) > 4:
            raise Denied("this team may run 4 replicas")

    namespace.cluster.admit(namespace.name, "InferenceService", quota)
    check_endpoint("untrained", MLFLOW)
    assert namespace.items("inferenceservices") == []
    assert "this team may run 4 replicas" in check(max_replicas=5)
    assert "efect" in check(tolerations=[{"efect": "NoSchedule"}])
    assert "Sometimes" in check(autoscaler="hpa", tolerations=[{"key": "gpu", "effect": "Sometimes"}])
    assert "over 63 characters" in check(name="a" * 40)
    assert "not found" in check(namespace="absent")
    assert "holds a login" in check(tracking_uri="http://me:secret@mlflow")
    assert "starts no canary" in check(canary_percent=10)
    assert "always makes the test call" in check(wait_seconds=0)
    assert "local registry" in refusal(check_endpoint, "untrained")


def test_an_autoscaler_must_be_installed(namespace, monkeypatch):
    assert detect_kserve() == KServeInstall(None, ("knative", "hpa", "keda"))
    monkeypatch.setattr(Cluster, "api_groups", lambda _: {"serving.kserve.io"})
    assert "no serving.knative.dev" in refusal(check_endpoint, "fields", MLFLOW | {"autoscaler": "knative"})
    assert "no effect with autoscaler=hpa" in refusal(
        check_endpoint, "fields", MLFLOW | {"target_requests": 3}
    )
    monkeypatch.setattr(Cluster, "api_groups", lambda _: set())
    assert "not installed" in refusal(detect_kserve)


def test_the_version_of_kserve_is_read_from_its_controller(namespace):
    namespace.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kserve"}})
    controller = "deployment", "kserve-controller-manager", "--namespace=kserve"
    namespace.cluster.kubectl(
        "create", *controller, "--replicas=0", "--image=kserve/kserve-controller:v0.15.2"
    )
    try:
        assert detect_kserve().version == "0.15.2"
    finally:
        namespace.cluster.kubectl("delete", *controller)


@pytest.mark.usefixtures("champion")
def test_an_endpoint_keeps_its_autoscaler_until_it_is_undeployed(cli, shelf, namespace):
    assert "Deploy the champion first" in refusal(deploy, shelf.name, {"canary_percent": 10})
    deploy(shelf.name, NO_WAIT | {"autoscaler": "hpa"})
    for other in ({"autoscaler": "knative"}, {"autoscaler": "keda", "prometheus_url": "http://prometheus"}):
        assert "uavseg undeploy" in refusal(deploy, shelf.name, NO_WAIT | other)

    namespace.kubectl("label", "inferenceservice", shelf.name, "app.kubernetes.io/managed-by-")
    for command in ("deploy", "status", "abort", "undeploy"):
        assert "not uavseg's" in cli(command, shelf.name, expect=2).err
    assert reconcile() == []
    namespace.kubectl("label", "inferenceservice", shelf.name, "app.kubernetes.io/managed-by=uavseg")

    # KServe 0.15.2 could not remove its finalizer from a service with the mode that 0.1.0 wrote.
    patch = "patch", "inferenceservice", shelf.name, "--type=merge", "-p"
    namespace.kubectl(
        *patch, json.dumps({"metadata": {"annotations": {MODE: "Standard"}, "finalizers": ["kserve.io/x"]}})
    )
    set_status(namespace, shelf.name, {"deploymentMode": "RawDeployment"})
    namespace.cluster.admit(namespace.name, "InferenceService", partial(admit_service, (0, 15, 2)))
    assert cli("undeploy", shelf.name, "--json").json == {"deleted": f"{namespace.name}/{shelf.name}"}
    assert "being deleted" in refusal(deploy, shelf.name)
    namespace.kubectl(*patch, json.dumps({"metadata": {"finalizers": []}}))
    assert "There is no endpoint" in cli("undeploy", shelf.name, expect=2).err


@pytest.mark.usefixtures("champion")
def test_a_kubernetes_outage_is_retried(shelf, namespace, monkeypatch):
    monkeypatch.setattr(retry, "SECONDS_BETWEEN_TRIES", 0.1)
    with relay(namespace.cluster.address) as link, ThreadPoolExecutor(1) as pool:
        monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig(address=link.address.replace("http", "https")))
        link.down = True
        with pytest.raises(retry.UnavailableError, match="Check KUBECONFIG"):
            deploy(shelf.name, NO_WAIT)

        link.down, link.dropped = False, 0
        check_version = run.check_version

        def check_and_cut(resolved):
            info = check_version(resolved)
            link.down = True
            return info

        monkeypatch.setattr(run, "check_version", check_and_cut)
        deployed = pool.submit(deploy, shelf.name, NO_WAIT)
        wait_until(lambda: link.dropped > 8 or deployed.done())
        link.down = False
        assert deployed.result().name == namespace.service()["metadata"]["name"]


def test_the_reconciler_is_confined(namespace, tmp_path):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/warn=restricted")
    site = (MANIFESTS / "examples/site/kustomization.yaml").read_text()
    site = site.replace("drones", namespace.name).replace("../..", os.path.relpath(MANIFESTS, tmp_path))
    (tmp_path / "kustomization.yaml").write_text(site)
    namespace.kubectl("apply", "--warnings-as-errors", "-k", tmp_path)
    assert namespace.items("deployments")[0]["spec"]["template"]["spec"]["containers"][0]["image"] == (
        f"registry.example.com/uavseg-serve:{__version__}"
    )

    def rights(account):
        rules = namespace.kubectl(
            "auth", "can-i", "--list", f"--as=system:serviceaccount:{namespace.name}:{account}"
        )
        return {" ".join(line.split()) for line in rules.splitlines()}

    assert wait_until(lambda: rights("uavseg-reconciler") - rights("nobody")) == {
        "events [] [] [create]",
        "pods [] [] [list]",
        "deployments.apps [] [] [get]",
        "revisions.serving.knative.dev [] [] [list]",
        "inferenceservices.serving.kserve.io [] [] [get list patch]",
    }
