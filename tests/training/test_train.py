import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.models import TINY, as_options, interrupting_at
from uavseg import api
from uavseg.data.synthetic import write_scenes
from uavseg.export import bundle
from uavseg.export.onnx import ExportMismatchError
from uavseg.networks.factory import build_network
from uavseg.registry.client import connect
from uavseg.training import trainer as loop
from uavseg.training.presets import PRESETS, resolve_settings
from uavseg.training.run.info import RunInfo
from uavseg.training.train import train

pytestmark = pytest.mark.slow

DEEPLAB = {
    "backbone": "resnet10t",
    "pretrained": False,
    "crop_size": 64,
    "batch_size": 2,
    "validation_patches": 2,
}


def weights(run):
    return load_file(run / "bundle" / "model.safetensors")


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_curves_and_settings_reach_mlflow(run, dataset):
    with connect() as client:
        run_id = json.loads((run / "run.json").read_text())["mlflow_run_id"]
        record = client.get_run(run_id)
        losses = [point.value for point in client.get_metric_history(run_id, "loss")]
    assert record.info.status == "FINISHED"
    assert record.data.params["steps"] == "120"
    assert record.data.tags["dataset_digest"] == dataset.manifest.digest
    assert losses[-1] < losses[0] / 2
    assert {"val_miou", "val_miou_aux1", "val_loss", "learning_rate"} <= set(record.data.metrics)


def test_an_interrupted_run_resumes_to_the_same_weights(dataset, other_dataset, tmp_path):
    api.pair(dataset.folder, other_dataset.folder, pairing := tmp_path / "pairing")
    values = DEEPLAB | {"steps": 6, "validate_every": 3, "checkpoint_steps": 2, "device": "cpu"}
    settings = resolve_settings(None, values)
    train(pairing, tmp_path / "whole", settings)

    with pytest.raises(KeyboardInterrupt):
        train(pairing, tmp_path / "broken", settings, interrupting_at(6))
    assert not (tmp_path / "broken" / "bundle").exists()
    train(pairing, tmp_path / "broken", resolve_settings(None, values | {"workers": 2}))
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "broken"))
    whole, broken = ((tmp_path / name / "pairing.html").read_text() for name in ("whole", "broken"))
    assert whole == broken
    assert "Training learnt this" in whole


def test_the_best_weights_are_exported_and_patience_stops_the_run(dataset, tmp_path, monkeypatch):
    scores, seen = iter([0.1, 0.5, 0.4, 0.3, 0.9]), []

    def scripted(network, *_):
        seen.append({name: value.cpu().clone() for name, value in network.state_dict().items()})
        return {"val_loss": 1.0, "val_miou": next(scores)}

    monkeypatch.setattr(loop, "validate", scripted)
    values = TINY | {"steps": 10, "validate_every": 2, "patience": 2, "select_by": "miou"}
    state = api.train(dataset.folder, tmp_path, "csn-2", **values).state
    assert (state.best_step, state.step) == (4, 8)
    assert [same(weights(tmp_path), each) for each in seen] == [False, True, False, False]


def test_a_run_folder_takes_only_its_own_job(cli, dataset, other_dataset, tmp_path):
    (tmp_path / "settings.yaml").write_text("".join(f"{key}: {value}\n" for key, value in TINY.items()))
    options = "--preset", "csn-2", "--config", tmp_path / "settings.yaml", "--set", "steps=2"
    command = "train", dataset.folder, "--out", tmp_path / "run", *options
    first = cli(*command, "--json").json
    assert cli(*command, "--json").json == first
    assert "seed was 0, is 1" in cli(*command, "--set", "seed=1", expect=2).err
    assert "data has changed" in cli("train", other_dataset.folder, *command[2:], expect=2).err
    assert "other files" in cli("train", dataset.folder, "--out", tmp_path, *options, expect=2).err


def test_a_rerun_leaves_a_users_files_in_the_run_alone(dataset, tmp_path):
    api.train(dataset.folder, tmp_path, "csn-2", **TINY, steps=2)
    own = [tmp_path / "checkpoint-keep.safetensors", tmp_path / "bundle" / "notes.txt"]
    for file in own:
        file.write_text("mine")
    api.train(dataset.folder, tmp_path, "csn-2", **TINY, steps=2)
    assert [file.read_text() for file in own] == ["mine", "mine"]


def test_a_run_of_the_first_release_resumes_with_the_preset_that_it_began_with(tmp_path, monkeypatch):
    release = Path(__file__).parents[1] / "stored" / "0.1.0"
    run = shutil.copytree(release / "unfinished-run", tmp_path / "run")
    began = RunInfo.read(run).settings
    monkeypatch.setitem(PRESETS, began.preset, PRESETS["accurate"])
    assert api.train(release / "dataset", run).state.step == began.steps


