"""What survey drones produce, through `predict`, the batch pipeline's steps and the server."""

import asyncio

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import ExifTags, Image
from rasterio import Affine

from tests.imaging.fakes import GRID, ground, save
from tests.prediction.fakes import IDS, band, colour_model, outputs, rows_of
from tests.registry.painted import pixels
from uavseg import api
from uavseg.api.prediction import plan_batch
from uavseg.errors import UserError
from uavseg.imaging.bands import RGB, Band
from uavseg.prediction.sharding import merge, run_shard
from uavseg.storage.paths import storage_path
from uavseg_serving.server.run import load_predictor

SHEET = ground(5, side=128)
SHEET_M2 = 163.84
COLOURS = "red green blue"
MOVED = {"transform": GRID["transform"] @ Affine.translation(-64, -64)}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    kinds = {
        "rgb": RGB,
        "nir": (*RGB, Band(name="nir")),
        "height": (*RGB, Band(name="height", dtype="float32", high=20)),
        "12 bits": tuple(Band(name=name, dtype="uint16", high=4095) for name in COLOURS.split()),
    }
    return {name: colour_model(folder / name, 0.1, bands=bands) for name, bands in kinds.items()}


@pytest.fixture(params=["predict", "batch"])
def run_on(request, tmp_path):
    def run(model, inputs, **settings):
        if request.param == "predict":
            return api.predict(model, inputs, tmp_path / "out", **settings)
        batch = plan_batch(model, [inputs], tmp_path / "out", tmp_path / "plan", 2, settings)
        return merge(tmp_path / "plan", [run_shard(tmp_path / "plan", n) for n in range(len(batch.shards))])

    return run


def over_rest(model, path):
    return pixels(asyncio.run(load_predictor(model).predict(path.read_bytes())))


def expected(model, array):
    return IDS[api.load_model(model).class_indices(np.ascontiguousarray(array))]


def area(mask):
    return sum(float(row["area_m2"]) for row in rows_of(mask.with_suffix(".areas.csv")))


def in_collar(fill):
    framed = np.full((256, 256, 3), fill, np.uint8)
    framed[64:192, 64:192] = SHEET[..., :3]
    return framed


def five_bands(folder):
    return save(folder / "a.tif", SHEET[..., [2, 1, 0, 4, 3]], "blue green red undefined undefined")


def jpeg_2000(folder):
    return save(folder / "a.jp2", SHEET[..., :3], COLOURS, driver="JP2OpenJPEG", reversible=True, quality=100)


def world_file(folder):
    Image.fromarray(SHEET[..., :3]).save(folder / "a.png")
    (folder / "a.pgw").write_text("0.1\n0\n0\n-0.1\n500000.05\n4999999.95\n")
    (folder / "a.prj").write_text(rasterio.CRS.from_string(GRID["crs"]).to_wkt(version="WKT1_ESRI"))


def vrt(folder):
    rasterio.shutil.copy(
        save(folder / "sheets/1.tif", SHEET[..., :3], COLOURS), folder / "a.vrt", driver="VRT"
    )


def band_files(folder):
    for index, name in enumerate(("red", "green", "blue", "nir")):
        save(folder / f"a_{name}.tif", SHEET[..., index])


@pytest.mark.parametrize("make", [five_bands, jpeg_2000, world_file, vrt, band_files])
def test_each_form_of_a_sheet_gives_its_mask_and_area(models, run_on, tmp_path, make):
    (tmp_path / "in").mkdir()
    path, truth = make(tmp_path / "in"), expected(models["rgb"], SHEET[..., :3])
    (mask,) = run_on(models["rgb"], tmp_path / "in").masks
    with rasterio.open(mask) as raster:
        assert (mask.name, raster.transform.almost_equals(GRID["transform"])) == ("a.tif", True)
    np.testing.assert_array_equal(band(mask), truth)
    assert area(mask) == pytest.approx(SHEET_M2)
    if path:
        np.testing.assert_array_equal(over_rest(models["rgb"], path), truth)


