"""Each step's compiled command inside its built image, as an unknown user on a read-only root.

After `make images`: UAVSEG_CONTAINERS=docker pytest tests/pipelines/test_images.py
"""

import io
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
from kfp.local import status, subprocess_task_handler
from PIL import Image

from tests.components.site import uploaded, words
from tests.components.trainer import set_status
from tests.models import TINY
from tests.processes import free_port, running, wait_until
from uavseg import __version__
from uavseg.storage.workspace import workspace
from uavseg_components.runtime.site import Site
from uavseg_pipelines import local, local_runner
from uavseg_pipelines.catalog import COMPONENTS

ENGINE = os.environ.get("UAVSEG_CONTAINERS")
pytestmark = pytest.mark.skipif(not ENGINE, reason="UAVSEG_CONTAINERS names no container engine")
PASSED_ON = ("AWS_ACCESS", "AWS_SECRET", "AWS_ENDPOINT", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT")
PASSED_ON += ("UAVSEG_STORAGE", "UAVSEG_ERROR", "UAVSEG_THREADS", "OMP_", "KUBECONFIG", "GLOO_")
SETTINGS = words(TINY | {"width": 4, "crop_size": 32, "tile_size": 128, "steps": 4})


def in_pod(image, command, *folders):
    options = ["--rm", "--read-only", "--tmpfs=/tmp", "--user=12345:0", "--network=host"]
    options += ["--env=KUBERNETES_SERVICE_HOST=127.0.0.1"]
    options += [f"--env={name}" for name in os.environ if name.startswith(PASSED_ON)]
    options += [f"--volume={folder}:{folder}" for folder in folders]
    return [ENGINE, "run", *options, f"--entrypoint={command[0]}", image, *command[1:]]


@pytest.fixture
def steps_in_images(cluster, profile, services, tmp_path, monkeypatch):
    """Pipelines run their steps in containers. Holds the names of the components that have run."""
    seen = set()

    def run(task):
        subprocess.run(["chmod", "-R", "--quiet", "g+rwX", tmp_path])
        command = in_pod(
            task.image, task.full_command, tmp_path, cluster.kubeconfig.with_name("apiserver.crt")
        )
        failed = subprocess_task_handler.run_local_subprocess(list(map(str, command)))
        seen.add(task.full_command[-1])
        return status.Status.FAILURE if failed else status.Status.SUCCESS

    monkeypatch.setattr(subprocess_task_handler.SubprocessTaskHandler, "run", run)
    monkeypatch.setattr(
        local, "run_locally", partial(local_runner.execute, site=Site(retries=0), root=tmp_path)
    )
    return seen


def test_every_step_runs_in_its_image(
    cli, steps_in_images, cluster, profile, services, scenes, towns, tmp_path, monkeypatch
):
    main, auxiliary = uploaded(scenes, f"{services}/scenes"), uploaded(towns, f"{services}/towns")
    form = (
        f"source={main}",
        f"aux_source={auxiliary}",
        f"model_name={profile}",
        # Enough to pass the gate.
        f"settings={SETTINGS} steps=120",
        "gpus=0",
        "preset=csn-2",
        "baseline=false",
    )
    first = cli("run", "csn", *form, "release=deploy", "release_settings=wait_seconds=0", "--json").json
    assert profile in cluster.kubectl("get", "inferenceservices", "-n", profile)

    def complete_the_train_job():
        """Its run is finished already. test_trainjob.py runs a job's own command."""
        name = wait_until(
            lambda: cluster.kubectl("get", "trainjobs", "-n", profile, "-o", "name"), 1800
        ).strip()
        set_status(cluster, profile, name, "Complete")

    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as controller:
        patch.setattr(
            local,
            "run_locally",
            partial(
                local.run_locally,
                site=Site(retries=0, trainer={}, gpu_steps={"node_selector": {"pool": "gpu"}}),
            ),
        )
        controller.submit(complete_the_train_job)
        assert cli("run", "csn", *form, "--json").json["model"] == first["model"]

    student = f"teacher={first['model']}", f"source={main}", "preset=csn-2", f"settings={SETTINGS}", "gpus=0"
    assert cli("run", "compress", *student, "--json").json["teacher_miou"] == pytest.approx(first["miou"])

    broken = {"name": "b", "settings": {"backbone": "resnet81", "pretrained": False}}
    study = {"title": "Tiny", "variants": [{"name": "a"}, broken]}
    (path := workspace() / "study.yaml").write_text(json.dumps(study))
    trials = f"study={path}", f"datasets=a={main}", "seeds=1", f"settings=preset=csn-2 {SETTINGS}", "gpus=0"
    with pytest.raises(RuntimeError, match="fail-study"):
        cli("run", "study", *trials)
    (report,) = tmp_path.glob("*/report-study*/report.html")
    assert "resnet81" in report.read_text()
    survey = f"inputs={main}/images", f"out={services}/masks", f"model={first['model']}", "shards=1", "gpus=0"
    assert cli("run", "batch", *survey, "--json").json["masks"] == 12
    assert steps_in_images == COMPONENTS.keys()


@pytest.mark.parametrize(("name", "has_torch"), [("serve", False), ("serve-gpu", True)])
def test_the_serving_images_answer(name, has_torch, run, services, scenes, tmp_path):
    image, port = f"uavseg-{name}:{__version__}", free_port()
    listing = "from importlib.util import find_spec as has; print(bool(has('torch')), bool(has('pip')))"
    assert (
        subprocess.check_output(in_pod(image, ["python3", "-c", listing]), text=True)
        == f"{has_torch} False\n"
    )
    photo, url = next(scenes.glob("images/*")), f"http://127.0.0.1:{port}/v1/models/uavseg:predict"
    command = in_pod(
        image, ["uavseg", "serve", uploaded(run / "bundle", f"{services}/bundle"), "--port", port]
    )
    with running(command, tmp_path) as server:
        try:
            reply = wait_until(
                lambda: httpx.post(url, content=photo.read_bytes(), timeout=60).raise_for_status()
            )
        finally:
            # The engine passes this signal on, where a kill would leave the container running.
            server.terminate()
            server.wait(60)
    assert Image.open(io.BytesIO(reply.content)).size == Image.open(photo).size
