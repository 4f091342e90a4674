"""Splits of ground, on sources whose true geometry is known."""

import json
import math
import shutil
from dataclasses import replace
from itertools import groupby

import cv2
import numpy as np
import pytest
import shapely
from affine import Affine

from tests.data.sites import HEIGHT, WIDTH, box, fly, gps_tags, site, take_photo, true_ground
from tests.ingest.fakes import LABELS, pair, photo, save, save_raster
from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset
from uavseg.data.lineage import TRAINED_ON_FILE, find_seen, record_training_images
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.shared_store import ingest_shared

UTM = "EPSG:32633"


def splits_of(dataset):
    return {image.name: image.split for image in dataset.manifest.images}


def assert_apart(dataset, outlines, gap=1):
    """No scored pixel lies within `gap` of a trained one, or is scored twice."""
    ground = true_ground(dataset, outlines)
    scored = ground["val"] + ground["test"]
    near = cv2.dilate(ground["train"], np.ones((2 * gap + 1,) * 2, np.uint8))
    assert scored.any()
    assert not near[scored > 0].any()
    assert (scored > 1).sum() <= 0.01 * np.count_nonzero(scored)
    return ground


def assert_one_site_is_enough(dataset, outlines, gap=1, blocks=10):
    ground = assert_apart(dataset, outlines, gap)
    assert np.count_nonzero(ground["train"]) >= 0.6 * shapely.union_all(list(outlines.values())).area
    manifest = dataset.manifest
    assert min(manifest.place_counts["val"], manifest.place_counts["test"]) >= blocks
    assert all(all(manifest.class_pixels(split)) for split in ("train", "val", "test"))
    for sample in manifest.samples:
        counts = np.bincount(dataset.read(sample)[1].ravel(), minlength=256)[: len(manifest.classes)]
        assert abs(counts - sample.class_pixels).sum() <= 0.01 * counts.sum() + 4
    return ground


def assert_no_ground_moved(before, after):
    for split in ("train", "val", "test"):
        had = before[split] > 0
        others = sum(after[other] for other in {"train", "val", "test"} - {split})
        assert not others[: had.shape[0], : had.shape[1]][had].any()


@pytest.mark.slow
@pytest.mark.parametrize("gps", [False, True])
def test_a_flight_of_20_photos_gets_all_three_splits(source, tmp_path, gps):
    outlines = fly(source, "flight", 5, 4, 0.55, gps=gps)
    dataset = api.ingest(source, tmp_path / "out")
    assert_one_site_is_enough(dataset, outlines)
    assert all(bool(sample.footprint) == gps for sample in dataset.held_out)
    assert api.ingest(source, dataset.folder).manifest.digest == dataset.manifest.digest
    whole = dataset.without_holdout()
    assert [IGNORE in whole.read(sample)[1] for sample in whole.split("train")] == [False] * 20
    page = (dataset.folder / "audit.html").read_text()
    assert all(f'<path class="{split}" d="M' in page for split in ("train", "val", "test"))


@pytest.mark.slow
def test_the_frames_of_a_video_and_their_flipped_copies_are_laid_out(source, tmp_path):
    outlines = {}
    for number in range(60):
        name = f"images/frame_{number}.jpg"
        rgb, labels, outlines[name] = take_photo(120 + 16 * number, 300 + 2 * number, number)
        save(source / name, rgb)
        save(source / f"masks/frame_{number}.png", labels)
        if not number % 10:
            save(source / f"images/other{number}.jpg", rgb[:, ::-1])
            save(source / f"masks/other{number}.png", labels[:, ::-1])
            outlines[f"images/other{number}.jpg"] = shapely.Polygon(
                np.array(outlines[name].exterior.coords)[[1, 0, 3, 2]]
            )
    assert_one_site_is_enough(api.ingest(source, tmp_path / "out"), outlines)


