import re
from collections import defaultdict
from itertools import combinations

import numpy as np
import pytest
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.ingest.fakes import LABELS, pair, photo, save
from uavseg.data.dataset import Manifest, Sample
from uavseg.data.overlap.fingerprints import blank_fingerprints
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Item
from uavseg.ingest.manifest import split_notes
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath
from uavseg.ingest.splits.assign import fractions_to_hold_out, split_images
from uavseg.ingest.splits.footprints import chip_offsets
from uavseg.ingest.splits.groups import find_groups
from uavseg.ingest.splits.history import sides_of


def groups_of(names):
    return [group.name for group in find_groups([Item(RelPath(name), MaskFile(RelPath())) for name in names])]


def split_scenes(scenes, earlier=(), corners=None, **options):
    """Split images that are given as (scene, class pixels), with their corners on one site if any."""
    names = [f"site#{x}_{y}" for x, y in corners or ()] or map(str, range(999))
    size = {"width": 100, "height": 100}
    images = [
        Sample(
            name=name, file="", image_digest=f"{at}", split="train", group=scene, class_pixels=pixels, **size
        )
        for at, (name, (scene, pixels)) in enumerate(zip(names, scenes, strict=False))
    ]
    chosen = IngestSettings(**options)
    return split_images(
        images,
        [True] * len(images),
        blank_fingerprints(len(images)),
        fractions_to_hold_out(images, chosen),
        chosen,
        lambda image, box: np.zeros(box[:1:-1], np.uint8),
        sides_of(earlier),
    )


def sides(scenes, **options):
    return [image.split for image in split_scenes(scenes, **options).images]


@pytest.mark.parametrize(
    ("pattern", "group"),
    [
        ("set/Tile {0}/images/part_{1}.jpg", "Tile 1"),
        ("images/flight{0}/DJI_000{1}.JPG", "flight1"),
        ("images/00000{0}_00{1}.jpg", "000001"),
        ("images/video_{0}_frame_{1}.png", "video_1_frame"),
        ("images/20230502_09000{0}_frame_{1}.png", "20230502_090001_frame"),
        ("images/scene{0}_x{1}_y{1}.tif", "scene1"),
        ("chips/ab{0}f_INSPIRE-00{1}.png", "ab1f_INSPIRE"),
        ("train/a{0}_jpg.rf.{1}abc.jpg", "a1"),
        ("images/a{0}_aug{1}.jpg", "a1"),
    ],
)
def test_names_give_the_video_scene_or_site(pattern, group):
    found = groups_of(pattern.format(major, minor) for major in (1, 2, 3) for minor in (1, 2, 3))
    assert found == [group.replace("1", str(major)) for major in (1, 2, 3) for _ in range(3)]


@pytest.mark.parametrize(
    "pattern",
    [
        "2023-05-01 12.{0:02}.{1:02}",
        "2023-05-01T12-{0:02}-{1:02}",
        "Photo 01-05-2023 at 12.{0:02}.{1:02}",
        "IMG_20230501_12{0:02}_{1:02}",
        "2023_0501_1200{0:02}_{1:03}",
        "IMG_2023050112{0:02}_{1:02}",
        "cam12.03.{0:02}.{1:03}",
    ],
)
def test_the_time_in_a_name_makes_no_site(pattern):
    names = [pattern.format(major, 15 * minor) + ".jpg" for major, minor in np.ndindex(27, 4)]
    groups = find_groups([Item(RelPath(name), MaskFile(RelPath())) for name in names])
    assert {group.kind for group in groups} == {"stretch"}


def test_numbered_flights_are_not_taken_for_dates():
    names = [f"flight_01_{flight:02}_{frame:04}.jpg" for flight, frame in np.ndindex(6, 10)]
    assert set(groups_of(names)) == {f"flight_01_{flight:02}" for flight in range(6)}


def test_one_long_sequence_is_cut_into_stretches():
    found = groups_of(f"DJI_{number}.JPG" for number in range(100))
    assert found[10:15] == ["DJI_10..DJI_14"] * 5
    assert len(set(found)) == 20