def test_fast_is_named_on_a_slow_cpu(cli, dataset, tmp_path, monkeypatch):
    def messages(name):
        options = as_options(TINY | {"steps": 4, "validate_every": 2, "device": "cpu"})
        return cli("train", dataset.folder, "--out", tmp_path / name, "--preset", "csn-2", *options).err

    assert "`fast`" not in messages("quick")
    monkeypatch.setattr(loop, "LONG_ON_A_CPU_SECONDS", 0)
    assert "`fast`" in messages("slow")


def test_divergence_is_explained_and_exports_nothing(cli, dataset, tmp_path):
    options = as_options(TINY | {"steps": 20, "learning_rate": 1e30})
    assert (
        "diverged"
        in cli("train", dataset.folder, "--out", tmp_path, "--preset", "csn-2", *options, expect=2).err
    )
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_full_disk_is_explained_and_the_same_command_then_succeeds(dataset, tmp_path):
    settings, limits = (
        resolve_settings("csn-2", TINY | {"steps": 2}),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError, match="disk may be full"):
            train(dataset.folder, tmp_path, settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.rglob("*.safetensors"))
    assert train(dataset.folder, tmp_path, settings).state.step == 2


def test_a_graph_that_disagrees_with_torch_is_not_written(run, tmp_path, monkeypatch):
    def refuse(network, path, *_):
        path.write_bytes(b"graph")
        raise ExportMismatchError

    monkeypatch.setattr(bundle, "export_onnx", refuse)
    with pytest.raises(ExportMismatchError):
        api.export(run, tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_missing_pretrained_weights_stop_the_run(dataset, tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "uavseg_cli", "train", dataset.folder, "--out", tmp_path / "run"],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "weights=" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


def test_an_auxiliary_head_is_a_model_with_its_datasets_own_ids(cli, run, towns, tmp_path):
    cli("export", run, "--head", "towns", "--out", tmp_path / "bundle")
    cli("predict", tmp_path / "bundle", towns / "images" / "3.png", "--out", tmp_path)
    mask, truth = (np.asarray(Image.open(folder / "3.png")) for folder in (tmp_path, towns / "masks"))
    assert (mask == truth).mean() > 0.8
    assert "scenes, towns" in cli("export", run, "--head", "city", "--out", tmp_path / "no", expect=2).err


@pytest.mark.parametrize(("preset", "settings"), [("csn-1", TINY), ("deeplab-enhanced", DEEPLAB)])
def test_three_datasets_train_a_head_each(dataset, other_dataset, tmp_path, preset, settings):
    write_scenes(tmp_path / "third", 6, (300, 100), seed=900)
    third = api.ingest(tmp_path / "third", tmp_path / "data")
    api.pair(dataset.folder, [other_dataset.folder, third.folder], tmp_path / "pairing")
    api.train(tmp_path / "pairing", tmp_path / "run", preset, **settings, steps=2, aux_scale=0.5)
    heads = [api.export(tmp_path / "run", tmp_path / head, head).info for head in "012"]
    assert [(len(head.classes), head.tiling.scale[0]) for head in heads] == [(5, 1), (3, 0.5), (5, 0.5)]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_each_precision_learns(dataset, precision):
    values = TINY | {"width": 4, "crop_size": 32, "precision": precision, "device": "cpu"}
    settings = resolve_settings("csn-2", values)
    trainer = loop.Trainer(build_network(settings, [5]), [dataset], settings)
    ((images, labels),) = trainer.hardware.load(trainer.batches, range(1))
    losses = [trainer.train_step(images, labels).item() for _ in range(12)]
    assert losses[-1] < 0.8 * losses[0]


def test_a_step_never_reads_a_value_back_from_the_device(dataset, other_dataset):
    values = {"device": "cpu", "precision": "fp32", "sparse_labels": True, "scale": 1, "steps": 10}
    settings = resolve_settings(None, DEEPLAB | values)
    trainer = loop.Trainer(build_network(settings, [5, 3]), [dataset, other_dataset], settings)
    # Meta tensors hold no values, so whatever would make a GPU's host wait fails on them.
    trainer.network.to("meta")
    trainer.objective.to("meta")
    trainer.optimiser = torch.optim.SGD(trainer.network.parameters())
    images, labels = (torch.from_numpy(array).to("meta") for array in trainer.batches[0])
    assert trainer._backward_and_update(images, labels).is_meta
