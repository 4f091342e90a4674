"""Which version gets which share of the traffic, at every moment of a rollout.

The API server, the Deployment controller, MLflow and the predictors are real. KServe, Knative and the kubelet
are the doubles of tests/kube. `platform.take_history()` is every split that there has been.
"""

import os
import random
import re
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from tests.processes import running, wait_until
from tests.serving.deploy.registry import (
    IMAGE,
    MANIFESTS,
    NO_WAIT,
    add_version,
    container,
    move_alias,
    pinned_version,
)
from uavseg.errors import UserError
from uavseg.registry.lookup import resolve
from uavseg_serving import api
from uavseg_serving.deploy import progress, smoke_test
from uavseg_serving.deploy import run as commands
from uavseg_serving.deploy.cluster import Cluster

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("champion")]


def test_a_canary_its_abort_a_promotion_and_a_rollback(
    cli, shelf, namespace, platform, deploy, reconcile, monkeypatch
):
    assert deploy(image=IMAGE, max_replicas=5)["url"] == f"{platform.url}/v1/models/{shelf.name}:predict"
    assert platform.take_history() == [{}, {1: 100}]
    assert "has no canary" in cli("abort", shelf.name, expect=2).err

    monkeypatch.setattr(smoke_test, "CANARY_CALLS", 100)
    canary = deploy(add_version(shelf), canary_percent=10, image=IMAGE, memory="9Gi")
    assert canary["share_of_test_calls"] == 0.1
    # Readiness probes would not show that the new version can segment.
    (address,) = [address for address, version in platform.kubelet.running.values() if version == 2]
    assert re.search(r"uavseg_request_seconds_count\S* 1\.0", httpx.get(f"{address}/metrics").text)
    with monkeypatch.context() as patch:
        patch.setattr(platform, "route", lambda: list(platform.kubelet.running.values())[-1][0])
        patch.setattr(smoke_test, "CANARY_CALLS", 20)
        error = deploy(2, canary_percent=10, wait_seconds=1, expect=2)
    assert "answered 100% of 20 test calls, not 10%" in error
    assert "is pinned" in reconcile()
    assert platform.take_history() == [{1: 100}, {1: 90, 2: 10}]
    status = cli("status", shelf.name).out
    assert "version 2, as a canary for 10%" in status
    assert "version 1 (90%), version 2 (10%)" in status

    # While the stable version's new pods start, the canary is still Knative's latest ready revision.
    platform.kubelet.is_paused = True
    api.deploy(shelf.name, {"wait_seconds": 0})
    platform.tick(2)
    assert "starting" in reconcile("Rolling")
    assert platform.take_history() == [{1: 90, 2: 10}, {1: 100}]
    platform.kubelet.is_paused = False
    reconcile()
    predictor = namespace.service()["spec"]["predictor"]
    assert ("canaryTrafficPercent" in predictor, predictor["maxReplicas"]) == (False, 5)
    assert container(namespace.service())["resources"]["limits"]["memory"] == "6Gi"

    deploy(2, canary_percent=10, wait_seconds=0)
    reconcile()
    deploy(2, canary_percent=40, wait_seconds=0)
    reconcile()
    revisions = len(platform.revisions)
    move_alias(shelf, 2)
    reconcile()
    assert platform.take_history() == [{1: 100}, {1: 90, 2: 10}, {1: 60, 2: 40}, {2: 100}]
    assert len(platform.revisions) == revisions == 4, "a new share or a promotion needs no new pods"

    cli("rollback", shelf.name)
    assert api.status(shelf.name).state == "Behind"
    reconcile()
    assert platform.take_history() == [{2: 100}, {1: 100}]
    assert container(namespace.service())["image"] == IMAGE


@pytest.mark.usefixtures("without_predictors")
def test_deploy_says_that_a_canary_is_one(cli, shelf, deploy, reconcile):
    assert deploy(wait_seconds=0)["canary_percent"] is None
    reconcile()
    canary = f"models:/{shelf.name}/{add_version(shelf)}"
    out = cli("deploy", canary, "--set=canary_percent=10", "--set=wait_seconds=0").out
    assert "a canary for 10%" in out
    assert "keeps it on" not in out


