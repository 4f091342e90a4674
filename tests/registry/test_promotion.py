from functools import partial

import cv2
import numpy as np
import pytest
from kfp import dsl
from sklearn.metrics import jaccard_score

from tests.ingest.fakes import save
from tests.registry.painted import CLASSES, FIELD, IDS, POND, ROAD, encode, paint, write_bundle, write_dataset
from uavseg.api import evaluate, export, ingest, register
from uavseg.api.registry import history, promote, rollback
from uavseg.data.lineage import TRAINED_ON_FILE
from uavseg.inference.bundle import Bundle
from uavseg.registry import promotion
from uavseg.registry.client import connect
from uavseg.registry.gate import interface_changes
from uavseg.registry.lookup import download, resolve, resolve_champion
from uavseg_components.promote import promote as promote_step

pytestmark = pytest.mark.slow

# The models are equally fast, and a busy machine must not say otherwise.
UNTIMED = ("--set", "max_slowdown=1e6")


def champion(shelf):
    pin = resolve_champion(shelf.name)
    return pin and pin.version


def crown(shelf, mistakes=None, **traits):
    return promote(shelf.add(mistakes, **traits).address, force=True)


def miou_if(mistaken, taken_for):
    truth = np.ravel([paint(seed)[1] for seed in range(12)])
    return jaccard_score(truth, np.where(truth == IDS[mistaken], IDS[taken_for], truth), average="macro")


def test_only_a_better_challenger_becomes_champion_and_rollback_undoes_it(cli, shelf):
    gate = ("promote", shelf.name, shelf.dataset.folder, *UNTIMED)
    shelf.add({POND: FIELD})
    assert champion(shelf) is None
    assert "min_miou" in cli(*gate, "--set", "min_miou=0.9", expect=1).out
    assert cli(*gate, "--json").json["promoted"]

    shelf.add({ROAD: FIELD})
    refusal = cli(*gate, expect=1).out
    assert all(part in refusal for part in ("champion v1", "challenger v2", "95% interval", "not promoted"))
    assert champion(shelf) == 1

    shelf.add()
    comparison = cli(*gate, "--json").json["comparison"]
    assert comparison["champion"]["scores"]["miou"] == pytest.approx(miou_if(POND, FIELD))
    assert comparison["gain"] == pytest.approx(1 - miou_if(POND, FIELD))
    assert 0 < comparison["interval"][0] < comparison["gain"] < comparison["interval"][1]
    assert champion(shelf) == 3
    assert cli(*gate, "--json").json["promoted"]

    assert cli("rollback", shelf.name, "--json").json["version"] == champion(shelf) == 1
    assert "no earlier champion" in cli("rollback", shelf.name, expect=2).err
    moves = cli("history", shelf.name, "--json").json
    assert [(move["action"], move["previous"], move["version"]) for move in moves] == [
        ("promoted", None, 1),
        ("promoted", 1, 3),
        ("rolled back", 3, 1),
    ]
    assert shelf.dataset.manifest.digest[:12] in moves[1]["evidence"]
    with connect() as client:
        assert client.get_model_version(shelf.name, "2").tags["gate"].startswith("Refused.")


def test_a_better_mean_does_not_excuse_a_lost_class(cli, shelf):
    crown(shelf, {ROAD: FIELD})
    shelf.add({POND: FIELD})
    gate = ("promote", shelf.name, shelf.dataset.folder, *UNTIMED, "--json")
    refused = cli(*gate, expect=1).json
    assert refused["comparison"]["gain"] > 0
    (reason,) = refused["reasons"]
    assert "pond</b>' falls from 100.0% to 0.0%" in reason
    assert cli(*gate, "--set", "max_class_drop=1").json["promoted"]


def test_changed_classes_are_refused(cli, shelf):
    crown(shelf, {POND: FIELD})
    shelf.add(classes=(*CLASSES[:2], CLASSES[2].model_copy(update={"id": 7})))
    assert "classes changed" in cli("promote", shelf.name, shelf.dataset.folder, expect=2).err
    assert champion(shelf) == 1
    cli("promote", shelf.name, "--force")
    assert (history(shelf.name)[-1].action, champion(shelf)) == ("forced", 2)


