"""The first steps: what they refuse, and what makes later steps run again."""

import json
import os
import shutil

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Struct
from hypothesis import given
from hypothesis import strategies as st
from kfp import dsl

from tests.components.site import SITE_FILE, uploaded
from tests.processes import free_port
from uavseg import __version__, api
from uavseg.errors import UserError
from uavseg.inference.bundle import Bundle
from uavseg.registry.client import connect, ignore_already_exists
from uavseg.registry.lookup import DIGEST_TAG
from uavseg.settings import parse_count, parse_pairs
from uavseg.storage.paths import storage_path
from uavseg.training.presets import resolve_settings
from uavseg_components.check import check
from uavseg_components.check_dataset import check_dataset
from uavseg_components.runtime.site import Site
from uavseg_components.runtime.step import restore_integers
from uavseg_components.runtime.training_job import TrainingJob
from uavseg_components.train import train
from uavseg_pipelines.site import read_site


@pytest.fixture(autouse=True)
def visible_gpus_restored(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def refusal(capfd):
    def message(component, *arguments, **inputs):
        with pytest.raises(SystemExit, match="2"):
            component.python_func(*arguments, **inputs)
        return capfd.readouterr().err

    return message


def form(**inputs):
    return dict(zip(check.component_spec.outputs, check.python_func(**inputs), strict=True))


@pytest.mark.parametrize(
    ("inputs", "named"),
    [
        ({"preset": "deeplap"}, "Did you mean 'deeplab'"),
        ({"settings": "steps=8.5"}, "steps=8.5"),
        ({"ingest_settings": "skipbad=true"}, "skip_bad"),
        ({"classes": "/no/table.csv"}, "/no/table.csv"),
        ({"settings": "weights=/no/weights"}, "/no/weights"),
        ({"model_name": "a/b"}, "a/b"),
        ({"aux_source": "/no/such/folder"}, "/no/such/folder"),
        ({"classes": "pvc://notebook/classes.csv"}, "Only a run on a cluster"),
        ({"settings": "weights=pvc://notebook/../weights"}, "pvc://VOLUME/PATH"),
        ({"baseline": "no"}, "false"),
        ({"required": "teacher"}, "needs teacher=MODEL"),
        ({"teacher": "/no/model"}, "/no/model"),
        ({"prune": "0.5", "settings": "prune=0.2"}, "given twice"),
        ({"prune": "50"}, "prune=50"),
        ({"protocol": "isprs"}, "potsdam"),
        ({"gpus": "9"}, "gpus_per_node"),
        ({"gpus": "-1"}, "gpus=-1"),
        ({"gpus": "3", "settings": "batch_size=8"}, "batch_size=8"),
        ({"gpus": "1", "settings": "device=cpu"}, "contradicts"),
        ({"settings": "final_fit=true"}, "uavseg train"),
        ({"release": "yes"}, "promote"),
        ({"release_settings": "min_gain=0.1"}, "no effect"),
        ({"release": "promote", "release_settings": "max_replicas=2"}, "no effect"),
        ({"release": "promote", "release_settings": "min_gain=2"}, "min_gain=2"),
        ({"release": "deploy", "release_settings": "max_replica=2"}, "max_replicas"),
        ({"release": "deploy", "release_settings": "min_replicas=many"}, "min_replicas=many"),
    ],
)
def test_a_mistake_in_the_form_is_named(refusal, scenes, inputs, named):
    assert named in refusal(check, str(scenes), **inputs)


def test_later_steps_get_typed_settings_even_through_kubeflows_floats(scenes):
    text = "steps=9 scale=1x2 learning_rate=1e-3 int8=no"
    outputs = form(source=str(scenes), settings=text, prune="0.25", ingest_settings="skip_bad=yes")
    assert outputs["main_ingest"] == {"skip_bad": True}
    delivered = MessageToDict(ParseDict(outputs["training_settings"], Struct()))
    settings = restore_integers(delivered)
    assert (repr(delivered["steps"]), repr(settings["steps"]), settings["int8"]) == ("9.0", "9", False)
    assert resolve_settings("fast", settings) == resolve_settings("fast", parse_pairs(f"{text} prune=0.25"))


@pytest.mark.slow
def test_services_that_fail_stop_the_first_step(refusal, services, scenes, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    message = refusal(check, str(scenes))
    assert "MLFLOW_TRACKING_URI" in message
    assert "hunter2" not in message
    monkeypatch.setenv("UAVSEG_STORAGE", "s3://")
    assert "s3://BUCKET" in refusal(check, str(scenes))


@pytest.mark.slow
def test_a_pod_waits_out_an_outage_of_mlflow(services, scenes, monkeypatch):
    working = os.environ["MLFLOW_TRACKING_URI"]
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("uavseg.retry.SECONDS_BETWEEN_TRIES", 0)
    # The server is back as soon as the step says that it waits.
    monkeypatch.setattr(
        "uavseg.retry.logger.warning", lambda _: os.environ.update(MLFLOW_TRACKING_URI=working)
    )
    assert form(source=str(scenes), preset="csn-2")["training_gpus"] == "0"
    assert os.environ["MLFLOW_TRACKING_URI"] == working


@pytest.mark.slow
def test_a_pod_needs_shared_storage_and_a_backbone_that_exists(refusal, services, scenes, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert "resnet81" in refusal(check, str(scenes), settings="backbone=resnet81 pretrained=false")
    monkeypatch.delenv("UAVSEG_STORAGE")
    assert "site file" in refusal(check, str(scenes))


@pytest.mark.slow
def test_a_deployment_that_would_be_refused_stops_the_first_step(refusal, services, profile, scenes):
    site = json.dumps({"endpoint": {"max_replicas": 1, "cpu": 4}, "registry": "own"})
    inputs = {"source": str(scenes), "release": "deploy", "site": site}
    outputs = form(**inputs, release_settings="gpus=1 cpu=3 min_gain=0.01")
    assert outputs["gate_settings"] == {"min_gain": 0.01}
    assert outputs["endpoint_settings"] == {
        "max_replicas": 1,
        "cpu": "3",
        "gpus": 1,
        "accelerator": "nvidia.com/gpu",
        "image": f"own/uavseg-serve-gpu:{__version__}",
    }
    assert "manifests/base" in refusal(check, **inputs, release_settings="namespace=default")
    assert "name=NAME" in refusal(check, **inputs, model_name="2027")


@pytest.mark.slow
def test_revisions_follow_the_files_and_nothing_else(services, scenes):
    source = uploaded(scenes, f"{services}/scenes")
    table, weights = f"{services}/classes.csv", f"{services}/encoder.safetensors"
    for address in (table, weights):
        storage_path(address).write_text("1")

    def revisions():
        outputs = form(source=source, classes=table, settings=f"weights={weights}")
        return outputs["revision"], outputs["training_revision"]

    seen = [revisions()]
    uploaded(scenes, source)
    assert revisions() == seen[0]
    for address, text in ((f"{source}/new", "1"), (f"{source}/new", "2"), (table, "2"), (weights, "2")):
        storage_path(address).write_text(text)
        seen.append(revisions())
    assert [len(set(each)) for each in zip(*seen, strict=True)] == [4, 5]


@pytest.mark.slow
def test_a_recurring_run_sees_new_corrections_and_a_new_champion_and_nothing_else(services, run):
    storage_path(source := f"{services}/source").write_text("1")
    corrections, name = f"{services}/corrections", services.rpartition("/")[2]
    inputs = {"source": source, "corrections": corrections, "preset": "csn-2"}

    def crown(bundle):
        with connect() as client:
            with ignore_already_exists():
                client.create_registered_model(name)
            tags = {DIGEST_TAG: Bundle.open(bundle).info.digest}
            version = client.create_model_version(name, uploaded(bundle, f"{services}/model"), tags=tags)
            client.set_registered_model_alias(name, "champion", version.version)

    def changed(before):
        now = form(**inputs, settings=f"start_from=models:/{name}@champion")
        return now, {key for key in before if before[key] != now[key]}

    crown(run / "bundle")
    outputs, _ = changed({})
    assert outputs["main_ingest"] == {"corrections": corrections}
    assert changed(outputs)[1] == set()
    storage_path(f"{corrections}/week-1.zip").write_text("1")
    outputs, keys = changed(outputs)
    assert keys == {"revision", "training_revision"}
    crown(run / "bundle")
    assert changed(outputs)[0]["training_settings"] == {"start_from": f"models:/{name}/2"}


@pytest.mark.slow
def test_training_runs_again_when_the_alias_of_its_teacher_moves(refusal, services, shelf):
    storage_path(source := f"{services}/source").write_text("1")
    revisions = []
    for _ in range(2):
        shelf.add()
        revisions.append(form(source=source, settings=f"teacher=models:/{shelf.name}@challenger"))
    changed = {key for key in revisions[0] if revisions[0][key] != revisions[1][key]}
    assert changed == {"training_revision", "training_settings"}
    assert revisions[1]["training_settings"] == {"teacher": f"models:/{shelf.name}/2"}
    assert "not in the registry" in refusal(check, source, teacher=f"models:/{shelf.name}@champion")


def test_a_baseline_that_is_turned_off_asks_for_no_gpu(scenes):
    on, off = (form(source=str(scenes), gpus="4", baseline=each) for each in ("true", "False"))
    assert [(each["baseline_gpus"], each["choosing_gpus"]) for each in (on, off)] == [("4", "1"), ("0", "0")]


@pytest.mark.slow
def test_fine_tuning_under_another_preset_is_refused(refusal, services, scenes, run, monkeypatch):
    inputs = {"source": str(scenes), "settings": f"start_from={run}"}
    assert "Choose the preset csn-2" in refusal(check, **inputs)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert "no blocks that can be pruned" in refusal(check, **inputs, preset="csn-2", prune="0.5")


@pytest.mark.slow
def test_a_pod_fetches_no_encoder_for_a_starting_model(refusal, services, scenes, run, tmp_path, monkeypatch):
    start = Bundle.open(shutil.copytree(run / "bundle", tmp_path / "start"))
    network = start.info.network | {"network": "pyramid", "backbone": "test_resnet.r160_in1k"}
    lineage = start.info.lineage.model_copy(update={"settings": {"preset": "accurate"}})
    start.info.model_copy(update={"network": network, "lineage": lineage}).write(start.folder)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    inputs = {"source": str(scenes), "preset": "accurate"}
    assert "weights" in refusal(check, **inputs, settings=f"backbone={network['backbone']}")
    assert form(**inputs, settings=f"start_from={start.folder}")["training_revision"]


@pytest.mark.slow
def test_a_model_that_does_not_fit_the_data_is_refused_on_a_cpu(refusal, run, scenes, dataset, tmp_path):
    def refused(data, **settings):
        return refusal(check_dataset, dsl.Dataset(uri=str(data.folder)), preset="csn-2", settings=settings)

    towns_model = api.export(run, tmp_path / "towns", "towns").folder
    assert "classes are not the dataset's" in refused(dataset, teacher=str(towns_model))
    resplit = api.ingest(scenes, tmp_path / "resplit", val_fraction=0.5)
    for role in ("teacher", "start_from"):
        assert "that this dataset holds out" in refused(resplit, **{role: str(run)})
    (towns_model / "model.safetensors").write_text("cut short")
    assert "does not match its hash" in refused(dataset, start_from=str(towns_model))


@pytest.mark.slow
def test_a_deployment_by_hand_gets_what_the_site_gives_a_pipelines(cli, shelf, profile):
    command = "deploy", shelf.add().address, "--site", SITE_FILE, "--dry-run", "--json"
    predictor = cli(*command, "--set", "max_replicas=9").json["manifest"]["spec"]["predictor"]
    (container,) = predictor["containers"]
    assert container["image"].startswith("registry.example.com/drones/uavseg-serve:")
    assert {"name": "MLFLOW_TRACKING_URI", "value": read_site(SITE_FILE).mlflow} in container["env"]
    assert (predictor["imagePullSecrets"], predictor["maxReplicas"]) == ([{"name": "registry-login"}], 9)


def test_a_dataset_that_cannot_be_scored_is_found_before_the_training(refusal, dataset, scenes, tmp_path):
    assert "uavid" in refusal(check_dataset, dsl.Dataset(uri=str(dataset.folder)), "uavid")
    api.ingest(scenes, tmp_path, val_fraction=0)
    assert "no 'val' samples" in refusal(check_dataset, dsl.Dataset(uri=str(tmp_path)))


@pytest.mark.parametrize(
    ("setting", "named"), [({"bands": ["nir"]}, "nir"), ({"main_weight": 0.3}, "a pairing")]
)
def test_a_setting_that_the_data_rules_out_is_refused_on_a_cpu(refusal, dataset, setting, named):
    assert named in refusal(check_dataset, dsl.Dataset(uri=str(dataset.folder)), settings=setting)


def test_a_baseline_is_never_compared_on_the_test_split(refusal, painted, tmp_path):
    samples = tuple(sample for sample in painted.manifest.samples if sample.split != "val")
    painted.manifest.model_copy(update={"samples": samples}).write(tmp_path)
    assert "baseline=false" in refusal(check_dataset, dsl.Dataset(uri=str(tmp_path)), baseline="true")


def test_training_fails_without_the_gpus_that_it_asked_for(refusal, dataset, tmp_path):
    data, model = dsl.Dataset(uri=str(dataset.folder)), dsl.Model(uri=str(tmp_path))
    curves = dsl.HTML(uri=str(tmp_path / "curves"))
    assert "gpus=64 was asked for" in refusal(train, data, model, curves, gpus="64")


def test_a_mistake_ends_the_retries_unless_its_attempt_was_replaced(dataset, monkeypatch):
    def plan(pipeline_run):
        monkeypatch.setenv("UAVSEG_PIPELINE_RUN", pipeline_run)
        return TrainingJob.plan(str(dataset.folder), "csn-2", {}, 0)

    job = plan("first")
    with pytest.raises(UserError), job.record_failure("rank-0"):
        with job.record_failure("rank-0"):
            pass
        raise UserError("replaced")
    with pytest.raises(UserError), plan("first").record_failure("rank-0"):
        raise UserError("diverged")
    with pytest.raises(UserError, match=r"diverged.*new run"):
        plan("first")
    assert plan("second").run == job.run


@given(st.integers(0, 10**6))
def test_counts_are_read_however_kubeflow_delivers_them(count):
    assert {parse_count("n", form) for form in (count, float(count), str(count), f"{count}.0")} == {count}
    with pytest.raises(UserError, match=f"n={count}.5"):
        parse_count("n", count + 0.5)


@given(st.integers(1, 64), st.integers(1, 8))
def test_gpus_are_spread_evenly_or_the_advice_can_be(gpus, per_node):
    site = Site(gpus_per_node=per_node, trainer={"most_nodes": 64})
    try:
        nodes, each = site.spread_gpus(gpus)
    except UserError as error:
        gpus = int(str(error).split()[-1].rstrip("."))
        nodes, each = site.spread_gpus(gpus)
    assert nodes * each == gpus
    assert (nodes - 1) * per_node < gpus <= nodes * per_node


@pytest.mark.parametrize(("preset", "shared"), [("csn-2", True), ("fast", False)])
def test_a_gpu_resumes_a_cpus_training_only_if_nothing_was_left_to_the_device(dataset, preset, shared):
    on_cpu, on_one, on_two = (
        TrainingJob.plan(str(dataset.folder), preset, {}, gpus).run for gpus in range(3)
    )
    assert (on_cpu == on_one, on_one == on_two) == (shared, True)
