"""What only a GPU can show. Nothing here needs MLflow."""

import pytest
import torch

from tests.models import TINY, interrupting_at
from uavseg import api
from uavseg.errors import UserError
from uavseg.networks.factory import build_network
from uavseg.training.auto_config import memory_needs
from uavseg.training.presets import PRESETS, resolve_settings
from uavseg.training.run.info import RunInfo
from uavseg.training.train import train
from uavseg.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

SMALL = {"hrnet": "hrnet_w18_small", "segformer": "mit-b0", "segman": "segman-t", "unet": "resnet18"}


def losses(dataset, preset, steps=10, **values):
    settings = resolve_settings(
        preset, values | {"steps": steps, "scale": 1, "pretrained": False, "workers": 0}
    )
    torch.manual_seed(0)
    trainer = Trainer(build_network(settings, [5]), [dataset], settings)
    return [
        trainer.train_step(*batch).item() for batch in trainer.hardware.load(trainer.batches, range(steps))
    ]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_cuda_graph_learns_as_plain_steps_do(dataset, preset):
    values = {"crop_size": 64, "batch_size": 8, "precision": "fp32", "learning_rate": 1e-4}
    values |= {"backbone": SMALL[preset]} if preset in SMALL else {}
    plain, replayed = (losses(dataset, preset, 6, **values, acceleration=how) for how in ("none", "graph"))
    assert replayed == pytest.approx(plain, rel=0.03)
    assert len(set(replayed)) == 6


@pytest.mark.parametrize(
    ("precision", "acceleration"), [("bf16", "graph"), ("fp16", "graph"), ("bf16", "compile")]
)
def test_half_precision_follows_float32(dataset, precision, acceleration):
    values = TINY | {"loss": "hybrid", "learning_rate": 0.003}
    expected = losses(dataset, "csn-2", 30, **values, precision="fp32", acceleration="none")
    actual = losses(dataset, "csn-2", 30, **values, precision=precision, acceleration=acceleration)
    assert actual == pytest.approx(expected, rel=0.1)
    assert actual[-1] < 0.9 * actual[0]


@pytest.mark.parametrize("acceleration", ["graph", "compile"])
@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_linked_heads_and_sparse_labels_learn_as_in_plain_steps(dataset, other_dataset, preset, acceleration):
    def paired_losses(**values):
        values |= {"crop_size": 64, "batch_size": 8, "steps": 12, "pretrained": False, "workers": 0}
        settings = resolve_settings(
            preset, values | {"sparse_labels": True, "learning_rate": 1e-4, "scale": 1}
        )
        torch.manual_seed(0)
        trainer = Trainer(build_network(settings, [5, 3]), [dataset, other_dataset], settings)
        return [
            trainer.train_step(*batch).item() for batch in trainer.hardware.load(trainer.batches, range(12))
        ]

    expected = paired_losses(precision="fp32", acceleration="none")
    assert paired_losses(precision="bf16", acceleration=acceleration) == pytest.approx(expected, rel=0.1)


def test_a_graph_run_on_sparse_labels_ends_with_finite_weights(dataset):
    settings = resolve_settings("csn-2", TINY | {"steps": 8, "sparse_labels": True, "acceleration": "graph"})
    trainer = Trainer(build_network(settings, [5]), [dataset], settings)
    trainer.fit(None, lambda *_: None)
    assert all(value.isfinite().all() for value in trainer.best.values())


def test_a_resumed_graph_ends_where_an_unbroken_one_does(dataset, tmp_path):
    values = TINY | {"steps": 60, "checkpoint_steps": 20, "precision": "fp32", "learning_rate": 0.001}
    settings = resolve_settings("csn-2", values)

    with pytest.raises(KeyboardInterrupt):
        train(dataset.folder, tmp_path / "broken", settings, interrupting_at(40))
    resumed, whole = (train(dataset.folder, tmp_path / name, settings) for name in ("broken", "whole"))
    curves = [[metrics["loss"] for _, metrics in run.state.history] for run in (resumed, whole)]
    assert curves[0] == pytest.approx(curves[1], rel=0.02)


@pytest.mark.parametrize("preset", ["deeplab-enhanced", "accurate"])
def test_the_memory_estimate_covers_a_real_step(dataset, preset):
    values = {"crop_size": 512, "batch_size": 8}
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    losses(dataset, preset, 4, **values)
    fixed, per_pixel = memory_needs(resolve_settings(preset, values), [5])
    assert 0.25 < (torch.cuda.max_memory_allocated() - before) / (fixed + per_pixel * 8 * 512**2) < 1.2


def test_a_full_gpu_names_the_settings_to_lower(dataset, tmp_path):
    settings = resolve_settings("csn-2", TINY | {"steps": 3, "batch_size": 64, "crop_size": 1024})
    torch.cuda.set_per_process_memory_fraction(0.02)
    try:
        with pytest.raises(UserError, match="batch_size=64"):
            train(dataset.folder, tmp_path, settings)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_a_default_run_chooses_its_scale_and_length_on_the_gpu(dataset, tmp_path, preset):
    trained = api.train(dataset.folder, tmp_path, preset, pretrained=False, max_steps=600, int8=False)
    assert "probe scored" in RunInfo.read(tmp_path).scale_reason
    assert trained.state.best_miou > 0.7
