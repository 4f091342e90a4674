import json
import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from tests.models import TINY, as_options, interrupting_at
from uavseg import api
from uavseg.networks.factory import build_network
from uavseg.training import trainer as loop
from uavseg.training.losses.objective import WARM_UP
from uavseg.training.optim import WeightAverage
from uavseg.training.presets import resolve_settings
from uavseg.training.schedule import FEWEST_VALIDATIONS, end_of_decay, has_levelled_off, lr_lambda
from uavseg.training.train import train

OPEN_ENDED = TINY | {"schedule": "wsd", "steps": 0, "max_steps": 200, "validate_every": 20, "patience": 0}
OPEN_ENDED |= {"select_by": "miou", "batch_size": 2, "crop_size": 32, "device": "cpu", "workers": 0}


@given(step=st.integers(100, 3200))
def test_a_decay_can_begin_at_any_step_without_changing_the_earlier_ones(step):
    settings = resolve_settings("fast", {"max_steps": 4000})
    last = end_of_decay(step)
    rates = [lr_lambda(each, settings, last) for each in range(last)]
    assert rates[:step] == pytest.approx([lr_lambda(each, settings, 4000) for each in range(step)])
    assert rates[step:] == sorted(rates[step:], reverse=True)
    assert rates[step] > 0.95
    assert 0 < rates[-1] < 0.05


def test_a_score_has_levelled_off_once_doubling_the_steps_adds_next_to_nothing():
    steps = range(100, 1700, 100)
    assert not has_levelled_off({step: 0.01 * math.log2(step) for step in steps})
    assert has_levelled_off({step: 0.002 * math.log2(step) for step in steps})
    assert not has_levelled_off({100: 0.5, 200: 0.4})


def test_one_lucky_validation_does_not_end_a_run_that_still_improves():
    scores = {step: 0.02 * math.log2(step) for step in range(100, 900, 100)}
    scores[200] = scores[800]
    assert not has_levelled_off(scores)


def test_validations_thin_out_as_an_open_ended_run_grows():
    settings = resolve_settings("fast", {})
    steps = [step for step in range(1, 3201) if step % settings.validation_interval(step) == 0]
    assert steps == [*range(100, 800, 100), *range(800, 1600, 200), *range(1600, 3201, 400)]


def test_the_average_is_the_mean_and_leaves_the_weights_as_they_were():
    network = build_network(resolve_settings("csn-2", TINY), [3])
    bias = network.classifier(0).bias
    average = WeightAverage(network)
    for count, value in enumerate((1, 2, 9), 1):
        torch.nn.init.constant_(bias, value)
        average.add(count)
    with average.applied():
        assert bias.tolist() == pytest.approx([4, 4, 4])
    assert bias.tolist() == [9, 9, 9]


def script_scores(monkeypatch, score):
    """Make the validation mIoU a function of the step."""
    current = {}

    def stepped(trainer, *batch, step=loop.Trainer.train_step):
        current["state"] = trainer.state
        return step(trainer, *batch)

    monkeypatch.setattr(loop.Trainer, "train_step", stepped)
    monkeypatch.setattr(
        loop, "validate", lambda *_: {"val_loss": 1, "val_miou": score(current["state"].step)}
    )


@pytest.mark.slow
@pytest.mark.parametrize("interrupted_at", [60, 100])
def test_a_run_winds_down_once_level_and_resumes_exactly(dataset, tmp_path, monkeypatch, interrupted_at):
    # It goes on rising by a hair, so that the last weights are the best.
    script_scores(monkeypatch, lambda step: min(step, 20) / 100 + step / 1e6)
    settings = resolve_settings("csn-2", OPEN_ENDED | {"checkpoint_steps": 11, "validate_every": 10})
    state = train(dataset.folder, tmp_path / "whole", settings).state
    assert (state.levelled_off_at, state.step, state.best_step) == (80, 100, 100)
    assert state.scores("learning_rate")[100] < state.scores("learning_rate")[80] / 10

    with pytest.raises(KeyboardInterrupt):
        train(dataset.folder, tmp_path / "broken", settings, interrupting_at(interrupted_at))
    train(dataset.folder, tmp_path / "broken", settings)
    whole, broken = (
        load_file(tmp_path / run / "bundle" / "model.safetensors") for run in ("whole", "broken")
    )
    assert all(torch.equal(whole[name], broken[name]) for name in whole)


@pytest.mark.slow
def test_averaged_weights_that_score_best_are_the_same_after_a_resume(dataset, tmp_path, monkeypatch):
    script_scores(monkeypatch, lambda step: float(step == 40))
    settings = resolve_settings("csn-2", OPEN_ENDED | {"checkpoint_steps": 11})
    assert train(dataset.folder, tmp_path / "whole", settings).state.best_step == 40
    with pytest.raises(KeyboardInterrupt):
        train(dataset.folder, tmp_path / "broken", settings, interrupting_at(40))
    train(dataset.folder, tmp_path / "broken", settings)
    whole, broken = (
        load_file(tmp_path / run / "bundle" / "model.safetensors") for run in ("whole", "broken")
    )
    assert all(torch.equal(whole[name], broken[name]) for name in whole)


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "steps", "advised"), [(0.001, 120, True), (0, 100, False)])
def test_a_longer_run_is_advised_only_if_the_limit_ended_this_one(
    cli, dataset, tmp_path, monkeypatch, gain, steps, advised
):
    script_scores(monkeypatch, lambda step: gain * step)
    options = as_options(OPEN_ENDED | {"max_steps": 120, "validate_every": 10})
    result = cli("train", dataset.folder, "--out", tmp_path, "--preset", "csn-2", *options, "--json")
    assert result.json["steps"] == steps
    assert ("max_steps=480" in result.err) == advised


@pytest.mark.slow
def test_a_final_fit_ends_by_its_score_on_the_training_images(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "has_levelled_off", lambda scores: len(scores) == 2)
    state = api.train(
        dataset.folder, tmp_path, "csn-2", **OPEN_ENDED | {"patience": 15}, final_fit=True
    ).state
    assert (state.step, state.best_step, state.best_miou) == (50, 50, None)
    assert list(state.scores("train_miou")) == [20, 40, 50]


@pytest.mark.parametrize("limit", [4000, 40_000, 10**6])
def test_every_warm_up_is_over_well_before_a_run_can_level_off(limit):
    settings = resolve_settings("accurate", {"max_steps": limit})
    first_decision = FEWEST_VALIDATIONS * settings.validation_interval(1)
    assert lr_lambda(settings.validation_interval(1), settings, limit) == 1
    assert WARM_UP * settings.planned_steps <= first_decision / 2


@pytest.mark.slow
def test_two_processes_choose_one_scale_and_end_together(dataset, other_dataset, tmp_path):
    api.pair(dataset.folder, other_dataset.folder, tmp_path / "pairing")
    values = {"backbone": "resnet10t", "pretrained": False, "width": 16, "crop_size": 64, "batch_size": 4}
    values |= {
        "max_steps": 100,
        "validate_every": 10,
        "validation_patches": 4,
        "int8": False,
        "device": "cpu",
    }
    # Next to nothing is learnt at this rate, so the score soon levels off.
    values |= {"learning_rate": 1e-9, "sparse_labels": True}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = ["-m", "uavseg_cli", "train", tmp_path / "pairing", "--out", tmp_path / "run", "--preset=fast"]
    done = subprocess.run(
        [*torchrun, "--nproc-per-node=2", *command, *as_options(values), "--json"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("A quick probe scored") == 1
    assert 50 <= json.loads(done.stdout)["steps"] <= 100
