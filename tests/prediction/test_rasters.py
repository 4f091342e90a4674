import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.control import GroundControlPoint

from tests.ingest.fakes import files_limited_to, save_raster
from tests.prediction.fakes import CLASSES, IDS, UTM, band, blobs, colour_model, outputs, rows_of, save_mosaic
from uavseg import api
from uavseg.imaging import s3_raster
from uavseg.imaging.rasters import open_raster
from uavseg.imaging.reader import read_photo
from uavseg.prediction.output_dir import OutputDir
from uavseg.prediction.raster import cog, predict


def ragged(width, height):
    y, x = np.mgrid[:height, :width]
    return (x + y > 300) & ((x - 400) ** 2 + (y - 260) ** 2 > 30**2)


@pytest.mark.parametrize("metres", [0.5, 0.17, 1.2])
def test_a_streamed_raster_equals_one_pass_in_memory(cli, model, small_blocks, tmp_path, metres):
    grid, valid = Affine(metres, 0, 576000, 0, -metres, 5188000), ragged(701, 555)
    path = save_mosaic(tmp_path / "site.tif", blobs(1, 701, 555), valid, transform=grid)
    result = cli("predict", model, path, "--out", tmp_path / "out", "--confidence", "--json")
    confidence = np.empty(valid.shape, np.uint8)
    whole = api.load_model(model).mask(read_photo(path, "site"), confidence)
    np.testing.assert_array_equal(band(tmp_path / "out/site.tif"), whole)
    np.testing.assert_array_equal(band(tmp_path / "out/site.confidence.tif"), confidence)
    np.testing.assert_array_equal(whole != 255, valid)
    np.testing.assert_array_equal(confidence > 0, valid)
    assert (whole == IDS[blobs(1, 701, 555).argmax(2)])[valid].mean() > 0.8
    assert ("Resampling" in result.err) == (metres != 0.5) == bool(result.json["notes"])


def test_the_network_sees_the_models_resolution_unless_told_not_to(model, tiles, tmp_path):
    path = save_mosaic(
        tmp_path / "a.tif", blobs(2, 512, 256), transform=UTM["transform"] @ Affine.scale(0.25)
    )
    api.predict(model, [path], tmp_path / "out")
    assert tiles == [(64, 128, 3)]
    api.predict(model, [path], tmp_path / "out", resample=False)
    assert sum(height * width for height, width, _ in tiles[1:]) >= 512 * 256


def test_the_mask_is_a_cog_on_the_inputs_grid_with_a_legend(cli, model, tmp_path):
    grid = Affine(0.4, 0.3, 576000.123, 0.3, -0.4, 5188000.456)
    path = save_mosaic(tmp_path / "site.tif", blobs(3, 1100, 600), transform=grid)
    cli("predict", model, path, "--out", tmp_path / "out")
    assert outputs(tmp_path / "out") == {"site.tif", "site.tif.aux.xml", "site.areas.csv"}
    with rasterio.open(tmp_path / "out/site.tif") as mask:
        assert (mask.crs, mask.transform, mask.shape, mask.nodata) == (UTM["crs"], grid, (600, 1100), 255)
        assert mask.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert mask.overviews(1) == [2, 4]
        assert set(np.unique(mask.read(1, out_shape=(150, 275)))) == set(IDS)
        for label in CLASSES:
            assert (mask.colormap(1)[label.id][:3], mask.tags()[f"class_{label.id}"]) == (
                label.colour,
                label.name,
            )


def test_nodata_stays_nodata_and_an_empty_raster_runs_no_tile(model, tiles, tmp_path):
    rgb = np.zeros((300, 900, 3), np.uint8)
    path = save_mosaic(tmp_path / "a.tif", rgb, nodata=0)
    api.predict(model, [path], tmp_path / "out", polygons="geojson")
    assert not tiles
    assert (band(tmp_path / "out/a.tif") == 255).all()
    assert '"Polygon"' not in (tmp_path / "out/a.geojson").read_text()
    rgb[:20, :20, 1] = 200
    api.predict(model, [save_mosaic(path, rgb, nodata=0)], tmp_path / "out")
    assert len(tiles) == 1
    np.testing.assert_array_equal(band(tmp_path / "out/a.tif"), np.where(rgb.any(2), 40, 255))


def test_control_points_are_kept_and_give_no_areas(cli, model, tmp_path):
    points = [
        GroundControlPoint(row, col, 10 + col / 1e5, 50 - row / 1e5)
        for row, col in ((0, 0), (0, 90), (70, 0))
    ]
    path = save_raster(tmp_path / "a.tif", blobs(4, 90, 70).transpose(2, 0, 1), gcps=points, crs="EPSG:4326")
    cli("predict", model, path, "--out", tmp_path / "out")
    with rasterio.open(tmp_path / "out/a.tif") as mask:
        assert [(p.col, p.x) for p in mask.gcps[0]] == [(p.col, p.x) for p in points]
    assert {row["area_m2"] for row in rows_of(tmp_path / "out/a.areas.csv")} == {""}
    assert (
        "gdalwarp"
        in cli("predict", model, path, "--out", tmp_path / "out", "--polygons", "gpkg", expect=2).err
    )


