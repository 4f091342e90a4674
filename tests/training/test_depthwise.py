import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from uavseg.training.depthwise import strip_gradients


def gradients(layer, features, mixed=False):
    with torch.autocast("cpu", enabled=mixed):
        result = layer(features)
    weights = torch.arange(result.numel()).view_as(result).sin()
    return result, *torch.autograd.grad((result * weights).sum(), [features, *layer.parameters()])


@given(
    kernel=st.tuples(st.integers(1, 7), st.integers(4, 9)),
    stride=st.integers(1, 3),
    size=st.tuples(st.integers(2, 12), st.integers(2, 12)),
    bias=st.booleans(),
)
def test_gradients_are_those_of_torch(kernel, stride, size, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(5, 5, kernel, stride, [side // 2 for side in kernel], groups=5, bias=bias)
    features = torch.randn(2, 5, *size).to(memory_format=torch.channels_last).requires_grad_()
    with strip_gradients(layer):
        found = gradients(layer, features)
    expected = gradients(layer, features)
    assert found[0].grad_fn.name() != expected[0].grad_fn.name()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_gradients_keep_their_type_in_mixed_precision():
    torch.manual_seed(0)
    layer, features = nn.Conv2d(16, 16, 7, padding=3, groups=16), torch.randn(2, 16, 9, 9, requires_grad=True)
    with strip_gradients(layer):
        found = gradients(layer, features, mixed=True)
    torch.testing.assert_close(found, gradients(layer, features, mixed=True), atol=0.05, rtol=0.05)


@pytest.mark.parametrize(
    "options", [{"dilation": 2}, {"padding": "same"}, {"padding_mode": "reflect"}, {"groups": 2}]
)
def test_other_convolutions_are_left_alone(options):
    layer = nn.Conv2d(4, 4, 5, **{"groups": 4} | options)
    with strip_gradients(layer):
        assert layer(torch.zeros(1, 4, 12, 12)).grad_fn.name().startswith("Convolution")
