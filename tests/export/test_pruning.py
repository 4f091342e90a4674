import copy

import pytest
import torch

from tests.networks.test_contract import awake, noise
from uavseg.export.pruning import prune
from uavseg.networks.factory import build_network
from uavseg.networks.pruned import inner_layers
from uavseg.networks.settings import NetworkSettings

BACKBONES = "resnet10t", "resnet14t", "mobilenetv3_small_050", "mobilenetv4_conv_small_035", "test_convnext"


@pytest.mark.parametrize("backbone", BACKBONES)
@torch.no_grad()
def test_pruning_finds_the_channels_that_nothing_needs(backbone):
    settings = NetworkSettings(network="pyramid", backbone=backbone, pretrained=False, width=8)
    network, shape = awake(settings, [3]), build_network(settings.model_copy(update={"prune": 0.5}), [3])
    for (writers, readers), (kept, _) in zip(inner_layers(network), inner_layers(shape), strict=True):
        unread = torch.randperm(len(writers[0].weight))[len(kept[0].weight) :]
        for layer in readers:
            layer.weight[:, unread] = 0
    pruned, images = copy.deepcopy(network), noise(4, 64, 64)
    prune(pruned, 0.5, backbone, images)
    shape.load_state_dict(pruned.state_dict())
    sizes = [sum(parameter.numel() for parameter in each.parameters()) for each in (shape, network)]
    assert sizes[0] < 0.85 * sizes[1]
    expected = network.coarse_logits(images)
    assert (shape.eval().coarse_logits(images) - expected).norm() < 0.05 * expected.norm()


@torch.no_grad()
def test_a_channel_takes_over_the_weights_of_its_removed_twin():
    network = awake(NetworkSettings(network="pyramid", backbone="test_convnext", pretrained=False), [3])
    for (writer,), _ in inner_layers(network):
        for parameter in writer.parameters():
            parameter[1::2] = parameter[::2]
    images = noise(8, 128, 128)
    expected = network.coarse_logits(images)
    prune(network, 0.5, "test_convnext", images)
    assert (network.coarse_logits(images) - expected).norm() < 0.01 * expected.norm()
