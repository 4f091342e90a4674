"""Deploying and reconciling, against real MLflow and Kubernetes API servers."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.kube.kserve import MANIFESTS, mark_ready, start_pod
from tests.processes import free_port, running, wait_until
from tests.registry.painted import FIELD, IDS, POND, encode, paint
from tests.relay import relay
from uavseg import __version__, retry
from uavseg.api.registry import promote
from uavseg.errors import UserError
from uavseg.registry.client import connect
from uavseg.registry.lookup import resolve
from uavseg_components.deploy import deploy as deploy_step
from uavseg_serving.api import check_endpoint, deploy
from uavseg_serving.client import Client
from uavseg_serving.deploy import rollout, run
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.reconciler import Reconciler

pytestmark = pytest.mark.slow

RGB, TRUTH = paint(0)
WITHOUT_PONDS = np.where(IDS[POND] == TRUTH, IDS[FIELD], TRUTH)
NO_WAIT = {"wait_seconds": 0}


@pytest.fixture
def champion(shelf, namespace):
    """Version 1, which misses every pond."""
    promote(shelf.add({POND: FIELD}).address, force=True)


def move_in_mlflow(shelf, version):
    """The call that MLflow's own page makes."""
    with connect() as client:
        client.set_registered_model_alias(shelf.name, "champion", str(version))


def pinned_version(service):
    arguments = service["spec"]["predictor"]["containers"][0]["args"]
    return int(arguments[arguments.index("--model-version") + 1])


def answer_of(service, home, **secret):
    with start_pod(service, home, **secret) as pod:
        result = Client(pod.url).predict(encode(RGB))
    return result.version, result.array().tolist()


@pytest.mark.usefixtures("champion")
def test_moving_the_alias_changes_what_is_served_and_rollback_reverses_it(cli, shelf, namespace, tmp_path):
    cli("deploy", shelf.name, "--set", "wait_seconds=0", "--set", "max_replicas=5")
    first = namespace.service()
    namespace.kubectl("apply", "-k", MANIFESTS / "reconciler")
    (container,) = namespace.items("deployments")[0]["spec"]["template"]["spec"]["containers"]
    command = [sys.executable, "-m", "uavseg_cli", *container["command"][1:]]
    account = os.environ | {"KUBECONFIG": namespace.kubeconfig("uavseg-reconciler")}
    with running(command, tmp_path, env=account) as reconciler:
        move_in_mlflow(shelf, shelf.add().version)
        wait_until(lambda: pinned_version(namespace.service()) == 2)
        assert answer_of(namespace.service(), tmp_path / "second") == ("2", TRUTH.tolist())

        cli("rollback", shelf.name)
        wait_until(lambda: pinned_version(namespace.service()) == 1)
        assert namespace.service()["spec"] == first["spec"]
        assert answer_of(namespace.service(), tmp_path / "third") == ("1", WITHOUT_PONDS.tolist())
        reconciler.terminate()
        assert reconciler.wait(120) == 0
    assert [event["reason"] for event in namespace.items("events")].count("Updated") == 2


def test_the_step_waits_until_the_new_version_answers(shelf, namespace, tmp_path, monkeypatch):
    monkeypatch.setattr(rollout, "POLL_SECONDS", 0.2)
    address = shelf.add().address
    assert deploy_step.python_func(address) == ("none", "none")
    promote(address, force=True)
    with ThreadPoolExecutor(1) as pool:
        step = pool.submit(deploy_step.python_func, address, {"wait_seconds": 200})
        with start_pod(wait_until(namespace.service), tmp_path / "pod") as pod:
            assert not step.done()
            mark_ready(namespace.kubectl, shelf.name, pod.base)
            assert step.result() == (pod.url, address)

            # Ready still describes the old pod.
            promote(shelf.add().address, force=True)
            monkeypatch.setattr(rollout, "Client", lambda url, **_: Client(url))  # however slow the machine
            with pytest.raises(UserError, match="answered 0% of 5 test calls"):
                deploy(shelf.name, {"wait_seconds": 1})


@pytest.mark.usefixtures("champion")
def test_an_endpoint_that_never_gets_ready_fails_the_deployment(cli, shelf):
    error = cli("deploy", shelf.name, "--set", "wait_seconds=1", expect=2).err
    assert "not Ready" in error
    assert "kubectl describe" in error


@pytest.mark.usefixtures("direct_artifacts", "champion")
def test_a_broken_bundle_or_an_absent_mlflow_leaves_the_endpoint_alone(
    cli, shelf, namespace, s3_server, tmp_path, monkeypatch
):
    deploy(shelf.name, NO_WAIT)
    before, reconciler, broken = namespace.service(), Reconciler(), shelf.add()
    key = resolve(broken.address).source.removeprefix(f"s3://{s3_server.bucket}/")
    s3_server.client.put_object(Bucket=s3_server.bucket, Key=f"{key}/model.onnx", Body=b"cut")
    move_in_mlflow(shelf, broken.version)
    for _ in range(2):
        (outcome,) = reconciler.poll()
        assert outcome.state == "LeftAlone"
    (event,) = namespace.items("events")
    assert (event["type"], f"files of {broken.address} were changed" in event["message"]) == ("Warning", True)
    assert "were changed" in cli("deploy", shelf.name, expect=2).err

    nowhere = f"http://127.0.0.1:{free_port()}"
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", nowhere)
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        (outcome,) = cli("reconcile", "--json").json
    assert (outcome["state"], nowhere in outcome["message"]) == ("LeftAlone", True)
    assert namespace.service() == before
    assert answer_of(before, tmp_path / "pod", MLFLOW_TRACKING_URI=nowhere) == ("1", WITHOUT_PONDS.tolist())

    assert cli("rollback", shelf.name, "--json").json["version"] == 1
    assert reconciler.poll()[0].state == "Current"


