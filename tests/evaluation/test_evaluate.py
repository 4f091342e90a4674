import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from tests.registry.painted import FIELD, IDS, POND, paint, write_bundle, write_dataset
from uavseg import api
from uavseg.data.synthetic import CLASS_COLOURS


def test_scores_and_a_self_contained_report(cli, run, dataset):
    result = cli("evaluate", run, dataset.folder, "--json").json
    assert result["miou"] > 0.6 > 3 * result["commonest_class_miou"]
    assert [row["name"] for row in result["per_class"]] == list(CLASS_COLOURS)
    assert sum(map(sum, result["confusion_matrix"])) == len(dataset.split("val")) * 200 * 150
    assert result["images_trained_on"] == 0
    page = Path(result["report"]).read_text()
    # Leaflet's script holds a link of its own, which the page never shows.
    markup = re.sub(r"(?s)(<script[^>]*>).*?</script>", r"\1", page)
    assert {source[:5] for source in re.findall(r'(?:src|href)="([^"]*)"', markup)} == {"data:"}
    assert all(text in page for text in ("Best images", "Worst images", f"{100 * result['miou']:.1f}"))


def test_views_are_recorded_and_training_images_are_flagged(cli, run, dataset):
    result = cli("evaluate", run, dataset.folder, "--split", "train", "--flip", "--scales", "1,1.5", "--json")
    assert result.json["views"] == {"flip": True, "scales": [1, 1.5]}
    assert result.json["images_trained_on"] == len(dataset.split("train"))
    assert "overstate" in Path(result.json["report"]).read_text()


def test_seen_images_are_left_out_and_the_rest_have_intervals(cli, tmp_path):
    data = write_dataset(tmp_path / "painted")
    copies = write_dataset(tmp_path / "copies", {"train": range(3), "val": [30]}, "jpg")
    model = write_bundle(tmp_path / "model", {POND: FIELD}, datasets=[copies])
    result = cli("evaluate", model, data.folder, "--json").json
    assert [result[key] for key in ("images", "places", "images_left_out", "images_trained_on")] == [
        9,
        9,
        3,
        0,
    ]
    truth = np.ravel([paint(seed)[1] for seed in range(3, 12)])
    expected = jaccard_score(truth, np.where(truth == IDS[POND], IDS[FIELD], truth), average="macro")
    low, high = result["intervals"]["miou"]
    assert low < result["miou"] == pytest.approx(expected)
    assert expected < high
    for text in (Path(result["report"]).read_text(), cli("evaluate", model, data.folder).out):
        assert f"({100 * low:.1f} to {100 * high:.1f})" in text
        assert "were left out" in text
    whole = cli("evaluate", model, data.folder, "--include-seen", "--json").json
    assert (whole["images"], whole["images_trained_on"]) == (12, 3)


def test_classes_are_matched_by_name_not_by_position(run, scenes, dataset, tmp_path):
    rows = [f"{name.upper()},{index}" for index, name in enumerate(CLASS_COLOURS)]
    (tmp_path / "classes.csv").write_text("\n".join(["name,id", *rows[::-1]]))
    reordered = api.ingest(scenes, tmp_path / "data", classes=str(tmp_path / "classes.csv"))

    def matrix(data):
        return sum(np.array(api.evaluate(run, data.folder, s)[0].confusion_matrix) for s in ("train", "val"))

    assert (matrix(reordered) == matrix(dataset)).all()


def test_class_names_stay_text_in_the_report(run, other_dataset, tmp_path):
    api.export(run, tmp_path / "towns", "towns")
    _, folder = api.evaluate(tmp_path / "towns", other_dataset.folder)
    page = (folder / "report.html").read_text()
    assert "open &lt;i&gt;land" in page
    assert "<i>" not in page


def test_the_distorted_protocol_scores_500_crops(run, dataset):
    result, _ = api.evaluate(run, dataset.folder, protocol="csn-distorted")
    assert result.images == 500
    assert result.pixel_accuracy > 0.8


@pytest.mark.parametrize(
    ("options", "named"),
    [(["--split", "tset"], "tset"), (["--scales", "1,big"], "scales"), (["--device", "tpu"], "tpu")],
)
def test_mistakes_are_named(cli, run, dataset, options, named):
    assert named in cli("evaluate", run, dataset.folder, *options, expect=2).err


def test_an_unknown_class_is_named_and_nothing_is_written(cli, run, other_dataset, tmp_path):
    assert (
        "open <i>land" in cli("evaluate", run, other_dataset.folder, "--out", tmp_path / "out", expect=2).err
    )
    assert not (tmp_path / "out").exists()