@pytest.mark.parametrize(
    ("count", "dtype", "metres", "cause"),
    [
        (5, "uint8", 0.5, "bands="),
        (1, "uint8", 0.5, "one band"),
        (3, "uint16", 0.5, "16-bit"),
        (3, "float32", 0.5, "bands="),
        (3, "uint8", 30, "enlarged at most"),
    ],
)
def test_unfit_rasters_are_refused_with_the_cause(cli, model, tmp_path, count, dtype, metres, cause):
    grid = UTM | {"transform": Affine(metres, 0, 576000, 0, -metres, 5188000)}
    path = save_raster(tmp_path / "odd.tif", np.ones((count, 70, 70), dtype), **grid)
    error = cli("predict", model, path, "--out", tmp_path / "out", expect=2).err
    assert cause in error
    assert str(path) in error
    assert not outputs(tmp_path / "out")


def test_grey_and_sixteen_bit_rasters_run_where_they_fit(tmp_path):
    rgb, model = blobs(5, 90, 70), colour_model(tmp_path / "model", 0.5, white_level=255 * 16)
    deep = save_mosaic(tmp_path / "deep.tif", rgb.astype(np.uint16) * 16)
    grey = save_raster(tmp_path / "grey.tif", rgb[None, ..., 0], **UTM)
    masks = api.predict(
        model, [deep, save_mosaic(tmp_path / "a.tif", rgb), grey], tmp_path / "o", allow_grey=True
    ).masks
    np.testing.assert_array_equal(band(masks[0]), band(masks[1]))
    assert len(masks) == 3


def test_a_raster_with_a_palette_is_segmented_in_its_colours_on_request(cli, model, tmp_path):
    rgb = blobs(5, 90, 70) & 0xC0 | 0x20
    colours, indices = np.unique(rgb.reshape(-1, 3), axis=0, return_inverse=True)
    path = save_raster(tmp_path / "indexed.tif", indices.reshape(1, 70, 90).astype(np.uint8), **UTM)
    with rasterio.open(path, "r+") as raster:
        raster.write_colormap(1, dict(enumerate(colours.tolist())))
    assert "with a palette" in cli("predict", model, path, "--out", tmp_path / "no", expect=2).err
    twin = save_mosaic(tmp_path / "rgb.tif", rgb)
    masks = api.predict(model, [path, twin], tmp_path / "out", allow_grey=True).masks
    assert len(np.unique(band(masks[0]))) > 1
    np.testing.assert_array_equal(band(masks[0]), band(masks[1]))


def test_a_raster_cut_short_gives_no_mask(cli, model, tmp_path):
    path = save_mosaic(tmp_path / "a.tif", blobs(6, 600, 600))
    path.write_bytes(path.read_bytes()[:500_000])
    assert "cut short" in cli("predict", model, path, "--out", tmp_path / "out", expect=2).err
    assert not outputs(tmp_path / "out")


KILLED_AFTER_FOUR_BLOCKS = """
import itertools, os, signal, sys
from uavseg import api
from uavseg.prediction.raster import predict
predict.stripe_width, predict.BLOCK_ROWS = lambda *_: 256, 256
write, count = predict.write_part, itertools.count(1)
def write_then_die(*arguments):
    write(*arguments)
    if next(count) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
predict.write_part = write_then_die
api.predict(sys.argv[1], [sys.argv[2]], sys.argv[3])
"""


@pytest.mark.slow
def test_a_killed_job_leaves_no_partial_file_and_goes_on(cli, model, small_blocks, tiles, tmp_path):
    path, out = save_mosaic(tmp_path / "a.tif", blobs(7, 700, 700)), tmp_path / "out"
    assert subprocess.run([sys.executable, "-c", KILLED_AFTER_FOUR_BLOCKS, model, path, out]).returncode == -9
    assert not outputs(out)
    assert "4 of 9 blocks" in cli("predict", model, path, "--out", out).err
    resumed = len(tiles)
    cli("predict", model, path, "--out", out, "--polygons", "gpkg", "--overlay")
    assert len(tiles) == resumed
    cli("predict", model, path, "--out", tmp_path / "anew")
    assert resumed < 0.7 * (len(tiles) - resumed)
    assert (out / "a.tif").read_bytes() == (tmp_path / "anew/a.tif").read_bytes()
    assert not list(out.glob(".*/parts/*"))


