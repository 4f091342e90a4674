import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow.exceptions import MlflowException
from PIL import Image

import uavseg
from tests.models import TINY
from tests.registry.painted import FIELD, IDS, POND, paint, write_bundle, write_dataset
from uavseg import api
from uavseg.inference.bundle import Bundle
from uavseg.registry.card import description
from uavseg.registry.client import connect
from uavseg.registry.lookup import resolve

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("where", ["workspace", "server"])
def test_a_version_has_its_lineage_and_loads_by_alias(
    cli, run, dataset, tmp_path, monkeypatch, request, where
):
    monkeypatch.setenv("UAVSEG_HOME", str(tmp_path / "a home, 100% new"))
    if where == "server":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", request.getfixturevalue("mlflow_server"))
    bundle = shutil.copytree(run / "bundle", tmp_path / "bundle")
    assert "uavseg evaluate" in cli("register", bundle, "--name", "fields", expect=2).err
    scores = cli("evaluate", bundle, dataset.folder, "--json").json
    registered = cli("register", bundle, "--name", "fields", "--json").json
    assert cli("register", bundle, "--name", "fields", "--json").json == registered

    with connect() as client:
        version = client.get_model_version_by_alias("fields", "challenger")
        record = client.get_run(version.run_id).data
    assert version.tags["dataset_digest"] == dataset.manifest.digest
    assert version.tags["code_version"] == Bundle.open(run).info.lineage.code_version
    assert json.loads(version.tags["settings"])["steps"] == 120
    assert float(version.tags["miou"]) == record.metrics["val/standard/miou"] == scores["miou"]

    shutil.rmtree(bundle)
    for address in ("models:/fields@challenger", "models:/fields/1"):
        assert cli("evaluate", address, dataset.folder, "--json").json["miou"] == scores["miou"]
    for address in ("models:/fields@champion", "models:/other@challenger", "models:/fields/7"):
        assert "models:/fields@challenger" in cli("evaluate", address, dataset.folder, expect=2).err


def test_a_version_gets_held_out_scores_only(cli, shelf):
    data, register = shelf.dataset.folder, ("register", shelf.folder / "model", "--name", shelf.name)
    model = write_bundle(shelf.folder / "model", {POND: FIELD}, datasets=[shelf.dataset])
    on_train = api.evaluate(model, data, "train")
    assert "held-out" in cli(*register, expect=2).err
    on_test = api.evaluate(model, data).evaluation
    for split in ("val", "train"):
        api.evaluate(model, data, split)
    assert "held-out" in cli(*register, "--evaluation", on_train.folder, expect=2).err
    cli(*register)
    shelf.add(trained_on=[sample.image_digest for sample in shelf.dataset.split("val")])
    with connect() as client:
        honest, seen = (client.get_model_version(shelf.name, version) for version in "12")
    assert float(honest.tags["miou"]) == on_test.miou != on_train.evaluation.miou
    assert json.loads(honest.tags["miou_interval"]) == list(on_test.intervals["miou"])
    assert "miou" not in seen.tags
    assert "no held-out scores" in seen.description


def test_a_fine_tuned_version_names_its_starting_model(run, other_dataset, tmp_path):
    tuned = api.train(other_dataset.folder, tmp_path, **TINY, steps=2, start_from=run).bundle.folder
    api.evaluate(tuned, other_dataset.folder)
    registered, digest = api.register(tuned, "tuned"), Bundle.open(run).info.digest
    with connect() as client:
        version = client.get_model_version("tuned", str(registered.version))
    assert (version.tags["start_from"], version.tags["start_from_digest"]) == (str(run), digest)
    assert f"Fine-tuned from {run} (digest {digest[:12]})" in version.description.replace("\\", "")
    assert "teacher" not in version.tags


def test_another_models_scores_are_refused(cli, run, dataset, tmp_path):
    _, scores = api.evaluate(run, dataset.folder)
    api.export(run, tmp_path / "towns", "towns")
    assert "another model" in cli("register", tmp_path / "towns", "--evaluation", scores, expect=2).err


def test_a_bundle_loads_from_s3(cli, run, dataset, s3_server):
    for file in (run / "bundle").iterdir():
        s3_server.client.upload_file(str(file), s3_server.bucket, f"models/one/{file.name}")
    remote = cli("evaluate", f"s3://{s3_server.bucket}/models/one", dataset.folder, "--json").json
    assert remote["miou"] == api.evaluate(run, dataset.folder)[0].miou


