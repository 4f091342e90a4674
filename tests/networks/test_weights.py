from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from uavseg.errors import UserError
from uavseg.networks.encoders.weights import loading_weights
from uavseg.networks.factory import build_network
from uavseg.networks.settings import NetworkSettings
from uavseg.retry import UnavailableError


@pytest.fixture(autouse=True)
def offline_hub(tmp_path, monkeypatch):
    """An empty cache and no network. Returns a function that gives a repository's folder in that cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    def snapshot(repository):
        root, revision = tmp_path / "hub" / f"models--{repository.replace('/', '--')}", "0" * 40
        (root / "refs").mkdir(parents=True)
        (root / "refs" / "main").write_text(revision)
        (root / "snapshots" / revision).mkdir(parents=True)
        return root / "snapshots" / revision

    return snapshot


def build(classes=(2,), **options):
    return build_network(NetworkSettings(**options), classes)


def save_timm(name, folder):
    model = timm.create_model(name)
    save_file(model.state_dict(), folder / "model.safetensors")
    return model, str(folder / "model.safetensors")


@pytest.mark.parametrize("from_hub", [False, True])
@pytest.mark.parametrize(
    ("network", "backbone"),
    [
        ("deeplab", "resnet18"),
        ("deeplab", "mobilenetv3_small_050"),
        ("deeplab", "test_vit"),
        ("hrnet", "hrnet_w18_small"),
        ("csn-1", "test_resnet"),
    ],
)
def test_every_encoder_weight_comes_from_the_file(network, backbone, from_hub, offline_hub):
    source, path = save_timm(backbone, offline_hub(timm.get_pretrained_cfg(backbone).hf_hub_id))
    built = build((2, 3), network=network, backbone=backbone, weights="hub" if from_hub else path)
    stored = {parameter.detach().numpy().tobytes() for parameter in source.parameters()}
    assert all(parameter.detach().numpy().tobytes() in stored for parameter in built.encoder_parameters())


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ("resnet18", {"backbone": "resnet34"}),
        ("resnet34", {"backbone": "resnet18"}),
        ("test_vit", {"backbone": "resnet18"}),
        ("test_vit", {"network": "hrnet", "backbone": "hrnet_w18_small"}),
        ("test_vit", {"network": "segformer", "backbone": "mit-b0"}),
        ("test_vit", {"network": "segman", "backbone": "segman-t"}),
    ],
)
def test_another_models_file_is_refused(saved, options, tmp_path):
    _, path = save_timm(saved, tmp_path)
    with pytest.raises(UserError, match=f"{path} does not fit the backbone '{options['backbone']}'"):
        build(weights=path, **options)


def test_missing_damaged_and_empty_files_are_refused(tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(UserError, match="does not exist"):
        build(backbone="test_resnet", weights=str(path))
    path.write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match="not a readable weights file"):
        build(backbone="test_resnet", weights=str(path))
    save_file({}, path)
    with pytest.raises(UserError, match="holds no weights"):
        build(backbone="test_resnet", weights=str(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet18"}, "huggingface.co/timm/resnet18.a1_in1k "),
        ({"backbone": "resnet18.tv_in1k"}, "huggingface.co/timm/resnet18.tv_in1k "),
        ({"network": "segformer", "backbone": "mit-b0"}, "huggingface.co/nvidia/mit-b0 "),
        ({"network": "segman", "backbone": "segman-t"}, "no pretrained weights for 'segman-t'"),
        ({"backbone": "mobilenetv2_035"}, "no pretrained weights for 'mobilenetv2_035'"),
    ],
)
def test_without_weights_the_build_stops_and_says_how_to_go_on(options, message):
    with pytest.raises(UserError, match=message) as refusal:
        build(**options)
    assert "weights=FILE" in str(refusal.value) and "pretrained=false" in str(refusal.value)


@pytest.mark.parametrize("whole_network", [False, True])
def test_segman_starts_from_an_encoder_trained_earlier(whole_network, tmp_path):
    segman = {"network": "segman", "backbone": "segman-t"}
    earlier = build((7,), pretrained=False, **segman)
    save_file((earlier if whole_network else earlier.trunk.encoder).state_dict(), tmp_path / "weights")
    later = build(weights=str(tmp_path / "weights"), **segman)
    torch.testing.assert_close(later.trunk.encoder.state_dict(), earlier.trunk.encoder.state_dict())


@pytest.mark.parametrize(
    ("source", "file"),
    [("file", "model.safetensors"), ("file", "pytorch_model.bin"), ("hub", "pytorch_model.bin")],
)
@torch.no_grad()
def test_mit_computes_what_transformers_does_from_the_same_weights(source, file, offline_hub):
    from transformers import SegformerConfig, SegformerForImageClassification

    torch.manual_seed(0)
    reference = SegformerForImageClassification(SegformerConfig()).eval()
    for parameter in reference.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    folder = offline_hub("nvidia/mit-b0")
    reference.save_pretrained(folder)
    if file.endswith(".bin"):
        torch.save(load_file(folder / "model.safetensors"), folder / file)
        (folder / "model.safetensors").rename(folder / "unused")
    weights = "hub" if source == "hub" else str(folder / file)
    encoder = build(network="segformer", backbone="mit-b0", weights=weights).trunk.eval()
    images = torch.randn(2, 3, 64, 96)
    reference.segformer.stages[-1].reshape = True
    expected = reference.segformer(images, output_hidden_states=True).hidden_states
    torch.testing.assert_close(encoder(images), list(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("status", "may_pass"), [(503, True), (429, True), (404, False), (None, True)])
def test_an_outage_of_the_hub_is_told_from_a_mistake(status, may_pass):
    cause = ConnectionError() if status is None else OSError()
    cause.response = SimpleNamespace(status_code=status)
    with pytest.raises(UserError, match="weights=FILE") as raised, loading_weights(NetworkSettings(), None):
        raise OSError("wrapped") from cause
    assert isinstance(raised.value, UnavailableError) == may_pass
