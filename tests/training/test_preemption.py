"""Losing the process, a checkpoint, the store or MLflow in the middle of a run."""

import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.models import TINY, as_options
from tests.processes import wait_until
from tests.relay import relay
from uavseg import api, retry
from uavseg.errors import UserError
from uavseg.registry.client import connect
from uavseg.registry.tracking import track_training
from uavseg.storage.paths import storage_path
from uavseg.training import trainer
from uavseg.training.presets import resolve_settings
from uavseg.training.run.checkpoint import Checkpoint, TrainState, checkpoints_among
from uavseg.training.run.folder import run_folder
from uavseg.training.train import train, untracked

pytestmark = pytest.mark.slow

VALUES = TINY | {"width": 4, "crop_size": 32, "device": "cpu", "precision": "fp32", "validation_patches": 2}
VALUES |= {"steps": 12, "validate_every": 2, "checkpoint_steps": 3}
SETTINGS = resolve_settings("csn-2", VALUES)


def watching(tracker, events):
    """A tracker that calls `events[step]` after it has logged that step."""

    @contextmanager
    def watched(run):
        with tracker(run) as (run_id, log):
            yield run_id, lambda step, metrics: (log(step, metrics), events.pop(step, lambda: None)())

    return watched


def interrupt():
    raise KeyboardInterrupt


def interrupted(dataset, out, step, settings=SETTINGS):
    with pytest.raises(KeyboardInterrupt):
        train(dataset.folder, out, settings, watching(untracked, {step: interrupt}))


def weights(trained):
    return (trained.bundle.folder / "model.safetensors").read_bytes()


def logged_steps(trained):
    with connect() as client:
        history = client.get_metric_history(trained.bundle.info.lineage.mlflow_run_id, "loss")
    return sorted(point.step for point in history)


@pytest.fixture(scope="module")
def unbroken(dataset, tmp_path_factory):
    return train(dataset.folder, tmp_path_factory.mktemp("unbroken"), SETTINGS)


def test_a_damaged_checkpoint_falls_back_and_mlflow_gets_what_it_missed(dataset, unbroken, tmp_path, capfd):
    interrupted(dataset, tmp_path, 10)
    newest = tmp_path / "checkpoint-000000009.safetensors"
    newest.write_bytes(newest.read_bytes()[:-4] + b"oops")
    (tmp_path / ".partial-cut.safetensors").write_bytes(b"half")
    trained = train(dataset.folder, tmp_path, SETTINGS, track_training)
    assert "Resuming from step 6" in capfd.readouterr().err
    assert weights(trained) == weights(unbroken)
    assert logged_steps(trained) == [2, 4, 6, 8, 10, 12]
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["checkpoint.safetensors"]


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_no_cut_or_changed_byte_gives_wrong_weights(tmp_path_factory, place, cut):
    folder = tmp_path_factory.mktemp("run")
    for step in (1, 2):
        Checkpoint(TrainState(step), {"network": {"weight": torch.full([40], float(step))}}).write(folder)
    newest = max(folder.iterdir())
    content = bytearray(newest.read_bytes())
    content[index := int(place * len(content))] ^= 1
    newest.write_bytes(content[:index] if cut else content)
    read = Checkpoint.read(folder)
    assert read.state == TrainState(1)
    assert read.groups["network"]["weight"].tolist() == [1] * 40


@pytest.mark.parametrize("version", [b"1", b"3"])
def test_a_changed_format_version_is_damage_too(tmp_path, version):
    for step in (1, 2):
        Checkpoint(TrainState(step), {"network": {"weight": torch.zeros(4)}}).write(tmp_path)
    newest = max(tmp_path.iterdir())
    key = b'"format_version":"'
    newest.write_bytes(newest.read_bytes().replace(key + b"2", key + version))
    assert Checkpoint.read(tmp_path).state == TrainState(1)


def test_checkpoints_are_also_written_by_time(dataset, unbroken, tmp_path):
    settings = resolve_settings("csn-2", VALUES | {"checkpoint_steps": 1000, "checkpoint_minutes": 1e-9})
    interrupted(dataset, tmp_path, 6, settings)
    assert Checkpoint.read(tmp_path).state.step == 5
    # Step 5 lies between two points of the curve.
    resumed = train(dataset.folder, tmp_path, settings)
    assert weights(resumed) == weights(unbroken)
    losses = [[metrics["loss"] for _, metrics in each.state.history] for each in (resumed, unbroken)]
    assert losses[0] == losses[1]


def test_an_outage_of_both_services_loses_neither_the_run_nor_its_metrics(
    dataset, unbroken, services, monkeypatch
):
    monkeypatch.setattr(retry, "SECONDS_BETWEEN_TRIES", 0.1)
    with relay(os.environ["AWS_ENDPOINT_URL"]) as store, relay(os.environ["MLFLOW_TRACKING_URI"]) as mlflow:
        monkeypatch.setenv("AWS_ENDPOINT_URL", store.address)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.address)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")

        def cut():
            store.down = mlflow.down = True

        def wait_between_tries(_seconds):
            """A service comes back only after the run has trained to its end and has had to wait."""
            if not events:
                (store if store.down else mlflow).down = False

        events = {2: cut, 12: lambda: wait_until(lambda: store.dropped and mlflow.dropped)}
        monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=wait_between_tries))
        trained = train(dataset.folder, f"{services}/run", SETTINGS, watching(track_training, events))
        assert not store.down and not mlflow.down
        assert logged_steps(trained) == [2, 4, 6, 8, 10, 12]
        stored = api.model_folder(trained.bundle_address) / "model.safetensors"
    assert stored.read_bytes() == weights(unbroken)


def test_a_run_in_storage_takes_only_its_own_job_and_its_newest_attempt(cli, dataset, services):
    run = f"{services}/run"

    def replaced():
        wait_until(lambda: checkpoints_among(storage_path(run).list_files()))
        storage_path(f"{run}/writer").write_text("a newer attempt")

    with pytest.raises(UserError, match="newer attempt"):
        train(dataset.folder, run, SETTINGS, watching(untracked, {4: replaced}))
    assert storage_path(run).list_files().keys() == {"writer", "run.json", "checkpoint-000000003.safetensors"}
    shutil.rmtree(run_folder(run).path)
    command = "train", dataset.folder, "--preset", "csn-2", *as_options(VALUES)
    assert "seed was 0, is 1" in cli(*command, "--out", run, "--set", "seed=1", expect=2).err
    assert "other files" in cli(*command, "--out", services, expect=2).err


def test_two_processes_cannot_train_in_one_folder(dataset, tmp_path):
    with run_folder(tmp_path).lock(), pytest.raises(UserError, match="Another process"):
        train(dataset.folder, tmp_path, SETTINGS)


def test_running_out_of_gpu_memory_says_what_to_lower(dataset, tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(trainer.Trainer, "train_step", full)
    with pytest.raises(UserError, match="batch_size=4 and crop_size=32"):
        train(dataset.folder, tmp_path, SETTINGS)
