import pytest

from uavseg import api
from uavseg.errors import UserError
from uavseg.training.presets import PRESETS, resolve_settings
from uavseg.training.schedule import lr_lambda


def test_the_default_is_accurate():
    assert resolve_settings(None, {}) == resolve_settings("accurate", {})


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"accurate", "fast"}))
def test_the_papers_presets_have_none_of_our_additions(preset):
    settings = resolve_settings(preset, {})
    assert (settings.link_weight, settings.sparse_labels, settings.relight) == (0, False, False)
    assert settings.main_weight == 0.8
    assert settings.scale == (1, 1)
    assert not settings.is_open_ended


def test_the_enhanced_network_is_the_papers():
    settings = resolve_settings("deeplab-enhanced", {})
    assert (settings.attention, settings.fusion, settings.loss) == (True, True, "hybrid")
    assert (settings.backbone, settings.pretrained) == ("xception65", True)


def test_csn_on_a_timm_encoder_is_pretrained_too():
    assert not resolve_settings("csn-2", {}).pretrained
    assert resolve_settings("csn-2", {"backbone": "resnet18"}).pretrained


@pytest.mark.parametrize("eight", [8, 8.0, "8", "8.0"])
def test_counts_arrive_in_any_whole_form(eight):
    settings = resolve_settings(None, {"steps": eight, "learning_rate": "2e-05", "scale": "0.5x0.25"})
    assert (settings.steps, settings.learning_rate, settings.scale) == (8, 2e-5, (0.5, 0.25))


def test_csn_follows_the_papers_schedule():
    settings = resolve_settings("csn-1", {})
    epoch = settings.patches // settings.batch_size
    assert (settings.steps, settings.validate_every, settings.patience) == (150 * epoch, epoch, 15)
    steps = 0, 100 * epoch - 1, 100 * epoch
    rates = [settings.learning_rate * lr_lambda(step, settings, settings.steps) for step in steps]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--set", "stepz=3"], "Did you mean 'steps'"),
        (["--set", "steps=8.5"], "steps=8.5"),
        (["--set", "steps"], "KEY=VALUE"),
        (["--set", "batch_size=1"], "batch_size=1"),
        (["--set", "learning_rate=inf"], "learning_rate=inf"),
        (["--set", "backbone=resnet1"], "resnet1"),
        (["--set", "weights=nowhere.safetensors"], "nowhere.safetensors"),
        (["--set", "weights=w.safetensors", "--set", "pretrained=false"], "weights"),
        (["--preset", "deeplob"], "deeplab-enhanced"),
        (["--preset", "csn-2", "--set", "fusion=true"], "fusion"),
        (["--preset", "csn-2", "--set", "pretrained=true"], "no pretrained weights"),
        (["--preset", "deeplab", "--set", "focal_gamma=1"], "loss=hybrid"),
        (["--preset", "csn-2", "--set", "encoder_rate=0"], "pretrained encoder"),
        (["--set", "main_weight=0.6"], "needs a pairing"),
        (["--set", "aux_scale=2"], "needs a pairing"),
        (["--set", "main_weight=0.8"], "needs a pairing"),
        (["--preset", "csn-2", "--set", "relation=road:road"], "link_weight"),
        (["--set", "relight=true", "--set", "augmentation=none"], "augmentation=aerial"),
        (["--set", "steps=50", "--set", "max_steps=90"], "either `steps` or `max_steps`"),
        (["--preset", "unet", "--set", "max_steps=90"], "schedule=wsd"),
        (["--set", "scale=8"], "Give `auto`, or one or two factors"),
        (["--config", "nowhere.yaml"], "nowhere.yaml"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(cli, dataset, tmp_path, options, named):
    assert named in cli("train", dataset.folder, "--out", tmp_path / "run", *options, expect=2).err
    assert not (tmp_path / "run").exists()


def test_patience_needs_a_validation_split(scenes, tmp_path):
    dataset = api.ingest(scenes, tmp_path / "dataset", val_fraction=0)
    with pytest.raises(UserError, match="'patience' needs a validation split"):
        api.train(dataset.folder, tmp_path / "run", "fast", patience=3)
