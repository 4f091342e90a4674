import numpy as np
import pytest
from PIL import Image

from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.augmentation import RECIPES, Augmenter
from uavseg.data.crops import distorted_crops, read_crop
from uavseg.data.dataset import Dataset
from uavseg.training.data.sampler import TrainingBatches, ValidationBatches
from uavseg.training.data.settings import CropSettings


def distinct(images):
    return {image.tobytes() for image in images}


@pytest.mark.parametrize("augmentation", ["aerial", "nadir", "csn"])
def test_a_batch_depends_only_on_the_seed_and_its_number(dataset, augmentation):
    settings = CropSettings(crop_size=64, batch_size=8, augmentation=augmentation, rare_share=0.5)
    used, fresh = TrainingBatches([dataset], settings), TrainingBatches([dataset], settings)
    earlier = [image for step in range(3) for image in used[step][0]]
    assert all(np.array_equal(a, b) for a, b in zip(used[3], fresh[3], strict=True))
    assert len(distinct([*earlier, *used[3][0]])) == 32
    reseeded = TrainingBatches([dataset], settings.model_copy(update={"seed": 1}))
    assert not distinct(reseeded[3][0]) & distinct(used[3][0])


def test_a_patch_pool_is_reshuffled_each_epoch(dataset):
    batches = TrainingBatches([dataset], CropSettings(crop_size=32, batch_size=6, patches=12))
    first, second = (np.concatenate([batches[step][0], batches[step + 1][0]]) for step in (0, 2))
    assert len(distinct(first)) == 12
    assert distinct(first) == distinct(second)
    assert not np.array_equal(first, second)


def test_a_crop_is_the_images_own_pixels(dataset):
    sample = dataset.split("train")[0]
    for whole, crop in zip(dataset.read(sample), read_crop(dataset, sample, 64, (1, 1), (1, 0)), strict=True):
        assert np.array_equal(crop, whole[:64, -64:])


def test_padding_is_ignored(other_dataset):
    sample = other_dataset.split("train")[0]
    _, labels = read_crop(other_dataset, sample, 128, (1, 1), (0.5, 0.5))
    assert np.array_equal(labels[: sample.height, : sample.width], other_dataset.read(sample)[1])
    assert (labels != IGNORE).sum() == sample.width * sample.height


def test_scale_takes_a_larger_window(dataset):
    sample = dataset.split("train")[0]
    _, labels = read_crop(dataset, sample, 32, (1 / 3, 1), (0, 0))
    assert np.array_equal(labels, dataset.read(sample)[1][:32, 1:96:3])


@pytest.mark.parametrize("recipe", RECIPES)
def test_augmentation_keeps_labels_on_their_pixels(recipe):
    labels = np.full((64, 64), 3, np.uint8)
    labels[:40, :24] = 7
    rgb = np.repeat(np.where(labels == 7, 250, 90).astype(np.uint8)[..., None], 3, axis=2)
    for seed in range(12):
        new_rgb, new_labels = Augmenter(recipe)(rgb, labels, np.random.default_rng(seed))
        assert set(np.unique(new_labels)) <= {3, 7, IGNORE}
        assert ((new_rgb.mean(2) > 165) == (new_labels == 7))[new_labels != IGNORE].mean() > 0.95


def test_validation_crops_come_from_the_validation_split_and_cover_it(dataset):
    batches = ValidationBatches(dataset, CropSettings(crop_size=50, batch_size=8), (1, 1))
    labels = np.concatenate([batches[index][1] for index in range(len(batches))])
    expected = np.sum([sample.class_pixels for sample in dataset.split("val")], axis=0)
    assert np.array_equal(np.bincount(labels.ravel(), minlength=5), expected)


def test_the_distorted_test_set_is_always_the_same(dataset):
    first, second = ([rgb for _, rgb, _ in distorted_crops(dataset, dataset.split("val"), 6)] for _ in "12")
    assert len(distinct(first)) == 6
    assert distinct(first) == distinct(second)
    assert first[0].shape[:2] == pytest.approx((75, 100), abs=2)