@pytest.mark.parametrize("scheme", ["mlflow-artifacts:", "s3:"])
def test_a_version_loads_through_pyfunc_without_pickles(shelf, request, monkeypatch, tmp_path, scheme):
    if scheme == "s3:":
        request.getfixturevalue("direct_artifacts")
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    version, (rgb, ids) = shelf.add(), paint(1)
    assert resolve(version.address).source.startswith(scheme)

    (folder := tmp_path / "loaded").mkdir()
    model = mlflow.pyfunc.load_model(f"models:/{shelf.name}@challenger", dst_path=str(folder))
    assert np.array_equal(model.predict(rgb[None]), ids[None])
    assert model.metadata.get_input_schema().inputs[0].shape == (-1, -1, -1, 3)
    assert not [file for file in folder.rglob("*") if file.suffix in (".pkl", ".pt", ".pth")]
    requirements = Path(mlflow.pyfunc.get_model_dependencies(str(folder))).read_text().splitlines()
    assert requirements[-2:] == ["--no-index", f"uavseg[registry]>={uavseg.__version__}"]
    assert Path(mlflow.pyfunc.get_model_dependencies(str(folder), "conda")).is_file()
    with pytest.raises(MlflowException, match="dtype"):
        model.predict(rgb[None].astype(np.float32))
    assert api.evaluate(version.address, shelf.dataset.folder)[0].miou == 1


def test_a_thermal_model_is_scored_and_loaded_with_its_own_band(shelf, tmp_path):
    source = write_dataset(tmp_path, {"train": range(2), "val": [2]}).folder.with_name("source")
    for photo in source.glob("*/images/*.png"):
        kelvin = 29_000 + 3 * np.asarray(Image.open(photo))[..., 0].astype(np.uint16)
        Image.fromarray(kelvin).save(photo)
    dataset = api.ingest(source, tmp_path / "thermal", bands="thermal")
    model = api.train(dataset.folder, tmp_path / "run", "csn-2", **TINY, steps=15).bundle.folder
    result = api.evaluate(model, dataset.folder)
    assert ">thermal<" in result.report.read_text()

    loaded = mlflow.pyfunc.load_model(api.register(model, shelf.name).address)
    (signature,) = loaded.metadata.get_input_schema().inputs
    assert (signature.type, signature.shape) == (np.uint16, (-1, -1, -1, 1))
    mask = loaded.predict(np.asarray(Image.open(source / "val/images/val2.png"))[None, ..., None])[0]
    assert len(np.unique(mask)) > 1
    assert (mask == paint(2)[1]).mean() == pytest.approx(result.evaluation.pixel_accuracy)


def test_racing_runs_add_one_version(shelf, monkeypatch):
    bundle, runs = shelf.evaluated(), 3
    together, create = threading.Barrier(runs), mlflow.MlflowClient.create_model_version

    def create_once_all_have_looked(*arguments, **options):
        together.wait(120)
        return create(*arguments, **options)

    monkeypatch.setattr(mlflow.MlflowClient, "create_model_version", create_once_all_have_looked)
    with ThreadPoolExecutor(runs) as pool:
        results = list(pool.map(lambda _: api.register(bundle, shelf.name), range(runs)))
    assert {result.version for result in results} == {1}
    with connect() as client:
        assert len(client.search_model_versions(f"name = '{shelf.name}'")) == 1
    assert resolve(f"models:/{shelf.name}@challenger").version == 1
    assert api.load_model(results[0].address).info == Bundle.open(bundle).info


def test_the_card_gives_data_scores_speed_and_limits(shelf):
    version = shelf.add({POND: FIELD})
    with connect() as client:
        card = client.get_model_version(shelf.name, str(version.version)).description
    pond = sum(int((paint(seed)[1] == IDS[POND]).sum()) for seed in (12, 13))
    assert f"| \\<b\\>pond\\</b\\> | 200 | {pond:,} | 0.0 |" in card
    assert "| 100.0 | 100.0 | 100.0 |" in card
    for fact in ("| painted | tests |", "megapixels a second", "IoU is under 50% for: \\<b\\>pond"):
        assert fact in card


def test_a_long_card_is_cut_at_a_line_to_fit_mlflow():
    kept, _, pointer = description("| a class | 1 |\n" * 1000).rpartition("\n\n")
    assert len(kept + pointer) < 5000
    assert set(kept.splitlines()) == {"| a class | 1 |"}
    assert "model-card.md" in pointer


def test_a_damaged_bundle_is_not_registered(cli, shelf):
    bundle = shelf.evaluated()
    (bundle / "model.safetensors").write_text("changed")
    assert "hash" in cli("register", bundle, "--name", shelf.name, expect=2).err
    with connect() as client:
        assert not client.search_model_versions(f"name = '{shelf.name}'")


@pytest.mark.parametrize("name", ["a' or name like '%", "a/b", "a@b", ""])
def test_a_name_stays_a_name(cli, shelf, name):
    assert "cannot name a model" in cli("register", shelf.evaluated(), "--name", name, expect=2).err
