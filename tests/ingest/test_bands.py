"""Imagery of any bands, from the source's files to the stored dataset."""

import numpy as np
import pytest
import rasterio.shutil
from PIL import Image
from rasterio import Affine

from tests.ingest.fakes import CRS, LABELS, NAMES, TO_MAP, counts, photo, save, save_raster
from uavseg.ingest import chips, convert

NIR = np.array([180, 220, 0], np.uint8)[LABELS] + photo("nir")[..., 0] // 8 * (LABELS != 2)
RGBN = np.dstack([photo(1), NIR])


@pytest.fixture(autouse=True)
def mask(source):
    save(source / "masks/a.png", LABELS)
    save(source / "classes.txt", "\n".join(NAMES))


@pytest.mark.parametrize("alpha", ["YES", "UNSPECIFIED"])
def test_infrared_is_kept_even_if_tagged_as_alpha(source, ingested, cli, tmp_path, alpha):
    save_raster(source / "images/a.tif", RGBN.transpose(2, 0, 1), photometric="RGB", alpha=alpha)
    result = ingested()
    assert (result.bands, result.pixels) == (["red", "green", "blue", "nir"], counts(NAMES, LABELS))
    np.testing.assert_array_equal(result.stored("images/a.tif"), RGBN)
    assert "Bands: red, green, blue, nir" in cli("ingest", source, "--out", tmp_path / "out").out
    np.testing.assert_array_equal(ingested(bands="red,green,blue").stored("images/a.tif"), photo(1))


def test_bands_without_names_are_named_by_the_setting(source, ingested):
    planes = np.random.default_rng(0).random((5, *LABELS.shape), np.float32)
    save_raster(source / "images/a.tif", planes)
    assert ingested().bands == [f"band{number}" for number in range(1, 6)]
    result = ingested(bands="blue,green,red,skip,nir")
    assert result.bands == ["red", "green", "blue", "nir"]
    np.testing.assert_array_equal(result.stored("images/a.tif"), np.dstack(planes[[2, 1, 0, 4]]))


def test_a_narrow_thermal_range_keeps_every_value(source, ingested):
    kelvin = 29300 + np.arange(LABELS.size, dtype=np.uint16).reshape(LABELS.shape) % 36
    save_raster(source / "images/a.tif", kelvin[None])
    pixels = ingested().rgb("images/a.tif")
    assert (len(np.unique(pixels)), np.ptp(pixels)) == (36, pytest.approx(255))


@pytest.mark.parametrize("layout", ["images/a_{}.tif", "{}/a.tif"])
def test_one_file_a_band(source, ingested, layout):
    for at, band in enumerate(("red", "green", "blue", "nir")):
        save_raster(source / layout.format(band), RGBN[None, ..., at])
    result = ingested()
    (name,) = result.split_of
    assert (result.bands, result.unread) == (["red", "green", "blue", "nir"], [])
    np.testing.assert_array_equal(result.stored(name), RGBN)
    save_raster(source / layout.format("nir"), 255 - NIR[None])
    np.testing.assert_array_equal(ingested().stored(name)[..., 3], 255 - NIR)
    assert [entry["file"] for entry in ingested(bands="red,green,blue").unread] == [layout.format("nir")]


def test_a_surface_model_is_offered_and_read_as_height_above_the_ground(source, ingested):
    save_raster(source / "images/a.tif", photo(1).transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    surface = np.full((1, 40, 50), 812, np.float32)
    surface[:, 7:15, 10:20] += 6
    coarse = TO_MAP @ Affine.translation(-10, -10) @ Affine.scale(2)
    save_raster(source / "images/a_dsm.tif", surface, crs=CRS, transform=coarse)
    plain = ingested()
    assert plain.bands == ["red", "green", "blue"]
    assert "bands=red,green,blue,height (1): images/a_dsm.tif" in plain.said
    height = ingested(bands="red,green,blue,height").stored("images/a.tif")[..., 3]
    assert (height[12, 20], height[30, 45]) == (pytest.approx(6, abs=0.1), pytest.approx(0, abs=0.1))


def test_images_with_different_bands_are_refused_with_the_remedy(source, refused):
    save_raster(source / "images/a.tif", RGBN.transpose(2, 0, 1), photometric="RGB", alpha="UNSPECIFIED")
    save(source / "images/b.jpg", photo(2))
    save(source / "masks/b.png", LABELS)
    assert "--set bands=red,green,blue" in refused()


def test_the_chips_of_a_raster_share_one_opening_and_its_black_border_is_no_ground(
    source, ingested, monkeypatch
):
    monkeypatch.setattr(chips, "MAX_UNCUT_BYTES", 1000)
    monkeypatch.setattr(chips, "CHIP_SIDE", 20)
    opened, real = [], convert.open_imagery
    monkeypatch.setattr(convert, "open_imagery", lambda *given: opened.append(given) or real(*given))
    monkeypatch.setenv("UAVSEG_THREADS", "1")
    pixels = photo(1) | 16
    pixels[:, :8] = 0
    save_raster(source / "images/a.tif", pixels.transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    (source / "masks/a.png").unlink()
    save(source / "masks/a.tif", LABELS)
    result = ingested()
    assert (result.samples, len(opened), result.pixels) == (6, 6 + 1, counts(NAMES, LABELS[:, 8:]))


def test_a_photos_tags_give_its_ground_resolution(source, ingested):
    exif = Image.Exif()
    exif[0x8769] = {40962: 60, 40963: 40, 41989: 24}
    xmp = b'<x drone-dji:RelativeAltitude="+80" drone-dji:GimbalPitchDegree="-90"/>'
    save(source / "images/a.jpg", photo(1), exif=exif, xmp=xmp)
    assert ingested().metres_per_pixel == pytest.approx(80 * 36 / 24 / 60, rel=0.01)
    assert ingested(metres_per_pixel=0.5).metres_per_pixel == 0.5


def test_a_vrt_and_its_sheets_are_one_ground(source, ingested):
    save_raster(source / "images/a.tif", photo(1).transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    rasterio.shutil.copy(source / "images/a.tif", source / "images/mosaic.vrt", driver="VRT")
    assert list(ingested().split_of) == ["images/a.tif"]
    (source / "masks/a.png").rename(source / "masks/mosaic.png")
    np.testing.assert_array_equal(ingested().stored("images/mosaic.vrt"), photo(1))
    save_raster(source / "images/a.tif", photo(2).transpose(2, 0, 1), crs=CRS, transform=TO_MAP)
    np.testing.assert_array_equal(ingested().stored("images/mosaic.vrt"), photo(2))
