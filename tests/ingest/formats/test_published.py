"""The published datasets, as tiny fakes in their real layouts. Colours are typed from their documentation."""

import shutil

import numpy as np
import pytest

from tests.ingest.fakes import LABELS, counts, pair, photo, save, save_raster


def coloured(*colours):
    return np.array(colours, np.uint8)[LABELS]


@pytest.mark.parametrize("with_lists", [True, False])
def test_aeroscapes(source, ingested, with_lists):
    root, ids = source / "aeroscapes", np.array([0, 9, 11], np.uint8)[LABELS]
    for stem in ("000001_001", "000001_002", "038032_008"):
        pair(root, f"JPEGImages/{stem}.jpg", f"SegmentationClass/{stem}.png", ids)
        save(root / f"Visualizations/{stem}.png", coloured((0, 0, 0), (0, 64, 0), (0, 128, 128)))
    if with_lists:
        save(root / "ImageSets/trn.txt", "000001_001\n000001_002\n")
        save(root / "ImageSets/val.txt", "038032_008\n")
    result = ingested()
    assert (result.name, result.format, len(result.classes)) == ("aeroscapes", "aeroscapes", 12)
    assert result.pixels == counts(["background", "vegetation", "sky"], *[LABELS] * 3)
    assert [(s.group, s.split) for s in result.manifest.samples][1:] == [
        ("000001", "train"),
        ("038032", "val"),
    ]


@pytest.mark.parametrize(
    "folders",
    [
        [f"uavid_v1.5_official_release_image/uavid_{split}" for split in ("train", "val", "test")],
        ["train", "valid", "test"],
        ["train/train", "valid/valid", "test/test"],
        [".", ".", "."],
    ],
)
def test_uavid(source, ingested, folders):
    labels = coloured((0, 0, 0), (128, 0, 0), (64, 0, 128))
    for sequence in (f"{folders[0]}/seq1", f"{folders[0]}/seq31", f"{folders[1]}/seq16"):
        pair(source, f"{sequence}/Images/000000.png", f"{sequence}/Labels/000000.png", labels)
    save(source / folders[2] / "seq21/Images/000000.png", photo(1))
    result = ingested()
    assert (result.format, len(result.classes), result.skipped) == ("uavid", 8, [])
    assert result.pixels == counts(["clutter", "building", "moving car"], *[LABELS] * 3)
    assert {s.group: s.split for s in result.manifest.samples} == {
        "seq1": "train",
        "seq31": "train",
        "seq16": "val",
    }


@pytest.mark.parametrize("layout", ["original", "original with csv", "kaggle", "kaggle colours"])
def test_semantic_drone_dataset(source, ingested, layout):
    colours = coloured((128, 64, 128), (70, 70, 70), (255, 22, 96))
    for stem in ("000", "598"):
        if layout.startswith("original"):
            root = source / "semantic_drone_dataset/training_set"
            pair(root, f"images/{stem}.jpg", f"gt/semantic/label_images/{stem}.png", colours)
            save(root / f"gt/bounding_box/masks/{stem}.png", LABELS)
            save(
                root / f"gt/semantic/label_me_xml/{stem}.xml",
                "<annotation><imagesize></imagesize></annotation>",
            )
        else:
            root, ids = source / "dataset/semantic_drone_dataset", np.array([1, 9, 15], np.uint8)[LABELS]
            pair(root, f"original_images/{stem}.jpg", f"label_images_semantic/{stem}.png", ids)
            save(source / f"RGB_color_image_masks/RGB_color_image_masks/{stem}.png", colours)
    if layout == "original with csv":
        table = "name, r, g, b\npaved-area, 128, 64, 128\nroof, 70, 70, 70\nperson, 255, 22, 96\n"
        save(root / "gt/semantic/class_dict.csv", table)
    if layout == "kaggle colours":
        shutil.rmtree(root / "label_images_semantic")
    result = ingested()
    assert (result.format, result.splits) == ("semantic-drone", {"train": 1, "val": 1})
    assert "unlabeled" not in [entry["name"] for entry in result.classes]
    assert result.pixels == counts(["paved-area", "roof", "person"], LABELS, LABELS)


