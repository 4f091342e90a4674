"""A deploy changes what it names, and nothing else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.serving.deploy.registry import NO_WAIT, add_version, container, move_alias
from uavseg.errors import UserError
from uavseg.settings import validate
from uavseg_components.runtime.preflight import endpoint_values
from uavseg_components.runtime.site import Site
from uavseg_serving import api
from uavseg_serving.deploy.endpoint import Endpoint
from uavseg_serving.deploy.live_settings import differing_settings, with_live_settings
from uavseg_serving.deploy.manifest import MODE, STABLE, build_predictor, build_service, predictor_container
from uavseg_serving.deploy.settings import DeploySettings

OF_ANY_POD = {
    "min_replicas": 2,
    "max_replicas": 9,
    "max_requests": 5,
    "capture": "s3://b/$(HOME)",
    "image": "registry.example.com/mine:1",
    "cpu": "500m",
    "memory": "9Gi",
    "scratch": "3Gi",
    "pull_secrets": "one,two",
    "service_account": "reader",
    "secret": "uavseg",
    "token_secret": "callers",
    "tracking_uri": "http://mlflow.other",
    "labels": {"team": "survey"},
    "annotations": {"note": "x", "prometheus.io/scrape": "false"},
    "env": {"PRICE": "$(5)", "EMPTY": ""},
    "node_selector": {"pool": "a"},
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
    "priority_class": "high",
    "queue": "serving",
    "rollout_seconds": 77,
}
BY_AUTOSCALER = {
    "knative": {"target_requests": 3, "gpus": 1, "accelerator": "amd.com/gpu"},
    "hpa": {"target_cpu": 40, "grpc": True, "rollout": "replace", "capture": "s3://b", "capture_frames": 9},
    "keda": {"prometheus_url": "http://prometheus", "target_requests": 4, "rollout": "surge"},
}


def build(settings, autoscaler):
    predictor = build_predictor("farm", "ns", settings, autoscaler, settings.tracking_uri or "http://mlflow")
    predictor_container(predictor)["args"] = ["models:/farm/1", "--model-version", "1", "--digest", "0"]
    return predictor


@pytest.mark.parametrize("autoscaler", BY_AUTOSCALER)
def test_only_settings_that_the_endpoint_lacks_count_as_differing(autoscaler):
    own = OF_ANY_POD | BY_AUTOSCALER[autoscaler] | {"autoscaler": autoscaler}
    mode = "Knative" if autoscaler == "knative" else "Standard"
    predictor = build(validate(DeploySettings, own), autoscaler)
    live = Endpoint(build_service("farm", "ns", mode, predictor, {STABLE: "models:/farm/1 0"}))

    def differing(**given):
        return differing_settings(validate(DeploySettings, given), live)

    assert differing(**own) == {}
    assert differing(cpu=0.5, autoscaler="auto", env={"EMPTY": "", "GONE": None}, wait_seconds=5) == {}
    assert differing(max_replicas=3, queue="none", labels={"team": None}, image="mine:2") == {
        "max_replicas": 9,
        "queue": "serving",
        "labels": {"team": "survey"},
        "image": own["image"],
    }


def changed(before, changes, autoscaler="knative"):
    mode = "Knative" if autoscaler == "knative" else "Standard"
    predictor = build(validate(DeploySettings, before), autoscaler)
    live = Endpoint(build_service("farm", "ns", mode, predictor, {STABLE: "models:/farm/1 0"}))
    assert live.annotations[MODE] == mode
    settings = with_live_settings(validate(DeploySettings, changes), live, live.predictor)
    settings.require_complete(autoscaler)
    return settings


def test_every_setting_of_the_pods_is_tried_here():
    of_one_call = {"name", "namespace", "autoscaler", "wait_seconds", "test_url", "test_host"}
    lasting = {key for key in DeploySettings.model_fields if not key.startswith("canary_")} - of_one_call
    assert lasting == set(OF_ANY_POD).union(*BY_AUTOSCALER.values())


@given(st.sampled_from(list(BY_AUTOSCALER)), *[st.sets(st.sampled_from(list(OF_ANY_POD)))] * 2)
def test_two_deploys_give_what_one_with_all_their_settings_gives(autoscaler, first, second):
    before = {key: OF_ANY_POD[key] for key in first} | BY_AUTOSCALER[autoscaler]
    changes = {key: OF_ANY_POD[key] for key in second}
    at_once = validate(DeploySettings, before | changes)
    assert build(changed(before, changes, autoscaler), autoscaler) == build(at_once, autoscaler)


def test_none_clears_a_setting_also_from_a_pipeline_and_an_empty_value_does_not():
    cleared = dict.fromkeys(["token_secret", "queue", "scratch", "labels", "pull_secrets", "capture"], "none")
    for changes in (cleared, endpoint_values(cleared)):
        settings = changed(OF_ANY_POD | {"capture_frames": 9}, changes)
        assert [getattr(settings, key) for key in cleared] == [None, None, None, {}, (), "none"]
    assert changed(OF_ANY_POD, {"token_secret": None}).token_secret == "callers"


def test_none_makes_the_default_secret_optional_again():
    pod = predictor_container(build(changed({"secret": "mine"}, {"secret": "none"}), "knative"))
    assert pod["envFrom"] == [{"secretRef": {"name": "uavseg", "optional": True}}]


def site(**fields):
    return Site(storage="s3://b", mlflow="http://mlflow", registry="hub", **fields)


def test_a_sites_labels_do_not_publish_a_private_endpoint():
    private = {"networking.knative.dev/visibility": "cluster-local"}
    shared = site(labels={"team": "survey"}, annotations={"cost": "7"})
    before = shared.endpoint_settings({"labels": private, "annotations": {"note": "x"}})
    settings = changed(before, endpoint_values(shared.endpoint_settings({"max_replicas": 5})))
    assert settings.labels == private | {"team": "survey"}
    assert settings.annotations == {"note": "x", "cost": "7"}
    assert changed(before, shared.endpoint_settings({"labels": "none"})).labels == {}


@pytest.mark.parametrize("key", ["labels", "annotations", "env"])
def test_entries_are_added_and_null_removes_one(key):
    changes = endpoint_values({key: "{old: null, new: none}"})
    settings = changed({key: {"old": "1", "kept": "2"}}, changes)
    expected = validate(DeploySettings, {key: {"kept": "2", "new": "none"}})
    assert build(settings, "knative") == build(expected, "knative")


def test_an_empty_value_does_not_hide_the_sites_token():
    shared = site(endpoint={"token_secret": "callers"})
    assert shared.endpoint_settings({"token_secret": None})["token_secret"] == "callers"


def test_a_gpu_endpoint_is_not_given_the_cpu_image_of_a_site_with_digests():
    shared = site(digests={"serve": f"sha256:{'a' * 64}", "serve-gpu": f"sha256:{'b' * 64}"})
    before = shared.endpoint_settings({"gpus": 1})
    with pytest.raises(UserError, match="gpus=1"):
        changed(before, shared.endpoint_settings({"max_replicas": 5}))
    assert changed(before, shared.endpoint_settings({"gpus": 1})).image == before["image"]


def test_the_address_of_mlflow_is_kept_until_it_is_cleared():
    assert changed({}, {"max_replicas": 5}).tracking_uri == "http://mlflow"
    assert changed({}, {"tracking_uri": "none"}).tracking_uri is None


@pytest.mark.parametrize(
    ("before", "changes", "image"),
    [
        ({"image": "hub/uavseg-serve:1"}, {"gpus": 1}, "hub/uavseg-serve-gpu:1"),
        ({"image": "hub/uavseg-serve-gpu:1", "gpus": 1}, {"gpus": 0}, "hub/uavseg-serve:1"),
        ({"gpus": 1}, {"image": "hub/uavseg-serve:2"}, "hub/uavseg-serve-gpu:2"),
        ({}, {"image": "hub/uavseg-serve-gpu:2"}, "hub/uavseg-serve-gpu:2"),
        ({"image": "hub/mine:1"}, {"gpus": 1}, "hub/mine:1"),
        ({"image": "uavseg-serve:0.1.0"}, {}, None),
    ],
)
def test_the_image_suits_the_device(before, changes, image):
    assert changed(before, changes).image == image


@pytest.mark.parametrize(
    ("autoscaler", "changes", "hint"),
    [
        ("hpa", {"gpus": 1}, "HPA watches the CPU"),
        ("knative", {"min_replicas": 4}, "above max_replicas=3"),
        ("knative", {"target_requests": 9}, "above max_requests"),
        ("knative", {"accelerator": "amd.com/gpu"}, "gpus=1"),
        ("knative", {"capture_frames": 50}, "no effect without capture"),
    ],
)
def test_settings_that_do_not_fit_the_kept_ones_are_refused(autoscaler, changes, hint):
    with pytest.raises(UserError, match=hint):
        changed({}, changes, autoscaler)


def test_keda_needs_prometheus():
    with pytest.raises(UserError, match="prometheus_url"):
        DeploySettings().require_complete("keda")


@pytest.mark.slow
@pytest.mark.usefixtures("champion")
def test_settings_outlast_a_promotion_and_another_deploy(shelf, namespace):
    def kept():
        pod = container(namespace.service())
        capture = " ".join(pod["command"]).partition("--capture ")[2]
        return capture, "callers" in str(pod["env"]), pod["resources"]["limits"]["memory"]

    first = {"capture": "s3://b/$(HOME)", "capture_frames": 9, "token_secret": "callers", "memory": "9Gi"}
    api.deploy(shelf.name, NO_WAIT | first | {"max_replicas": 8})
    move_alias(shelf, add_version(shelf))
    api.reconcile()
    api.deploy(shelf.name, NO_WAIT | {"cpu": 3})
    assert kept() == ("s3://b/$$(HOME) --capture-frames 9", True, "9Gi")
    api.deploy(shelf.name, NO_WAIT | {"capture": "none"})
    api.deploy(shelf.name, NO_WAIT | {"min_replicas": 5})
    assert kept() == ("", True, "9Gi")
    assert namespace.service()["spec"]["predictor"]["maxReplicas"] == 8
    api.deploy(shelf.name, NO_WAIT | {"token_secret": "none"})
    assert "TOKEN" not in str(container(namespace.service())["env"])