def test_crops_are_drawn_around_a_class_that_chance_would_miss(tmp_path):
    for folder, mode in (("images", "RGB"), ("masks", "L")):
        (tmp_path / "source" / folder).mkdir(parents=True)
        for number in range(3):
            image = Image.new(mode, (900, 500), number * (mode == "RGB"))
            if number == 1:
                image.paste(1 if mode == "L" else "white", (850, 100, 854, 104))
            image.save(tmp_path / "source" / folder / f"{number}.png")
    (tmp_path / "source" / "classes.csv").write_text("name,id\nfield,0\ndog,1\n")
    dataset = api.ingest(tmp_path / "source", tmp_path / "dataset", val_fraction=0)

    def with_a_dog(**values):
        settings = CropSettings(crop_size=64, batch_size=100, scale="1x0.75", **values)
        return (TrainingBatches([dataset], settings)[0][1] == 1).any((1, 2)).sum()

    assert with_a_dog(rare_share=0) < 3
    assert 15 < with_a_dog() < 35
    assert 40 < with_a_dog(rare_share=1) < 60


def test_a_coarser_sample_is_enlarged_to_the_datasets_ground_resolution(dataset):
    first, *others = (each.model_copy(update={"metres_per_pixel": 0.1}) for each in dataset.manifest.samples)
    coarse = first.model_copy(update={"metres_per_pixel": 0.4})
    mixed = Dataset(dataset.folder, dataset.manifest.model_copy(update={"samples": (coarse, *others)}))
    _, labels = read_crop(mixed, coarse, 128, (1, 1), (0, 0))
    assert np.array_equal(labels, dataset.read(first)[1][:32, :32].repeat(4, 0).repeat(4, 1))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("names", [("thermal",), ("red", "green", "blue", "nir", "rededge", "height")])
def test_any_bands_are_augmented_and_heights_only_move(names, dtype):
    labels = np.random.default_rng(0).integers(2, size=(32, 32), dtype=np.uint8)
    pixels = np.repeat(80 + 60 * labels[..., None], len(names), 2).astype(dtype)
    brightest = set()
    for seed in range(8):
        new, moved = Augmenter("nadir", names)(pixels, labels, np.random.default_rng(seed))
        assert (new.shape, new.dtype) == (pixels.shape, dtype)
        assert np.array_equal(new[..., 0] > new[..., 0].mean(), moved)
        brightest.add(float(new[..., 0].max()))
        if "height" in names:
            assert new[..., -1] == pytest.approx(80 + 60 * moved)
            assert np.array_equal(new[..., 3], new[..., 4])
    assert len(brightest) > 3


def test_sparse_examples_are_found_and_get_labelled_outlines(dataset, tmp_path):
    rgb, labels = np.zeros((400, 400, 3), np.uint8), np.full((400, 400), IGNORE, np.uint8)
    rgb[20:80, 20:80], labels[20:80, 20:80] = 100, 0
    rgb[300:310, 300:310], labels[300:310, 300:310] = 200, 1
    for folder, array in (("images", rgb), ("masks", labels)):
        (tmp_path / "source" / folder).mkdir(parents=True)
        Image.fromarray(array).save(tmp_path / "source" / folder / "site.png")
    (tmp_path / "source" / "classes.csv").write_text("name,id\nfield,0\ncar,1\n")
    sparse = api.ingest(tmp_path / "source", tmp_path / "dataset", val_fraction=0)

    def crops_with_a_car_on_a_field(sparse_labels):
        values = {"augmentation": "none", "zoom": 1, "sparse_labels": sparse_labels}
        pixels, found = TrainingBatches([sparse], CropSettings(crop_size=96, batch_size=40, **values))[0]
        assert np.array_equal(pixels[..., 0], np.select([found == 0, found == 1], [100, 200]))
        return ((found[..., 1:] == 1) & (found[..., :-1] == 0)).any((1, 2)).sum()

    assert crops_with_a_car_on_a_field(False) == 0
    assert crops_with_a_car_on_a_field("auto") > 8
    assert not CropSettings(sparse_labels="auto").is_sparse(dataset)