def test_potsdam_as_downloaded(source, ingested, tmp_path):
    clean = coloured((255, 255, 255), (0, 0, 255), (255, 255, 0))
    noise = np.random.default_rng(0).integers(1, 40, clean.shape)
    tiles = {
        "2_10": clean,
        "2_13": clean,
        "4_12": abs(clean - noise).astype(np.uint8),
        "6_7": coloured((255, 255, 255), (0, 0, 255), (252, 255, 0)),
    }
    eroded = clean.copy()
    eroded[:3] = 0
    for tile, labels in tiles.items():
        save(tmp_path / f"2_Ortho_RGB/2_Ortho_RGB/top_potsdam_{tile}_RGB.tif", photo(tile))
        save(tmp_path / f"5_Labels_all/top_potsdam_{tile}_label.tif", labels)
        save(tmp_path / f"5_Labels_all_noBoundary/top_potsdam_{tile}_label_noBoundary.tif", eroded)
    for name in ("2_Ortho_RGB", "5_Labels_all", "5_Labels_all_noBoundary"):
        shutil.make_archive(source / "Potsdam" / name, "zip", tmp_path / name)
    save(source / "Potsdam/3_Ortho_IRRG.zip", "would fail if it were opened")

    result, names = ingested(), ["impervious surface", "building", "car"]
    assert (result.format, result.splits) == ("potsdam", {"train": 2, "val": 1, "test": 1})
    assert result.pixels == counts(names, *[LABELS] * 4)
    assert result.manifest.metres_per_pixel == 0.05
    assert ingested(masks="eroded").pixels == counts(names, *[LABELS[3:]] * 4)


def test_potsdam_with_infrared_and_heights(source, ingested, refused, tmp_path):
    name, rgbn = "top_potsdam_2_10_RGBIR.tif", np.dstack([photo(1), photo(2)[..., 0]])
    save_raster(tmp_path / "packed" / name, rgbn.transpose(2, 0, 1), photometric="minisblack")
    shutil.make_archive(source / "4_Ortho_RGBIR", "zip", tmp_path / "packed")
    save(source / "2_Ortho_RGB/top_potsdam_2_10_RGB.tif", photo(1))
    save(source / "top_potsdam_2_10_label.tif", coloured((255, 255, 255), (0, 0, 255), (255, 255, 0)))
    name = f"4_Ortho_RGBIR/{name}"
    assert ingested(bands="red,green,blue").bands == ["red", "green", "blue"]
    np.testing.assert_array_equal(ingested().stored(name), rgbn)
    np.testing.assert_array_equal(ingested(bands="nir,red,green").stored(name), rgbn[..., [0, 1, 3]])
    assert "Unpack 1_DSM.rar" in refused(bands="red,green,blue,nir,height")
    save_raster(source / "1_DSM/dsm_potsdam_02_10.tif", np.float32(34 + 9 * (LABELS[None] == 1)))
    result = ingested(bands="red,green,blue,nir,height")
    assert result.bands == ["red", "green", "blue", "nir", "height"]
    np.testing.assert_allclose(result.stored(name)[..., 4], 9 * (LABELS == 1), atol=0.1)


def test_pascal_voc(source, ingested):
    labels = np.array([0, 15, 255], np.uint8)[LABELS]
    palette = np.zeros((256, 3), np.uint8)
    palette[[15, 255]] = (192, 128, 128), (224, 224, 192)
    for stem, split in (("2007_000032", "train"), ("2008_000001", "val")):
        pair(source, f"JPEGImages/{stem}.jpg", f"SegmentationClass/{stem}.png", labels, palette=palette)
        save(source / f"SegmentationObject/{stem}.png", LABELS)
        save(source / f"ImageSets/Segmentation/{split}.txt", stem)
    save(source / "JPEGImages/2009_000001.jpg", photo(1))
    save(source / "ImageSets/Main/train.txt", "2009_000001\n2008_000001")
    result = ingested()
    assert (result.format, result.splits) == ("voc", {"train": 1, "val": 1})
    assert result.pixels == counts(["background", "person"], LABELS, LABELS)
