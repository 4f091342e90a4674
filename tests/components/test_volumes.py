"""Inputs on a volume, which is a folder here. The test stands in for the Job controller and the kubelet."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from kfp import dsl

from tests.components.pods import add_pod, ended, set_status
from tests.processes import wait_until
from uavseg.data.dataset import Dataset
from uavseg.errors import UserError
from uavseg.storage.paths import storage_path
from uavseg_components.check import check
from uavseg_components.ingest import ingest
from uavseg_components.plan_batch import plan_batch
from uavseg_components.runtime import volume_job
from uavseg_components.runtime.site import Site
from uavseg_components.runtime.volume_copy import copy_path
from uavseg_components.runtime.volumes import copy_volumes

pytestmark = pytest.mark.slow


def add_claim(namespace, mode):
    """The claim `lab`, which a notebook holds on the node `first`."""
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "lab", "namespace": namespace.name}
    namespace.cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}
    )
    volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "lab"}}]
    tolerations = [{"key": "notebooks", "operator": "Exists"}]
    add_pod(namespace, "notebook", spec={"nodeName": "first", "volumes": volumes, "tolerations": tolerations})


@pytest.fixture
def volume(tmp_path):
    (folder := tmp_path / "volume").mkdir()
    return folder


@pytest.fixture
def with_job(namespace, profile, services, volume, tmp_path, monkeypatch):
    """Calls a step and runs its Job's command. Returns the step's future and the spec of the Job's pod."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(volume_job, "POLL_SECONDS", 0.1)

    def call(component, *arguments, **inputs):
        namespace.kubectl("label", "namespace", profile, "pod-security.kubernetes.io/enforce=restricted")
        with ThreadPoolExecutor(1) as pool:
            step = pool.submit(component.python_func, *arguments, **inputs)
            (job,) = wait_until(lambda: namespace.items("jobs"), 30)
            name, pod = job["metadata"]["name"], job["spec"]["template"]["spec"]
            try:
                (container,), error = pod["containers"], tmp_path / "error.txt"
                command = [sys.executable, *container["command"][1:-1], volume, *container["args"]]
                code = subprocess.run(command, env=os.environ | {"UAVSEG_ERROR_FILE": str(error)}).returncode
                add_pod(
                    namespace, name, spec=pod, state=ended(code, message=error.read_text() if code else "")
                )
                set_status(namespace, f"job/{name}", {"failed" if code else "succeeded": 1})
            except BaseException:
                namespace.kubectl("delete", "job", name)
                raise
        assert not namespace.items("jobs")
        return step, pod

    return call


def test_a_dataset_is_read_from_a_running_notebooks_volume(with_job, namespace, volume, scenes, tmp_path):
    add_claim(namespace, "ReadWriteOnce")
    shutil.copytree(scenes, volume / "my farm")
    (volume / "my farm" / "classes.csv").rename(volume / "my classes.csv")
    source, settings = "pvc://lab/my farm", "classes='pvc://lab/my classes.csv'"
    step, pod = with_job(check, source, ingest_settings=settings, preset="csn-2")
    revision, typed, *_ = step.result()
    outputs = dsl.Dataset(uri=str(tmp_path / "dataset")), dsl.HTML(uri=str(tmp_path / "audit"))
    ingest.python_func(source, revision, *outputs, typed)
    manifest = Dataset.open(tmp_path / "dataset").manifest
    assert len(manifest.samples) == len(list(scenes.glob("images/*")))
    assert all(each.name in (volume / "my classes.csv").read_text() for each in manifest.classes)

    assert pod["containers"][0]["volumeMounts"][0]["readOnly"]
    (term,) = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert term["matchFields"][0]["values"] == ["first"]
    assert {"key": "notebooks", "operator": "Exists"} in pod["tolerations"]


def test_batch_reads_a_shared_volume_from_any_node(
    with_job, namespace, volume, scenes, run, services, tmp_path
):
    add_claim(namespace, "ReadWriteMany")
    shutil.copytree(scenes / "images", volume / "photos")
    shutil.copytree(run / "bundle", volume / "model")
    plan = dsl.Artifact(uri=str(tmp_path / "plan"))
    step, pod = with_job(
        plan_batch, "pvc://lab/model", "pvc://lab/photos", f"{services}/masks", plan, shards=2
    )
    assert step.result() == ["0", "1"]
    assert "affinity" not in pod


def test_the_copys_mistake_becomes_the_steps(with_job, namespace, capfd):
    add_claim(namespace, "ReadWriteOnce")
    step, _ = with_job(check, "pvc://lab/absent")
    assert step.exception().code == 2
    assert "could not be copied. Pod 0 failed: absent is not on the volume" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("source", "named"), [("pvc://labs", "Did you mean 'lab'"), ("pvc://lab", "notebook-0")]
)
def test_a_volume_that_cannot_be_mounted_is_refused_at_once(with_job, namespace, source, named):
    add_claim(namespace, "ReadWriteOncePod")
    with pytest.raises(UserError, match=named):
        copy_volumes(Site(), [source])
    assert not namespace.items("jobs")


def test_the_copy_follows_the_volume_and_leaves_out_what_is_hidden(services, volume):
    for name in (
        "farm/a.jpg",
        "farm/b.jpg",
        "farm/c.jpg",
        "farm/.aws/credentials",
        "map.tif",
        "map.tfw",
        "notes",
    ):
        (volume / name).parent.mkdir(exist_ok=True)
        (volume / name).write_text("old")
    target = storage_path(f"{services}/lab")
    for path in ("farm", "map.tif"):
        copy_path(volume, path, target)
    assert target.list_files().keys() == {"farm/a.jpg", "farm/b.jpg", "farm/c.jpg", "map.tif", "map.tfw"}

    before = (target / "farm/a.jpg").info()
    (volume / "farm/b.jpg").write_text("new")
    for name in ("farm/c.jpg", "map.tfw"):
        (volume / name).unlink()
    for path in ("farm", "map.tif"):
        copy_path(volume, path, target)
    assert target.list_files().keys() == {"farm/a.jpg", "farm/b.jpg", "map.tif"}
    assert ((target / "farm/a.jpg").info(), (target / "farm/b.jpg").read_text()) == (before, "new")

    (volume / "farm/link").symlink_to(volume.parent)
    with pytest.raises(UserError, match="farm/link"):
        copy_path(volume, "farm", target)
