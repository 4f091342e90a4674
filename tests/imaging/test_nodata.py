import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.imaging.fakes import ground, save
from uavseg.imaging.layers import borders
from uavseg.imaging.reader import open_imagery, read_photo
from uavseg.imaging.settings import ReadSettings

ROWS, COLUMNS = np.mgrid[:192, :192]
SHEET = abs(ROWS - 95) + abs(COLUMNS - 97) < 90
JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}


def sheet(fill, bands=3, dtype=np.uint8):
    return np.where(SHEET[..., None], ground(bands, dtype, 192), fill).astype(dtype)


@pytest.mark.parametrize("way", ["alpha", "untagged alpha", "mask", "nodata", "border"])
@pytest.mark.parametrize("fill", [0, 255])
def test_what_lies_under_no_data_is_blanked(tmp_path, way, fill):
    pixels, path = sheet(fill), tmp_path / "a.tif"
    if "alpha" in way:
        tags = f"red green blue {'alpha' if way == 'alpha' else 'undefined'}"
        save(path, np.dstack([pixels, SHEET * np.uint8(255)]), tags)
    else:
        save(path, pixels, nodata=fill if way == "nodata" else None)
    if way == "mask":
        with rasterio.open(path, "r+") as raster:
            raster.write_mask(SHEET)
    photo = read_photo(path, "a")
    np.testing.assert_array_equal(photo.valid, SHEET)
    np.testing.assert_array_equal(photo.pixels, sheet(0))


@pytest.mark.parametrize(
    ("fill", "nodata"), [(np.nan, None), (-10_000, -10_000), (-32_767, None), (1.70141e38, None), (0, None)]
)
def test_floats_have_gaps_whether_or_not_they_are_tagged(tmp_path, fill, nodata):
    photo = read_photo(save(tmp_path / "a.tif", sheet(fill, 5, np.float32), nodata=nodata), "a", bands=None)
    np.testing.assert_array_equal(photo.valid, SHEET)
    assert np.isnan(photo.pixels[~SHEET]).all()


def test_a_pixel_is_no_data_only_if_every_band_is(tmp_path):
    pixels = ground(3)
    pixels[10:12], pixels[12] = 0, (255, 0, 0)
    photo = read_photo(save(tmp_path / "a.tif", pixels, nodata=0), "a", bands=["green"])
    np.testing.assert_array_equal(photo.valid, pixels.any(axis=2))


@pytest.mark.parametrize(("fill", "nodata"), [(0, None), (0, 0), (255, None), (255, 255)])
@pytest.mark.parametrize("overview", [1024, 48])
def test_a_compressed_border_is_found_alike_in_every_window(tmp_path, monkeypatch, fill, nodata, overview):
    monkeypatch.setattr(borders, "OVERVIEW_SIDE", overview)
    with open_imagery(save(tmp_path / "a.tif", sheet(fill), nodata=nodata, **JPEG), "a") as image:
        valid = image.read().valid
        for left, top in np.random.default_rng(0).integers(150, size=(20, 2)).tolist():
            window = image.valid((left, top, 33, 40))
            assert (valid[top : top + 40, left : left + 33] == (True if window is None else window)).all()
        assert image.read(out_shape=(48, 48)).valid.mean() == pytest.approx(SHEET.mean(), abs=0.03)
    assert (valid != SHEET).sum() < 0.03 * SHEET.sum()


@pytest.mark.parametrize("profile", [{}, JPEG])
def test_a_dark_lake_and_a_white_roof_at_the_edge_are_ground(tmp_path, profile):
    pixels = ground(3, side=192)
    pixels[:80, :120] = np.random.default_rng(0).integers(3, 12, (80, 120, 3))
    pixels[130:, 130:] = pixels[100:120, :50] = 255
    assert read_photo(save(tmp_path / "a.tif", pixels, **profile), "a").valid is None


def test_a_lake_beside_a_border_is_ground(tmp_path):
    pixels = sheet(0)
    pixels[SHEET & (ROWS < 60)] = (0, 3, 6)
    np.testing.assert_array_equal(read_photo(save(tmp_path / "a.tif", pixels), "a").valid, SHEET)


def test_a_cameras_frame_and_a_kept_border_are_whole(tmp_path):
    exif = Image.Exif()
    exif[271] = "DJI"
    Image.fromarray(sheet(0)).save(tmp_path / "night.png", exif=exif)
    Image.fromarray(sheet(255)).save(tmp_path / "sky.png")
    Image.fromarray(sheet(0)).save(tmp_path / "map.png")
    assert (
        read_photo(tmp_path / "night.png", "a").valid is read_photo(tmp_path / "sky.png", "a").valid is None
    )
    assert read_photo(tmp_path / "map.png", "a", ReadSettings(keep_borders=True)).valid is None
    np.testing.assert_array_equal(read_photo(tmp_path / "map.png", "a").valid, SHEET)


def test_noise_in_a_compressed_alpha_band_is_no_ground(tmp_path):
    pixels = np.dstack([sheet(0), SHEET * np.uint8(255)])
    path = save(tmp_path / "a.tif", pixels, compress="jpeg", photometric="rgb", alpha="yes")
    assert (read_photo(path, "a").valid != SHEET).sum() < 0.005 * SHEET.sum()


def lake(kind):
    """Ground whose top left corner is water that compression makes black in places."""
    pixels = ground(3, side=192)
    shore = np.hypot(ROWS, COLUMNS)
    water = {
        "fading": np.clip((shore[..., None] - 40) / 6, 0, None) * np.ones(3),
        "even": np.full((192, 192, 3), 2),
        "rippled": np.random.default_rng(0).normal((0, 2, 2), 1, (192, 192, 3)).clip(0),
    }[kind]
    return np.where(shore[..., None] < 90, water, pixels).astype(np.uint8)


@pytest.mark.parametrize("kind", ["fading", "even", "rippled"])
@pytest.mark.parametrize("quality", [75, 95])
def test_a_nearly_black_lake_in_a_jpegs_corner_is_ground(tmp_path, kind, quality):
    Image.fromarray(lake(kind)).save(tmp_path / "a.jpg", quality=quality)
    assert read_photo(tmp_path / "a.jpg", "a").valid is None


@pytest.mark.parametrize("quality", [40, 70, 95])
def test_a_jpegs_border_is_told_from_its_lake(tmp_path, quality):
    inside = ROWS + COLUMNS < 290
    Image.fromarray(lake("fading") * inside[..., None]).save(tmp_path / "a.jpg", quality=quality)
    valid = read_photo(tmp_path / "a.jpg", "a").valid
    assert valid[:100, :100].all()
    assert (valid != inside).mean() < 0.01


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("under", [0, 255])
def test_a_border_within_a_transparent_rim_is_no_data(tmp_path, fill, under):
    opaque = np.pad(np.ones((186, 186), bool), 3)
    rounded = sheet(fill)
    rounded[~SHEET & (ROWS % 3 == 0)] = min(fill, 254)
    pixels = np.dstack([np.where(opaque[..., None], rounded, under), opaque * 255]).astype(np.uint8)
    photo = read_photo(save(tmp_path / "a.tif", pixels, "red green blue alpha"), "a")
    np.testing.assert_array_equal(photo.valid, SHEET & opaque)


@pytest.mark.parametrize("sea", [(4, 10, 12), (6, 6, 6)])
def test_a_jpegs_border_around_a_dark_sea_is_no_data(tmp_path, sea):
    Image.fromarray(np.uint8(SHEET[..., None] * sea)).save(tmp_path / "a.jpg", quality=90)
    assert not read_photo(tmp_path / "a.jpg", "a").valid[~SHEET].any()