@pytest.mark.usefixtures("without_predictors")
def test_no_replaced_canary_or_withdrawn_version_gains_traffic(cli, shelf, platform, deploy, reconcile):
    deploy(wait_seconds=0)
    reconcile()
    second, third = add_version(shelf), add_version(shelf)

    # The alias moves back before the pods of version 2 are ready.
    platform.kubelet.is_paused = True
    move_alias(shelf, second)
    reconcile("Rolling")
    platform.tick()
    assert "must wait until" in deploy(third, canary_percent=10, expect=2)
    move_alias(shelf, 1)
    reconcile("Updated")
    platform.kubelet.is_paused = False
    reconcile()
    assert platform.take_history() == [{}, {1: 100}]

    for version, percent in ((second, 10), (third, 50)):
        deploy(version, canary_percent=percent, wait_seconds=0)
        reconcile()
    assert platform.take_history() == [{1: 100}, {1: 90, 2: 10}, {1: 100}, {1: 50, 3: 50}]

    # The alias moves to a version whose pods crash.
    platform.kubelet.damaged_versions = {second}
    move_alias(shelf, second)
    assert "cannot start" in reconcile("Failed")
    assert platform.take_history() == [{1: 50, 3: 50}, {1: 100}]
    status = cli("status", shelf.name, "--json").json
    assert (status["state"], status["alias_version"], status["traffic"]) == ("Failed", 2, {"1": 100})


@pytest.mark.usefixtures("without_predictors")
def test_in_any_order_only_the_pinned_or_the_stable_version_gains_traffic(
    shelf, platform, reconcile, monkeypatch
):
    draw, kubelet = random.Random(0), platform.kubelet
    versions = [1, add_version(shelf), add_version(shelf)]
    monkeypatch.setattr(commands, "ABORT_SECONDS", 0)
    api.deploy(shelf.name, NO_WAIT)
    reconcile()
    platform.take_history()
    stable, most = 1, 100

    def start_canary():
        nonlocal most
        percent = draw.choice([10, 50])
        api.deploy(f"models:/{shelf.name}/{draw.choice(versions)}", NO_WAIT | {"canary_percent": percent})
        most = percent

    def move():
        move_alias(shelf, draw.choice(versions))
        api.reconcile()

    def abort():
        api.abort(shelf.name)

    def redeploy():
        api.deploy(shelf.name, NO_WAIT | {"cpu": draw.choice([1, 2])})

    def damage():
        kubelet.damaged_versions = set(draw.sample(versions, draw.choice([0, 0, 1])))

    actions = [start_canary, move, api.reconcile] * 2 + [platform.tick] * 6 + [abort, redeploy, damage]
    for action in draw.choices(actions, k=30):
        with suppress(UserError):
            action()
        platform.sync()
        (service,) = platform.api.list("inferenceservices")
        pinned = pinned_version(service)
        limit = 100 if f"/{pinned} " in service["metadata"]["annotations"]["uavseg/stable"] else most
        for before, after in pairwise(platform.take_history()):
            assert sum(after.values()) == 100
            for version in (each for each in after if after[each] > before.get(each, 0)):
                assert version == stable or (version == pinned and after[version] <= limit), (
                    action,
                    before,
                    after,
                )
            stable = max(after, key=after.get) if len(after) == 1 else stable

    kubelet.damaged_versions = set()
    api.deploy(shelf.name, NO_WAIT | {"cpu": 3})
    reconcile()
    assert platform.history[-1] == {resolve(f"models:/{shelf.name}@champion").version: 100}


@pytest.mark.usefixtures("without_predictors")
def test_an_endpoint_of_the_first_release_is_taken_over(cli, shelf, namespace, platform, reconcile):
    def apply_as_released(version, **predictor):
        text = Path(__file__).with_name("service-0.1.0.yaml").read_text().replace("NAME", shelf.name)
        text = text.replace("DIGEST", resolve(f"models:/{shelf.name}/1").digest)
        service = yaml.safe_load(text.replace(": TRACKING_URI", f": {os.environ['MLFLOW_TRACKING_URI']}"))
        pin = resolve(f"models:/{shelf.name}/{version}")
        container(service)["args"] = [pin.address, "--model-version", str(version), "--digest", pin.digest]
        service["spec"]["predictor"] |= predictor
        service["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"] = "1"
        namespace.kubectl(
            "apply", "--server-side", "--field-manager=uavseg", "-f", "-", input=yaml.safe_dump(service)
        )
        platform.tick(2)

    # KServe 0.15.0 takes the mode `Knative` for its default. 0.15.2 then refuses every update that keeps it.
    platform.version = 0, 15, 0
    apply_as_released(1)
    apply_as_released(add_version(shelf), canaryTrafficPercent=20)
    platform.version = 0, 15, 2
    reconcile()
    assert len(platform.revisions) == 2
    assert api.status(shelf.name).traffic == {1: 80, 2: 20}

    assert cli("abort", shelf.name, "--json").json["state"] == "Current"
    move_alias(shelf, 2)
    reconcile()
    assert platform.take_history() == [{}, {1: 100}, {1: 80, 2: 20}, {1: 100}, {2: 100}]
    service = namespace.service()
    assert (container(service)["image"], service["spec"]["predictor"]["maxReplicas"]) == (IMAGE, 5)
    assert service["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"] == "1"


