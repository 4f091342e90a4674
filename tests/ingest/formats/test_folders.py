import numpy as np
import pytest

from tests.ingest.fakes import LABELS, pair, photo, save


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("deep/er/Images/{}.JPG", "deep/er/Labels/{}.PNG"),
        ("image-chips/{}.png", "label-chips/{}.png"),
        ("img_dir/{}.jpeg", "ann_dir/{}.png"),
        ("whatever/{}.jpg", "ground_truth/{}.tif"),
        ("{}.jpg", "gt/{}.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}.jpg", "{}.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("img_{}.png", "mask_{}.png"),
        ("images/{}.jpg", "masks/{}.jpg.png"),
        ("images/{}.png", "labels/{}_L.png"),
        ("images/{}.jpg", "annotations/masks/{}-label.png"),
        ("{}/images/a.jpg", "{}/masks/a.png"),
        ("images/{}/a.jpg", "masks/{}/a.png"),
        ("{}_images/a.jpg", "{}_masks/a.png"),
        ("{}/image.jpg", "{}/mask.png"),
        ("segmentation_data/rgb/{}.jpg", "segmentation_data/seg/{}.png"),
    ],
)
def test_usual_layouts_pair_each_image_with_its_own_mask(source, ingested, image, mask):
    labels = {"north": LABELS, "south": LABELS[::-1]}
    for name in labels:
        pair(source, image.format(name), mask.format(name), labels[name])
    result = ingested()
    assert result.splits == {"train": 1, "val": 1}
    for name in labels:
        np.testing.assert_array_equal(result.labels(image.format(name)), labels[name])


@pytest.mark.parametrize("layout", ["{split}/{role}", "{role}/{split}", "{split}_{role}"])
def test_split_folders_are_kept(source, ingested, layout):
    expected = {}
    for folder, split in (("Training", "train"), ("valid", "val"), ("test", "test")):
        image, mask = (layout.format(split=folder, role=role) + "/1.png" for role in ("images", "masks"))
        pair(source, image, mask)
        expected[image] = split
    result = ingested()
    assert result.split_of == expected
    assert "leak" not in result.said.lower()


@pytest.mark.parametrize("line", ["{}", "{}.JPG", "images\\{0}.jpg masks\\{0}.png", " {}.jpg,x\r\n"])
def test_split_lists_are_kept(source, ingested, refused, line):
    for name in ("a", "b c", "d"):
        pair(source, f"images/{name}.jpg", f"masks/{name}.png")
    save(source / "splits/train.txt", line.format("a") + "\n" + line.format("d"))
    save(source / "splits/val.txt", line.format("b c"))
    assert ingested().split_of == {"images/a.jpg": "train", "images/b c.jpg": "val", "images/d.jpg": "train"}
    save(source / "splits/val.txt", line.format("lost"))
    assert "no such image" in refused()


def test_names_that_share_only_their_number_are_paired(source, ingested):
    labels = {7: LABELS, 17: LABELS[::-1]}
    for number in labels:
        pair(source, f"img/tile_{number}.png", f"mask/mask_{number}.png", labels[number])
    result = ingested()
    for number in labels:
        np.testing.assert_array_equal(result.labels(f"img/tile_{number}.png"), labels[number])


def test_unlabelled_test_images_and_previews_are_no_defects(source, ingested):
    pair(source, "train/images/a.jpg", "train/masks/a.png")
    save(source / "test/images/b.jpg", photo(1))
    save(source / "preview.png", photo(2))
    assert "(2): preview.png, test/images/b.jpg" in ingested().said


def test_a_site_without_images_does_not_borrow_another_sites(source, refused):
    pair(source, "Tile 1/images/a.jpg", "Tile 1/masks/a.png")
    save(source / "Tile 2/masks/a.png", LABELS)
    assert "Tile 2/masks/a.png has no image" in refused()


def test_two_images_for_one_mask_are_refused(source, refused):
    pair(source, "images/a.jpg", "masks/a.png")
    save(source / "images/a.tif", photo(1))
    assert "fits images/a.jpg, images/a.tif" in refused()


def test_one_of_several_mask_folders_is_chosen(source, ingested, refused):
    pair(source, "images/a.jpg", "label_images/a.png")
    save(source / "label_images_2/a.png", LABELS.clip(0, 1))
    result = ingested()
    assert len(result.classes) == 3 and "label_images_2" in result.said
    assert len(ingested(masks="label_images_2").classes) == 2
    save(source / "masks/a.png", LABELS)
    assert "--set masks=" in refused()
    assert "Unknown mask folder" in refused(masks="other")


@pytest.mark.parametrize(
    "masks", [("roof/a.png", "water/a.png"), ("a_roof.png", "a_water.png"), ("a.png", "a_water.png")]
)
def test_a_mask_for_each_class_is_refused_with_the_remedy(source, refused, masks):
    for number, mask in enumerate(masks, 1):
        pair(source, "images/a.jpg", f"masks/{mask}", np.equal(LABELS, number) * np.uint8(255))
    assert "one mask" in refused()