@pytest.mark.parametrize("change", ["model", "image"])
def test_blocks_of_another_model_or_image_are_not_reused(model, small_blocks, monkeypatch, tmp_path, change):
    path, out = save_mosaic(tmp_path / "a.tif", blobs(8, 300, 300)), tmp_path / "out"
    other = colour_model(tmp_path / "other", 0.5, context=0.9)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(cog, "write", lambda *_: 1 / 0)
        api.predict(model, [path], out)
    if change == "image":
        save_mosaic(path, blobs(9, 300, 300))
    now = other if change == "model" else model
    (mask,) = api.predict(now, [path], out).masks
    np.testing.assert_array_equal(band(mask), api.load_model(now).mask(read_photo(path, "a")))


def test_a_full_disk_gives_an_error_and_never_a_cut_mask(tmp_path):
    pixels = blobs(1, 600, 600, 6)[..., 0]
    with open_raster(save_mosaic(tmp_path / "a.tif", blobs(1, 600, 600)), "a") as like:

        def write(name):
            cog.write(tmp_path / name, like, [((0, 0, 600, 600), pixels)], 1, CLASSES)
            return (tmp_path / name).stat().st_size

        size = write("whole.tif")
        for room in (size // 4, size - 20_000, size - 100):
            with files_limited_to(room), pytest.raises(OSError, match="disk space"):
                write(f"{room}.tif")


def test_two_jobs_do_not_write_to_one_folder(cli, model, tmp_path):
    path = save_mosaic(tmp_path / "a.tif", blobs(8, 70, 70))
    with OutputDir(tmp_path / "out").lock():
        assert "Another prediction" in cli("predict", model, path, "--out", tmp_path / "out", expect=2).err


@pytest.mark.slow
def test_memory_grows_with_neither_width_nor_height(model, small_blocks, monkeypatch, tmp_path):
    monkeypatch.setattr(predict, "stripe_width", lambda *_: 512)
    peaks = []
    for number, size in enumerate([(70, 70), (1024, 512), (5120, 512), (1024, 2560)]):
        path = save_mosaic(tmp_path / f"{number}.tif", blobs(10, *size), tiled=True)
        # A peak also counts whatever else the process allocates just then. Growth would show every time.
        attempts = []
        for attempt in range(3):
            tracemalloc.start()
            api.predict(model, [path], tmp_path / f"out {attempt}")
            attempts.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        peaks.append(min(attempts))
    assert max(peaks[2:]) < 1.3 * peaks[1]


@pytest.mark.slow
def test_rasters_stream_from_s3_with_their_side_files(
    cli, model, s3_server, workspace, monkeypatch, tmp_path
):
    monkeypatch.setattr(s3_raster, "CHUNK_BYTES", 100_000)
    path = save_mosaic(
        tmp_path / "site 1.tif", blobs(11, 700, 500), ragged(700, 500), profile="baseline", tiled=True
    )
    for file in tmp_path.iterdir():
        s3_server.client.upload_file(str(file), s3_server.bucket, f"mosaics/{file.name}")
    assert (tmp_path / "site 1.tif.aux.xml").exists()
    cli("predict", model, f"s3://{s3_server.bucket}/mosaics/site 1.tif", "--out", tmp_path / "remote")
    cli("predict", model, path, "--out", tmp_path / "local")
    assert (tmp_path / "remote/site 1.tif").read_bytes() == (tmp_path / "local/site 1.tif").read_bytes()
    assert not list(workspace.glob("cache/s3/*/files/site 1.tif"))


@pytest.mark.slow
def test_a_raster_that_is_replaced_in_s3_meanwhile_gives_no_mask(model, s3_server, monkeypatch, tmp_path):
    monkeypatch.setattr(s3_raster, "CHUNK_BYTES", 100_000)
    segment = predict.MaskWriter.segment

    def upload(seed):
        path = save_mosaic(tmp_path / "a.tif", blobs(seed, 500, 500))
        s3_server.client.upload_file(str(path), s3_server.bucket, "replaced/a.tif")

    upload(12)
    monkeypatch.setattr(predict.MaskWriter, "segment", lambda *arguments: upload(13) or segment(*arguments))
    result = api.predict(model, [f"s3://{s3_server.bucket}/replaced"], tmp_path / "out")
    assert "PreconditionFailed" in result.failures[0]
    assert not outputs(tmp_path / "out")


@pytest.mark.skipif(not shutil.which("gdalinfo"), reason="needs GDAL's programs")
def test_gdals_own_tools_read_the_legend(model, tmp_path):
    (mask,) = api.predict(model, [save_mosaic(tmp_path / "a.tif", blobs(1, 70, 70))], tmp_path / "out").masks
    report = subprocess.run(["gdalinfo", mask], capture_output=True, text=True, check=True)
    assert "40: crop, green" in report.stdout
    assert not report.stderr
