"""The choice between a paired training and its baseline."""

import pytest
from kfp import dsl

from tests.registry.painted import FIELD, POND, ROAD, write_bundle
from uavseg.inference.bundle import Bundle
from uavseg_components.choose_model import choose_model
from uavseg_components.train import train


@pytest.fixture
def chosen(painted, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def outputs(paired, unpaired):
        data, model = dsl.Dataset(uri=str(painted.folder)), dsl.Model(uri=str(tmp_path / "model"))
        run, winner, selection = choose_model.python_func(str(paired), str(unpaired), data, model)
        assert run == str(tmp_path / winner)
        assert Bundle.open(tmp_path / "model").info == Bundle.open(tmp_path / winner).info
        return winner, selection

    return outputs


@pytest.mark.parametrize(
    ("paired", "unpaired", "expected"),
    [({}, {POND: FIELD}, "paired"), ({ROAD: FIELD}, {}, "unpaired"), ({}, {}, "unpaired")],
)
def test_the_validation_split_decides_although_there_is_a_test_split(
    chosen, paired, unpaired, expected, tmp_path
):
    write_bundle(tmp_path / "paired" / "bundle", paired)
    write_bundle(tmp_path / "unpaired" / "bundle", unpaired)
    winner, selection = chosen(tmp_path / "paired", tmp_path / "unpaired")
    assert winner == expected
    assert f"100.0% {expected}" in selection
    assert "on source val," in selection


def test_without_a_baseline_the_paired_model_goes_on(chosen, tmp_path):
    nothing = dsl.Dataset(uri=str(tmp_path / "absent")), dsl.Model(uri=str(tmp_path / "skipped"))
    run, _ = train.python_func(*nothing, dsl.HTML(uri=str(tmp_path / "curves")), wanted="false")
    write_bundle(tmp_path / "paired" / "bundle", {ROAD: FIELD})
    assert chosen(tmp_path / "paired", run) == (
        "paired",
        "The paired training is kept, with no baseline to compare it with.",
    )
