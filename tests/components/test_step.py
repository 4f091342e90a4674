"""What every step does, and the two steps that only steer a run."""

import json
import os
from types import SimpleNamespace

import pytest
from kfp import dsl

from uavseg.errors import UserError
from uavseg_components.fail_study import fail_study
from uavseg_components.plan_study import plan_study
from uavseg_components.runtime import step
from uavseg_components.select_nodes import select_nodes


@pytest.fixture(autouse=True)
def termination_log(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(step, "TERMINATION_LOG", path := tmp_path / "termination-log")
    path.touch()
    return path


def test_the_sites_mlflow_holds_against_kubeflows_plugin():
    own = {"MLFLOW_TRACKING_URI": "http://own", "MLFLOW_TRACKING_USERNAME": "ana"}
    plugin = {"MLFLOW_RUN_ID": "1", "MLFLOW_TRACKING_URI": "http://plugin", "MLFLOW_TRACKING_TOKEN": "its"}
    os.environ |= {step.SITE_PREFIX + name: value for name, value in own.items()} | plugin
    with step.step():
        assert {name: os.environ[name] for name in os.environ.keys() & (own | plugin)} == own


def test_the_sites_store_holds_against_the_launchers():
    os.environ |= {"AWS_ACCESS_KEY_ID": "launcher", f"{step.SITE_PREFIX}AWS_ACCESS_KEY_ID": "own"}
    with step.step():
        assert os.environ["AWS_ACCESS_KEY_ID"] == "own"


def test_a_large_study_shares_its_trials_among_few_steps(monkeypatch, tmp_path):
    keys = [f"trial-{number}" for number in range(250)]
    monkeypatch.setattr("uavseg.studies.plan.make_plan", lambda *_: SimpleNamespace(trials=keys))
    form = "networks", "farm=farm", "none", "none", "all", 20, "full", "none"
    steps = plan_study.python_func(*form, dsl.Artifact(uri=str(tmp_path)))
    assert len(steps) == step.MAX_LOOP_STEPS
    assert sorted(" ".join(steps).split()) == sorted(keys)


def test_outputs_and_mistakes_reach_the_pods_status(termination_log):
    step.report_outputs(miou=0.5)
    assert json.loads(termination_log.read_text()) == {"miou": 0.5}
    with pytest.raises(SystemExit), step.step():
        raise UserError("No such class.")
    assert termination_log.read_text() == "No such class."


def test_failed_trials_fail_a_run_on_a_cluster(termination_log):
    fail_study.python_func(3.0)
    os.environ["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
    with pytest.raises(SystemExit, match="2"):
        fail_study.python_func(3.0)
    assert "Failed trials: 3." in termination_log.read_text()


def test_a_step_without_a_gpu_may_run_on_any_node():
    nodes = {"pool": "gpu"}, {"preferredDuringSchedulingIgnoredDuringExecution": []}
    assert [select_nodes.python_func(gpus, *nodes) for gpus in "04"] == [({}, {}), nodes]
