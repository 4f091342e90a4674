import numpy as np
import pytest
import torch
from sklearn.covariance import EmpiricalCovariance

from uavseg import api
from uavseg.data.synthetic import draw_scene
from uavseg.export import int8, reference
from uavseg.export.reference import Window, fit_reference
from uavseg.imaging.types import Photo
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.gpu import TorchEngine
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.unfamiliar import describe

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def places(seed, count, windows=6, shift=0):
    """Each place has a look of its own, which its windows of four tiles share."""
    rng, found = np.random.default_rng(seed), []
    for place in range(count):
        tiles = shift + rng.normal(size=(2, 10)) + rng.normal(size=(windows, 4, 2, 10))
        tiles[..., 1, :] = np.exp(tiles[..., 1, :] / 4)
        found += [Window(each, ("train", f"{seed} {place}")) for each in tiles]
    return found


def flagged_share(fitted, windows, tiles=4):
    return np.mean(
        [fitted.score(np.linalg.norm(fitted.whiten(each.pooled[:tiles]), axis=1)) > 1 for each in windows]
    )


def test_distances_are_those_of_mahalanobis(monkeypatch):
    monkeypatch.setattr(reference, "SHRINKAGE", 0)
    known, new = places(0, 20), places(1, 1)[0].pooled
    fitted = fit_reference(("layer",), known)
    vectors = describe(np.concatenate([each.pooled for each in known]), fitted.variance_floor)
    expected = EmpiricalCovariance().fit(vectors).mahalanobis(describe(new, fitted.variance_floor)) ** 0.5
    ratios = expected / np.linalg.norm(fitted.whiten(new), axis=-1)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 8, 20])
def test_new_places_of_the_same_kind_raise_few_false_alarms_at_any_size(count):
    fitted = [fit_reference(("layer",), places(seed, count, 2)) for seed in range(8)]
    new = [places(100 + seed, 40, 1) for seed in range(8)]
    for tiles in (1, 4):
        assert np.mean([flagged_share(*each, tiles) for each in zip(fitted, new, strict=True)]) <= 0.1
    assert min(flagged_share(each, places(99, 20, 1, shift=5)) for each in fitted) > 0.9


def test_one_place_of_another_kind_becomes_familiar_and_leaves_the_threshold_useful():
    other_kind = places(1, 1, windows=24, shift=[[30], [0]])
    fitted = fit_reference(("layer",), places(0, 12) + other_kind[:12])
    assert flagged_share(fitted, other_kind[12:]) == 0
    assert flagged_share(fitted, places(2, 30, 1, shift=np.tile([5, -5], 5))) == 1


def test_dead_channels_and_identical_images_give_a_finite_reference():
    windows = [each._replace(pooled=np.zeros_like(each.pooled)) for each in places(0, 4)]
    fitted = fit_reference(("layer",), windows)
    assert flagged_share(fitted, windows) == 0
    assert flagged_share(fitted, places(1, 3)) == 1


@pytest.mark.parametrize(("count", "windows"), [(2, 50), (3, 1)])
def test_too_little_imagery_gives_no_reference_and_says_so(count, windows, capfd):
    assert fit_reference(("layer",), places(0, count, windows)) is None
    assert f"have {4 * count * windows} from {count}" in capfd.readouterr().err


@pytest.fixture(scope="module")
def exported(run, dataset, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(int8, "MOST_MIOU_LOST", 1)
        patch.setattr(int8, "MOST_IOU_LOST_BY_A_CLASS", 1)
        return api.export(run, tmp_path_factory.mktemp("flag") / "model", dataset=dataset.folder)


@pytest.mark.parametrize("device", DEVICES)
def test_a_trained_model_gives_the_same_verdicts_in_int8_and_in_torch(exported, device):
    scenes = [draw_scene(seed, 200, 150)[0] for seed in range(500, 510)]
    noise = np.random.default_rng(0).integers(256, size=scenes[0].shape, dtype=np.uint8)
    images = [*scenes, 0 * noise, noise]
    in_int8 = api.load_model(exported.folder, "cpu")
    in_torch = Segmenter(exported.info, TorchEngine(exported, device), reference=exported.reference)
    scores, again = (
        np.array([model.segment(Photo(rgb)).unfamiliarity.score for rgb in images])
        for model in (in_int8, in_torch)
    )
    assert in_int8.engine.name == "openvino-int8"
    assert (scores[:10] > 1).sum() <= 1
    assert min(*scores[10:], *again[10:]) > 1
    np.testing.assert_allclose(again[:10], scores[:10], rtol=0.15)


def test_an_export_without_the_dataset_keeps_the_reference_of_the_same_weights(run, tmp_path):
    again, other_head = api.export(run, tmp_path / "again"), api.export(run, tmp_path / "towns", "towns")
    np.testing.assert_array_equal(again.reference.whitening, Bundle.open(run).reference.whitening)
    assert other_head.reference is None