@pytest.mark.parametrize(
    ("fill", "profile"), [(0, {}), (255, {}), (0, {"compress": "jpeg", "nodata": 0, "tiled": True})]
)
def test_a_border_is_not_ground(models, run_on, tmp_path, fill, profile):
    path = save(tmp_path / "a.tif", in_collar(fill), photometric="rgb", **MOVED, **profile)
    result = run_on(models["rgb"], path)
    (mask,) = result.masks
    assert any("keep_borders" in note for note in result.notes) == ("nodata" not in profile)
    assert area(mask) == pytest.approx(SHEET_M2, rel=0.05 if profile else 1e-6)
    np.testing.assert_array_equal(over_rest(models["rgb"], path), band(mask))


def test_what_lies_under_transparency_changes_nothing(models, run_on, tmp_path):
    alpha = np.uint8(in_collar(0).any(2)) * 255
    paths = [
        save(tmp_path / f"in/{n}.tif", np.dstack([in_collar(fill), alpha]), photometric="rgb", alpha="yes")
        for n, fill in enumerate([(255, 0, 0), (0, 0, 255)])
    ]
    first, second = map(band, run_on(models["rgb"], tmp_path / "in").masks)
    for other in (second, *(over_rest(models["rgb"], path) for path in paths)):
        np.testing.assert_array_equal(other, first)


def test_bands_are_picked_by_name_from_one_file_or_several(models, run_on, tmp_path):
    band_files(tmp_path / "in")
    names = ("NIR", "Blue", "Red edge", "Red", "Green")
    path = save(tmp_path / "in/b.tif", SHEET[..., [3, 2, 4, 0, 1]], descriptions=names)
    save(tmp_path / "in/c.tif", SHEET[..., :3], COLOURS)
    result, truth = (
        run_on(models["nir"], tmp_path / "in", overlay=True),
        expected(models["nir"], SHEET[..., :4]),
    )
    assert (truth != expected(models["rgb"], SHEET[..., :3])).mean() > 0.5
    for mask in (*map(band, result.masks), over_rest(models["nir"], path)):
        np.testing.assert_array_equal(mask, truth)
    assert (len(result.masks), ["lacks nir" in failure for failure in result.failures]) == (2, [True])


def test_bands_without_names_need_the_setting(models, run_on, tmp_path):
    path = save(tmp_path / "a.tif", SHEET[..., [2, 1, 0, 4, 3]])
    assert "bands=" in run_on(models["nir"], path).failures[0]
    (mask,) = run_on(models["nir"], path, bands="blue,green,red,skip,nir").masks
    np.testing.assert_array_equal(band(mask), expected(models["nir"], SHEET[..., :4]))


def test_height_is_found_beside_a_named_raster_whatever_the_altitude(models, run_on, tmp_path):
    path, masks = save(tmp_path / "in/ortho.tif", SHEET[..., :3], COLOURS), []
    assert "surface model" in run_on(models["height"], path).failures[0]
    surface = np.zeros((64, 64), np.float32)
    surface[16:32, 16:32] = 19
    for altitude in (0, 1800):
        save(tmp_path / "in/dsm.tif", surface + altitude, transform=GRID["transform"] @ Affine.scale(2))
        masks += map(band, run_on(models["height"], path).masks)
    np.testing.assert_array_equal(*masks)
    assert (masks[0][36:60, 36:60] == IDS[2]).all()
    assert IDS[2] not in masks[0][70:]


def test_imagery_of_another_bit_depth_is_refused(models, run_on, tmp_path):
    save(tmp_path / "in/12.tif", SHEET[..., :3].astype(np.uint16) * 16, COLOURS)
    path = save(tmp_path / "in/16.tif", SHEET[..., :3].astype(np.uint16) * 257, COLOURS)
    result = run_on(models["12 bits"], tmp_path / "in")
    assert ([mask.name for mask in result.masks], "0 to 4095" in result.failures[0]) == (["12.tif"], True)
    with pytest.raises(UserError, match="0 to 4095"):
        over_rest(models["12 bits"], path)


def test_a_jpeg_with_a_hole_is_refused(models, run_on, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)).save(
        path := tmp_path / "a.jpg"
    )
    path.write_bytes(path.read_bytes()[:8000] + path.read_bytes()[12096:])
    assert "a.jpg is not a readable image" in run_on(models["rgb"], path).failures[0]
    with pytest.raises(UserError, match="not a readable image"):
        over_rest(models["rgb"], path)


