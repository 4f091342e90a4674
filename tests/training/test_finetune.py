import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.models import TINY, as_options, interrupting_at
from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset
from uavseg.data.synthetic import write_scenes
from uavseg.errors import UserError
from uavseg.imaging.bands import white_level_bands
from uavseg.inference.bundle import Bundle
from uavseg.training.build import load_for_finetuning
from uavseg.training.data.sampler import TrainingBatches
from uavseg.training.data.unlabelled import store_unlabelled
from uavseg.training.losses.distillation import Teacher, distillation_loss
from uavseg.training.presets import PRESETS, resolve_settings
from uavseg.training.train import train

pytestmark = pytest.mark.slow

BRIEF = TINY | {"steps": 2}
SMALL_FAST = {
    "backbone": "resnet10t",
    "width": 16,
    "steps": 2,
    "crop_size": 64,
    "batch_size": 2,
    "int8": False,
}


def changed(dataset, folder, **changes):
    values = {"pixel_store": str(dataset.pixel_store), "digest": "another"} | changes
    dataset.manifest.model_copy(update=values).write(folder)
    return Dataset.open(folder)


def crops_of(dataset):
    return torch.from_numpy(TrainingBatches([dataset], resolve_settings("csn-2", TINY))[0][0])


@torch.no_grad()
def test_a_class_of_the_same_name_starts_with_the_models_scores(run, dataset, other_dataset):
    start, images = Bundle.open(run), crops_of(dataset)
    network = load_for_finetuning(start, [dataset, other_dataset]).eval()
    stored = load_file(run / "bundle" / "model.safetensors")
    assert all(torch.equal(value, stored[name]) for name, value in network.only_head(0).state_dict().items())
    before, after = (network.coarse_logits(images, head) for head in (0, 1))
    # 'Road' is the second class of the towns, as 'road' is of the scenes; the other two are new.
    same = [
        [torch.allclose(after[:, new], before[:, old], atol=1e-4) for old in range(5)] for new in range(3)
    ]
    assert np.argwhere(same).tolist() == [[1, 1]]


def test_fine_tuning_takes_the_preset_and_shape_from_the_model(cli, run, dataset, other_dataset, tmp_path):
    options = as_options({key: value for key, value in BRIEF.items() if key != "width"} | {"start_from": run})
    said = cli("train", other_dataset.folder, "--out", tmp_path, *options).err
    assert "keep the starting model's weights: Road." in said
    info = Bundle.open(tmp_path).info
    assert (info.lineage.settings["preset"], info.network["width"], len(info.classes)) == ("csn-2", 8, 3)
    assert {sample.image_digest for sample in dataset.split("train")} < set(info.lineage.trained_on)


def test_accurate_as_it_was_on_the_pyramid_resumes_and_fine_tunes(
    dataset, other_dataset, tmp_path, monkeypatch
):
    brief = {"steps": 2, "crop_size": 64, "batch_size": 2, "int8": False}
    shape = {"backbone": "test_convnext", "width": 16, "pretrained": False}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("uavseg.training.build.code_version", lambda: "earlier")
        patch.setitem(PRESETS, "accurate", {"network": "pyramid", **shape})
        settings = resolve_settings(None, brief | {"validate_every": 1, "checkpoint_steps": 1})
        train(dataset.folder, tmp_path / "old", settings, interrupting_at(2))
    resumed = api.train(dataset.folder, tmp_path / "old", int8=False)
    tuned = api.train(other_dataset.folder, tmp_path / "new", start_from=tmp_path / "old", **brief)
    assert resumed.bundle.info.network["network"] == "pyramid"
    assert tuned.bundle.info.network == resumed.bundle.info.network


@pytest.mark.parametrize(
    ("preset", "changes", "named"),
    [
        ("accurate", {}, "Choose the preset csn-2"),
        (None, {"width": 16}, "has width=8, not 16"),
        (None, {"prune": 0.5}, "no blocks that can be pruned"),
        (None, {"unlabelled": "photos"}, "needs a teacher"),
        (None, {"start_from": "nowhere"}, "nowhere"),
    ],
)
def test_a_starting_model_that_does_not_fit_is_refused(run, dataset, tmp_path, preset, changes, named):
    with pytest.raises(UserError, match=named):
        api.train(dataset.folder, tmp_path / "run", preset, **BRIEF | {"start_from": run} | changes)
    assert not (tmp_path / "run").exists()


def test_a_teacher_that_does_not_fit_is_refused(run, dataset, other_dataset, tmp_path):
    swapped = {"train": "val", "val": "train"}
    samples = tuple(
        each.model_copy(update={"split": swapped[each.split]}) for each in dataset.manifest.samples
    )
    for data, changes, named in [
        (other_dataset, {}, r"it lacks: open <i>land</i>, roof; it adds: building, grass, tree, water"),
        (changed(dataset, tmp_path / "swapped", samples=samples), {}, "that this dataset holds out"),
        (dataset, {"scale": 0.1}, "Set `scale` nearer"),
    ]:
        with pytest.raises(UserError, match=named):
            api.train(data.folder, tmp_path / "run", "csn-2", **BRIEF, **changes, teacher=run)
    assert not (tmp_path / "run").exists()