@pytest.mark.usefixtures("champion")
def test_a_bundle_registered_anew_is_pinned_by_its_new_number(cli, shelf, namespace):
    deploy(shelf.name, NO_WAIT)
    with connect() as client:
        client.delete_model_version(shelf.name, "1")
    move_in_mlflow(
        shelf, cli("register", shelf.folder / "bundle0", "--name", shelf.name, "--json").json["version"]
    )
    Reconciler().poll()
    assert pinned_version(namespace.service()) == 2


@pytest.mark.usefixtures("champion")
def test_a_canary_lasts_until_the_alias_moves_and_a_number_is_not_followed(shelf, namespace):
    canary, challenger = NO_WAIT | {"canary_percent": 10}, shelf.add().address
    with pytest.raises(UserError, match="Deploy the champion first"):
        deploy(challenger, canary)

    def after_a_poll():
        Reconciler().poll()
        service = namespace.service()
        return pinned_version(service), service["spec"]["predictor"].get("canaryTrafficPercent")

    deploy(shelf.name, NO_WAIT)
    deploy(challenger, canary)
    assert after_a_poll() == (2, 10)
    deploy(shelf.name, NO_WAIT)
    assert after_a_poll() == (1, None)
    deploy(challenger, canary)
    move_in_mlflow(shelf, 2)
    assert after_a_poll() == (2, None)
    deploy(f"models:/{shelf.name}/1", NO_WAIT)
    assert after_a_poll() == (1, None)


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
    for kind, fields in expected.items():
        options = "--config", MANIFESTS / f"examples/{kind}.yaml", "--set", f"name={kind}"
        options += "--set", "pull_secrets=one, two"
        cli("deploy", shelf.name, *options, "--dry-run")
        assert Cluster().get_service(kind) is None
        manifest = cli("deploy", shelf.name, *options, "--set", "wait_seconds=0", "--json").json["manifest"]
        predictor = Cluster().get_service(kind)["spec"]["predictor"]
        assert {key: predictor.get(key) for key in fields} == fields
        assert predictor["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
        (container,) = predictor["containers"]
        assert ("cuda" in container["command"]) == ("nvidia.com/gpu" in container["resources"]["limits"])
        # The CRD checks a container's fields, and only Kubernetes itself their values.
        pod = {key: predictor[key] for key in ("containers", "volumes")}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": kind}, "spec": pod}
        namespace.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(pod))
    assert (
        "uavseg_requests_in_progress" in predictor["autoScaling"]["metrics"][0]["external"]["metric"]["query"]
    )
    manifest["spec"]["predictor"]["minReplica"] = 1
    with pytest.raises(UserError, match="minReplica"):
        Cluster().apply_service(manifest)


@pytest.mark.usefixtures("champion")
def test_what_the_cluster_cannot_do_is_refused(shelf, namespace, monkeypatch):
    def refusal(**settings):
        with pytest.raises(UserError) as error:
            deploy(shelf.name, NO_WAIT | settings)
        return str(error.value)

    assert deploy(shelf.name, NO_WAIT).autoscaler == "knative"
    assert "cannot move" in refusal(autoscaler="hpa")
    namespace.kubectl("label", "inferenceservice", shelf.name, "app.kubernetes.io/managed-by-")
    assert "not uavseg's" in refusal()
    assert Reconciler().poll() == []
    check_endpoint("untrained", {})
    with pytest.raises(UserError, match="not uavseg's"):
        check_endpoint(shelf.name, {})
    assert "holds a login" in refusal(tracking_uri="http://me:secret@mlflow")
    assert "not found" in refusal(namespace="absent")

    monkeypatch.setattr(Cluster, "api_groups", lambda _: {"serving.kserve.io"})
    assert "no serving.knative.dev" in refusal(name="other", autoscaler="knative")
    assert "no effect with autoscaler=hpa" in refusal(name="other", canary_percent=10)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert "local registry" in refusal()


@pytest.mark.usefixtures("champion")
def test_a_kubernetes_outage_is_retried(shelf, namespace, monkeypatch):
    monkeypatch.setattr(retry, "SECONDS_BETWEEN_TRIES", 0.1)
    with relay(namespace.cluster.address) as link, ThreadPoolExecutor(1) as pool:
        monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig(address=link.address.replace("http", "https")))
        link.down = True
        with pytest.raises(retry.UnavailableError, match="Check KUBECONFIG"):
            deploy(shelf.name, NO_WAIT)

        link.down, link.dropped = False, 0
        monkeypatch.setattr(run, "require_servable", lambda _: setattr(link, "down", True))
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
        "inferenceservices.serving.kserve.io [] [] [get list patch]",
    }