def test_a_held_out_image_refuses_a_challenger_that_saw_it_and_is_left_out_for_a_champion(cli, shelf):
    sample, gate = shelf.dataset.split("test")[3], ("promote", shelf.name, shelf.dataset.folder, *UNTIMED)
    crown(shelf, {POND: FIELD}, trained_on=[sample.image_digest])
    shelf.add(trained_on=[sample.image_digest])
    assert f"trained on 1 of the 12 held-out images, such as {sample.name}" in cli(*gate, expect=2).err
    shelf.add()
    comparison = cli(*gate, "--json").json["comparison"]
    assert (comparison["images"], comparison["images_left_out"], champion(shelf)) == (11, 1, 3)
    crown(shelf, {POND: FIELD}, trained_on=[each.image_digest for each in shelf.dataset.split("test")])
    shelf.add()
    assert "The champion has seen 12 of the scored images" in cli(*gate).out


def test_jpeg_copies_of_held_out_images_are_known_with_and_without_fingerprints(cli, shelf, tmp_path):
    copies = write_dataset(tmp_path / "copies", {"train": range(12), "val": [30]}, "jpg")
    others = write_dataset(tmp_path / "others", {"train": range(40, 43), "val": [30]})
    gate = ("promote", shelf.name, shelf.dataset.folder, *UNTIMED)
    crown(shelf, {POND: FIELD})
    shelf.add(datasets=[copies])
    assert "trained on 12 of the 12 held-out images" in cli(*gate, expect=2).err

    def add_as_release_0_1_0(dataset):
        shelf.add(trained_on=[sample.image_digest for sample in dataset.split("train")])
        assert "--set trained_on=" in cli(*gate, expect=2).err
        return *gate, "--set", f"trained_on={others.folder},{copies.folder}"

    assert "trained on 12 of the 12 held-out images" in cli(*add_as_release_0_1_0(copies), expect=2).err
    assert champion(shelf) == 1
    cli(*add_as_release_0_1_0(others))
    crown(shelf, {POND: FIELD})
    shelf.add(trained_on=["0" * 64])
    cli(*gate, "--set", "allow_untraced=true")


def test_one_small_flight_takes_a_better_model_through_the_default_gate(cli, shelf, tmp_path):
    rgb, ids = paint(0, 420, 360)
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 90, ids.shape), (0, 0), 2)
    rgb = (rgb + grain[..., None]).clip(0, 255).astype(np.uint8)
    for number, (row, column) in enumerate(np.ndindex(5, 4)):
        part = np.s_[55 * row : 55 * row + 132, 80 * column : 80 * column + 176]
        save(tmp_path / f"flight/images/DJI_{number:04}.png", rgb[part])
        save(tmp_path / f"flight/masks/DJI_{number:04}.png", ids[part])
    save(tmp_path / "flight/classes.csv", "name,id\n" + "".join(f"{c.name},{c.id}\n" for c in CLASSES))
    flight = ingest(tmp_path / "flight", tmp_path / "flight dataset")
    crown(shelf, {POND: FIELD}, datasets=[flight])
    shared = export(shelf.evaluated(datasets=[flight]), tmp_path / "shared").folder
    assert not (shared / TRAINED_ON_FILE).exists()
    evaluate(shared, flight.folder)
    assert (download(register(shared, shelf.name).address) / TRAINED_ON_FILE).is_file()
    said = cli("promote", shelf.name, flight.folder, *UNTIMED).out
    assert "blocks of this site" in said
    assert champion(shelf) == 2


def test_one_place_cannot_replace_a_champion_however_many_frames_show_it(cli, shelf, tmp_path):
    source = write_dataset(tmp_path / "one", {"train": [20], "test": [0], "val": [21]}).folder.with_name(
        "source"
    )
    for frame in range(1, 12):
        rgb, ids = paint(0)
        rgb[0, 0] = frame
        (source / "test" / "images" / f"{'abcdefghijkl'[frame]}.png").write_bytes(encode(rgb))
        (source / "test" / "masks" / f"{'abcdefghijkl'[frame]}.png").write_bytes(encode(ids))
    gate = ("promote", shelf.name, ingest(source, tmp_path / "frames").folder, *UNTIMED, "--json")
    crown(shelf, {POND: FIELD})
    shelf.add()
    refused = cli(*gate, expect=1).json
    assert (refused["comparison"]["images"], refused["comparison"]["interval"]) == (12, None)
    assert "independent places" in refused["reasons"][0]
    assert cli(*gate, "--set", "significant=false").json["promoted"]


def test_a_first_model_that_is_no_better_than_a_guess_is_refused(cli, shelf):
    shelf.add({FIELD: ROAD, POND: ROAD})
    assert "guessing the commonest class" in cli("promote", shelf.name, shelf.dataset.folder, expect=1).out
    assert champion(shelf) is None


