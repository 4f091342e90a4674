"""Each step's compiled command inside its built image, as an unknown user on a read-only root.

After `make images`: UAVSEG_CONTAINERS=docker pytest tests/pipelines/test_images.py
"""

import io
import json
import os
import subprocess
from threading import Thread

import httpx
import pytest
from kfp.local import status, subprocess_task_handler
from PIL import Image

from tests.components.site import uploaded
from tests.models import TINY
from tests.processes import free_port, running, wait_until
from uavseg import __version__
from uavseg_components.runtime.site import Site
from uavseg_pipelines import local_runner
from uavseg_pipelines.catalog import COMPONENTS

ENGINE = os.environ.get("UAVSEG_CONTAINERS")
pytestmark = pytest.mark.skipif(not ENGINE, reason="UAVSEG_CONTAINERS names no container engine")
PASSED_ON = ("AWS_ACCESS", "AWS_SECRET", "AWS_ENDPOINT", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT")
PASSED_ON += ("UAVSEG_STORAGE", "UAVSEG_ERROR", "UAVSEG_THREADS", "OMP_", "KUBECONFIG", "GLOO_")
SETTINGS = TINY | {"width": 4, "crop_size": 32, "tile_size": 128, "steps": 4}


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
    return seen


@pytest.mark.filterwarnings("ignore:::kfp")
def test_every_step_runs_in_its_image(
    steps_in_images, cluster, profile, platform, services, scenes, towns, tmp_path
):
    def run(pipeline, site=None, **form):
        return local_runner.execute(pipeline, form | {"gpus": 0}, Site(retries=0, **site or {}), tmp_path)

    main, auxiliary = uploaded(scenes, f"{services}/scenes"), uploaded(towns, f"{services}/towns")
    form = {"source": main, "aux_source": auxiliary, "model_name": profile, "preset": "csn-2"}
    # Enough steps to pass the gate.
    form |= {"settings": SETTINGS | {"steps": 120}, "baseline": "false"}
    Thread(target=platform.start_first_pod, daemon=True).start()
    first = run("csn", **form, release="deploy")
    assert profile in cluster.kubectl("get", "inferenceservices", "-n", profile)

    # One node is enough, so no TrainJob starts. test_trainjob.py runs a job's own command.
    site = {"trainer": {}, "gpu_steps": {"node_selector": {"pool": "gpu"}}}
    assert run("csn", site, **form)["model"] == first["model"]

    student = run("compress", teacher=first["model"], source=main, preset="csn-2", settings=SETTINGS)
    assert student["teacher_miou"] == pytest.approx(first["miou"])

    broken = {"name": "b", "settings": {"backbone": "resnet81", "pretrained": False}}
    (path := tmp_path / "study.yaml").write_text(
        json.dumps({"title": "Tiny", "variants": [{"name": "a"}, broken]})
    )
    with pytest.raises(RuntimeError, match=r"fail-study|condition"):
        run("study", study=path, datasets={"a": main}, seeds=1, settings=SETTINGS | {"preset": "csn-2"})
    (report,) = tmp_path.glob("*/report-study*/report.html")
    assert "resnet81" in report.read_text()
    survey = {"inputs": f"{main}/images", "out": f"{services}/masks", "model": first["model"], "shards": 1}
    assert run("batch", **survey)["masks"] == 12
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
