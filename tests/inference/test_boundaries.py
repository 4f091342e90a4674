"""Work along the boundaries alone gives exactly the mask of interpolating everything."""

from unittest.mock import patch

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inference.test_segmenter import DEVICES
from uavseg.inference import boundaries, upsampling
from uavseg.inference.engines.array_backend import NUMPY, ArrayBackend
from uavseg.inference.engines.gpu import TorchBackend
from uavseg.inference.upsampling import Taps, full_size_strips

ROWS, COLUMNS = 13, 17
cells = st.sampled_from([0.7, 2, 2.83, 3, 4, 11.3, 32])


def logits_of(kind, classes, seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(classes, ROWS, COLUMNS)).astype(np.float32)
    smooth = np.stack([cv2.resize(plane[:3, :3], (COLUMNS, ROWS)) for plane in noise])
    kinds = {
        "noise": noise,
        "smooth": smooth,
        "ties": smooth.round(),
        "rounding": 900 * noise[0] + noise / 2e4,
    }
    return kinds[kind]


def everywhere(logits, across, down):
    left = logits[..., across.before]
    wide = left + (logits[..., across.after] - left) * across.fraction
    top = wide[:, down.before]
    return (top + (wide[:, down.after] - top) * down.fraction[:, None]).argmax(0)


@pytest.mark.parametrize("device", ["numpy", *DEVICES])
@pytest.mark.parametrize("kind", ["noise", "smooth", "ties", "rounding"])
@given(st.data(), st.integers(1, 9), cells, cells, st.sampled_from([2**10, 2**19]))
def test_any_window_has_the_classes_of_full_interpolation(device, kind, data, classes, wide, high, at_once):
    taps = []
    for cell, count in ((wide, COLUMNS), (high, ROWS)):
        start = data.draw(st.integers(0, int(cell * count) // 2))
        length = int(cell * count) - start - data.draw(st.integers(0, int(cell * count) // 3))
        taps.append(Taps.of(start, length, cell, count))
    across, down = taps
    logits = logits_of(kind, classes, data.draw(st.integers(0, 99)))[:, down.cells][..., across.cells]
    arrays = ArrayBackend() if device == "numpy" else TorchBackend(device)
    arrays.logits_at_once = at_once
    slabs = np.array_split(logits, data.draw(st.integers(1, len(down.cells))), axis=1)
    with patch.object(upsampling, "is_worthwhile", return_value=True):
        strips = list(full_size_strips(arrays, map(arrays.put, slabs), across, down))
    np.testing.assert_array_equal(np.concatenate(strips, axis=1)[0], everywhere(logits, across, down))


def test_a_class_can_win_between_cells_at_none_of_which_it_is_best():
    logits = np.float32([[[-9, -9]], [[4, 0]], [[3, 3]], [[0, 4]]])
    across = Taps.of(0, 8, 4, 2).blocks(NUMPY, np.s_[:])
    down = Taps.of(0, 1, 1, 1).blocks(NUMPY, np.s_[:])
    assert boundaries.best_classes(NUMPY, logits, across, down).tolist() == [[1, 1, 1, 2, 2, 3, 3, 3]]


def test_only_the_two_classes_at_a_boundary_are_interpolated_and_only_there():
    logits = np.zeros((9, 40, 40), np.float32)
    logits[2] = np.where(np.arange(40) < 20, 5, 1)
    logits[7] = 6 - logits[2]
    taps = Taps.of(0, 40 * 32, 32, 40)
    with patch.object(boundaries, "_bilinear", wraps=boundaries._bilinear) as bilinear:
        (mask,) = np.concatenate(list(full_size_strips(NUMPY, [logits], taps, taps)), axis=1)
    assert (mask[:, :640] == 2).all() and (mask[:, 640:] == 7).all()
    ((corners, *_),) = (call.args for call in bilinear.call_args_list)
    assert corners.shape == (4, 2, 41)


def test_noise_and_tiny_blocks_are_interpolated_everywhere():
    smooth = logits_of("smooth", 5, 0)
    assert boundaries.is_worthwhile(NUMPY, smooth, 32 * 32)
    assert not boundaries.is_worthwhile(NUMPY, smooth, 2 * 2)
    assert not boundaries.is_worthwhile(NUMPY, logits_of("noise", 5, 0), 32 * 32)
