from collections import defaultdict

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ingest.fakes import LABELS, pair, photo, save
from uavseg.data.dataset import Sample
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Item
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath
from uavseg.ingest.splits.duplicates import find_duplicates, signature
from uavseg.ingest.splits.groups import find_groups
from uavseg.ingest.splits.holdout import hold_out


def groups_of(names):
    return [group.name for group in find_groups([Item(RelPath(name), MaskFile(RelPath())) for name in names])]


def sample(group, class_pixels):
    return Sample(
        name="",
        file="",
        image_digest="",
        width=1,
        height=1,
        split="train",
        group=group,
        class_pixels=class_pixels,
    )


@pytest.mark.parametrize(
    ("pattern", "group"),
    [
        ("set/Tile {0}/images/part_{1}.jpg", "Tile 1"),
        ("images/flight{0}/DJI_000{1}.JPG", "flight1"),
        ("images/00000{0}_00{1}.jpg", "000001"),
        ("images/video_{0}_frame_{1}.png", "video_1_frame"),
        ("images/scene{0}_x{1}_y{1}.tif", "scene1"),
        ("chips/ab{0}f_INSPIRE-00{1}.png", "ab1f_INSPIRE"),
        ("train/a{0}_jpg.rf.{1}abc.jpg", "a1"),
        ("images/a{0}_aug{1}.jpg", "a1"),
    ],
)
def test_names_give_the_video_scene_or_site(pattern, group):
    found = groups_of(pattern.format(major, minor) for major in (1, 2, 3) for minor in (1, 2, 3))
    assert found == [group.replace("1", str(major)) for major in (1, 2, 3) for _ in range(3)]


def test_one_long_sequence_is_cut_into_stretches():
    found = groups_of(f"DJI_{number}.JPG" for number in range(100))
    assert found[10:15] == ["DJI_10..DJI_14"] * 5
    assert len(set(found)) == 20


@given(
    st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=2, max_size=25),
    st.integers(0, 99),
)
def test_groups_stay_whole_and_both_splits_get_some(groups, seed):
    samples = [
        sample(f"g{at}", (1, int(rare))) for at, (size, rare) in enumerate(groups) for _ in range(size)
    ]
    sides = defaultdict(set)
    for entry in hold_out(samples, [], IngestSettings(seed=seed)):
        sides[entry.group].add(entry.split)
    assert {frozenset(splits) for splits in sides.values()} == {frozenset({"train"}), frozenset({"val"})}


@given(st.sets(st.integers(0, 29), min_size=2, max_size=3), st.integers(0, 29), st.integers(0, 99))
def test_a_rare_class_reaches_both_splits_and_a_unique_one_stays_in_train(rare, unique, seed):
    samples = [sample(f"g{at}", (1, int(at in rare), int(at == unique))) for at in range(30)]
    splits = [entry.split for entry in hold_out(samples, [], IngestSettings(seed=seed))]
    assert {splits[at] for at in rare} == {"train", "val"}
    assert (splits[unique], splits.count("val")) == ("train", 6)


def test_most_images_stay_in_train_even_if_a_class_then_does_not():
    samples = [sample("big", (1, 0))] * 20 + [sample("small", (1, 1))] * 3
    assert [entry.split for entry in hold_out(samples, [], IngestSettings())].count("val") == 3


def test_near_duplicates_are_found_and_other_photos_are_not():
    original = photo("original", 120, 160)
    copies = [
        cv2.imdecode(cv2.imencode(".jpg", original, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], cv2.IMREAD_COLOR),
        cv2.resize(original, (80, 60)),
        cv2.convertScaleAbs(original, alpha=0.8, beta=10),
        original[:, ::-1].copy(),
        np.rot90(original).copy(),
        original[1:, 1:].copy(),
    ]
    blanks = [np.full((9, 9, 3), grey, np.uint8) for grey in (10, 200)]
    photos = [original, *copies, *blanks, *(photo(number) for number in range(200))]
    pairs = find_duplicates([str(at) for at in range(len(photos))], [signature(rgb) for rgb in photos])
    assert {at for found in pairs for at in found} == set(range(7))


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
    assert (site in held_out(result)) == (other in held_out(result))
    assert len(result.manifest.duplicates) == 1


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
