"""What every network must do. A new entry of NETWORKS needs a line in SMALL and one in PUBLISHED."""

import copy

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from uavseg.export.onnx import ExportMismatchError, check_onnx, export_onnx
from uavseg.networks.factory import NETWORKS, build_network
from uavseg.networks.features import feature_layers
from uavseg.networks.network import SIZE_MULTIPLE
from uavseg.networks.settings import NetworkSettings

ENHANCED = {"network": "deeplab", "attention": True, "fusion": True}
SMALL = {
    "deeplab": {"backbone": "resnet10t"},
    "csn-1": {"backbone": "plain", "width": 4},
    "csn-2": {"backbone": "plain", "width": 4},
    "fcn": {"backbone": "test_resnet"},
    "unet": {"backbone": "test_resnet"},
    "pspnet": {"backbone": "test_resnet"},
    "hrnet": {"backbone": "hrnet_w18_small"},
    "segformer": {"backbone": "mit-b0"},
    "segman": {"backbone": "segman-t"},
    "deeplab-residual": {"backbone": "test_convnext", "width": 16, "fusion": True},
    "pyramid": {"backbone": "test_convnext", "width": 16},
}
VARIANTS = {
    "deeplab-enhanced": {**ENHANCED, "backbone": "test_resnet"},
    "deeplab-softmax-inside": {
        **ENHANCED,
        "backbone": "test_resnet",
        "attention_place": "backbone",
        "attention_softmax": True,
    },
    "deeplab-low-level-vit": {**ENHANCED, "backbone": "test_vit", "attention_place": "low-level"},
    "deeplab-separable": {**ENHANCED, "backbone": "test_resnet", "separable": True},
    "deeplab-residual-vit": {**ENHANCED, "network": "deeplab-residual", "backbone": "test_vit"},
    "pyramid-vit-pruned": {"network": "pyramid", "backbone": "test_vit", "prune": 0.5},
    "csn-1-resnet": {"network": "csn-1", "backbone": "test_resnet", "width": 4},
    "csn-2-convnext": {"network": "csn-2", "backbone": "test_convnext", "width": 4},
}
CASES = {name: {"network": name, **SMALL[name]} for name in NETWORKS} | VARIANTS
CLASS_COUNTS = [3, 5]
# No size is published for CSN, the residual DeepLab or the pyramid: theirs follow from the default width.
PUBLISHED = {
    "deeplab": 54_711_244,
    "csn-1": 7_763_404,
    "csn-2": 7_763_404,
    "fcn": 32_952_396,
    "unet": 43_933_516,
    "pspnet": 46_711_756,
    "hrnet": 29_543_148,
    "segformer": 27_355_852,
    "segman": 51_777_842,
    "deeplab-residual": 27_885_580,
    "pyramid": 3_037_548,
}


def noise(batch, height, width):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(256, (batch, height, width, 3), dtype=torch.uint8, generator=generator)


def awake(settings, class_counts):
    """A network in which every layer affects the scores, as after training."""
    torch.manual_seed(0)
    network = build_network(settings, class_counts)
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.abs().max() < 1e-4:
                parameter.normal_(0, 0.1)
        # Contrasting images give the layers that follow global pooling a spread to normalise.
        images = (noise(8, 64, 64) * torch.rand(8, 1, 1, 3)).byte()
        torch.optim.swa_utils.update_bn([images], network)
    return network.eval()


@pytest.fixture(scope="module", params=CASES)
def settings(request):
    return NetworkSettings(pretrained=False, **CASES[request.param])


@pytest.fixture(scope="module")
def network(settings):
    return awake(settings, CLASS_COUNTS)


def test_mixed_precision_training_reaches_every_parameter(network):
    trained = copy.deepcopy(network).train().to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        scores = trained(noise(4, 64, 64))
    sum(share.float().square().mean() for share in scores).backward()
    gradients = {name: parameter.grad for name, parameter in trained.named_parameters()}
    assert [name for name, grad in gradients.items() if grad is None or not grad.isfinite().all()] == []
    assert [name for name, grad in gradients.items() if grad.ndim > 1 and not grad.any()] == []


@torch.no_grad()
def test_odd_sizes_give_full_size_scores(network):
    assert [share.shape for share in network(noise(2, 37, 71))] == [(1, 3, 37, 71), (1, 5, 37, 71)]