@pytest.mark.slow
def test_three_flights_over_one_site_share_no_ground_even_as_they_arrive_one_by_one(source, tmp_path):
    outlines = {}
    grounds = []
    for flight in range(3):
        outlines |= fly(source, f"flight{flight}", 6, 3, 0.5, start=(110 + 131 * flight, 110 + 37 * flight))
        dataset = api.ingest(source, tmp_path / f"week {flight}")
        grounds.append(assert_one_site_is_enough(dataset, outlines))
        assert_no_ground_moved(grounds[0], grounds[-1])
    assert {sample.group for sample in dataset.split("test")} == {"flight0", "flight1", "flight2"}
    assert np.count_nonzero(grounds[2]["test"]) > 1.2 * np.count_nonzero(grounds[0]["test"])


def write_plain_field(source, columns, rows, tags):
    """Photos that overlap by half and look alike nowhere."""
    outlines = {}
    for number, (row, column) in enumerate(np.ndindex(rows, columns)):
        x = 110 + column * WIDTH / 2
        y = 110 + row * HEIGHT / 2
        name = f"images/DJI_{number:04}.jpg"
        _, labels, outlines[name] = take_photo(x, y, heading=20)
        save(source / name, photo(name, HEIGHT, WIDTH), **tags(x / 2, y / 2))
        save(source / f"masks/DJI_{number:04}.png", labels)
    return outlines


@pytest.mark.slow
def test_a_drones_tags_place_photos_that_cannot_be_matched(source, tmp_path):
    outlines = write_plain_field(source, 8, 7, lambda east, south: gps_tags(east, south, heading=20))
    assert_one_site_is_enough(api.ingest(source, tmp_path / "out"), outlines, gap=8, blocks=5)


@pytest.mark.slow
def test_frames_that_share_one_gps_tag_are_laid_out_by_their_matches(source, tmp_path):
    outlines = {}
    for number in range(24):
        name = f"images/{number}.jpg"
        rgb, labels, outlines[name] = take_photo(120 + 30 * number, 300)
        save(source / name, rgb, **gps_tags(5, 5))
        save(source / f"masks/{number}.png", labels)
    assert_one_site_is_enough(api.ingest(source, tmp_path / "out"), outlines)


@pytest.mark.slow
def test_gps_alone_keeps_whole_photos_apart(source, tmp_path):
    outlines = write_plain_field(source, 2, 40, gps_tags)
    dataset = api.ingest(source, tmp_path / "out", metres_per_pixel=0.5)
    ground = true_ground(dataset, outlines)
    assert ground["val"].any()
    assert not ground["train"][ground["val"] + ground["test"] > 0].any()


@pytest.mark.slow
@pytest.mark.parametrize(("count", "runs", "said"), [(60, 1, "cannot confirm any"), (250, 3, "only a large")])
def test_photos_without_position_or_match_are_held_out_in_long_runs(source, ingested, count, runs, said):
    for number in range(count):
        pair(source, f"images/DJI_{number:04}.png", f"masks/DJI_{number:04}.png")
    result = ingested()
    found = [(split, len(list(frames))) for split, frames in groupby(result.split_of.values())]
    assert result.places == {"val": runs, "test": runs}
    assert [length >= 7 for split, length in found if split == "test"] == [True] * runs
    assert result.splits["train"] >= 0.6 * count
    assert said in result.said
    assert "GPS tags" in result.said


def write_orthomosaic(source, name, left=0, width=1300, light=1, labelled=np.s_[:]):
    rgb, truth = (layer[:, left : left + width] for layer in site())
    labels = np.full_like(truth, IGNORE)
    labels[labelled] = truth[labelled]
    place = {"crs": UTM, "transform": Affine(0.1, 0, 500_000 + left / 10, 0, -0.1, 5_000_000)}
    save_raster(source / f"{name}.tif", cv2.convertScaleAbs(rgb, alpha=light).transpose(2, 0, 1), **place)
    save_raster(source / f"{name}_mask.tif", labels[None], **place)
    return {f"{name}.tif": box(left, 0, width, 800)}