@given(st.lists(st.tuples(st.integers(3, 9), st.booleans()), min_size=3, max_size=25), st.integers(0, 99))
def test_groups_stay_whole_and_both_splits_get_some(groups, seed):
    scenes = [(f"g{at}", (1, int(rare))) for at, (size, rare) in enumerate(groups) for _ in range(size)]
    assume(max(size * (1 + rare) for size, rare in groups) < 0.6 * np.sum([pixels for _, pixels in scenes]))
    found = defaultdict(set)
    for (scene, _), split in zip(scenes, sides(scenes, seed=seed), strict=True):
        found[scene].add(split)
    assert {len(splits) for splits in found.values()} == {1}
    assert {"train", "val"} <= set().union(*found.values()) <= {"train", "val", "test"}


@given(st.sets(st.integers(0, 28), min_size=3, max_size=4), st.integers(0, 99))
def test_a_rare_class_reaches_every_split_and_a_unique_one_stays_in_train(rare, seed):
    splits = sides([(f"g{at}", (100, int(at in rare), int(at == 29))) for at in range(30)], seed=seed)
    assert {splits[at] for at in rare} == {"train", "val", "test"}
    assert splits[29] == "train"
    assert 18 <= splits.count("train") <= 21


@pytest.mark.parametrize(("flights", "tested"), [(4, 0), (5, 1), (20, 3)])
def test_a_test_split_needs_five_sites_that_cannot_be_cut(flights, tested):
    assert sides([(f"flight {at // 10}", (1, 1)) for at in range(10 * flights)]).count("test") == 10 * tested


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.integers(1, 20), min_size=2, max_size=3), st.integers(200, 700), st.integers(0, 99))
def test_as_a_site_grows_no_ground_changes_sides_and_none_is_scored_twice(flights, side, seed):
    corners = np.random.default_rng(seed).integers(0, side, (sum(flights), 2)).tolist()
    scenes = [("site", (10_000, 0))] * sum(flights)
    earlier = []
    ground = defaultdict(shapely.Polygon)
    for count in np.cumsum(flights):
        result = split_scenes(scenes[:count], earlier, corners[:count])
        earlier = result.images
        shapes = defaultdict(list)
        for sample in result.samples:
            corner = map(int, re.findall(r"\d+", sample.name)[:2])
            shapes[sample.split].append(shapely.affinity.translate(sample.shape, *corner))
        for split in ("train", "val", "test"):
            ground[split] = shapely.union_all([ground[split], *shapes[split]])
        assert all((ground[a] & ground[b]).area == 0 for a, b in combinations(("train", "val", "test"), 2))
        parts = [shape for shape in shapes["val"] + shapes["test"] if shape.area < 10_000]
        assert shapely.area(parts).sum() == pytest.approx(shapely.union_all(parts).area, rel=0.01)


@pytest.mark.slow
def test_a_crowd_of_photos_over_a_small_site_all_train():
    corners = np.random.default_rng(0).integers(0, 220, (600, 2)).tolist()
    samples = split_scenes([(f"video {at // 20}", (10_000, 0)) for at in range(600)], corners=corners).samples
    splits = [sample.split for sample in samples]
    assert splits.count("train") == 600
    assert 10 <= splits.count("test") <= 30


@pytest.mark.parametrize(
    ("pattern", "step", "corner"),
    [
        ("a_{x}_{y}", 200, (400, 200)),
        ("a_y{y}_x{x}_rgb", 200, (400, 200)),
        ("a/r{y}c{x}", 1, (512, 256)),
        ("a_row_{y}_col_{x}", 1, (512, 256)),
        ("video{x}_{y}", 1, None),
        ("DJI_2024050{x}_{y}", 200, None),
        ("{x}/{y}", 200, None),
    ],
)
def test_chip_names_give_offsets(pattern, step, corner):
    names = [pattern.format(x=x * step, y=y * step) for y in range(2) for x in range(3)]
    offsets = chip_offsets(dict(enumerate(names)), [(256, 256)] * 6)
    assert (offsets[5][1:3] if offsets else None) == corner