def test_links_are_followed_and_all_that_is_not_read_is_listed(models, run_on, tmp_path):
    for name in ("in/z/own.jpg", "in/b.jfif", "card/linked.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(SHEET[..., :3]).save(tmp_path / name, "JPEG")
    links = {"card": "card", "again": "in/z", "z/loop": "in", "up": "", "gone": "nowhere"}
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    for name in ("c.HEIC", "d.dng", "more.zip", "notes.txt"):
        (tmp_path / "in" / name).touch()
    save(tmp_path / "in/dsm.tif", np.ones((8, 8), np.float32))
    result = run_on(models["rgb"], tmp_path / "in")
    assert outputs(tmp_path / "out") == {"z/own.png", "b.png", "card/linked.png", "photos.csv", "photos.html"}
    skipped = [each["file"].rpartition("/")[2] for each in result.skipped]
    assert skipped == ["c.HEIC", "d.dng", "dsm.tif", "gone", "more.zip", "up"]
    assert all(name in " ".join(result.notes) for name in skipped)


def test_a_folder_of_unread_files_names_them(cli, models, tmp_path):
    (tmp_path / "a.dng").touch()
    assert "a.dng (it is a raw" in cli("predict", models["rgb"], tmp_path, "--out", tmp_path, expect=2).err


def test_a_changed_sheet_of_a_vrt_is_segmented_again(models, tmp_path):
    vrt(tmp_path / "in")
    api.predict(models["rgb"], tmp_path / "in/a.vrt", tmp_path / "out")
    save(tmp_path / "in/sheets/1.tif", SHEET[..., 2:], COLOURS)
    (mask,) = api.predict(models["rgb"], tmp_path / "in/a.vrt", tmp_path / "out").masks
    np.testing.assert_array_equal(band(mask), expected(models["rgb"], SHEET[..., 2:]))
    with pytest.raises(UserError, match="is a VRT"):
        over_rest(models["rgb"], tmp_path / "in/a.vrt")


def test_a_model_without_a_resolution_measures_no_raster_unasked(run_on, tiles, tmp_path):
    model, path = colour_model(tmp_path / "model"), save(tmp_path / "in/a.tif", SHEET[..., :3], COLOURS)
    Image.fromarray(SHEET[..., :3]).save(tmp_path / "in/b.jpg")
    with pytest.raises(UserError, match=r"--metres-per-pixel N.*resample=false"):
        run_on(model, tmp_path / "in")
    assert not tiles
    assert area(run_on(model, path, resample=False).masks[0]) == pytest.approx(SHEET_M2)


def test_a_photos_tags_give_its_resolution(models, run_on, tiles, tmp_path):
    exif, tag = Image.Exif(), ExifTags.Base
    exif[ExifTags.IFD.Exif] = {
        tag.ExifImageWidth: 256,
        tag.ExifImageHeight: 192,
        tag.FocalLengthIn35mmFilm: 24,
    }
    # From 8.87 m, a 24 mm lens sees 12.8 m: 0.05 m a pixel, and half of the model's.
    xmp = b'<x drone-dji:RelativeAltitude="+8.87" drone-dji:GimbalPitchDegree="-90.0"/>'
    (tmp_path / "in").mkdir()
    Image.fromarray(ground(3, side=256)[:192]).save(path := tmp_path / "in/a.jpg", exif=exif, xmp=xmp)
    (mask,) = run_on(models["rgb"], tmp_path / "in").masks
    assert tiles == [(96, 128, 3)]
    assert rows_of(tmp_path / "out/photos.csv")[0]["metres_per_pixel"] == "0.05"
    np.testing.assert_array_equal(over_rest(models["rgb"], path), Image.open(mask))


@pytest.mark.slow
def test_images_of_several_files_are_read_from_s3(models, s3_server, tmp_path):
    for make in (world_file, vrt, band_files):
        (folder := tmp_path / "in" / make.__name__).mkdir(parents=True)
        make(folder)
    stored = storage_path(f"s3://{s3_server.bucket}/forms")
    for name in outputs(tmp_path / "in"):
        (stored / name).upload(tmp_path / "in" / name)
    masks = api.predict(models["rgb"], stored.uri, tmp_path / "out").masks
    assert [area(mask) for mask in masks] == pytest.approx([SHEET_M2] * 3)
    (mask,) = api.predict(models["nir"], f"{stored}/band_files/a_red.tif", tmp_path / "out").masks
    np.testing.assert_array_equal(band(mask), expected(models["nir"], SHEET[..., :4]))
