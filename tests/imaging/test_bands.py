import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

from tests.imaging.fakes import ground, save
from uavseg.data.pixels import pixel_writer, read_pixels
from uavseg.errors import UserError
from uavseg.imaging.bands import RGB, Band, check_bands, common_bands, convert_bands, fit_bands, measure_bands
from uavseg.imaging.model_input import photo_from_array
from uavseg.imaging.reader import open_imagery, read_photo
from uavseg.imaging.resampling import pad_pixels, resize_pixels
from uavseg.imaging.settings import ReadSettings

NIR = (*RGB, Band(name="nir"))


def fitted(path, **settings):
    with open_imagery(path, "a", ReadSettings(**settings)) as image:
        return fit_bands([measure_bands(image.read(), image.dtypes)])


@pytest.mark.parametrize(
    ("count", "tags", "descriptions", "given", "expected"),
    [
        (3, None, None, "", {"red": 0, "green": 1, "blue": 2}),
        (4, "red green blue alpha", None, "", {"red": 0, "green": 1, "blue": 2, "nir": 3}),
        (4, "red green blue undefined", None, "red,green,blue", {"red": 0, "green": 1, "blue": 2}),
        (4, "blue green red nir", None, "", {"red": 2, "green": 1, "blue": 0, "nir": 3}),
        (4, "blue green red nir", None, "red,green,blue,nir", {"red": 2, "green": 1, "blue": 0, "nir": 3}),
        (3, "red green blue", None, "NIR,Red,Green", {"red": 1, "green": 2, "nir": 0}),
        (
            3,
            "red green blue",
            ("Near-Infrared", "Red edge", "Band 3: Red (668 nm)"),
            "",
            {"red": 2, "nir": 0, "rededge": 1},
        ),
        (3, "red green blue", ("site.tif",) * 3, "", {"red": 0, "green": 1, "blue": 2}),
        (4, None, ("Blue-444", "Blue", "Green", "Red"), "", {"red": 3, "green": 2, "blue": 1, "blue444": 0}),
        (4, None, None, "", {"band1": 0, "band2": 1, "band3": 2, "band4": 3}),
        (4, None, None, "green,skip,red,nir", {"red": 2, "green": 0, "nir": 3}),
        (2, None, ("Band 1 (842 Nanometers)", "668 nm"), "", {"red": 1, "nir": 0}),
        (1, None, None, "thermal", {"thermal": 0}),
    ],
)
def test_bands_are_named_by_the_file_or_the_user(tmp_path, count, tags, descriptions, given, expected):
    path = save(tmp_path / "a.tif", pixels := ground(count), tags, descriptions)
    photo = read_photo(path, "a", ReadSettings(bands=given), bands=None)
    assert (photo.band_names, photo.valid) == (tuple(expected), None)
    np.testing.assert_array_equal(photo.pixels, pixels[..., list(expected.values())])


def test_an_rgb_model_picks_its_bands_by_name(tmp_path):
    path = save(tmp_path / "a.tif", pixels := ground(5), "blue green red undefined undefined")
    np.testing.assert_array_equal(read_photo(path, "a").pixels, pixels[..., [2, 1, 0]])


def test_a_missing_band_or_an_unknown_order_is_refused(tmp_path):
    with pytest.raises(UserError, match="lacks nir"):
        read_photo(save(tmp_path / "a.tif", ground(3)), "a", bands=NIR)
    with pytest.raises(UserError, match="the setting bands="):
        read_photo(save(tmp_path / "b.tif", ground(5)), "b")
    with pytest.raises(UserError, match="their order is not known"):
        read_photo(save(tmp_path / "c.tif", ground(6)), "c", bands=fitted(tmp_path / "b.tif"))
    with pytest.raises(UserError, match=r"in b.*--set bands=red,green,blue"):
        common_bands({"a": ("red", "green", "blue"), "b": ("red", "green", "blue", "nir")})


