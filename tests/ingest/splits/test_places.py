"""Splits by place, on sources whose true geometry is known."""

import math
import shutil
from itertools import combinations

import numpy as np
import pytest
import shapely
from affine import Affine
from PIL import ExifTags, Image

from tests.data.sites import fly, site, true_share
from tests.ingest.fakes import LABELS, pair, photo, save, save_raster
from uavseg import api
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.shared_store import ingest_shared

UTM = "EPSG:32633"


def splits_of(dataset):
    return {sample.name: sample.split for sample in dataset.manifest.samples}


def assert_apart(outlines, splits, gap=0):
    held_out = {"val", "test"} & set(splits.values())
    assert "val" in held_out
    assert list(splits.values()).count("train") > len(splits) / 3
    widened = {name: outline.buffer(gap / 2 - 0.01) for name, outline in outlines.items()}
    assert [true_share(widened, splits, split) for split in held_out] == [0] * len(held_out)


@pytest.mark.slow
def test_three_flights_over_one_site_share_no_ground_even_as_they_arrive_one_by_one(source, tmp_path):
    outlines, earlier = {}, {}
    for flight in range(3):
        outlines |= fly(source, f"flight{flight}", 9, 4, 0.5, start=(110 + 31 * flight, 110 + 17 * flight))
        splits = splits_of(api.ingest(source, tmp_path / f"week {flight}"))
        assert_apart(outlines, splits)
        assert earlier.items() <= splits.items()
        earlier = splits
    assert_apart(outlines, splits_of(api.ingest(source, tmp_path / "week 2", seed=1)))


@pytest.mark.slow
def test_one_flight_with_75_percent_overlap_shares_no_ground(source, tmp_path):
    outlines = fly(source, "flight", 20, 5, 0.75)
    dataset = api.ingest(source, tmp_path / "out")
    assert_apart(outlines, splits_of(dataset))
    val = dataset.split("val")
    assert len({sample.place for sample in val}) <= len(val) / 4
    assert api.ingest(source, dataset.folder).manifest.digest == dataset.manifest.digest


@pytest.mark.parametrize("settings", [{"metres_per_pixel": 0.8}, {}])
def test_gps_separates_photos_that_cannot_be_matched(source, tmp_path, settings):
    outlines = {}
    for flight, number in np.ndindex(2, 30):
        name, north = f"flight{flight}/images/{number}.jpg", 12 * number + 5 * flight
        exif, seconds = Image.Exif(), north / 30.9
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (47, 0, seconds), 3: "E", 4: (8, 0, 0)}
        save(source / name, photo(name), exif=exif)
        save(source / f"flight{flight}/masks/{number}.png", LABELS)
        outlines[name] = shapely.box(0, north, 48, north + 32)
    assert_apart(outlines, splits_of(api.ingest(source, tmp_path / "out", **settings)))


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "masks"), [(0, True), (150, False)])
def test_two_dates_of_one_site_share_no_ground_and_scores_keep_a_buffer(source, tmp_path, shift, masks):
    width, height, lefts = 4000, 600, {"may.tif": 0, "june.tif": shift}
    for name, left in lefts.items():
        transform = Affine(0.1, 0, 500_000 + left / 10, 0, -0.1, 5_000_000)
        save_raster(
            source / name, photo(name, height, width).transpose(2, 0, 1), crs=UTM, transform=transform
        )
        if masks:
            mask = np.resize(LABELS, (1, height, width))
            save_raster(source / name.replace(".", "_mask."), mask, crs=UTM, transform=transform)
    strip = shapely.box(499_990, 4_999_970, 500_500, 5_000_010)
    feature = {"type": "Feature", "properties": {"class": "crop"}, "geometry": strip.__geo_interface__}
    crs = {"type": "name", "properties": {"name": UTM}}
    if not masks:
        save(source / "labels.geojson", {"type": "FeatureCollection", "crs": crs, "features": [feature]})
    dataset = api.ingest(source, tmp_path / "out")

    trained, scored = np.zeros((2, width + shift), bool)
    for sample in dataset.manifest.samples:
        file, _, corner = sample.name.partition("#")
        left = lefts[file] + int(corner.split("_")[0])
        used = (sample.without_buffer(dataset.read(sample)[1]) != 255).any(axis=0)
        if sample.split != "buffer":
            (scored if sample.is_held_out else trained)[left : left + sample.width] |= used
    assert scored.sum() > 500
    assert abs(np.flatnonzero(scored)[:, None] - np.flatnonzero(trained)).min() > 32


@pytest.mark.parametrize("stride", [40, 60])
def test_chips_are_placed_by_the_offsets_in_their_names(source, tmp_path, stride):
    outlines = {}
    for x, y in np.array(list(np.ndindex(8, 6))) * stride:
        pair(
            source,
            name := f"images/field_{x}_{y}.png",
            f"masks/field_{x}_{y}.png",
            np.resize(LABELS, (60, 60)),
        )
        outlines[name] = shapely.box(x, y, x + 60, y + 60)
    assert_apart(outlines, splits_of(api.ingest(source, tmp_path / "out")), gap=7)


def test_georeferenced_chips_in_two_reference_systems_are_kept_apart(source, tmp_path):
    outlines, rgb = {}, site()[0]
    for number in range(30):
        place, name = number * 7 % 30, f"images/{number}.tif"
        # The same zone with another false northing.
        crs, northing = [(UTM, 1000), ("EPSG:32733", 10_001_000)][number % 2]
        transform = Affine(1, 0, 500_000 + 40 * place, 0, -1, northing)
        save_raster(
            source / name, rgb[:40, 40 * place :][:, :60].transpose(2, 0, 1), crs=crs, transform=transform
        )
        save(source / f"masks/{number}.png", LABELS)
        outlines[name] = shapely.box(40 * place, 0, 40 * place + 60, 40)
    assert_apart(outlines, splits_of(api.ingest(source, tmp_path / "out")), gap=5)


def test_a_held_out_flight_is_divided_into_places_only_if_its_layout_is_known(source, tmp_path):
    fly(source, "train", 2, 1, 0.5, seed=1)
    outlines = fly(source, "val/north", 9, 1, 0.5)
    for number in range(5):
        pair(source, f"test/south/images/{number}.png", f"test/south/masks/{number}.png")
    dataset = api.ingest(source, tmp_path / "out")
    assert {sample.place for sample in dataset.split("test")} == {"south"}
    places = {sample.place for sample in dataset.split("val")}
    assert len(places) == 3
    assert not any(outlines[one].intersects(outlines[other]) for one, other in combinations(places, 2))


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
    assert dataset.manifest.split_sizes == {"train": 20, "val": 6, "test": 6}


def test_a_source_that_has_lost_its_held_out_images_is_split_afresh(source, ingested):
    add_sites(source, range(5))
    for folder in {name.split("/")[0] for name, split in ingested().split_of.items() if split == "val"}:
        shutil.rmtree(source / folder)
    result = ingested()
    assert (result.splits, "split afresh" in result.said) == ({"train": 6, "val": 2}, True)
