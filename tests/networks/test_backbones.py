import subprocess
import sys

import pytest
import timm
import torch

from uavseg.errors import UserError
from uavseg.export.onnx import check_exportable
from uavseg.networks.encoders.timm import TimmEncoder
from uavseg.networks.factory import build_network
from uavseg.networks.settings import NetworkSettings

FAMILIES = {
    "xception41": "dilates, with taps inside its blocks",
    "convnext_atto": "starts at stride 4",
    "mobilenetv3_small_050": "has a feature class of its own",
    "tf_efficientnet_lite0": "pads as TensorFlow does",
    "densenet121": "cannot dilate",
    "legacy_xception": "does not pad its stem",
    "swin_tiny_patch4_window7_224": "gives NHWC maps",
    "deit_tiny_distilled_patch16_224": "inherits its option for free sizes",
    "vit_small_patch14_dinov2": "has one stride, of 14",
}


def untrained(backbone, **options):
    return NetworkSettings(backbone=backbone, pretrained=False, **options)


@pytest.mark.parametrize("backbone", FAMILIES)
def test_every_family_gives_the_strides_asked_for_and_has_no_dead_weights(backbone):
    with torch.device("meta"):
        encoder = TimmEncoder(untrained(backbone), (4, 16), dilate=True)
        detail, deep = encoder(torch.empty(2, 3, 96, 160))
        (detail.sum() + deep.sum()).backward()
    assert detail.shape == (2, encoder.channels[0], 24, 40)
    assert deep.shape == (2, encoder.channels[1], 6, 10)
    assert [name for name, parameter in encoder.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv3_small_050", "convnext_atto", "xception41"])
def test_a_backbone_that_can_dilate_does(backbone):
    with torch.device("meta"):
        encoder = TimmEncoder(untrained(backbone), (4, 16), dilate=True)
        assert encoder.model(torch.empty(2, 3, 64, 64))[-1].shape[2:] == (4, 4)


@pytest.mark.parametrize("backbone", ["swin_tiny_patch4_window7_224", "vit_small_patch14_dinov2"])
def test_transformers_export_at_free_sizes(backbone):
    network = build_network(untrained(backbone), [3])
    check_exportable(network, backbone)
    assert all(layer.training for layer in network.modules())


def test_a_backbone_that_exports_at_one_size_only_is_found_before_training():
    with pytest.raises(UserError, match="'mobilevit_xxs' could be trained but not exported"):
        check_exportable(build_network(untrained("mobilevit_xxs"), [3]), "mobilevit_xxs")


@pytest.mark.parametrize(("backbone", "channels"), [("xception41", 256), ("resnet18", 128)])
def test_attention_inside_the_backbone_changes_only_what_follows_stride_8(backbone, channels):
    trunk = build_network(untrained(backbone, attention=True, attention_place="backbone"), [2]).trunk
    seen = []
    trunk.stage_attention.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].shape))
    detail, context = trunk(torch.randn(2, 3, 64, 96))
    assert seen == [(2, channels, 8, 12)]
    gate = trunk.stage_attention[0].conv.weight
    assert torch.autograd.grad(detail.sum(), gate, allow_unused=True, retain_graph=True) == (None,)
    assert torch.autograd.grad(context.sum(), gate)[0].any()


@pytest.mark.parametrize("network", ["deeplab", "csn-1", "csn-2", "pspnet"])
def test_the_backbones_own_normalisation_is_used(network):
    backbone = "resnet50d.ra4_e3600_r224_in1k"
    assert timm.get_pretrained_cfg(backbone).mean == (0.5, 0.5, 0.5)
    built = build_network(untrained(backbone, network=network), [2])
    assert built.only_head(0).mean.flatten().tolist() == [127.5] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet19"}, "Unknown backbone 'resnet19'"),
        ({"backbone": "resnet18.a9_in1k"}, "resnet18.a1_in1k"),
        ({"backbone": "plain"}, "Unknown backbone 'plain'"),
        ({"backbone": "mixer_s32_224"}, "no feature maps at free image sizes"),
        ({"network": "hrnet", "backbone": "resnet18"}, "hrnet_w32"),
        ({"network": "segformer", "backbone": "resnet18"}, "mit-b0"),
        ({"network": "segman", "backbone": "mit-b0"}, "segman-t"),
        ({"network": "segnet"}, "Unknown network 'segnet'"),
    ],
)
def test_an_unusable_backbone_is_refused_before_its_weights_are_read(options, message):
    with pytest.raises(UserError, match=message):
        build_network(NetworkSettings(weights="absent.safetensors", **options), [2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "csn-1"}, "cannot be split"),
        ({"attention": True, "attention_place": "backbone"}, "attention_place=aspp"),
    ],
)
def test_a_backbone_without_stages_is_refused_where_they_are_needed(options, message):
    with pytest.raises(UserError, match=message):
        build_network(untrained("test_vit", **options), [2])


def test_the_table_of_networks_imports_without_torch():
    code = "import sys, uavseg.networks.factory; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