@pytest.mark.slow
def test_an_orthomosaic_keeps_its_split_when_it_is_replaced_or_flown_again(source, tmp_path):
    outlines = write_orthomosaic(source, "may", width=900)
    first = api.ingest(source, tmp_path / "first")
    before = assert_one_site_is_enough(first, outlines, gap=3, blocks=40)
    rows, columns = np.nonzero(before["test"])
    assert np.histogram2d(rows, columns, 3, [(0, 800), (0, 900)])[0].all()

    outlines = write_orthomosaic(source, "may", light=0.9) | write_orthomosaic(source, "june", 150, 1000, 0.8)
    grown = api.ingest(source, tmp_path / "grown")
    assert_no_ground_moved(before, assert_one_site_is_enough(grown, outlines, gap=3))
    assert {sample.part.image for sample in grown.split("test")} == {"may.tif", "june.tif"}

    outlines = write_orthomosaic(tmp_path / "other", "july", light=0.7)
    following = api.ingest(tmp_path / "other", tmp_path / "july", split_from=str(first.folder))
    assert_no_ground_moved(before, assert_apart(following, outlines))


@pytest.mark.parametrize("stride", [40, 60])
def test_chips_are_placed_by_the_offsets_in_their_names(source, tmp_path, stride):
    outlines = {}
    for x, y in np.array(list(np.ndindex(8, 6))) * stride:
        name = f"images/field_{x}_{y}.png"
        pair(source, name, f"masks/field_{x}_{y}.png", np.resize(LABELS, (60, 60)))
        outlines[name] = box(x, y, 60, 60)
    assert_one_site_is_enough(api.ingest(source, tmp_path / "out"), outlines)


def test_georeferenced_chips_in_two_reference_systems_are_kept_apart(source, tmp_path):
    outlines = {}
    for number in range(30):
        left = 40 * (number * 7 % 30)
        name = f"images/{number}.tif"
        # The same zone with another false northing.
        crs, northing = [(UTM, 1000), ("EPSG:32733", 10_001_000)][number % 2]
        pixels = site()[0][:40, left : left + 60].transpose(2, 0, 1)
        save_raster(source / name, pixels, crs=crs, transform=Affine(1, 0, 500_000 + left, 0, -1, northing))
        save(source / f"masks/{number}.png", LABELS)
        outlines[name] = box(left, 0, 60, 40)
    assert_apart(api.ingest(source, tmp_path / "out"), outlines)


@pytest.mark.slow
def test_separate_sites_are_held_out_whole_and_their_ground_is_scored_once(source, tmp_path):
    outlines = {}
    for seed in range(6):
        flight = fly(source, f"site {seed}", 3, 2, 0.6, seed=seed)
        outlines |= {name: shapely.affinity.translate(each, 500 * seed) for name, each in flight.items()}
    dataset = api.ingest(source, tmp_path / "out")
    ground = assert_apart(dataset, outlines, gap=50)
    held = [outlines[image.name] for image in dataset.manifest.images if image.split == "test"]
    assert len(held) == 6
    assert np.count_nonzero(ground["test"]) > 0.9 * shapely.union_all(held).area
    assert dataset.manifest.place_counts["test"] >= 20


@pytest.mark.slow
def test_a_split_that_release_0_2_0_remembered_keeps_its_sides(source, tmp_path, workspace):
    outlines = fly(source, "flight", 11, 1, 0.5)
    images = api.ingest(source, tmp_path / "first").manifest.images
    sides = ["val"] * 3 + ["buffer"] * 2 + ["train"] * 6
    (record,) = workspace.glob("splits/*/*.json")
    record.unlink()
    splits = {image.image_digest[:16]: side for image, side in zip(images, sides, strict=True)}
    save(record.with_name("0123456789abcdef.json"), {"source": str(source), "splits": splits})
    assert [s.split for s in api.ingest(source, tmp_path / "again").manifest.samples] == sides
    outlines |= fly(source, "later", 11, 2, 0.5, start=(123, 131))
    grown = api.ingest(source, tmp_path / "grown")
    assert list(splits_of(grown).values())[:11] == sides
    ground = true_ground(grown, outlines)
    assert not ground["train"][ground["val"] > 0].any()


