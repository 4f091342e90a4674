"""The pipelines' deploy step, as a schedule repeats it and as a person starts it."""

import json

import pytest

from tests.pipelines.conftest import steps_in_process  # noqa: F401
from tests.registry.painted import encode, paint
from tests.serving.deploy.registry import NO_WAIT, add_version, container, move_alias, pinned_version
from uavseg import __version__, retry
from uavseg_components.deploy import deploy as component
from uavseg_serving import api
from uavseg_serving.client import Client
from uavseg_serving.deploy import run

pytestmark = pytest.mark.slow


@pytest.fixture
def step(shelf, platform, capfd, monkeypatch):
    """Returns the step's outputs or, if it is to fail, its log."""
    monkeypatch.setattr(retry, "RETRY_SECONDS", -1)
    monkeypatch.setattr(run, "TEST_SECONDS", 0)

    def call(model=None, fails=False, **inputs):
        model = model or f"models:/{shelf.name}/1"
        if not fails:
            return component.python_func(model, **inputs)
        capfd.readouterr()
        with pytest.raises(SystemExit):
            component.python_func(model, **inputs)
        return capfd.readouterr().err

    return call


def test_no_attempt_succeeds_without_a_prediction(shelf, namespace, platform, step):
    add_version(shelf)
    assert "has no champion" in step(fails=True)
    move_alias(shelf, 1)
    for unattended in (True, False):
        assert "always makes the test call" in step(fails=True, settings=NO_WAIT, unattended=unattended)
    assert namespace.items("inferenceservices") == []

    platform.mesh_admits = lambda method, path: method == "GET"
    for _ in ("creates the endpoint", "finds it"):
        assert "test call failed" in step(fails=True, settings={"max_replicas": 5.0})
    platform.mesh_admits = lambda method, path: True
    url = f"{platform.url}/v1/models/{shelf.name}:predict"
    assert step(settings={"max_replicas": 5.0}) == (url, f"models:/{shelf.name}/1", "none")
    rgb, truth = paint(0)
    assert Client(url).predict(encode(rgb)).array().tolist() == truth.tolist()


@pytest.mark.usefixtures("champion")
def test_a_schedule_leaves_settings_a_canary_and_a_pin_alone(shelf, namespace, platform, step, capfd):
    def unchanged(**inputs):
        before = namespace.service()
        outcome = step(**inputs)
        after = namespace.service()
        assert after["spec"] == before["spec"]
        assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
        return outcome

    api.deploy(shelf.name, {"max_replicas": 10})
    settings = {"max_replicas": 3, "min_replicas": 1, "autoscaler": "hpa"}
    assert "keeps autoscaler=knative, max_replicas=10, unlike" in unchanged(settings=settings)[2]
    capfd.readouterr()
    api.check_endpoint(shelf.name, settings)
    assert "max_replicas=10" in capfd.readouterr().err
    assert "asks for no token" in unchanged(fails=True, settings={"token_secret": "callers"})

    challenger = f"models:/{shelf.name}/{add_version(shelf)}"
    api.deploy(challenger, {"canary_percent": 20})
    assert unchanged()[1:] == (f"models:/{shelf.name}/1", f"{shelf.name} has a canary of version 2.")
    move_alias(shelf, 2)
    assert "no reconciler has replaced it" in unchanged(fails=True)

    api.deploy(challenger)
    move_alias(shelf, 1)
    _, serves, notes = unchanged()
    assert serves == challenger
    assert f"is pinned to {challenger}" in notes


@pytest.mark.usefixtures("champion")
def test_a_new_champion_is_served_with_or_without_the_reconciler(shelf, namespace, platform, step):
    api.deploy(shelf.name, {"memory": "9Gi"})
    move_alias(shelf, add_version(shelf))
    assert step(settings={"memory": "6Gi"})[1] == f"models:/{shelf.name}/2"
    assert container(namespace.service())["resources"]["limits"]["memory"] == "9Gi"

    platform.kubelet.damaged_versions = {add_version(shelf)}
    move_alias(shelf, 3)
    assert "back on its previous version" in step(fails=True)
    move_alias(shelf, 1)
    api.reconcile()
    assert step()[1] == f"models:/{shelf.name}/1"
    assert platform.history[-1] == {1: 100}


@pytest.mark.usefixtures("champion")
def test_a_person_corrects_settings_and_chooses_the_version(shelf, namespace, step):
    assert "cannot start" in step(fails=True, settings={"image": "mistyped"})
    assert "keeps image=mistyped" in step(fails=True, settings={"image": "uavseg-serve:1"})

    by_hand = {"unattended": False, "site": json.dumps({"registry": "own"})}
    assert step(shelf.name, overrides="max_replicas=5", **by_hand)[1:] == (f"models:/{shelf.name}/1", "none")
    assert container(namespace.service())["image"] == f"own/uavseg-serve:{__version__}"
    step(f"models:/{shelf.name}/{add_version(shelf)}", **by_hand)
    service = namespace.service()
    assert (pinned_version(service), service["spec"]["predictor"]["maxReplicas"]) == (2, 5)
    assert api.status(shelf.name).follows is None


@pytest.mark.usefixtures("champion", "steps_in_process")
def test_after_the_deploy_pipeline_moving_the_alias_is_enough(cli, shelf, namespace, platform):
    form = "run", "deploy", f"model={shelf.name}"
    url = f"{platform.url}/v1/models/{shelf.name}:predict"
    first = cli(*form, "--set", "image=uavseg-serve:1", "--json").json
    assert first == {"url": url, "serves": f"models:/{shelf.name}/1"}

    move_alias(shelf, add_version(shelf))
    api.reconcile()
    assert pinned_version(namespace.service()) == 2

    assert cli(*form, "--set", "max_replicas=5", "--json").json["serves"] == f"models:/{shelf.name}/2"
    assert namespace.service()["spec"]["predictor"]["maxReplicas"] == 5
    assert container(namespace.service())["image"] == "uavseg-serve:1"
    assert "max_replicas" in cli(*form, "--set", "max_replica=5", expect=2).err
