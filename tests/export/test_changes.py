import io
import json

import pytest
from PIL import Image

from tests.registry.painted import FIELD, IDS, POND, encode, paint, write_bundle, write_dataset
from uavseg import api
from uavseg.inference.bundle import Bundle
from uavseg.training.source_models import teacher_order


@pytest.fixture
def model(tmp_path):
    return write_bundle(tmp_path / "model", {POND: FIELD})


def test_new_names_and_colours_reach_the_masks_whose_values_stay(cli, model, tmp_path):
    changes = "--rename", "FIELD=Grünland", "--colour", "grünland=#0000ff", "--colour", "road=1,2,3"
    result = cli("export", model, "--out", tmp_path / "new", *changes, "--json").json
    assert result["classes"][:2] == [
        {"name": "Grünland", "id": 10, "colour": [0, 0, 255]},
        {"name": "road", "id": 3, "colour": [1, 2, 3]},
    ]
    assert result["digest"] != Bundle.open(model).info.digest
    (photo := tmp_path / "a.png").write_bytes(encode(paint(0)[0]))
    old, new = (
        Image.open(io.BytesIO(api.predict(each, photo, tmp_path / "out").masks[0].read_bytes()))
        for each in (model, tmp_path / "new")
    )
    assert old.tobytes() == new.tobytes()
    assert new.getpalette()[3 * IDS[FIELD] :][:3] == [0, 0, 255]


def test_only_a_renamed_bundle_needs_the_newer_format(model, tmp_path):
    api.export(model, tmp_path / "recoloured", colours={"road": (1, 2, 3)}, rename={"road": "road"})
    api.export(model, tmp_path / "renamed", rename={"road": "track"})
    recoloured, renamed = (
        json.loads((tmp_path / name / "bundle.json").read_text()) for name in ("recoloured", "renamed")
    )
    assert recoloured.keys() == json.loads((model / "bundle.json").read_text()).keys()
    assert (recoloured["format_version"], renamed["format_version"]) == (1, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rename", "raod=track"], "Did you mean 'road'"),
        (["--rename", "road=Field"], "Two classes would be named"),
        (["--rename", "road="], "no name"),
        (["--rename", "road=unlabeled"], "out of the scores"),
        (["--colour", "road=reddish"], "'reddish' is not a colour"),
        (["--colour", "road=40,200,40"], "share a colour"),
        (["--rename", "road=track", "--colour", "road=1,2,3"], "Choose from: field, track"),
        (["--metres-per-pixel", "0"], "impossible"),
        (["--format", "onnx"], "bundle, deepness"),
    ],
)
def test_a_bad_change_is_refused_by_name(cli, model, tmp_path, options, cause):
    assert cause in cli("export", model, "--out", tmp_path / "new", *options, expect=2).err
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_a_renamed_model_scores_the_same_under_any_of_its_names(model, tmp_path):
    def ious(folder, dataset):
        return {row.name: row.iou for row in api.evaluate(folder, dataset.folder).evaluation.per_class}

    old = write_dataset(tmp_path / "old", {"test": range(3), "val": [3], "train": [4]})
    info = Bundle.open(model).info
    origin = info.lineage.datasets[0].model_copy(update={"digest": old.manifest.digest})
    info.model_copy(update={"lineage": info.lineage.model_copy(update={"datasets": (origin,)})}).write(model)
    expected = list(ious(model, old).values())

    swapped = api.export(model, tmp_path / "swapped", rename={"field": "road", "road": "field"})
    assert ious(swapped.folder, old) == dict(zip(["road", "field", "<b>pond</b>"], expected, strict=True))
    # In the second step, `field` names another class than it did at first.
    api.export(model, tmp_path / "renamed", rename={"field": "crop"})
    renamed = api.export(tmp_path / "renamed", tmp_path / "renamed", rename={"road": "field"})
    (tmp_path / "classes.csv").write_text("name,id\nfield,3\n<b>pond</b>,200\ncrop,10\n")
    new = api.ingest(tmp_path / "old/source", tmp_path / "new", classes=tmp_path / "classes.csv")
    for dataset in (old, new):
        assert list(ious(renamed.folder, dataset).values()) == expected
        ids = [renamed.info.classes[index].id for index in teacher_order(renamed, dataset)]
        assert ids == [label.id for label in dataset.manifest.classes]
