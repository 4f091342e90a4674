import errno
import shutil
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import chisquare

from tests.prediction.fakes import CLASSES, IDS, UTM, blobs, save_mosaic
from tests.survey.sites import NAMES, features, save_layer
from uavseg import api
from uavseg.errors import UserError
from uavseg.imaging.grid import Grid
from uavseg.prediction.raster import areas, cog
from uavseg.storage.atomic import scratch_beside
from uavseg.survey import mask as mask_module
from uavseg.survey.mask import open_mask
from uavseg.survey.sampling import allocate, draw_points


def save_mask(path, ids, repeats=1):
    width, height = (repeats * side for side in ids.shape[::-1])
    blocks = [(box, ids) for box in cog.grid_boxes(width, height, *ids.shape[::-1])]
    cog.write(
        path, Grid(width, height, UTM["crs"], UTM["transform"], ([], None)), blocks, len(blocks), CLASSES
    )
    return path


@given(st.lists(st.integers(0, 10**10) | st.integers(0, 5), min_size=1, max_size=12), st.integers(24, 300))
def test_every_mapped_class_gets_points_and_none_more_than_it_has_pixels(pixels, count):
    assume(sum(pixels) >= count)
    sizes = allocate(np.array(pixels), count)
    assert sizes.sum() == count
    assert (np.minimum(pixels, 2) <= sizes).all() and (sizes <= pixels).all()


def test_half_the_points_are_shared_equally_and_half_by_area():
    assert allocate(np.array([0, 1000, 9000, 90_000]), 600).tolist() == [0, 103, 127, 370]


def test_all_pixels_of_a_class_are_equally_likely(tmp_path, monkeypatch):
    monkeypatch.setattr(areas, "BLOCK", 5)
    ids = np.random.default_rng(0).choice([*IDS, 255], (9, 12), p=[0.1, 0.3, 0.5, 0.1]).astype(np.uint8)
    drawn = np.zeros(ids.shape, int)
    with open_mask(save_mask(tmp_path / "mask.tif", ids)) as mask:
        for seed in range(150):
            pixels = {(point.row, point.column) for point in draw_points(mask, 20, seed)}
            assert len(pixels) == 20
            drawn[*np.transpose([*pixels])] += 1
    assert not drawn[ids == 255].any()
    assert all(drawn[ids == value].all() and chisquare(drawn[ids == value]).pvalue > 0.01 for value in IDS)


def test_the_points_hide_their_mapped_class(site):
    rows = features(site.drawn.points)
    assert [row["point"] for row in rows] == list(range(1, 151))
    assert rows[0].keys() == {"point", "class", "code", "geometry", "pixel"}
    assert {row["class"] for row in rows} == {None}
    mapped = [site.ids[row["pixel"]] for row in rows]
    assert Counter(mapped).keys() == set(IDS)
    assert np.count_nonzero(np.diff(mapped)) > 75


def test_a_seed_gives_the_same_points_and_another_gives_others(site, cli, tmp_path):
    def draw(name, seed):
        result = cli(
            "sample", site.mask, "--out", tmp_path / name, "--seed", seed, "--count", 6, "--json"
        ).json
        assert sorted(result["classes"]) == sorted(NAMES.values())
        return {row["pixel"] for row in features(result["points"])}

    assert (first := draw("a.gpkg", 0)) == draw("b.gpkg", 0)
    assert first.isdisjoint(draw("c.gpkg", 1))


def test_the_imagery_is_found_after_the_project_has_moved(site, cli, tmp_path):
    shutil.copytree(site.mask.parent, tmp_path / "out")
    command = "sample", tmp_path / "out/ortho.tif", "--count", 6, "--json", "--out"
    alone = cli(*command, tmp_path / "a.gpkg")
    assert alone.json["page"] is None and "--image" in alone.err
    assert cli(*command, tmp_path / "b.gpkg", "--image", site.image).json["page"]
    other = save_mosaic(tmp_path / "other.tif", blobs(0, 64, 64))
    assert (
        "other.tif does not have the pixel grid"
        in cli(*command, tmp_path / "c.gpkg", "--image", other, expect=2).err
    )
    shutil.copy(site.image, tmp_path)
    assert cli(*command, tmp_path / "c.gpkg").json["page"]


@pytest.mark.parametrize("suffix", [".html", ".gpkg"])
def test_a_run_that_was_cut_short_does_not_block_the_next(site, tmp_path, monkeypatch, suffix):
    out = tmp_path / "points.gpkg"
    replace = Path.replace

    def fail(scratch, target):
        if target.suffix == suffix:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(scratch, target)

    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr(Path, "replace", fail)
        api.sample(site.mask, out, 6)
    scratch_beside(out.with_suffix(suffix)).write_text("A kill would leave this.")
    api.sample(site.mask, out, 6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["points.gpkg", "points.html"]

    out.unlink()
    out.with_suffix(".html").write_text("The user's own page")
    with pytest.raises(UserError, match=r"points\.html exists already"):
        api.sample(site.mask, out, 6)


def test_mistakes_are_refused(site, cli, tmp_path):
    def refusal(mask, *options, out=tmp_path / "points.gpkg"):
        return cli("sample", mask, "--out", out, *options, expect=2).err

    before = site.drawn.points.read_bytes()
    assert "points.gpkg exists already" in refusal(site.mask, out=site.drawn.points)
    assert site.drawn.points.read_bytes() == before
    assert "ends in .gpkg" in refusal(site.mask, out=tmp_path / "points.csv")
    assert "from 6 to 100,000, not 5" in refusal(site.mask, "--count", 5)
    assert "not 1,000,000,000" in refusal(site.mask, "--count", 10**9)
    assert "seed -1" in refusal(site.mask, "--seed", -1)
    assert "ortho.tif is not a raster's mask" in refusal(site.image)
    assert "confidence.tif is not a raster's mask" in refusal(site.mask.with_suffix(".confidence.tif"))
    assert "nothing but no-data" in refusal(save_mask(tmp_path / "empty.tif", np.full((8, 8), 255, np.uint8)))
    assert not list(tmp_path.glob("points.*"))


@pytest.mark.slow
def test_memory_does_not_follow_the_masks_size(tmp_path, monkeypatch):
    monkeypatch.setattr(mask_module, "MAP_PIXELS", 250_000)
    tile = np.repeat(IDS, (24, 400, 600))[:, None].repeat(1024, axis=1)
    mask = save_mask(tmp_path / "mask.tif", tile, 7)
    api.sample(mask, tmp_path / "first.gpkg", 6)  # It loads the libraries.
    tracemalloc.start()
    rows = features(api.sample(mask, tmp_path / "points.gpkg").points)
    rows = [row | {"class": NAMES[tile[row["pixel"][0] % 1024, 0]]} for row in rows]
    result = api.assess(mask, save_layer(tmp_path / "done.gpkg", rows), tmp_path / "report").assessment
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.overall_accuracy.value == pytest.approx(1)
    assert peak < 49 * tile.size / 3