def test_a_subset_does_not_destroy_the_split_of_its_source(source, tmp_path):
    for number in range(14):
        pair(source, f"images/{number}.png", f"masks/{number}.png")
    first = api.ingest(source, tmp_path / "first")
    subset = shutil.copytree(source, tmp_path / "subset")
    for sample in first.split("val"):
        (subset / sample.name).unlink()
        (subset / sample.name.replace("images", "masks")).unlink()
    assert api.ingest(subset, tmp_path / "second").split("val")
    assert splits_of(api.ingest(source, tmp_path / "third")) == splits_of(first)
    stored = json.loads((tmp_path / "third/split.json").read_text())["images"].values()
    assert {image["name"]: image["split"] for image in stored} == splits_of(first)


def test_a_damaged_split_is_refused_by_name(source, tmp_path, refused):
    write_orthomosaic(source, "site", width=400)
    file = api.ingest(source, tmp_path / "out").folder / "split.json"
    file.write_text(file.read_text().replace("POLYGON", "POLY"))
    assert f"{file} is damaged" in refused(split_from=file.parent)


def test_four_bands_in_a_bucket_are_cut_like_any_other(source, tmp_path, s3_server, monkeypatch):
    monkeypatch.setenv("UAVSEG_STORAGE", f"s3://{s3_server.bucket}/{tmp_path.name}")
    rgb, labels = (layer[:, :400] for layer in site())
    bands = np.dstack([rgb, rgb[..., 0]]).transpose(2, 0, 1) * np.uint16(40)
    place = {"crs": UTM, "transform": Affine(0.1, 0, 500_000, 0, -0.1, 5_000_000)}
    save_raster(source / "site.tif", bands, **place)
    save_raster(source / "site_mask.tif", labels[None], **place)
    settings = IngestSettings(bands="red,green,blue,nir")
    first = ingest_shared(str(source), tmp_path / "first", settings)
    first.prefetch("train", "test")
    assert first.read(first.split("test")[0])[0].shape[2] == 4
    assert_one_site_is_enough(first, {"site.tif": box(0, 0, 400, 800)})
    assert ingest_shared(str(source), tmp_path / "again", settings).manifest.digest == first.manifest.digest


def test_a_teacher_is_not_shown_held_out_pixels(source, tmp_path):
    write_orthomosaic(source, "site", width=400)
    dataset = api.ingest(source, tmp_path / "out")
    (sample,) = dataset.split("train")
    pixels, labels = Dataset(dataset.folder, dataset.manifest, blanks_held_out=True).read(sample)
    assert np.ptp(pixels[labels == IGNORE], axis=0).max() == 0
    assert np.array_equal(pixels[labels != IGNORE], site()[0][:, :400][labels != IGNORE])
    assert np.array_equal(dataset.read_label_overview(sample, 800), labels)
    assert np.array_equal(dataset.read(sample, (30, 50, 200, 100))[1], labels[50:150, 30:230])


def test_a_held_out_flight_is_divided_into_places_only_if_its_layout_is_known(source, tmp_path):
    fly(source, "train", 2, 1, 0.5, seed=1)
    fly(source, "val/north", 11, 1, 0.5)
    for number in range(5):
        pair(source, f"test/south/images/{number}.png", f"test/south/masks/{number}.png")
    dataset = api.ingest(source, tmp_path / "out")
    assert {sample.place for sample in dataset.split("test")} == {"south"}
    assert dataset.manifest.place_names["val"] in ("3 blocks", "4 blocks")


def test_the_shared_ground_of_a_supplied_split_is_measured(source, ingested, tmp_path):
    outlines = fly(source, "train", 5, 2, 0.5) | fly(source, "val", 3, 1, 0.5, start=(462, 150))
    result = ingested()
    assert result.splits == {"train": 10, "val": 3}
    trained = shapely.union_all([outline for name, outline in outlines.items() if name.startswith("train")])
    for sample in result.manifest.samples[10:]:
        outline = outlines[sample.name]
        assert math.isclose(sample.shared_ground, (outline & trained).area / outline.area, abs_tol=0.05)
    assert "of the val split's ground, in 2 images" in result.said
    assert "of val ground is in train" in (tmp_path / "out" / "audit.html").read_text()