@pytest.mark.usefixtures("deployment_controllers")
@pytest.mark.parametrize("autoscaler", ["knative", "hpa"])
def test_a_failed_deploy_names_the_cause_and_is_undone(
    cli, shelf, namespace, platform, deploy, reconcile, autoscaler
):
    deploy(image=IMAGE, autoscaler=autoscaler)
    error = deploy(image="registry.example.com/typo:1", expect=2)
    assert 'ImagePullBackOff: Back-off pulling image "registry.example.com/typo:1"' in error
    assert container(namespace.service())["image"] == IMAGE
    reconcile()
    assert "ImagePullBackOff" in cli("status", shelf.name).out

    platform.kubelet.damaged_versions = {add_version(shelf)}
    assert "digest" in deploy(2, image=IMAGE, expect=2)
    assert pinned_version(namespace.service()) == 1
    assert platform.take_history() == [{}, {1: 100}]


@pytest.mark.usefixtures("deployment_controllers", "without_predictors")
def test_the_only_gpu_changes_hands_for_a_new_version_but_not_for_new_settings(
    shelf, namespace, platform, deploy, reconcile, monkeypatch
):
    platform.kubelet.gpus, settings = 1, {"autoscaler": "hpa", "gpus": 1, "max_replicas": 1}
    deploy(**settings, wait_seconds=0)
    reconcile()

    def now(zone):
        """An hour passes as soon as a pod is unschedulable."""
        return datetime.now(zone) + timedelta(hours="Unschedulable" in str(platform.api.list("pods")))

    with monkeypatch.context() as patch:
        patch.setattr(progress, "datetime", SimpleNamespace(now=now))
        error = deploy(**settings, cpu=3, rollout_seconds=1800, expect=2)
    assert "not ready after 1800 s" in error
    assert ("Insufficient nvidia.com/gpu" in error, "rollout=replace" in error) == (True, True)
    reconcile()
    assert platform.take_history() == [{}, {1: 100}]

    move_alias(shelf, add_version(shelf))
    reconcile()
    assert platform.take_history() == [{1: 100}, {}, {2: 100}]
    assert "deploymentStrategy" not in namespace.service()["spec"]["predictor"]

    # The old pod was stopped for one that crashes, so it comes back.
    platform.kubelet.damaged_versions = {1}
    move_alias(shelf, 1)
    reconcile("Failed")
    wait_until(lambda: platform.tick() or platform.history[-1] == {2: 100})
    assert "Version 1 did not start" in api.status(shelf.name).last_failure
    assert "Warning" in {event["type"] for event in namespace.items("events") if event["reason"] == "Failed"}


@pytest.mark.usefixtures("deployment_controllers", "without_predictors")
def test_a_spare_gpu_avoids_the_pause_and_rollout_replace_needs_none(shelf, platform, deploy, reconcile):
    platform.kubelet.gpus = 2
    settings = {"autoscaler": "hpa", "gpus": 1, "max_replicas": 1, "wait_seconds": 0}
    deploy(**settings)
    reconcile()
    platform.take_history()
    move_alias(shelf, add_version(shelf))
    reconcile()
    history = platform.take_history()
    assert (history[0], history[-1], {} in history) == ({1: 100}, {2: 100}, False)

    platform.kubelet.gpus = 1
    deploy(**settings, cpu=3, rollout="replace")
    reconcile()
    assert platform.take_history() == [{2: 100}, {}, {2: 100}]


@pytest.mark.usefixtures("without_predictors")
def test_the_installed_reconciler_reports_a_rollout_that_has_no_gpu(
    shelf, namespace, platform, deploy, reconcile, tmp_path, monkeypatch
):
    platform.kubelet.gpus = 1
    deploy(gpus=1, wait_seconds=0)
    reconcile()
    move_alias(shelf, add_version(shelf))
    namespace.kubectl("apply", "-k", MANIFESTS / "reconciler")
    (installed,) = namespace.items("deployments")[0]["spec"]["template"]["spec"]["containers"]
    namespace.kubectl("delete", "deployment", "uavseg-reconciler")
    namespace.kubectl("delete", "replicasets,pods", "-l", "app.kubernetes.io/name=uavseg-reconciler")
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig("uavseg-reconciler"))
    reconcile("Updated")
    platform.tick()
    with running([sys.executable, "-m", "uavseg_cli", *installed["command"][1:]], tmp_path) as process:
        (event,) = wait_until(
            lambda: [each for each in platform.api.list("events") if each["type"] == "Warning"]
        )
        process.terminate()
        assert process.wait(120) == 0
    assert (event["reason"], "Free a GPU" in event["message"]) == ("Rolling", True)
    assert platform.take_history() == [{}, {1: 100}]