@pytest.fixture
def sites(source):
    for site in range(5):
        for number in range(2):
            pair(source, f"Site {site}/images/{number}.png", f"Site {site}/masks/{number}.png")
    return source


def held_out(result):
    return {name.split("/")[0] for name, split in result.split_of.items() if split == "val"}


def test_settings_choose_what_is_held_out(sites, ingested, refused):
    assert len({frozenset(held_out(ingested(seed=seed))) for seed in range(4)}) > 1
    assert ingested(val_fraction=0.4).splits == {"train": 6, "val": 4}
    assert ingested(val_fraction=0).splits == {"train": 10}
    assert held_out(ingested(val_groups="site 1,Site 3")) == {"Site 1", "Site 3"}
    assert "Choose from: Site 0, Site 1" in refused(val_groups="Site 9")


def test_a_copy_under_another_name_ties_two_groups_together(sites, ingested):
    (site,) = held_out(ingested())
    other = "Site 0" if site != "Site 0" else "Site 1"
    save(sites / other / "images/0.png", photo(f"{site}/images/1.png")[:, ::-1])
    result = ingested()
    assert (held_out(result), result.split_of[f"{other}/images/0.png"]) == ({site}, "buffer")
    assert len(result.manifest.duplicates) == 1
    for seed in range(1, 5):
        held = held_out(ingested(seed=seed))
        assert (site in held) == (other in held)


def test_val_is_carved_from_train_and_never_from_test(source, ingested):
    for split, size in (("train", 10), ("test", 4)):
        for number in range(size):
            pair(source, f"{split}/images/{split}_{number}.png", f"{split}/masks/{split}_{number}.png")
    assert ingested().splits == {"train": 8, "val": 2, "test": 4}


def test_a_supplied_split_is_kept_and_its_leaks_are_reported(source, ingested):
    for name in ("train/north_1", "train/north_2", "train/south_1", "val/north_3", "val/east_1"):
        pair(source, f"{name}.png", f"{name}_mask.png", LABELS)
    save(source / "val/east_1.png", photo("train/south_1.png"))
    result = ingested()
    assert result.splits == {"train": 3, "val": 2}
    assert "train/south_1.png = val/east_1.png" in result.said
    assert "more than one split: north." in result.said


def numbered(source, count, folder="."):
    for number in range(count):
        pair(source, f"{folder}/images/{number}.png", f"{folder}/masks/{number}.png")


def test_a_test_split_is_held_out_by_default_and_on_request(source, ingested, refused):
    numbered(source, 20)
    assert ingested().splits == {"train": 13, "val": 4, "test": 3}
    assert ingested(test_fraction=0).splits == {"train": 16, "val": 4}
    assert "nothing to train on" in refused(test_fraction=0.8)


def test_a_supplied_val_split_gains_a_test_split_only_on_request(source, ingested):
    numbered(source, 20, "train")
    numbered(source, 2, "val")
    assert ingested().splits == {"train": 20, "val": 2}
    assert ingested(test_fraction=0.25).splits == {"train": 15, "val": 2, "test": 5}


@pytest.mark.parametrize("folder", ["test", "export/Test", "val"])
def test_a_source_with_one_held_out_folder_stays_held_out(source, ingested, folder):
    numbered(source, 12, folder)
    assert ingested().splits == {folder.rpartition("/")[2].lower(): 12}


@pytest.mark.parametrize("kinds", [("site", "run", "block"), ("run", "block", "site")])
def test_a_mixed_split_is_described_by_the_kind_that_claims_least(kinds):
    images = split_scenes([(kind, (1, 1)) for kind in kinds]).images
    samples = [
        image.model_copy(update={"split": "test", "place": image.group, "place_kind": image.group})
        for image in images
    ]
    assert Manifest.model_construct(samples=samples).place_names == {"test": "3 runs"}
    assert "on the 3 runs in test" in " ".join(split_notes(samples, [], IngestSettings()))