@pytest.mark.parametrize(("stride", "said"), [(40, "3 of 3 held-out images border"), (400, "")])
def test_georeferenced_chips_of_a_supplied_split_are_judged_by_place_and_not_by_number(
    source, ingested, stride, said
):
    for number in range(10, 16):
        folder, grid = source / ("train", "val")[number % 2], Affine(1, 0, 5e5 + stride * number, 0, -1, 1e3)
        pixels = photo(str(number), 40, 40).transpose(2, 0, 1)
        save_raster(folder / f"images/tile_{number}.tif", pixels, crs=UTM, transform=grid)
        save(folder / f"masks/tile_{number}.png", np.resize(LABELS, (40, 40)))
    notes = ingested().said
    assert said in notes
    assert ("border" in notes) == bool(said)
    assert "video" not in notes


def add_sites(source, numbers):
    for number, frame in np.ndindex(max(numbers) + 1, 2):
        if number in numbers:
            pair(source, f"Site {number}/images/{frame}.png", f"Site {number}/masks/{frame}.png")


@pytest.mark.parametrize("way", ["pipeline", "new export", "new workspace"])
def test_added_data_moves_no_image_to_another_side(source, tmp_path, workspace, way):
    earlier = {}
    for week, numbers in enumerate([range(3), range(3, 7), range(7, 16)]):
        add_sites(source, numbers)
        if way == "pipeline":
            dataset = ingest_shared(str(source), tmp_path / f"run {week}", IngestSettings())
        elif way == "new export":
            archive = shutil.make_archive(tmp_path / f"export {week}", "zip", source)
            dataset = api.ingest(archive, tmp_path / f"out {week}")
        else:
            shutil.rmtree(workspace / "splits", ignore_errors=True)
            dataset = api.ingest(source, tmp_path / "out")
        assert earlier.items() <= splits_of(dataset).items()
        earlier = splits_of(dataset)
    assert dataset.manifest.split_sizes == {"train": 22, "val": 6, "test": 4}


def test_a_source_that_has_lost_its_held_out_images_is_split_afresh(source, ingested):
    add_sites(source, range(5))
    for folder in {name.split("/")[0] for name, split in ingested().split_of.items() if split == "val"}:
        shutil.rmtree(source / folder)
    result = ingested()
    assert (result.splits, "split afresh" in result.said) == ({"train": 6, "val": 2}, True)


def write_chips(source, scene):
    for x, y in np.array(list(np.ndindex(4, 3))) * 60:
        pair(source, f"images/{scene}_{x}_{y}.png", f"masks/{scene}_{x}_{y}.png", np.resize(LABELS, (60, 60)))


def test_sources_that_were_split_apart_keep_all_their_blocks_when_they_are_merged(source, tmp_path):
    apart = []
    for scene in ("north", "south"):
        write_chips(tmp_path / scene, scene)
        write_chips(source, scene)
        apart += api.ingest(tmp_path / scene, tmp_path / f"{scene} out").split("test")
    merged = api.ingest(source, tmp_path / "out")
    assert {sample.image_digest for sample in merged.split("test")} == {each.image_digest for each in apart}
    assert merged.manifest.place_counts["test"] == len({(s.name[:12], s.place) for s in apart})


def add_unmatched(source, numbers):
    for number in numbers:
        pair(source, f"images/DJI_{number:04}.png", f"masks/DJI_{number:04}.png")


@pytest.mark.slow
@pytest.mark.parametrize("gps", [False, True])
def test_photos_that_cannot_be_placed_do_not_train_beside_blocks(source, tmp_path, gps):
    fly(source, ".", 5, 3, 0.55, gps=gps)
    for numbers in (range(100, 106), range(106, 130)):
        add_unmatched(source, numbers)
        dataset = api.ingest(source, tmp_path / "out")
        assert {split for name, split in splits_of(dataset).items() if name.endswith("png")} == {"buffer"}
        assert dataset.manifest.split_sizes["train"] == 15