def test_a_champions_void_class_neither_stops_the_comparison_nor_lowers_its_mean(tmp_path):
    void = CLASSES[POND].model_copy(update={"name": "Unlabeled"})
    source = write_dataset(tmp_path / "void").folder.with_name("source")
    dataset = ingest(source, tmp_path / "two classes", ignore=CLASSES[POND].name)
    bundle = write_bundle(tmp_path / "old", {ROAD: POND}, (*CLASSES[:2], void))
    assert evaluate(bundle, dataset.folder).evaluation.miou == 0.5
    new = Bundle.open(bundle).info
    assert not list(interface_changes(new.model_copy(update={"classes": CLASSES[:2]}), new))


def test_rollback_knows_moves_made_in_mlflow_and_skips_deleted_versions(shelf):
    for _ in range(3):
        crown(shelf)
    shelf.add()
    with connect() as client:
        client.set_registered_model_alias(shelf.name, "champion", "4")
        client.delete_model_version(shelf.name, "2")
    assert [rollback(shelf.name).version for _ in range(2)] == [3, 1]
    assert history(shelf.name)[3].action == "moved in MLflow"


def test_a_move_back_in_mlflow_shows_at_once_and_is_not_undone_by_rollback(cli, shelf, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    for _ in range(3):
        crown(shelf)
    with connect() as client:
        client.set_registered_model_alias(shelf.name, "champion", "2")
    *_, forced, moved = cli("history", shelf.name).out.splitlines()
    assert "v3  forced by ada@" in forced
    assert moved.endswith("v2  moved in MLflow")
    assert moved.lstrip().startswith("noticed at")
    assert rollback(shelf.name).version == 1


def test_a_champion_crowned_during_the_comparison_stays(shelf, monkeypatch):
    crown(shelf, {POND: FIELD})
    rival, compare = shelf.add(), promotion._run_gate

    def compare_while_another_run_promotes(*arguments):
        promote(rival.address, force=True)
        return compare(*arguments)

    monkeypatch.setattr(promotion, "_run_gate", compare_while_another_run_promotes)
    decision = promote(shelf.add().address, shelf.dataset.folder, limits={"max_slowdown": 1e6})
    assert "changed during the comparison" in decision.verdict
    assert champion(shelf) == rival.version


@pytest.mark.usefixtures("direct_artifacts")
def test_a_version_whose_files_are_lost_cannot_be_forced(cli, shelf, s3_server):
    key = resolve(shelf.add().address).source.removeprefix(f"s3://{s3_server.bucket}/")
    s3_server.client.delete_object(Bucket=s3_server.bucket, Key=f"{key}/model.onnx")
    assert f"models:/{shelf.name}/1" in cli("promote", shelf.name, "--force", expect=2).err
    assert champion(shelf) is None


def test_the_step_shows_a_refusal_and_does_not_fail(shelf, tmp_path):
    crown(shelf)
    promoted, verdict = promote_step.python_func(
        shelf.add({POND: FIELD}).address,
        dsl.Dataset(uri=str(shelf.dataset.folder)),
        dsl.Markdown(uri=str(tmp_path / "comparison")),
    )
    assert not promoted
    assert "min_gain" in verdict
    assert (
        "| \\<b\\>pond\\</b\\> | 100.0 (100.0 to 100.0) | 0.0 (0.0 to 0.0) |"
        in (tmp_path / "comparison").read_text()
    )


def test_the_step_does_not_undo_a_rollback(shelf, tmp_path):
    crown(shelf, {POND: FIELD})
    step = partial(
        promote_step.python_func,
        shelf.add().address,
        dsl.Dataset(uri=str(shelf.dataset.folder)),
        dsl.Markdown(uri=str(tmp_path / "comparison")),
        settings={"max_slowdown": 1e6},
    )
    assert step()[0]
    rollback(shelf.name)
    assert "was rolled back" in step()[1]
    assert champion(shelf) == 1
    assert promote(shelf.name, shelf.dataset.folder, limits={"max_slowdown": 1e6}).promoted


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ((), "Give a dataset"),
        (("data", "--force"), "--force alone"),
        (("--force", "--set", "min_gain=0.1"), "--force alone"),
        (("data", "--set", "min_gian=0.1"), "min_gain"),
        (("data", "--set", "min_miou=80"), "min_miou=80"),
        (("--force",), "not in the registry"),
    ],
)
def test_mistakes_are_named(cli, shelf, arguments, hint):
    assert hint in cli("promote", shelf.name, *arguments, expect=2).err