@pytest.mark.parametrize(
    ("dtype", "start", "step"), [("uint16", 29_000, 1), ("float32", 290, 0.01), ("int16", -300, 1)]
)
def test_a_narrow_range_and_a_glint_lose_no_contrast(tmp_path, dtype, start, step):
    levels = np.random.default_rng(0).choice(np.r_[0:12, 300:312, 600:612], (96, 96))
    levels[:4, :4] = 30_000
    path = save(tmp_path / "a.tif", (start + step * levels).astype(dtype))
    scaled = read_photo(path, "a", bands=fitted(path)).pixels[4:]
    assert len(np.unique(scaled)) == 36
    assert np.ptp(scaled) > 128


def test_values_in_other_units_are_refused(tmp_path):
    twelve_bits = fitted(save(tmp_path / "a.tif", ground(3, np.uint16) * 16))
    for name, pixels in {
        "full": ground(3, np.uint16) * 256,
        "reflectance": ground(3, np.float32) / 255,
    }.items():
        path = save(tmp_path / f"{name}.tif", pixels, "red green blue")
        with pytest.raises(UserError, match="the model learnt on values from"):
            read_photo(path, name, bands=twelve_bits)
        with pytest.raises(UserError, match="the model learnt on values from"):
            check_bands(fitted(path), twelve_bits, name)
    np.testing.assert_array_equal(
        read_photo(save(tmp_path / "b.tif", ground(3)), "b", bands=twelve_bits).pixels, ground(3)
    )


def test_a_files_scale_and_offset_are_applied(tmp_path):
    with rasterio.open(save(tmp_path / "a.tif", pixels := ground(1, np.uint16)), "r+") as raster:
        raster.scales, raster.offsets = (0.5,), (-20,)
    np.testing.assert_array_equal(read_photo(tmp_path / "a.tif", "a", bands=None).pixels, pixels * 0.5 - 20)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("count", [1, 4, 10])
def test_datasets_files_and_arrays_give_a_model_the_same_pixels(tmp_path, count, dtype):
    pixels = ground(count, dtype) * (1 if dtype == "uint8" else 100)
    path, labels = save(tmp_path / "a.tif", pixels), np.full(pixels.shape[:2], 255, np.uint8)
    bands = fitted(path)
    with pixel_writer(tmp_path / "stored.tif", 96, 96, count, dtype) as write:
        write(pixels, labels)
    stored, stored_labels = read_pixels(tmp_path / "stored.tif")
    np.testing.assert_array_equal(stored, pixels, strict=True)
    np.testing.assert_array_equal(stored_labels, labels, strict=True)
    served = read_photo(path, "a", bands=bands)
    np.testing.assert_array_equal(convert_bands(stored, bands, bands), served.pixels, strict=True)
    np.testing.assert_array_equal(photo_from_array(pixels, bands).pixels, served.pixels, strict=True)
    assert (served.rgb.shape, served.rgb.dtype) == ((96, 96, 3), np.uint8)


@given(st.integers(1, 10), st.integers(1, 200), st.sampled_from(["uint8", "float32"]))
def test_each_band_is_resampled_as_if_it_were_alone(count, side, dtype):
    pixels = ground(count, dtype)
    alone = np.dstack([resize_pixels(pixels[..., [at]], side, side) for at in range(count)])
    np.testing.assert_allclose(resize_pixels(pixels, side, side), alone, atol=1)
    np.testing.assert_array_equal(
        pad_pixels(pixels, 100, 96), np.pad(pixels, [(0, 0), (0, 4), (0, 0)], "symmetric")
    )


@pytest.mark.parametrize(
    "typed", ["Red, Green, Blue, N.I.R.", "red;green;blue;nir;", "r g b nir", "RGB,near infrared"]
)
def test_the_setting_is_read_as_users_type_it(typed):
    assert ReadSettings(bands=typed).bands == ("red", "green", "blue", "nir")


@pytest.mark.parametrize(
    ("typed", "cause"), [("1,2,3", "by name"), ("red,gren,blue", "Write green"), ("red,r", "twice")]
)
def test_a_mistyped_setting_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        ReadSettings(bands=typed)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_one_array_carries_colours_and_heights(dtype):
    bands = (*RGB, Band(name="height", dtype="float32", high=10))
    photo = photo_from_array(np.array([[[5, 30, 20, 10]]], dtype), bands, ["height", "blue", "green", "red"])
    assert photo.pixels.tolist() == [[[10, 20, 30, 127.5]]]
