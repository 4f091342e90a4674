"""SegMAN's mixers against naive loops."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from uavseg.networks.encoders.segman.encoder import Mixer
from uavseg.networks.encoders.segman.neighbourhood import neighbourhood_attention, rotate
from uavseg.networks.encoders.segman.scan import Scan, recurrence


def assert_same_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    direction = torch.randn_like(expected)
    gradients = [torch.autograd.grad(result, inputs, direction) for result in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def naive_scan(scan, features):
    batch, channels, height, width = features.shape
    by_rows = [(y, x) for y in range(height) for x in range(width)]
    by_columns = [(y, x) for x in range(width) for y in range(height)]
    step_bias, log_rate, skip = (
        flat.view(4, channels) for flat in (scan.step_bias, scan.log_rate, scan.skip)
    )
    result = torch.zeros_like(features)
    for order, path in enumerate([by_rows, by_columns, by_rows[::-1], by_columns[::-1]]):
        state = torch.zeros(batch, channels)
        for y, x in path:
            token = features[:, :, y, x]
            selected = token @ scan.select[order]
            step = F.softplus(selected[:, :-2] @ scan.step_weight[order] + step_bias[order])
            state = torch.exp(step * -log_rate[order].exp()) * state + step * selected[:, -2:-1] * token
            result[:, :, y, x] += selected[:, -1:] * state + skip[order] * token
    return result


@given(st.integers(1, 2), st.sampled_from([3, 20]), st.integers(1, 5), st.integers(1, 5))
def test_scan_equals_a_loop_over_the_pixels(batch, channels, height, width):
    torch.manual_seed(0)
    scan = Scan(channels)
    with torch.no_grad():
        for parameter in (scan.step_bias, scan.log_rate, scan.skip):
            parameter.normal_(-1, 1)
    features = torch.randn(batch, channels, height, width, requires_grad=True)
    assert_same_values_and_gradients(
        scan(features), naive_scan(scan, features), [features, *scan.parameters()]
    )


def test_scan_survives_decays_that_underflow():
    torch.manual_seed(0)
    scan, features = Scan(4), torch.randn(1, 4, 3, 40, requires_grad=True)
    torch.nn.init.constant_(scan.step_bias, 30)
    assert_same_values_and_gradients(scan(features), naive_scan(scan, features), [features])


def test_recurrence_gradient_matches_finite_differences():
    inputs = [torch.rand(5, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(recurrence, inputs)


def naive_neighbourhood_attention(queries, keys, values, bias, window):
    height, width, channels = queries.shape[2:]

    def around(position, length):
        nearest_first = sorted(range(length), key=lambda other: abs(other - position))
        return torch.tensor(nearest_first[:window])

    result = torch.zeros_like(values)
    for y, x in np.ndindex(height, width):
        rows, columns = torch.cartesian_prod(around(y, height), around(x, width)).T
        scores = (keys[:, :, rows, columns] * queries[:, :, y, x, None]).sum(3) / channels**0.5
        weights = (scores + bias[:, rows - y + window - 1, columns - x + window - 1]).softmax(2)
        result[:, :, y, x] = (weights[..., None] * values[:, :, rows, columns]).sum(2)
    return result


@given(st.integers(1, 14), st.integers(1, 14), st.sampled_from([3, 7, 11]))
def test_neighbourhood_attention_equals_a_loop_over_the_pixels(height, width, window):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, height, width, 4, requires_grad=True) for _ in range(3)]
    inputs.append(torch.randn(3, 2 * window - 1, 2 * window - 1, requires_grad=True))
    expected = naive_neighbourhood_attention(*inputs, window)
    assert_same_values_and_gradients(neighbourhood_attention(*inputs, window), expected, inputs)


def test_rotation_turns_adjacent_pairs_by_row_and_then_by_column():
    heads = torch.randn(4, 5, 12)
    rotated, frequencies = rotate(heads).numpy(), np.array([1, 0.01, 0.0001])
    for y, x in np.ndindex(4, 5):
        pairs = heads[y, x, 0::2].numpy() + 1j * heads[y, x, 1::2].numpy()
        turned = pairs * np.exp(1j * np.concatenate([y * frequencies, x * frequencies]))
        np.testing.assert_allclose(rotated[y, x], np.concatenate([turned.real, turned.imag]), atol=1e-5)


@pytest.mark.parametrize("size", [(2, 3), (7, 7), (9, 8)])
def test_global_attention_uses_the_bicubically_resized_bias(size):
    mixer = Mixer(16, heads=2, window=3, last_stage=True)
    torch.nn.init.normal_(mixer.global_bias)
    queries, keys, values = torch.randn(3, 1, 2, *size, 8)
    bias = F.interpolate(mixer.global_bias[None], [size[0] * size[1]] * 2, mode="bicubic")
    weights = (queries.flatten(2, 3) @ keys.flatten(2, 3).mT / 8**0.5 + bias).softmax(3)
    actual = mixer._attend_globally(queries, keys, values).flatten(2, 3)
    torch.testing.assert_close(actual, weights @ values.flatten(2, 3), rtol=1e-4, atol=1e-4)