@torch.no_grad()
def test_coarse_logits_have_the_declared_stride(network):
    assert SIZE_MULTIPLE % network.stride == 0
    assert network.coarse_logits(noise(1, 64, 96), 1).shape == (
        1,
        5,
        64 // network.stride,
        96 // network.stride,
    )


@torch.no_grad()
def test_half_precision_stays_finite(network):
    images = torch.cat([noise(1, 64, 64), torch.full((1, 64, 64, 3), 255, dtype=torch.uint8)])
    with torch.autocast("cpu", torch.float16):
        assert all(share.isfinite().all() for share in network(images))


@torch.no_grad()
def test_one_head_is_saved_and_loaded_as_a_network_of_its_own(settings, network, tmp_path):
    save_file(network.only_head(1).state_dict(), tmp_path / "head.safetensors")
    loaded = build_network(settings, [5]).eval()
    loaded.load_state_dict(load_file(tmp_path / "head.safetensors"))
    images = noise(2, 64, 64)
    torch.testing.assert_close(loaded(images[1:])[0], network(images)[1], rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_the_classifier_is_the_layer_that_gives_the_scores(network):
    changed, images = copy.deepcopy(network), noise(1, 64, 64)
    changed.classifier(1).bias[2] += 1
    rise = changed.coarse_logits(images, 1) - network.coarse_logits(images, 1)
    assert rise.mean((0, 2, 3)).tolist() == pytest.approx([0, 0, 1, 0, 0], abs=1e-3)


def test_encoder_parameters_leave_out_decoders_and_added_attention(settings, network):
    encoder = set(network.encoder_parameters())
    assert 0 < len(encoder) == len(network.encoder_parameters())
    outside = [name for name, parameter in network.named_parameters() if parameter not in encoder]
    assert {name.split(".")[1] for name in outside if name.startswith("heads.")} == {"0", "1"}
    assert any(".query." in name for name in outside) == settings.attention
    first_convolution = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    assert first_convolution.weight in encoder


def test_export_agrees_with_torch_and_only_with_this_network(network, tmp_path):
    layers = feature_layers(network.eval())
    assert layers
    export_onnx(network, tmp_path / "model.onnx", layers=layers)
    altered = copy.deepcopy(network)
    altered.mean += 20
    with pytest.raises(ExportMismatchError, match="differs from torch"):
        check_onnx(altered, tmp_path / "model.onnx", layers=layers)


def test_a_size_frozen_into_the_graph_is_refused(tmp_path):
    class Frozen(nn.Module):
        def forward(self, features):
            return nn.functional.interpolate(features[0], [int(side) for side in features[0].shape[2:]])

    network = build_network(NetworkSettings(network="csn-2", backbone="plain", pretrained=False), [2])
    network.heads[0] = Frozen()
    with pytest.raises(ExportMismatchError, match=r"graph is wrong: at .* it gives"):
        export_onnx(network, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"network": name, "backbone": entry.backbone}, PUBLISHED[name]) for name, entry in NETWORKS.items()]
    + [
        (ENHANCED, 55_515_663),
        ({**ENHANCED, "attention_place": "backbone"}, 55_515_663),
        ({"network": "segman", "backbone": "segman-t"}, 6_379_458),
        ({"network": "segman", "backbone": "segman-s"}, 29_404_626),
    ],
    ids=str,
)
def test_published_sizes_on_the_meta_device(options, expected):
    with torch.device("meta"), torch.no_grad():
        network = build_network(NetworkSettings(pretrained=False, **options), [12]).eval()
        (scores,) = network(torch.empty(1, 64, 90, 3, dtype=torch.uint8))
    assert scores.shape == (1, 12, 64, 90)
    assert sum(parameter.numel() for parameter in network.parameters()) == expected


@pytest.mark.parametrize("backbone", ["plain", "test_resnet"])
def test_csn_case_1_shares_two_blocks_and_case_2_all(backbone):
    first, second = (
        build_network(NetworkSettings(network=name, backbone=backbone, pretrained=False), [2, 2])
        for name in ("csn-1", "csn-2")
    )
    images = torch.zeros(2, 3, 64, 64)
    assert (len(first.trunk(images)), len(second.trunk(images))) == (2, 5)
    assert set(second.encoder_parameters()) == set(second.trunk.parameters())
    shared = len(list(first.trunk.parameters()))
    assert len(first.encoder_parameters()) - shared == 2 * (len(second.encoder_parameters()) - shared)
