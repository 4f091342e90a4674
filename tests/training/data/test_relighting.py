import numpy as np
import pytest

from uavseg.data.augmentation import Augmenter


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_relighting_multiplies_each_colour_by_one_gain(dtype):
    pixels, labels = np.zeros((3, 4, 3), dtype), np.zeros((3, 4), np.uint8)
    pixels[1], pixels[2] = 60, 120
    augment = Augmenter("none", relight=True)
    found = np.array([augment(pixels, labels, np.random.default_rng(seed))[0][:, 0] for seed in range(50)])
    assert found.dtype == dtype
    assert not found[:, 0].any()
    assert found[:, 2] == pytest.approx(2.0 * found[:, 1], abs=1)
    gains = found[:, 2] / 120
    assert gains.mean(1).min() < 0.7 < 1.2 < gains.mean(1).max()
    assert np.ptp(gains[:, 0] / gains[:, 2]) > 0.2


def test_other_bands_are_not_relit():
    pixels = np.random.default_rng(0).integers(255, size=(8, 8, 4), dtype=np.uint8)
    plain, relit = (
        Augmenter("nadir", ("red", "green", "blue", "nir"), relight)(
            pixels, pixels[..., 0], np.random.default_rng(0)
        )[0]
        for relight in (False, True)
    )
    assert np.array_equal(plain, relit)


def test_relighting_keeps_the_recipes_own_changes_which_can_lift_black_as_haze_does():
    black, augment = np.zeros((4, 4, 3), np.uint8), Augmenter("aerial", relight=True)
    assert any(augment(black, black[..., 0], np.random.default_rng(seed))[0].any() for seed in range(10))
