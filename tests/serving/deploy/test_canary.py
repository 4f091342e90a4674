"""Judging a canary, by the predictor's own metrics in a real Prometheus."""

from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import start_http_server

from tests.processes import free_port
from tests.registry.painted import encode, paint
from tests.serving.deploy.registry import MANIFESTS, NO_WAIT, add_version, container, pinned_version
from tests.serving.prometheus import prometheus
from uavseg import api as library
from uavseg.errors import UserError
from uavseg.inference.bundle import Bundle
from uavseg.registry.client import connect
from uavseg_serving import api
from uavseg_serving.client import Client
from uavseg_serving.deploy.canary import CanaryLimits, judge, require_scraped
from uavseg_serving.deploy.reconciler import Reconciler
from uavseg_serving.server.metrics import Metrics

pytestmark = pytest.mark.slow

# By version: how many answers have each status, and how many of the results take over a second.
TRAFFIC = {
    1: ({200: 200, 500: 2, 400: 300, 429: 50}, 4),
    2: ({200: 80, 500: 20, 400: 5000}, 0),
    3: ({200: 100}, 10),
    4: ({200: 3, 500: 3}, 3),
}


def test_only_enough_errors_or_slow_results_of_the_version_itself_count(bundle, tmp_path, request):
    info = Bundle.open(bundle).info
    pods, addresses = {version: Metrics("fields", str(version), info, "cpu") for version in TRAFFIC}, []
    for metrics in pods.values():
        http, _ = start_http_server(0, "127.0.0.1", metrics.registry)
        request.addfinalizer(http.shutdown)
        addresses.append(f"http://127.0.0.1:{http.server_port}")
        for status in (400, 429):
            metrics.count_response("v1", status)

    def verdict(version, seconds=290, namespace="drones", **limits):
        since = datetime.now(UTC) - timedelta(seconds=seconds)
        given = CanaryLimits(model="fields", prometheus_url=server.url, since=since, **limits)
        return judge(given, namespace, "fields", version)

    with prometheus(tmp_path, "drones", addresses) as server:
        for version, (answers, slow) in TRAFFIC.items():
            for status, count in answers.items():
                for _ in range(count):
                    pods[version].count_response("v1", status)
            for number in range(answers[200]):
                pods[version].request_seconds.observe(1.01 if number < slow else 0.99)
        for _ in range(4):
            server.wait_for_scrapes()

        both = {"max_errors": 0.02, "max_seconds": 1}
        assert (verdict(1, **both), verdict(4, **both)) == (None, None)
        assert verdict(2, **both).startswith("20.0% of its")
        assert verdict(3, **both).startswith("10.0% of its")
        assert (verdict(2, max_seconds=1), verdict(3, max_errors=0, max_seconds=2.5)) == (None, None)
        assert verdict(2, seconds=1, **both) is None, "an earlier canary of this version does not count"
        assert verdict(2, namespace="another", **both) is None
        with pytest.raises(UserError, match="have it scrape them"):
            verdict(2, 400, "another", **both)
        require_scraped(server.url, "drones", "fields", inside=True)
    with pytest.raises(UserError, match="answers no query"):
        require_scraped(server.url, "drones", "fields", inside=True)


@pytest.mark.usefixtures("champion")
def test_the_reconciler_ends_a_slow_canary_and_says_why(
    cli, shelf, namespace, platform, deploy, reconcile, tmp_path, monkeypatch
):
    api.deploy(shelf.name, NO_WAIT | {"memory": "9Gi"})
    reconcile()
    port, limits = free_port(), {"canary_max_errors": 0.02, "canary_max_seconds": 0.005}
    deploy(add_version(shelf), canary_percent=10, prometheus_url=f"http://127.0.0.1:{port}", **limits)
    # It keeps its limits at another share. While Prometheus is away, it stays.
    deploy(2, canary_percent=50, wait_seconds=0)
    assert "canary is not judged" in reconcile("LeftAlone")
    platform.tick()

    namespace.kubectl("apply", "-f", MANIFESTS / "reconciler" / "access.yaml")
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig("uavseg-reconciler"))
    reconciler, pods = Reconciler(), [address for address, _ in platform.kubelet.running.values()]
    with prometheus(tmp_path, namespace.name, pods, port) as server:
        assert [result.state for result in reconciler.poll()] == ["Current"]
        client, photo = Client(api.status(shelf.name).url), encode(paint(0, 512, 512)[0])
        for _ in range(50):
            client.predict(photo)
        server.wait_for_scrapes()
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
            patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
            (result,) = reconciler.poll()
    assert (result.state, "canary_max_seconds=0.005" in result.message) == ("CanaryEnded", True)
    (event,) = [each for each in namespace.items("events") if each["reason"] == "CanaryEnded"]
    assert (event["type"], event["message"]) == ("Warning", result.message)

    # The tag follows once MLflow is back.
    reconciler.poll()
    with connect() as registry:
        assert "took longer" in registry.get_model_version(shelf.name, "2").tags["canary_failure"]
    assert (
        "failed as a canary"
        in library.promote(f"models:/{shelf.name}/2", force=True, unattended=True).verdict
    )
    reconcile()
    assert platform.take_history() == [{}, {1: 100}, {1: 90, 2: 10}, {1: 50, 2: 50}, {1: 100}]
    service = namespace.service()
    assert (pinned_version(service), container(service)["resources"]["limits"]["memory"]) == (1, "9Gi")
    assert result.message in cli("status", shelf.name).out


@pytest.mark.usefixtures("champion", "without_predictors")
def test_limits_are_refused_if_prometheus_does_not_scrape_the_endpoint(
    shelf, namespace, deploy, reconcile, endpoint, tmp_path
):
    deploy(1, wait_seconds=0)
    reconcile()
    with prometheus(tmp_path, namespace.name, [endpoint.base]) as server:
        limits = {"canary_percent": 10, "canary_max_errors": 0, "prometheus_url": server.url}
        assert "`release` label" in deploy(add_version(shelf), expect=2, **limits)
    assert pinned_version(namespace.service()) == 1


@pytest.mark.usefixtures("champion", "without_predictors")
def test_a_canary_with_limits_whose_pods_crash_is_ended(shelf, platform, deploy, reconcile):
    deploy(1, wait_seconds=0)
    reconcile()
    platform.kubelet.damaged_versions = {add_version(shelf)}
    nowhere = f"http://127.0.0.1:{free_port()}"
    deploy(2, canary_percent=10, canary_max_errors=0, prometheus_url=nowhere, wait_seconds=0)
    assert "cannot start" in reconcile("CanaryEnded")
    reconcile()
    assert platform.take_history() == [{}, {1: 100}]