@pytest.mark.slow
def test_strips_that_do_not_match_each_other_are_not_taken_for_one_layout(source, ingested):
    for number, (row, column) in enumerate(np.ndindex(5, 6)):
        rgb, labels, _ = take_photo(110 + column * WIDTH * 0.3, 110 + row * HEIGHT * 0.9)
        save(source / f"images/DJI_{number:04}.jpg", rgb, quality=90)
        save(source / f"masks/DJI_{number:04}.png", labels)
    result = ingested()
    assert result.manifest.place_names == {"val": "1 run", "test": "1 run"}
    assert "may also share ground" in result.said


@pytest.mark.slow
def test_a_site_that_is_flown_again_keeps_its_sides(source, tmp_path):
    may = fly(source, "may", 4, 3, 0.55, gps=True)
    before = true_ground(api.ingest(source, tmp_path / "may"), may)
    shutil.rmtree(source)
    june = fly(source, "june", 4, 3, 0.55, gps=True, start=(121, 117))
    replaced = api.ingest(source, tmp_path / "june")
    after = assert_apart(replaced, june)
    assert_no_ground_moved(before, after)
    assert np.count_nonzero(after["test"]) >= 0.8 * np.count_nonzero(before["test"])
    assert "conflict" not in " ".join(replaced.manifest.notes)


@pytest.mark.slow
def test_splits_that_conflict_are_reported_and_split_from_settles_them(source, tmp_path):
    outlines = fly(source, "may", 4, 3, 0.55, gps=True)
    before = true_ground(api.ingest(source, tmp_path / "may"), outlines)
    outlines |= fly(tmp_path / "later", "june", 4, 3, 0.55, gps=True, start=(121, 117))
    api.ingest(tmp_path / "later", tmp_path / "june")
    shutil.copytree(tmp_path / "later", source, dirs_exist_ok=True)
    assert "images conflict" in " ".join(api.ingest(source, tmp_path / "both").manifest.notes)
    settled = api.ingest(source, tmp_path / "both", split_from=str(tmp_path / "may"))
    assert_no_ground_moved(before, assert_apart(settled, outlines))
    assert api.ingest(source, tmp_path / "again").manifest.digest == settled.manifest.digest


def test_a_split_from_that_shares_nothing_is_refused(source, tmp_path, refused):
    add_unmatched(tmp_path / "other", range(5))
    add_unmatched(source, range(5, 10))
    other = api.ingest(tmp_path / "other", tmp_path / "first")
    assert "shares no image and no georeferenced ground" in refused(split_from=other.folder)


@pytest.mark.slow
def test_labelling_more_of_a_raster_adds_blocks_on_the_new_ground_alone(source, tmp_path):
    datasets = []
    grounds = []
    # The second round takes labels back, which must not free their ground.
    for number, labelled in enumerate([np.s_[:300, :300], np.s_[:200, :300], np.s_[:], np.s_[:]]):
        outlines = write_orthomosaic(source, "site", width=700, labelled=labelled)
        datasets.append(api.ingest(source, tmp_path / f"round {number}"))
        grounds.append(assert_apart(datasets[-1], outlines))
        assert_no_ground_moved(grounds[0], grounds[-1])
    assert datasets[0].manifest.place_counts["test"] < 20
    assert datasets[2].manifest.place_counts["test"] >= 50
    assert np.count_nonzero(grounds[2]["train"]) >= 0.6 * 700 * 800
    assert datasets[3].manifest.digest == datasets[2].manifest.digest


def test_chips_that_release_0_2_0_held_out_keep_their_margins(source, tmp_path, workspace):
    for left in (0, 320, 640):
        pair(source, f"images/a_{left}_0.png", f"masks/a_{left}_0.png", np.resize(LABELS, (320, 320)))
    images = api.ingest(source, tmp_path / "first").manifest.images
    (record,) = workspace.glob("splits/*/*.json")
    sides = ["train", "val", "val"]
    splits = {image.image_digest[:16]: side for image, side in zip(images, sides, strict=True)}
    save(record, {"source": str(source), "splits": splits})
    for _ in range(2):
        samples = api.ingest(source, tmp_path / "again").manifest.samples
        assert [sample.buffer_boxes for sample in samples] == [(), ((0, 0, 32, 320),), ()]