def test_the_test_call_brings_the_token_and_explains_a_refusal(
    shelf, namespace, platform, deploy, monkeypatch
):
    namespace.kubectl("create", "secret", "generic", "callers", "--from-literal=token=open-sesame-0123456789")
    settings = {"token_secret": "callers", "test_url": platform.url, "test_host": "fields.example.com"}
    result = deploy(**settings)
    assert (result["share_of_test_calls"], platform.last_host) == (1, "fields.example.com")
    assert "open-sesame" not in str(result)

    # As an image from before the token would.
    platform.injects_token = "open-sesame-0123456789"
    assert "answers without a token" in deploy(**settings, expect=2)

    platform.mesh_admits = lambda method, path: False
    assert "uavseg-endpoints" in deploy(**settings, expect=2)


def test_no_token_goes_to_a_host_that_the_user_did_not_name(shelf, namespace, platform, deploy, monkeypatch):
    token = "open-sesame-0123456789"
    namespace.kubectl("create", "secret", "generic", "callers", f"--from-literal=token={token}")
    monkeypatch.setenv("UAVSEG_TOKEN", token)
    # The predictor would have answered, had either copy of the token been sent.
    assert f"test_url={platform.url}" in deploy(token_secret="callers", expect=2)
    assert deploy(test_url=platform.url)["share_of_test_calls"] == 1


@pytest.mark.usefixtures("without_predictors")
def test_a_canary_with_settings_of_its_own_asks_for_the_token_too(shelf, namespace, deploy, reconcile):
    namespace.kubectl("create", "secret", "generic", "callers", "--from-literal=token=open-sesame-0123456789")
    deploy(token_secret="callers", wait_seconds=0)
    reconcile()
    canary = deploy(add_version(shelf), canary_percent=10, cpu=1, wait_seconds=0)
    assert "callers" in str(container(canary["manifest"])["env"])


@pytest.mark.usefixtures("without_predictors")
def test_a_placeholder_domain_is_never_called_or_handed_out(cli, shelf, platform, deploy, monkeypatch):
    platform.outside_url = "http://example.com/serving/drones/a"
    monkeypatch.delattr(smoke_test, "Client")
    error = deploy(expect=2)
    assert "placeholder" in error
    assert "port-forward -n istio-system service/knative-local-gateway" in error
    status = cli("status", shelf.name, "--json")
    assert status.json["url"] == f"{platform.url}/v1/models/{shelf.name}:predict"
    assert "placeholder" in status.err
    assert f"/serving/drones/a/v1/models/{shelf.name}:predict on your gateway" in status.err


def test_a_step_that_gets_no_prediction_fails(shelf, namespace, platform, deploy, monkeypatch):
    (in_pod := Cluster()).inside = True
    monkeypatch.setattr(commands, "Cluster", lambda _: in_pod)
    platform.outside_url = "http://a.drones.example.com"
    platform.mesh_admits = lambda method, path: path == "/v2/health/ready"
    assert "uavseg-endpoints" in deploy(expect=2)

    platform.mesh_admits = lambda method, path: True
    assert deploy()["url"] == f"{platform.url}/v1/models/{shelf.name}:predict"


def test_an_account_that_sees_only_the_service_is_not_fooled_by_old_pods(
    shelf, namespace, platform, deploy, deployment_controllers, monkeypatch
):
    namespace.kubectl("create", "serviceaccount", "narrow")
    namespace.kubectl("create", "role", "narrow", "--verb=get,create,patch", "--resource=inferenceservices")
    namespace.kubectl(
        "create", "rolebinding", "narrow", "--role=narrow", f"--serviceaccount={namespace.name}:narrow"
    )
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig("narrow"))
    assert deploy(autoscaler="hpa")["share_of_test_calls"] == 1
    error = deploy(image="registry.example.com/typo:1", wait_seconds=1, expect=2)
    assert ("answered 0% of 5 test calls" in error, "test_url" in error) == (True, True)
