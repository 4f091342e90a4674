import numpy as np
import pytest

from tests.ingest.fakes import HEIGHT, LABELS, WIDTH, counts, photo, save

CROP = [(10, 5), (30, 5), (30, 20), (10, 20)]
WEED = [(35, 25), (55, 25), (55, 35), (35, 35)]
DRAWN = ["background", "crop", "weed"]


def line(number, corners):
    return " ".join([str(number), *(f"{x / WIDTH:.6f} {y / HEIGHT:.6f}" for x, y in corners)]) + "\n"


TEXT = line(0, CROP) + line(1, WEED)


def labelled(source, image, text=TEXT):
    save(source / image, photo(image))
    save((source / image.replace("images", "labels")).with_suffix(".txt"), text)


@pytest.mark.parametrize(
    ("train", "val", "config"),
    [
        ("images/train", "images/val", "path: /home/x/set\ntrain: images/train\nval: images/val"),
        (
            "train/images",
            "valid/images",
            "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        ),
        ("images/north", "images/south", "train: [images/north]\nval: C:\\set\\images\\south\ntest:"),
        ("images/north", "images/south", "train: lists/a.txt\nval: lists/b.txt"),
    ],
)
def test_the_splits_and_names_are_those_of_data_yaml(source, ingested, train, val, config):
    labelled(source, f"{train}/x.jpg")
    labelled(source, f"{val}/x.jpg", "\ufeff" + TEXT.replace(" ", "\t").replace("\n", " \r\n\r\n"))
    save(source / "lists/a.txt", f"./{train}/x.jpg\n")
    save(source / "lists/b.txt", f"/elsewhere/{val}/x.jpg\n")
    save(source / "data.yaml", f"{config}\nnames:\n  0: crop\n  1: weed\n")
    result = ingested()
    assert result.format == "yolo"
    assert result.split_of == {f"{train}/x.jpg": "train", f"{val}/x.jpg": "val"}
    assert result.pixels == counts(DRAWN, LABELS, LABELS)
    assert {entry["name"]: entry["id"] for entry in result.classes} == {"crop": 0, "weed": 1, "background": 2}


def test_names_come_from_a_list_a_class_file_or_the_numbers(source, ingested, tmp_path):
    labelled(source, "a.jpg")
    assert ingested().pixels == counts(["background", "class 0", "class 1"], LABELS)
    assert ingested("--classes", save(tmp_path / "names.txt", "crop\nweed")).pixels == counts(DRAWN, LABELS)
    save(source / "classes.txt", "crop\nweed")
    assert ingested().pixels == counts(DRAWN, LABELS)
    save(source / "data.yaml", "nc: 2\nnames: [no, 010]")
    assert ingested().pixels == counts(["background", "no", "010"], LABELS)


def test_small_polygons_lie_on_top_and_boxes_are_not_background(source, ingested):
    half = line(1, [(0, 0), (30, 0), (30, 40), (0, 40)])
    labelled(source, "images/a.jpg", f"{line(0, CROP)}{half}0 0.75 0.75 {20 / WIDTH} 0.25")
    expected = np.array([0, 1, 255])[LABELS]
    expected[:, :30][LABELS[:, :30] == 0] = 2
    np.testing.assert_array_equal(ingested().labels("images/a.jpg"), expected)


def test_an_empty_file_is_background_and_an_image_without_one_is_listed(source, ingested):
    labelled(source, "images/a.jpg")
    labelled(source, "images/b.jpg", "")
    save(source / "images/c.jpg", photo("c"))
    result = ingested()
    assert result.pixels == counts(["background", "class 0", "class 1"], LABELS, 0 * LABELS)
    assert [entry["file"] for entry in result.unread] == ["images/c.jpg"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 10 5 30 5 30 20", "line 3: its corners are not fractions"),
        (line(2, CROP), "line 3: 2 is not the number of a listed class"),
        (line(0, CROP).strip() + " 0.93", "line 3: 9 numbers follow"),
        (line(0, CROP).replace(".", ","), "line 3"),
    ],
)
def test_a_wrong_line_is_named(source, refused, text, cause):
    labelled(source, "images/a.jpg", TEXT + text)
    save(source / "data.yaml", "names: [crop, weed]")
    assert f"labels/a.txt holds malformed labels ({cause}" in refused()


def test_a_repeated_class_number_is_refused(source, refused):
    labelled(source, "images/a.jpg")
    save(source / "data.yaml", "names:\n  0: crop\n  1: weed\n  1: rock")
    assert "data.yaml: the key 1 is repeated on line 4" in refused()


def test_labels_for_detection_and_lost_images_are_refused(source, refused):
    labelled(source, "images/a.jpg", "0 0.5 0.5 0.2 0.2")
    assert "only bounding boxes" in refused()
    labelled(source, "images/a.jpg")
    save(source / "labels/b.txt", TEXT)
    assert "labels/b.txt refers to the image" in refused()
    save(source / "images/other/b.jpg", photo("b"))
    assert "labels/b.txt has no image in images" in refused()
