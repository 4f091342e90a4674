from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.registry.painted import paint, write_bundle
from uavseg import api
from uavseg.errors import UserError
from uavseg.imaging.types import Photo
from uavseg.inference import segmenter
from uavseg.inference.bundle import REFERENCE_FILE
from uavseg.inference.tta import TTAConfig

RGB = paint(0, 512, 224)[0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return api.load_model(
        write_bundle(tmp_path_factory.mktemp("flag") / "model", metres_per_pixel=1, flag=True)
    )


def test_the_score_is_the_distance_of_the_mean_and_the_local_variance(model):
    tile = RGB[:128, :128]
    cells = tile.reshape(4, 32, 4, 32, 3).astype(float)
    vector = np.r_[tile.mean((0, 1)), np.log(cells.var((1, 3)).mean((0, 1)) + 100)]
    expected = (vector - model.reference.mean) @ model.reference.whitening
    judged = model.segment(Photo(tile)).unfamiliarity
    np.testing.assert_allclose(judged.features, expected, atol=1e-4)
    assert judged.score == pytest.approx(np.linalg.norm(expected), abs=1e-3)


def test_the_verdict_follows_most_of_the_image(model):
    def with_black(columns):
        return model.segment(Photo(RGB * (np.arange(512) >= columns)[:, None])).unfamiliarity

    none, some, whole = map(with_black, (0, 128, 512))
    assert [(each.unfamiliar, each.share) for each in (none, some, whole)] == [
        (False, 0),
        (False, 0.2),
        (True, 1),
    ]


@pytest.mark.parametrize("views", [{"flip": True}, {"scales": (0.5, 1)}, {"scales": (0.5, 2), "flip": True}])
def test_augmented_views_do_not_change_the_score(model, views):
    plain, augmented = (
        each.segment(Photo(RGB)) for each in (model, replace(model, views=TTAConfig(**views)))
    )
    assert augmented.unfamiliarity.score == plain.unfamiliarity.score
    assert augmented.confidence == pytest.approx(plain.confidence, abs=0.05)


@pytest.mark.slow
@given(st.integers(160, 500), st.sampled_from([None, 0.7, 1.5]))
def test_no_data_is_not_judged(model, edge, resolution):
    valid = np.broadcast_to(np.arange(512) < edge, RGB.shape[:2])
    result = model.segment(Photo(RGB * valid[..., None], valid, resolution))
    assert result.unfamiliarity.share == 0
    assert result.confidence > 0.95


def test_an_image_without_data_gets_no_verdict(model):
    result = model.segment(Photo(np.zeros_like(RGB), np.zeros(RGB.shape[:2], bool)))
    assert (result.unfamiliarity, result.confidence) == (None, None)


def test_tiles_that_two_stripes_share_count_once(model, monkeypatch):
    whole = model.segment(Photo(RGB)).unfamiliarity
    monkeypatch.setattr(segmenter, "stripe_width", lambda *_: 200)
    np.testing.assert_allclose(model.segment(Photo(RGB)).unfamiliarity.features, whole.features, atol=1e-6)


def test_a_bundle_without_a_reference_gives_the_same_mask_and_a_confidence(model, tmp_path):
    faded, confidence = Photo(RGB // 2), np.empty(RGB.shape[:2], np.uint8)
    result = api.load_model(write_bundle(tmp_path / "older")).segment(faded, confidence)
    np.testing.assert_array_equal(result.ids, model.mask(faded))
    assert result.unfamiliarity is None
    assert result.confidence == pytest.approx(confidence.mean() / 255, abs=0.02)


def test_a_damaged_reference_is_refused(tmp_path):
    (write_bundle(tmp_path / "model", flag=True) / REFERENCE_FILE).write_bytes(b"cut")
    with pytest.raises(UserError, match=f"{REFERENCE_FILE} is missing or does not match"):
        api.load_model(tmp_path / "model")