def test_an_image_that_was_held_out_whole_loses_the_ground_that_another_trained_on(
    source, tmp_path, workspace
):
    outlines = write_orthomosaic(source, "may", width=300)
    outlines |= write_orthomosaic(source, "june", left=150, width=300, light=0.7)
    images = api.ingest(source, tmp_path / "first").manifest.images
    (record,) = workspace.glob("splits/*/*.json")
    sides = {image.image_digest[:16]: "val" if "may" in image.name else "train" for image in images}
    save(record, {"source": str(source), "splits": sides})
    for _ in range(2):
        dataset = api.ingest(source, tmp_path / "again")
        ground = assert_apart(dataset, outlines)
        assert splits_of(dataset) == {"may.tif": "val", "june.tif": "train"}
        assert 100 * 800 <= np.count_nonzero(ground["val"]) <= 150 * 800


@pytest.mark.slow
def test_an_ingest_into_an_older_folder_moves_no_ground(source, tmp_path):
    grounds = []
    for folder, labelled in (("a", np.s_[:300, :300]), ("b", np.s_[:550, :550]), ("a", np.s_[:])):
        outlines = write_orthomosaic(source, "site", width=700, labelled=labelled)
        grounds.append(assert_apart(api.ingest(source, tmp_path / folder), outlines))
    assert_no_ground_moved(grounds[1], grounds[2])


@pytest.mark.slow
def test_an_older_workspace_does_not_forget_ground_that_was_trained_on(source, tmp_path, workspace):
    write_orthomosaic(source, "site", width=700, labelled=np.s_[:300, :300])
    (first,) = api.ingest(source, tmp_path / "out").manifest.images
    (record,) = workspace.glob("splits/*/*.json")
    older = record.read_text()
    write_orthomosaic(source, "site", width=700, labelled=np.s_[:300, :320])
    (second,) = api.ingest(source, tmp_path / "out").manifest.images
    assert second.blocks == first.blocks
    assert second.labelled != first.labelled
    record.write_text(older)
    write_orthomosaic(source, "site", width=700, labelled=np.s_[:300, :300])
    (third,) = api.ingest(source, tmp_path / "out").manifest.images
    assert shapely.from_wkt(third.labelled).equals(shapely.from_wkt(second.labelled))


def test_one_unplaced_photo_leaves_an_orthomosaic_its_blocks(source, tmp_path):
    write_orthomosaic(source, "site", width=700)
    pair(source, "extra.png", "extra_mask.png")
    dataset = api.ingest(source, tmp_path / "out")
    assert dataset.manifest.place_counts["test"] >= 50
    assert splits_of(dataset) == {"site.tif": "train", "extra.png": "buffer"}


def seen_by(folder, dataset, later, parents=()):
    """Return the test samples of a later dataset that a model of `dataset` has seen."""
    folder.mkdir()
    record_training_images(folder, [dataset], [parent / TRAINED_ON_FILE for parent in parents])
    trained_on = {sample.image_digest for sample in dataset.split("train")}
    return find_seen(folder, trained_on, later, later.split("test")).keys()


@pytest.mark.slow
@pytest.mark.parametrize("corrected", [False, True])
def test_only_a_teachers_lineage_has_seen_ground_that_had_no_labels(source, tmp_path, corrected):
    options = {}
    if corrected:
        pair(tmp_path / "fixes", "round 1/images/a.png", "round 1/masks/a.png")
        options = {"corrections": str(tmp_path / "fixes")}
    write_orthomosaic(source, "site", width=700, labelled=np.s_[:300, :300])
    write_orthomosaic(source, "corner", left=800, width=400, labelled=np.s_[:20, :20])
    first = api.ingest(source, tmp_path / "first", **options)
    write_orthomosaic(source, "site", width=700)
    write_orthomosaic(source, "corner", left=800, width=400)
    later = api.ingest(source, tmp_path / "later", **options)
    assert later.manifest.place_counts["test"] >= 50
    assert not seen_by(tmp_path / "plain", first, later)
    taught = seen_by(tmp_path / "taught", replace(first, blanks_held_out=True), later)
    assert len(taught) >= 40
    assert seen_by(tmp_path / "fine-tuned", first, later, [tmp_path / "taught"]) == taught
