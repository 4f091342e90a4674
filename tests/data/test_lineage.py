from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from PIL import Image

from tests.data.sites import fly, site, true_ground
from tests.ingest.fakes import LABELS, photo, save, save_raster
from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset
from uavseg.data.lineage import TRAINED_ON_FILE, find_seen, record_training_images, untraced_images
from uavseg.data.pairing import open_training_data
from uavseg.errors import UserError


def ingest_flight(folder, columns, **flight):
    fly(folder / "source", "test" if flight else "train", columns, 1, 0.5, **flight)
    return api.ingest(folder / "source", folder / "dataset", val_fraction=0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Four photos that span the site from x = 22 to 462."""
    return ingest_flight(tmp_path_factory.mktemp("trained"), 4)


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Another flight, whose first two photos reach back into that."""
    return ingest_flight(tmp_path_factory.mktemp("later"), 5, start=(402, 120))


def digests(*datasets):
    return {sample.image_digest for dataset in datasets for sample in dataset.split("train")}


def seen_in(dataset, model, trained_on, others=()):
    return list(find_seen(model, trained_on, dataset, dataset.manifest.samples, others).values())


def test_shared_ground_is_known_through_the_whole_lineage(trained, later, dataset, tmp_path):
    record_training_images(tmp_path / "teacher", [trained], [])
    record_training_images(tmp_path / "student", [dataset], [tmp_path / "teacher" / TRAINED_ON_FILE])
    seen = seen_in(later, tmp_path / "student", digests(trained, dataset))
    assert [each.kind for each in seen] == ["shared ground"] * 2
    np.testing.assert_allclose([each.share for each in seen], [0.78, 0.31], atol=0.06)
    assert not find_seen(tmp_path / "student", digests(trained, dataset), dataset, dataset.held_out)


def test_copies_are_known_however_they_were_saved(trained, tmp_path):
    record_training_images(tmp_path / "model", [trained], [])
    first, *rest = (Image.fromarray(trained.read(sample)[0]) for sample in trained.manifest.samples)
    flipped = rest[2].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    for name, image in {
        "0.png": first,
        "1.jpg": rest[0],
        "2.png": rest[1].reduce(2),
        "3.png": flipped,
    }.items():
        save(tmp_path / "copies/test/images" / name, np.asarray(image))
        save(tmp_path / "copies/test/masks" / f"{name[0]}.png", np.resize(LABELS, image.size[::-1]))
    seen = seen_in(api.ingest(tmp_path / "copies", tmp_path / "out"), tmp_path / "model", digests(trained))
    assert [each.kind for each in seen] == ["identical", *["near-duplicate"] * 3]


def test_rasters_are_compared_by_their_footprints(tmp_path):
    for name, left in {"may/train/a": 0, "june/test/a": 45, "june/test/b": -60}.items():
        place = {"crs": "EPSG:32633", "transform": Affine(1, 0, 500_000 + left, 0, -1, 5_000_000)}
        save_raster(tmp_path / f"{name}.tif", photo(name).transpose(2, 0, 1), **place)
        save(tmp_path / f"{name}_mask.png", LABELS)
    may, june = (api.ingest(tmp_path / month, tmp_path / f"{month} dataset") for month in ("may", "june"))
    record_training_images(tmp_path / "model", [may], [])
    assert seen_in(june, tmp_path / "model", digests(may)) == [("shared ground", 0.25)]


def test_without_stored_fingerprints_the_datasets_at_hand_stand_in(trained, later, tmp_path):
    old = [Dataset(d.folder, d.manifest.model_copy(update={"fingerprints": None})) for d in (trained, later)]
    assert not seen_in(old[1], tmp_path, digests(trained))
    assert untraced_images(tmp_path, digests(trained), old[1:]) == digests(trained)
    assert len(seen_in(old[1], tmp_path, digests(trained), others=old[:1])) == 2
    assert not untraced_images(tmp_path, digests(trained), old)


def test_a_damaged_record_is_refused_by_name(trained, later, tmp_path):
    record_training_images(tmp_path, [trained], [])
    (tmp_path / TRAINED_ON_FILE).write_bytes((tmp_path / TRAINED_ON_FILE).read_bytes()[:500])
    with pytest.raises(UserError, match=f"{TRAINED_ON_FILE} is missing or damaged"):
        seen_in(later, tmp_path, digests(trained))


def test_pairing_leaves_held_out_ground_out_of_an_auxiliary_dataset(cli, tmp_path):
    outlines = fly(tmp_path / "aux", "train", 4, 1, 0.5)
    aux = api.ingest(tmp_path / "aux", tmp_path / "aux dataset", val_fraction=0)
    outlines |= fly(tmp_path / "main", "val", 2, 1, 0.5, start=(402, 120))
    held = true_ground(api.ingest(tmp_path / "main", tmp_path / "main dataset"), outlines)["val"] > 0
    fly(tmp_path / "main", "train", 2, 1, 0.5, start=(900, 600))
    main = api.ingest(tmp_path / "main", tmp_path / "main dataset")
    result = cli("pair", main.folder, aux.folder, "--out", tmp_path / "pairing", "--json").json
    assert result["members"][1]["held_out_ground_removed"] == [s.name for s in aux.manifest.samples[2:]]
    assert "DJI_0003.jpg" in (tmp_path / "pairing/pairing.html").read_text()
    paired = open_training_data(tmp_path / "pairing")[1]
    before, after = (true_ground(each, outlines)["train"] > 0 for each in (aux, paired))
    assert before[held].any()
    assert not after[held].any()
    assert after.sum() > 0.9 * (before & ~held).sum()
    record_training_images(tmp_path / "model", [main, paired], [])
    assert not find_seen(tmp_path / "model", digests(main, paired), main, main.held_out)


@pytest.mark.slow
def test_chips_of_a_training_image_are_seen_unless_they_show_its_held_out_ground(tmp_path):
    for name, seed in (("train/a", 0), ("val/b", 1)):
        save(tmp_path / f"large/{name}.png", site(seed)[0])
        save(tmp_path / f"large/{name}_mask.png", site(seed)[1])
        for left in (101, 900):
            rgb, labels = (layer[333:589, left : left + 256] for layer in site(seed))
            save(tmp_path / f"chips/test/images/{name[-1]}{left}.jpg", rgb)
            save(tmp_path / f"chips/test/masks/{name[-1]}{left}.png", labels)
    large, chips = (api.ingest(tmp_path / name, tmp_path / f"{name} dataset") for name in ("large", "chips"))
    record_training_images(tmp_path / "model", [large], [])
    seen = find_seen(tmp_path / "model", digests(large), chips, chips.split("test"))
    assert seen == {f"test/images/a{left}.jpg": ("shared ground", 1) for left in (101, 900)}


@pytest.mark.slow
def test_a_model_has_not_seen_the_blocks_that_were_cut_out_of_its_photos(tmp_path):
    fly(tmp_path / "source", "first", 5, 3, 0.55)
    first = api.ingest(tmp_path / "source", tmp_path / "first")
    record_training_images(tmp_path / "model", [first], [])
    record_training_images(tmp_path / "final", [first.without_holdout()], [])
    fly(tmp_path / "source", "second", 5, 3, 0.55, start=(141, 127))
    grown = api.ingest(tmp_path / "source", tmp_path / "grown")
    other = api.ingest(tmp_path / "source", tmp_path / "other", seed=1)
    assert not find_seen(tmp_path / "model", digests(first), grown, grown.held_out)
    assert len(find_seen(tmp_path / "model", digests(first), other, other.held_out)) > len(other.held_out) / 2
    final = digests(first.without_holdout())
    assert len(find_seen(tmp_path / "final", final, first, first.held_out)) == len(first.held_out)


def test_a_record_of_release_0_2_0_still_knows_its_images(tmp_path):
    stored = Path(__file__).parent.parent / "stored/0.2.0"
    dataset = Dataset.open(stored / "dataset")
    rgb, labels = dataset.read(dataset.split("train")[0])
    save(tmp_path / "copy/test/images/a.jpg", rgb)
    save(tmp_path / "copy/test/masks/a.png", labels)
    copy = api.ingest(tmp_path / "copy", tmp_path / "out")
    assert seen_in(copy, stored / "bundle-residual", digests(dataset)) == [("near-duplicate", 1)]


def test_pairing_finds_a_site_that_is_a_speck_in_a_wide_raster(tmp_path):
    def raster(name, seed, metres, west, north):
        rgb, labels = site(seed, 600, 600)
        place = {"crs": "EPSG:32633", "transform": Affine(metres, 0, west, 0, -metres, north)}
        save_raster(tmp_path / name / "site.tif", rgb.transpose(2, 0, 1), **place)
        save_raster(tmp_path / name / "site_mask.tif", labels[None], **place)
        return tmp_path / name

    main = api.ingest(raster("near", 0, 0.1, 500_000, 5e6), tmp_path / "main")
    wide = api.ingest(raster("far", 1, 1, 499_700, 5e6 + 300), tmp_path / "wide", val_fraction=0)
    api.pair(main.folder, wide.folder, tmp_path / "pairing")
    auxiliary = open_training_data(tmp_path / "pairing")[1]
    _, labels = auxiliary.read(*auxiliary.split("train"))
    for sample in main.held_out:
        centre = sample.shape.representative_point()
        assert labels[300 + int(centre.y / 10), 300 + int(centre.x / 10)] == IGNORE
    assert (labels != IGNORE).mean() > 0.9


def test_an_evaluation_says_when_it_cannot_tell_what_the_model_has_seen(
    cli, run, dataset, tmp_path, monkeypatch
):
    cli("export", run, "--out", tmp_path / "shared")
    assert "no record here" not in str(cli("evaluate", tmp_path / "shared", dataset.folder))
    monkeypatch.setenv("UAVSEG_HOME", str(tmp_path / "elsewhere"))
    assert "no record here" in str(cli("evaluate", tmp_path / "shared", dataset.folder))


@pytest.mark.parametrize("taught", [False, True])
def test_blocks_on_newly_labelled_ground_were_seen_only_by_a_teachers_student(tmp_path, taught):
    rgb, truth = site(0, 700, 700)
    place = {"crs": "EPSG:32633", "transform": Affine(0.1, 0, 600_000 + 1000 * taught, 0, -0.1, 5e6)}
    save_raster(tmp_path / "source/site.tif", rgb.transpose(2, 0, 1) ^ np.uint8(taught), **place)
    rounds = []
    for side in (300, 700):
        labels = np.full_like(truth, IGNORE)
        labels[:side, :side] = truth[:side, :side]
        save_raster(tmp_path / "source/site_mask.tif", labels[None], **place)
        rounds.append(api.ingest(tmp_path / "source", tmp_path / f"labelled {side}"))
    first, second = rounds
    assert len(second.held_out) > len(first.held_out)
    record_training_images(tmp_path / "model", [replace(first, blanks_held_out=taught)], [])
    seen = find_seen(tmp_path / "model", digests(first), second, second.held_out)
    assert len(seen) == (len(second.held_out) - len(first.held_out) if taught else 0)
