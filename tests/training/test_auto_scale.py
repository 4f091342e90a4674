from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.models import as_options
from tests.training.photos import dataset_of
from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset
from uavseg.inference.bundle import Bundle
from uavseg.registry.client import connect
from uavseg.training import auto_scale
from uavseg.training.auto_scale import candidate_scales, coarsest_without_loss, resolve_auto_settings
from uavseg.training.presets import resolve_settings
from uavseg.training.source_models import SourceModels

SIDE = 1024
NO_SOURCES = SourceModels(None, None)
SMALL = {
    "backbone": "resnet10t",
    "pretrained": False,
    "width": 16,
    "crop_size": 64,
    "batch_size": 4,
    "workers": 0,
}
LOOKS = np.array([(110, 140, 80), (150, 125, 90), (60, 60, 60)])


def field(seed, wires=False):
    """Two kinds of ground in large patches, whose colours differ by less than their grain."""
    rng = np.random.default_rng(seed)
    labels = (cv2.resize(rng.normal(size=(3, 3)), (SIDE, SIDE), None, 0, 0, cv2.INTER_CUBIC) > 0).astype(
        np.uint8
    )
    for _ in range(3 if wires else 0):
        cv2.line(labels, (0, int(rng.integers(SIDE))), (SIDE, int(rng.integers(SIDE))), 2, 4)
    rgb = LOOKS[labels] + rng.normal(0, 20, (SIDE, SIDE, 3))
    return rgb.clip(0, 255).astype(np.uint8), labels


def fields(folder, wires=False, metres_per_pixel=None):
    photos = [field(seed, wires) for seed in range(7)]
    return dataset_of(folder, photos[:4], photos[4:], 3, ["grass", "soil", "wire"], metres_per_pixel)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return fields(tmp_path_factory.mktemp("plain"), metres_per_pixel=0.02)


@pytest.fixture(scope="module")
def trained(plain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return api.train(plain.folder, folder, "fast", **SMALL, steps=100, int8=False).bundle


def choice_for(dataset, sources=NO_SOURCES, **changes):
    asked = resolve_settings("fast", SMALL | {"steps": 400} | changes)
    settings, reason = resolve_auto_settings(asked, [dataset], sources)
    return SimpleNamespace(scale=settings.scale, reason=reason)


def by_scale(*rows):
    return {(scale, scale): np.array(row) / 100 for scale, row in zip((0.25, 0.5, 1), rows, strict=True)}


@pytest.mark.parametrize(
    ("ious", "expected"),
    [
        (by_scale([90, 80], [90.5, 80.5], [91, 80]), 0.25),
        (by_scale([90, 60], [90, 79], [90, 80]), 0.5),
        # The mean is highest at a quarter, where the last class is lost.
        (by_scale([80] * 9 + [5], [77] * 9 + [20], [75] * 9 + [45]), 1),
        (by_scale([90, 70] + [0] * 50, [90, 76] + [0] * 50, [90, 76] + [0] * 50), 0.5),
        (by_scale([0, 0], [0, 0], [0, 0]), 1),
    ],
)
def test_the_coarsest_scale_at_which_no_class_suffers_wins(ious, expected):
    assert coarsest_without_loss(ious) == (expected, expected)


def test_no_candidate_shrinks_an_image_to_under_half_a_crop(plain):
    scales = candidate_scales(resolve_settings("fast", {"crop_size": 256}), plain, NO_SOURCES)
    assert [across for across, _ in scales] == [0.125, 0.25, 0.5, 1, 2]


@pytest.mark.slow
def test_a_thin_class_holds_the_resolution_up_and_is_named(plain, tmp_path):
    assert choice_for(plain).scale[0] <= 0.25
    choice = choice_for(fields(tmp_path, wires=True))
    assert choice.scale[0] >= 1
    assert "'wire' would lose" in choice.reason


@pytest.mark.slow
def test_examples_of_a_thin_class_hold_it_up_too(tmp_path):
    photos = [field(seed, wires=True) for seed in range(4)]
    for _, labels in photos:
        labels[:, 200:] = IGNORE
    assert choice_for(dataset_of(tmp_path, photos, classes=3)).scale[0] >= 1


@pytest.mark.slow
def test_the_choice_is_recorded_and_masks_keep_their_size(cli, trained, tmp_path):
    scale = trained.info.tiling.scale
    assert scale[0] < 1
    with connect() as client:
        record = client.get_run(trained.info.lineage.mlflow_run_id).data
    assert record.params["scale"] == str(list(scale))
    assert f"at {scale[0]:.3g}" in record.tags["scale_reason"]
    rgb, truth = field(50)
    Image.fromarray(rgb).save(tmp_path / "photo.png")
    cli("predict", trained.folder, tmp_path / "photo.png", "--out", tmp_path / "masks")
    assert (np.asarray(Image.open(tmp_path / "masks" / "photo.png")) == truth).mean() > 0.9


@pytest.mark.slow
def test_a_resumed_run_says_its_scale_and_does_not_choose_again(cli, plain, trained, monkeypatch):
    monkeypatch.delattr(auto_scale, "probe")
    options = as_options(SMALL | {"steps": 100, "int8": False})
    again = cli("train", plain.folder, "--out", trained.folder.parent, "--preset", "fast", *options, "--json")
    assert again.json["scale"] == list(trained.info.tiling.scale)
    assert "A quick probe scored" in again.err


@pytest.mark.slow
def test_a_stated_scale_wins(plain, tmp_path, monkeypatch):
    monkeypatch.delattr(auto_scale, "probe")
    api.train(plain.folder, tmp_path, "fast", **SMALL, steps=100, scale=0.7, int8=False)
    assert Bundle.open(tmp_path).info.tiling.scale == (0.7, 0.7)


@pytest.mark.slow
def test_earlier_models_anchor_the_candidates_at_their_ground_resolution(trained, tmp_path):
    higher = fields(tmp_path, metres_per_pixel=0.06)
    known = 3 * trained.info.tiling.scale[0]
    settings = resolve_settings("fast", {"crop_size": 32})
    taught = [across for across, _ in candidate_scales(settings, higher, SourceModels(None, trained))]
    assert taught[:2] == pytest.approx([known / 2, known])
    assert taught[-1] <= 4 * known + 1e-9
    assert choice_for(higher, SourceModels(trained, None), steps=5).scale[0] == pytest.approx(known)


@pytest.mark.slow
@pytest.mark.parametrize(("metres_per_pixel", "expected"), [(0.0001, 32 / SIDE), (30, 2)])
def test_a_starting_model_of_far_other_imagery_gives_a_usable_scale(
    trained, plain, metres_per_pixel, expected
):
    samples = tuple(
        s.model_copy(update={"metres_per_pixel": metres_per_pixel}) for s in plain.manifest.samples
    )
    far = Dataset(plain.folder, plain.manifest.model_copy(update={"samples": samples}))
    assert choice_for(far, SourceModels(trained, None), steps=5).scale[0] == expected


def test_photos_are_not_enlarged_past_what_the_predictor_takes(plain):
    samples = tuple(s.model_copy(update={"width": 8192, "height": 5460}) for s in plain.manifest.samples)
    large = Dataset(plain.folder, plain.manifest.model_copy(update={"samples": samples}))
    assert candidate_scales(resolve_settings("fast", {"device": "cpu"}), large, NO_SOURCES)[-1] == (1, 1)
