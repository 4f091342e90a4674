from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.training.photos import dataset_of
from uavseg.classes import IGNORE
from uavseg.data import dataset as dataset_module
from uavseg.data import overviews
from uavseg.data.crops import filling_a_crop, read_crop
from uavseg.data.parts import cut_part
from uavseg.data.synthetic import draw_scene
from uavseg.imaging.bands import select_bands

WIDTH, HEIGHT = 2051, 1283


@pytest.fixture(scope="module")
def scene():
    rgb, labels = draw_scene(0, 320, 200)
    return cv2.resize(rgb, (WIDTH, HEIGHT)), cv2.resize(
        labels, (WIDTH, HEIGHT), None, 0, 0, cv2.INTER_NEAREST
    )


@pytest.fixture(scope="module")
def large(scene, tmp_path_factory):
    return dataset_of(tmp_path_factory.mktemp("large"), [scene], classes=5)


@given(scale=st.floats(0.06, 0.6), across=st.floats(0, 1), down=st.floats(0, 1))
def test_a_crop_shows_what_the_shrunk_image_does(large, scene, scale, across, down):
    pixels, labels = read_crop(large, large.split("train")[0], 64, (scale, scale), (across, down))
    side = round(64 / scale)
    left = round(across * (WIDTH - side))
    top = round(down * (HEIGHT - side))
    rgb, truth = (each[top : top + side, left : left + side] for each in scene)
    assert np.abs(pixels - cv2.resize(rgb, (64, 64), None, 0, 0, cv2.INTER_AREA).astype(int)).mean() < 4
    assert (labels == cv2.resize(truth, (64, 64), None, 0, 0, cv2.INTER_NEAREST_EXACT)).mean() > 0.92


def test_labels_are_not_shifted_against_the_pixels(tmp_path):
    labels = np.zeros((2048, 2048), np.uint8)
    for start in range(0, 2048, 137):
        labels[:, start : start + 60] = 1
    stripes = dataset_of(tmp_path, [(np.dstack([255 * labels] * 3), labels)], classes=2)
    pixels, shrunk = overviews.read_level(stripes, stripes.split("train")[0], 3, (0, 0, 256, 256))
    assert (pixels[shrunk == 1] >= 127).all()
    assert (pixels[shrunk == 0] <= 128).all()


def test_only_the_first_crop_reads_the_whole_image(scene, tmp_path, monkeypatch):
    fresh = dataset_of(tmp_path, [(255 - scene[0], scene[1])], classes=5)
    boxes = []

    def recorded(path, box, read=overviews.read_pixels):
        boxes.append(box)
        return read(path, box)

    monkeypatch.setattr(overviews, "read_pixels", recorded)
    monkeypatch.setattr(dataset_module, "read_pixels", recorded)
    for scale in (0.125, 0.2, 0.25, 0.5):
        read_crop(fresh, fresh.split("train")[0], 64, (scale, scale), (0.5, 0.5))
    whole, *crops = boxes
    assert whole is None
    assert [width for _, _, width, _ in crops] == [64, 80, 64, 64]


def test_other_bands_of_the_same_image_get_their_own_overviews(large):
    sample = large.split("train")[0]
    rgb, _ = read_crop(large, sample, 64, (0.25, 0.25), (0, 0))
    green, _ = read_crop(
        large.with_bands(select_bands(large.bands, ["green"])), sample, 64, (0.25, 0.25), (0, 0)
    )
    assert np.array_equal(green, rgb[..., 1:2])


def test_a_damaged_overview_is_made_again(large, workspace):
    sample = large.split("train")[0]
    before, _ = read_crop(large, sample, 64, (0.25, 0.25), (1, 1))
    for file in (workspace / "cache" / "pixels").glob("*.tif"):
        file.write_bytes(b"damaged")
    assert np.array_equal(read_crop(large, sample, 64, (0.25, 0.25), (1, 1))[0], before)


def with_block(dataset):
    image = dataset.split("train")[0]
    block = cut_part(image, shapely.box(1900, 500, 2000, 600), lambda _, box: dataset.read(image, box)[1], 8)
    manifest = dataset.manifest.model_copy(update={"samples": (block,), "uncut": (image,)})
    return replace(dataset, manifest=manifest), block


def test_a_block_is_seen_amid_its_surroundings_and_only_it_is_labelled(large, scene):
    dataset, block = with_block(large)
    pixels, labels = dataset.read(filling_a_crop(dataset, block, 64, (0.125, 0.125)))
    assert np.array_equal(pixels, scene[0][294:806, -512:])
    assert np.array_equal(labels[labels != IGNORE], scene[1][500:600, 1900:2000].ravel())


def test_overviews_hide_held_out_ground_from_a_teacher(large):
    dataset, block = with_block(large)
    part = filling_a_crop(dataset, block, 64, (0.125, 0.125))
    seen, _ = read_crop(dataset, part, 64, (0.125, 0.125), (0, 0))
    hidden, _ = read_crop(replace(dataset, blanks_held_out=True), part, 64, (0.125, 0.125), (0, 0))
    assert np.ptp(seen[:16, :, 0]) > 0
    assert np.ptp(hidden[:16, :, 0]) == 0
