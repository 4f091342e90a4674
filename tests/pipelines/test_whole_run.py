"""From an s3:// source to an InferenceService, against real servers, with a node lost on the way."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from threading import Thread

import pytest

from tests.components.site import uploaded, words
from tests.models import TINY
from tests.processes import running, wait_until
from tests.services import SECRET
from uavseg import api
from uavseg.registry.client import connect, experiment_id
from uavseg.storage.paths import storage_path
from uavseg.training.presets import resolve_settings
from uavseg.training.train import train

pytestmark = pytest.mark.slow
SETTINGS = TINY | {"width": 4, "crop_size": 32, "tile_size": 128, "steps": 120, "checkpoint_steps": 20}


def test_a_killed_pipeline_resumes_registers_and_deploys(
    cli, services, profile, cluster, scenes, dataset, steps_in_process, platform, tmp_path, monkeypatch
):
    # kfp.local would put the interpreter's path in place of `python3`.
    source, name = uploaded(scenes, f"{services}/python3/scenes"), f"model-{profile}"
    command = "run", "single", f"source={source}", f"model_name={name}", "preset=csn-2", "gpus=0"
    command += (f"settings={words(SETTINGS)}",)

    with running([sys.executable, "-m", "uavseg_cli", *command], tmp_path) as first:
        wait_until(
            lambda: first.poll() is not None or "checkpoint-" in str(storage_path(services).list_files()), 600
        )
        assert first.poll() is None, next(tmp_path.glob("*.log")).read_text()
    logs = [path.read_text() for path in tmp_path.rglob("*.log")]
    # The node's disk goes with it.
    shutil.rmtree(os.environ["UAVSEG_HOME"])
    monkeypatch.setenv("UAVSEG_PIPELINE_RUN", "a-run")
    monkeypatch.setenv("UAVSEG_PIPELINES_UI", "/_/pipeline/?ns=drones")
    monkeypatch.setenv("UAVSEG_MLFLOW_UI", "/mlflow/drones/")
    resumed = cli(*command, "--json")
    assert 0 < int(re.search(r"Resuming from step (\d+)", resumed.err)[1]) < SETTINGS["steps"]
    assert resumed.json["model"] == f"models:/{name}/1"
    assert not list(Path(resumed.json["dataset"]).rglob("*.tif"))

    unbroken = train(
        dataset.folder, tmp_path / "unbroken", resolve_settings("csn-2", SETTINGS | {"device": "cpu"})
    )
    registered = api.model_folder(resumed.json["model"])
    assert (registered / "model.safetensors").read_bytes() == (
        unbroken.bundle.folder / "model.safetensors"
    ).read_bytes()
    with connect() as client:
        (run,) = client.search_runs([experiment_id(client)])
        curve = sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, "loss"))
        version = client.get_model_version(name, "1")
    assert version.tags["pipeline_run"] == "a-run"
    assert "(/_/pipeline/?ns=drones#/runs/details/a-run)" in version.description
    steps = Path(resumed.json["report"]).parents[1]
    curves = (steps / "train" / "curves.html").read_text()
    assert f"weights of step {unbroken.state.best_step}." in curves
    assert "image/svg+xml" in curves
    summary = next(steps.rglob("summarise*/summary")).read_text()
    assert f"(/mlflow/drones/#/models/{name}/versions/1)" in summary
    assert "This run deployed nothing." in summary
    assert run.info.status == "FINISHED"
    assert curve == [(step, metrics["loss"]) for step, metrics in unbroken.state.history]

    Thread(target=platform.start_first_pod, daemon=True).start()
    released = cli(*command, "release=deploy", "release_settings=max_replicas=7", "--json")
    assert "Training" not in released.err
    assert released.json == resumed.json
    summary = max(steps.parents[1].rglob("summarise*/summary"), key=os.path.getmtime).read_text()
    assert f"models:/{name}/1 is the champion." in summary
    assert f"`{platform.url}/v1/models/{name}:predict`" in summary
    (service,) = json.loads(cluster.kubectl("get", "inferenceservices", "-n", profile, "-o", "json"))["items"]
    assert service["spec"]["predictor"]["maxReplicas"] == 7
    assert f"models:/{name}/1" in json.dumps(service)

    assert len(logs) == 2
    assert SECRET not in "".join([*logs, resumed.err, released.err, str(run), json.dumps(service)])
