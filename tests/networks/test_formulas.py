"""The papers' blocks against their printed formulas, worked with numpy loops."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from uavseg.networks.architectures import segformer
from uavseg.networks.architectures.attention import ChannelAttention, PositionAttention
from uavseg.networks.architectures.deeplab import FeatureFusion, Separable
from uavseg.networks.layers import grid_pool, resize, resize_by_products

sides = st.integers(1, 12)


def randomised(module):
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.1 if name.endswith("running_var") else -0.5, 0.5)
    return module.double().eval().requires_grad_(False)


def feature_map(channels, height, width):
    return np.random.default_rng(0).normal(size=(channels, height, width))


def run(function, features):
    return function(torch.from_numpy(features)[None])[0].numpy()


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def convolve(layer, features):
    weight, size = layer.weight.numpy(), layer.kernel_size[0]
    padded = np.pad(features, [(0, 0), (size // 2,) * 2, (size // 2,) * 2])
    result = np.empty((len(weight), *features.shape[1:]))
    for y, x in np.ndindex(features.shape[1:]):
        result[:, y, x] = (weight * padded[:, y : y + size, x : x + size]).sum((1, 2, 3)) + layer.bias.numpy()
    return result


def pooled(features, bins):
    def cell(index, length):
        return slice(index * length // bins, math.ceil((index + 1) * length / bins))

    _, height, width = features.shape
    cells = [features[:, cell(y, height), cell(x, width)].mean((1, 2)) for y, x in np.ndindex(bins, bins)]
    return np.stack(cells, 1)


@given(sides, sides, st.integers(1, 8))
def test_grid_pool_is_adaptive_average_pooling(height, width, bins):
    features = feature_map(2, height, width)
    actual = run(lambda x: grid_pool(x, bins), features)
    np.testing.assert_allclose(actual.reshape(2, -1), pooled(features, bins), atol=1e-6)
    np.testing.assert_allclose(actual, run(torch.nn.AdaptiveAvgPool2d(bins), features), atol=1e-6)


@given(st.integers(1, 9), sides, sides)
def test_channel_attention(channels, height, width):
    block, features = randomised(ChannelAttention()), feature_map(channels, height, width)
    kernel = block.conv.weight.numpy().ravel()
    average, maximum = (np.pad(pool(features, axis=(1, 2)), 1) for pool in (np.mean, np.max))
    expected = [
        sigmoid(kernel @ average[c : c + 3] + kernel @ maximum[c : c + 3]) * features[c] + features[c]
        for c in range(channels)
    ]
    np.testing.assert_allclose(run(block, features), expected)


@pytest.mark.parametrize("softmax", [False, True])
@given(height=sides, width=sides)
def test_position_attention(softmax, height, width):
    block, features = randomised(PositionAttention(16, softmax)), feature_map(16, height, width)
    keys, values = (
        np.concatenate([pooled(convolve(layer, features), bins) for bins in (1, 3, 6, 8)], 1)
        for layer in (block.key, block.value)
    )
    assert keys.shape == (2, 110)
    queries, expected = convolve(block.query, features), features.copy()
    for y, x in np.ndindex(height, width):
        if softmax:
            affinity = np.exp(queries[:, y, x] @ keys / math.sqrt(2))
            affinity /= affinity.sum()
        else:
            affinity = sigmoid(queries[:, y, x]) @ keys / (110 * math.sqrt(2))
        expected[:, y, x] += values @ affinity
    np.testing.assert_allclose(run(block, features), expected, atol=1e-6)


@pytest.mark.parametrize("softmax", [False, True])
def test_position_attention_starts_as_an_identity(softmax):
    features = torch.randn(1, 16, 5, 7)
    assert torch.equal(PositionAttention(16, softmax)(features), features)


def test_printed_position_attention_is_finite_in_half_precision_on_large_features():
    block = randomised(PositionAttention(256, softmax=False)).half()
    assert block((torch.rand(1, 256, 32, 32) * 20).half()).isfinite().all()


def test_feature_fusion():
    block, features = randomised(FeatureFusion(6, separable=False)), feature_map(6, 4, 5)
    conv, norm, _ = block.mix
    mean, variance, scale, shift = (
        tensor.numpy()[:, None, None]
        for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    )
    mixed = np.maximum((convolve(conv, features) - mean) / np.sqrt(variance + norm.eps) * scale + shift, 0)
    gate = sigmoid(convolve(block.gate, mixed.mean((1, 2), keepdims=True)))
    np.testing.assert_allclose(run(block, features), convolve(block.refine, mixed * gate) + mixed, atol=1e-9)


def test_segformer_decoder_equals_fusing_the_concatenation():
    decoder = randomised(segformer.Decoder([2, 3, 4, 5], width=6, classes=3))
    stages = [torch.randn(2, 2 + level, 8 >> level, 16 >> level).double() for level in range(4)]
    joined = [resize(project(x), stages[0]) for project, x in zip(decoder.projections, stages, strict=True)]
    torch.testing.assert_close(decoder(stages), decoder.classify(decoder.fuse(torch.cat(joined, 1))))


@given(st.tuples(*[st.integers(1, 20)] * 4))
def test_resizing_by_products_is_bilinear(sides):
    features = torch.randn(2, 3, *sides[:2])
    expected = F.interpolate(features, sides[2:], mode="bilinear")
    torch.testing.assert_close(resize_by_products(features, sides[2:]), expected, atol=1e-4, rtol=1e-4)


def test_a_separable_convolution_equals_its_dense_form():
    layer, features = Separable(5, dilation=3).eval(), torch.randn(2, 5, 9, 7)
    torch.testing.assert_close(layer.as_dense(features), layer(features))