@torch.no_grad()
def test_a_teachers_classes_are_matched_by_name(run, dataset, tmp_path):
    backwards = changed(dataset, tmp_path, classes=dataset.manifest.classes[::-1])
    teacher, images = Teacher(Bundle.open(run), backwards, resolve_settings("csn-2", TINY)), crops_of(dataset)
    (own,) = teacher.network(images)
    assert teacher(images, own.flip(1)) == pytest.approx(0, abs=1e-4)
    assert teacher(images, own) > 0.5


def test_imitation_weighs_a_rare_class_above_its_pixels():
    taught = torch.zeros(1, 2, 32, 32)
    taught[:, 0], taught[:, 1, :4, :4] = 6, 12
    rare_missed, common_missed = taught.clone(), taught.clone()
    rare_missed[:, 1, :4, :4], common_missed[:, 1, -4:, -4:] = 0, 12
    rare, common = (
        distillation_loss(x.log_softmax(1), taught.log_softmax(1)) for x in (rare_missed, common_missed)
    )
    assert rare > 1.5 * common > 0


def test_a_student_follows_its_teacher_against_the_labels(run, dataset, tmp_path):
    """The class names are reversed, so the labels and the teacher disagree on four classes of five."""
    backwards = changed(dataset, tmp_path / "data", classes=dataset.manifest.classes[::-1])
    api.train(backwards.folder, tmp_path / "run", "csn-2", **TINY, steps=50, teacher=run, teacher_weight=30)
    rgb, truth = dataset.read(dataset.split("val")[0])
    assert (api.load_model(tmp_path / "run").class_indices(rgb) == 4 - truth).mean() > 0.6


def test_unlabelled_photos_fill_part_of_a_batch_and_exclude_held_out_ones(dataset, scenes, tmp_path):
    write_scenes(tmp_path / "new", 12, (200, 150), seed=500)
    photos, held_out = tmp_path / "new" / "images", dataset.split("val")[0]
    shutil.copy(scenes / held_out.name, photos / "held out.jpg")
    Image.open(scenes / held_out.name).resize((100, 75)).save(photos / "saved again.webp")
    shutil.copytree(scenes / "masks", photos / "labels")
    (photos / "flight.mp4").write_bytes(b"video")
    Image.new("RGBA", (80, 80)).save(photos / "transparent.png")
    unlabelled = store_unlabelled(str(photos), dataset, tmp_path / "store")
    assert [sample.name for sample in unlabelled.manifest.samples] == [f"{n:03}.jpg" for n in range(12)]
    settings = resolve_settings("csn-2", TINY | {"batch_size": 100})
    _, labels = TrainingBatches([dataset], settings, unlabelled=unlabelled)[0]
    assert 35 < (labels == IGNORE).all((1, 2)).sum() < 65


def test_an_image_that_holds_validation_blocks_is_no_unlabelled_photo(dataset, tmp_path):
    write_scenes(tmp_path / "new", 2, (90, 70), seed=500)
    block = dataset.held_out[0].model_copy(update={"name": "site/001.jpg#0_512"})
    cut = changed(dataset, tmp_path / "cut", samples=(*dataset.split("train"), block))
    unlabelled = store_unlabelled(str(tmp_path / "new"), cut, tmp_path / "store")
    assert [sample.name for sample in unlabelled.manifest.samples] == ["images/000.jpg"]


def test_a_teacher_of_another_white_level_is_refused(run, dataset, tmp_path):
    info = Bundle.open(shutil.copytree(run / "bundle", tmp_path / "teacher")).info
    info.model_copy(update={"bands": white_level_bands(4095)}).write(tmp_path / "teacher")
    data = changed(dataset, tmp_path / "data", bands=white_level_bands(65535))
    with pytest.raises(UserError, match="white_level=4095"):
        api.train(data.folder, tmp_path / "run", "csn-2", **BRIEF, teacher=tmp_path / "teacher")


def test_a_run_is_not_resumed_with_other_photos(run, dataset, tmp_path):
    write_scenes(tmp_path / "new", 2, (90, 70), seed=500)
    values = BRIEF | {"teacher": run, "unlabelled": tmp_path / "new" / "images"}
    api.train(dataset.folder, tmp_path / "run", "csn-2", **values)
    (tmp_path / "new" / "images" / "000.jpg").unlink()
    with pytest.raises(UserError, match="unlabelled has changed"):
        api.train(dataset.folder, tmp_path / "run", "csn-2", **values)


def test_a_model_is_pruned_once_and_then_fine_tuned_as_it_is(dataset, tmp_path):
    api.train(dataset.folder, tmp_path / "whole", "fast", **SMALL_FAST, pretrained=False, scale=0.5)
    api.train(dataset.folder, tmp_path / "cut", **SMALL_FAST, start_from=tmp_path / "whole", prune=0.5)
    whole, cut = ((tmp_path / name / "bundle" / "model.onnx").stat().st_size for name in ("whole", "cut"))
    assert cut < 0.6 * whole
    assert Bundle.open(tmp_path / "cut").info.tiling.scale == (0.5, 0.5)
    assert resolve_settings(None, {"start_from": tmp_path / "cut"}).prune == 0.5
    with pytest.raises(UserError, match=r"has prune=0\.5, not 0\.7"):
        resolve_settings(None, {"start_from": tmp_path / "cut", "prune": 0.7})
