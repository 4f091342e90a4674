import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import TINY, as_options
from uavseg.data.dataset import Dataset
from uavseg.inference.bundle import Bundle
from uavseg.networks.factory import build_network
from uavseg.training import auto_config
from uavseg.training.data.sampler import TrainingBatches
from uavseg.training.optim import build_optimiser
from uavseg.training.presets import resolve_settings
from uavseg.training.trainer import Trainer

OPEN = TINY | {"steps": 0, "crop_size": 0, "batch_size": 0, "device": "cpu"}


def resized(dataset, side, copies=1, **changes):
    values = {"width": side, "height": side, "class_pixels": (side**2, 0, 0, 0, 0)} | changes
    samples = tuple(sample.model_copy(update=values) for sample in dataset.manifest.samples) * copies
    return Dataset(dataset.folder, dataset.manifest.model_copy(update={"samples": samples}))


def chosen(datasets, **changes):
    return auto_config.fill_in_sizes(resolve_settings("csn-2", OPEN | changes), datasets)


def test_the_crop_follows_the_images_and_the_length_their_area(dataset):
    small, large, more = (chosen([resized(dataset, *size)]) for size in ((150,), (4000,), (4000, 4)))
    assert (small.crop_size, large.crop_size, large.batch_size) == (128, 256, 8)
    assert small.steps < large.steps == pytest.approx(more.steps / 2, abs=50)
    assert chosen([resized(dataset, 4000)], scale=0.04).crop_size == 160
    given_too = chosen([resized(dataset, 4000)], steps=7, crop_size=96)
    assert (given_too.steps, given_too.crop_size, given_too.batch_size) == (7, 96, 8)


@settings(max_examples=8)
@given(megabytes=st.integers(40, 600))
def test_the_batch_fits_the_memory(dataset, megabytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(auto_config, "memory_budget", lambda: megabytes * 10**6)
        choice = chosen([resized(dataset, 4000)])
    fixed, per_pixel = auto_config.memory_needs(choice, [5])
    assert choice.batch_size >= 4
    assert 0.35 < (fixed + per_pixel * choice.batch_size * choice.crop_size**2) / megabytes / 1e6 <= 0.7


def test_choices_are_printed_and_kept_when_the_run_resumes(cli, dataset, tmp_path, monkeypatch):
    command = (
        "train",
        dataset.folder,
        "--out",
        tmp_path,
        "--preset",
        "csn-2",
        *as_options(OPEN | {"steps": 2}),
    )
    assert "crop_size=128, batch_size=8" in cli(*command).err
    monkeypatch.setattr(auto_config, "memory_budget", lambda: 1)
    assert "crop_size=128, batch_size=8" in cli(*command).err
    assert Bundle.open(tmp_path).info.tiling.size == 128


def test_each_auxiliary_dataset_is_scaled_to_the_main_ground_resolution(dataset):
    datasets = [resized(dataset, 500, metres_per_pixel=metres) for metres in (0.1, 0.2, 0.05, 30, None)]
    recipe = resolve_settings("accurate", {"scale": 0.5, "rare_share": 0, "crop_size": 64})
    assert [across for across, _ in TrainingBatches(datasets, recipe).scales] == [0.5, 1, 0.25, 2, 0.5]


def test_small_auxiliary_images_are_not_shrunk_along_with_large_photos(dataset):
    datasets = [resized(dataset, side) for side in (4000, 4000, 512, 100)]
    recipe = resolve_settings("accurate", {"scale": 0.125, "crop_size": 256})
    assert [across for across, _ in recipe.head_scales(datasets)] == [0.125, 0.125, 0.5, 1]


def test_learning_rates_rise_from_the_encoders_first_layer_to_the_decoder():
    recipe = resolve_settings("accurate", {"backbone": "test_convnext"})
    network = build_network(recipe.model_copy(update={"pretrained": False}), [3])
    groups = build_optimiser(network, recipe, capturable=False).param_groups
    rates = {parameter: group["peak"] for group in groups for parameter in group["params"]}
    encoder = torch.tensor([rates[parameter] for parameter in network.encoder_parameters()])
    assert (encoder.diff() >= 0).all()
    assert [encoder[0], encoder[-1], rates[network.classifier(0).weight]] == pytest.approx([5e-5, 5e-4, 5e-3])


@pytest.mark.parametrize("pretrained", [True, False])
def test_only_a_trained_encoder_of_fast_keeps_its_statistics(dataset, pretrained):
    values = {"backbone": "resnet10t", "steps": 2, "crop_size": 64, "batch_size": 2, "scale": 1, "workers": 0}
    recipe = resolve_settings("fast", values | {"validate_every": 1, "validation_patches": 2})
    network = build_network(recipe.model_copy(update={"pretrained": False}), [5])
    Trainer(network, [dataset], recipe.model_copy(update={"pretrained": pretrained})).fit(
        None, lambda *_: None
    )
    means = {name: value for name, value in network.state_dict().items() if name.endswith("running_mean")}
    for name, mean in means.items():
        assert mean.any() != (pretrained and "backbone" in name)
