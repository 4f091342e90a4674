"""Corrected exports join a dataset by class name, and never disturb what is held out."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.components.site import uploaded
from tests.data.sites import take_photo
from tests.ingest.fakes import LABELS, pair, photo, save, save_raster
from uavseg.classes import IGNORE
from uavseg.ingest.settings import DRAFT_NOTICE

TABLE = "name,id\nsoil,0\ncrop,1\nweed,2\n"
# CVAT lists its own background first, and the rest in the project's order and colours.
LABEL_MAP = "background:0,0,0::\nWeed:9,9,9::\nsoil:1,2,3::\ncrop:7,7,70::\n"
CVAT_COLOURS = np.uint8([(1, 2, 3), (7, 7, 70), (9, 9, 9), (0, 0, 0)])


def write_source(source, splits=("train", "train", "val", "test")):
    for number, split in enumerate(splits):
        pair(source, f"{split}/images/{number}.png", f"{split}/masks/{number}.png")
    save(source / "classes.csv", TABLE)


def cvat_export(folder, images, labels=LABELS, label_map=LABEL_MAP):
    for name, rgb in images.items():
        save(folder / f"JPEGImages/{name}.png", rgb)
        save(folder / f"SegmentationClass/{name}.png", CVAT_COLOURS[labels])
    save(folder / "labelmap.txt", label_map)
    return folder


def photos(numbers):
    return {f"frame{number}": photo(number) for number in numbers}


def test_classes_are_matched_by_name_and_what_nobody_painted_is_ignored(ingested, source, tmp_path):
    write_source(source)
    plain, labels = ingested(), LABELS.copy()
    labels[:3] = 3
    archive = shutil.make_archive(tmp_path / "test", "zip", cvat_export(tmp_path / "e", photos([1]), labels))
    joined = ingested("--corrections", archive)
    assert joined.manifest.classes == plain.manifest.classes
    assert joined.split_of == plain.split_of | {"corrections/test/JPEGImages/frame1.png": "train"}
    stored = joined.labels("corrections/test/JPEGImages/frame1.png")
    assert np.array_equal(stored, np.where(labels == 3, IGNORE, labels))
    assert joined.digest != plain.digest == ingested(out=tmp_path / "plain").digest


def test_masks_without_a_class_table_hold_the_datasets_ids(ingested, source, tmp_path):
    write_source(source)
    pair(tmp_path / "more", "images/a.png", "masks/a.png", LABELS // 2 * 2)
    joined = ingested(corrections=tmp_path / "more")
    assert np.array_equal(joined.labels("corrections/more/images/a.png"), LABELS // 2 * 2)


@pytest.mark.slow
@pytest.mark.parametrize("supplied", [True, False])
def test_splits_stay_as_exports_arrive_and_each_export_is_partly_held_out(
    ingested, source, tmp_path, supplied
):
    write_source(source, ("train", "train", "val", "test") if supplied else ["site"] * 24)
    (exports := tmp_path / "exports").mkdir()
    before = ingested(corrections=exports)
    assert "no corrected export" in before.said
    # The later export sorts first, and every round is ingested into a new folder, as in a pipeline.
    for name, numbers in (("march", range(20)), ("april", range(20, 40))):
        cvat_export(exports / name, photos(numbers))
        after = ingested(corrections=exports, out=tmp_path / name)
        assert after.split_of.items() > before.split_of.items()
        assert Counter(split for file, split in after.split_of.items() if name in file) == {
            "train": 13,
            "val": 4,
            "test": 3,
        }
        before = after
    assert ingested(corrections=exports, out=tmp_path / "again").digest == before.digest


@pytest.mark.slow
def test_frames_in_a_numbered_row_count_as_separate_places(ingested, source, tmp_path):
    """The gate cannot tell a gain on three places from chance."""
    write_source(source)
    samples = ingested(corrections=cvat_export(tmp_path / "e", photos(range(40)))).manifest.samples
    assert len({sample.place for sample in samples[4:] if sample.split == "test"}) == 6


def test_an_ingested_dataset_takes_corrections_and_the_last_labels_win(ingested, source, tmp_path):
    write_source(source)
    plain, known = ingested(), {"again": photo("val/images/2.png")}
    cvat_export(tmp_path / "exports/9", known | photos([1]), LABELS * 0)
    cvat_export(tmp_path / "exports/10", known | photos([1]), 2 - LABELS)
    joined = ingested(path=tmp_path / "out", out=tmp_path / "joined", corrections=tmp_path / "exports")
    assert joined.split_of == plain.split_of | {"corrections/10/JPEGImages/frame1.png": "train"}
    for name in ("val/images/2.png", "corrections/10/JPEGImages/frame1.png"):
        assert np.array_equal(joined.labels(name), 2 - LABELS)
    assert ingested(path=tmp_path / "joined", corrections=tmp_path / "exports").digest == joined.digest


@pytest.mark.slow
def test_corrections_stay_when_the_source_is_ingested_again(ingested, source, tmp_path, workspace):
    write_source(source)
    export = cvat_export(tmp_path / "e", {"again": photo("val/images/2.png")} | photos(range(8)), 2 - LABELS)
    joined = ingested(corrections=export)
    shutil.rmtree(export)
    shutil.rmtree(workspace / "splits")
    again = ingested()
    assert (again.digest, again.split_of, again.images) == (joined.digest, joined.split_of, 12)
    assert "The 9 corrected images that the dataset had are kept" in again.said

    # The source grows, and the next export has the same name as the first.
    pair(source, "train/images/new.png", "train/masks/new.png")
    grown = ingested(corrections=cvat_export(export, {"frame0": photo(0), "frame1": photo(99)}))
    assert grown.images == 14
    assert grown.split_of.items() > joined.split_of.items()
    assert np.array_equal(grown.labels("corrections/e/JPEGImages/frame0.png"), LABELS)
    for name in ("val/images/2.png", "corrections/e/JPEGImages/frame1.png"):
        assert np.array_equal(grown.labels(name), 2 - LABELS)
    assert ingested().digest == grown.digest


@pytest.mark.slow
def test_corrections_that_cannot_be_kept_stop_the_ingest(ingested, cli, source, tmp_path):
    def refusal(path=source, *options):
        before = stored.read_bytes()
        message = cli("ingest", path, "--out", stored.parent, *options, expect=2).err
        assert stored.read_bytes() == before
        return message

    write_source(source)
    export = cvat_export(tmp_path / "e", photos([1]))
    stored = tmp_path / "out/dataset.json"
    ingested(corrections=export)
    pair(tmp_path / "other", "images/a.png", "masks/a.png")
    assert "belong to another source" in refusal(tmp_path / "other")
    save(source / "classes.csv", "name,id\nweed,2\ncrop,1\nsoil,0\nrock,3\n")
    assert "other classes or bands. Give their exports again as --corrections" in refusal()
    assert ingested(corrections=export).pixels == {"soil": 9500, "crop": 1500, "weed": 1000}

    # Release 0.2.0 recorded no corrected images. Those that it added are known by their names.
    save(stored, json.loads(stored.read_text()) | {"corrected": []})
    assert ingested().images == 5
    ingested(corrections=cvat_export(export, {"again": photo("val/images/2.png")}, 2 - LABELS))
    save(stored, json.loads(stored.read_text()) | {"corrected": []})
    assert "0.2.0 did not record" in refusal()
    assert "0.2.0 did not record" in refusal(
        source, "--corrections", cvat_export(tmp_path / "f", photos([2]))
    )
    assert ingested(corrections=export).images == 5


def test_a_corrected_image_stays_beside_the_one_that_took_its_name(ingested, source, tmp_path):
    write_source(source)
    name = "train/images/0.png"
    ingested(corrections=cvat_export(tmp_path / "e", {"again": photo(name)}, 2 - LABELS))
    save(source / name, photo("another"))
    again = ingested()
    (kept,) = [each for each in again.split_of if each.startswith(f"{name}#")]
    assert np.array_equal(again.labels(name), LABELS)
    assert np.array_equal(again.labels(kept), 2 - LABELS)
    assert ingested().digest == again.digest


def test_a_frame_on_the_datasets_ground_follows_that_ground(ingested, source, tmp_path):
    for split, x in (("train", 150), ("val", 350), ("test", 900)):
        rgb, labels, _ = take_photo(x, 200)
        save(source / f"{split}/images/{x}.png", rgb)
        save(source / f"{split}/masks/{x}.png", labels % 3)
    save(source / "classes.csv", TABLE)
    frames = {f"on{x}": take_photo(x, 210)[0] for x in (110, 250, 930)}
    joined = ingested(corrections=cvat_export(tmp_path / "e", frames, labels % 3))
    assert [joined.split_of[f"corrections/e/JPEGImages/{name}.png"] for name in frames] == [
        "train",
        "train",
        "test",
    ]
    between = joined.labels("corrections/e/JPEGImages/on250.png")
    assert (between[:115, 100:] == IGNORE).all()
    assert (between[:, :75] != IGNORE).all()


def test_what_would_spoil_the_dataset_is_refused(refused, source, tmp_path):
    write_source(source)
    assert "does not exist" in refused(corrections=tmp_path / "typo")
    export = cvat_export(tmp_path / "exports/one", photos([1]), label_map=LABEL_MAP + "weeds:5,5,5::\n")
    assert f"{export}: 'weeds' is not among" in refused(corrections=export.parent)
    save(cvat_export(export, photos([1])) / DRAFT_NOTICE, "")
    assert "own drafts" in refused(corrections=export)
    save(tmp_path / "exports/project-1.json", [])
    assert "project-1.json lies between" in refused(corrections=export.parent)
    save_raster(tmp_path / "deep/images/a.tif", photo(1).transpose(2, 0, 1) * np.uint16(200))
    save(tmp_path / "deep/masks/a.png", LABELS)
    assert "red (uint16)" in refused(corrections=tmp_path / "deep")


def test_a_prefix_in_s3_may_be_empty_at_first(ingested, source, tmp_path, s3_server):
    write_source(source)
    prefix = f"s3://{s3_server.bucket}/{tmp_path.name}/corrections"
    assert ingested(corrections=prefix).samples == 4
    uploaded(cvat_export(tmp_path / "e", photos([1, 2])), f"{prefix}/week 1")
    assert ingested(corrections=prefix).samples == 6
