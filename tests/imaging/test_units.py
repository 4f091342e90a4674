"""The reader settles the unit and datum of heights, and believes a camera's tags."""

import io

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine

from tests.imaging.fakes import GRID, ground, save
from uavseg.errors import UserError
from uavseg.imaging.reader import read_photo
from uavseg.imaging.resampling import resampling_factors
from uavseg.imaging.types import Resolution

ROWS, COLUMNS = np.mgrid[:96, :96]
TERRAIN = np.float32(200 + 0.02 * ROWS)
HOUSE = np.float32(10 * ((abs(ROWS - 40) < 12) & (abs(COLUMNS - 50) < 12)))
FOOT = 1200 / 3937
IN_FEET = {
    "crs": "+proj=utm +zone=33 +datum=WGS84 +units=us-ft",
    "transform": Affine.scale(1 / FOOT) @ GRID["transform"],
}


def save_heights(path, metres, unit=None, size=1, offset=0, **grid):
    save(path, metres / size - offset, **grid)
    with rasterio.open(path, "r+") as raster:
        if unit:
            raster.units = [unit]
        if offset:
            raster.offsets = [offset]
    return path


def heights_of(folder, **models):
    files = {"image": save(folder / "a.tif", ground(3)), **models}
    return read_photo(files, "a", bands=["height"]).pixels[..., 0]


@pytest.mark.parametrize(
    "stored",
    [
        {"unit": "ft", "size": 0.3048},
        {"unit": "ft", "size": 0.3048, "offset": 500},
        {"unit": "US survey foot", "size": FOOT},
        {"unit": "cm", "size": 0.01},
        {"crs": "EPSG:32633+6360", "size": FOOT},
        {"size": FOOT, **IN_FEET},
        {"unit": "metre", **IN_FEET},
    ],
    ids=str,
)
@pytest.mark.parametrize("role", ["chm", "dsm", "dsm with dtm"])
def test_heights_are_converted_to_metres_once(tmp_path, stored, role):
    surface = HOUSE if role == "chm" else HOUSE + TERRAIN
    models = {role[:3]: save_heights(tmp_path / "top.tif", surface, **stored)}
    if "dtm" in role:
        models["dtm"] = save_heights(tmp_path / "bare.tif", TERRAIN)
    np.testing.assert_allclose(heights_of(tmp_path, **models)[4:-4], HOUSE[4:-4], atol=0.05)


@pytest.mark.parametrize(
    ("surface", "terrain", "offset", "cause"),
    [
        (
            "",
            "+5773",
            31,
            "not stated, and that of .* is EGM96 geoid. Even the lowest ground lies 31 m above",
        ),
        ("", "", -28, "28 m below"),
        ("+3855", "+5773", 0, "EGM2008 geoid, and that of .* is EGM96 geoid"),
        ("+5773", "+5773", 20, None),
        ("+5773", "+5773", -15, None),
        ("", "+5773", 1, None),
    ],
)
def test_a_terrain_model_must_share_the_surfaces_datum(tmp_path, surface, terrain, offset, cause):
    models = {
        "dsm": save_heights(tmp_path / "top.tif", TERRAIN + HOUSE + offset, crs=GRID["crs"] + surface),
        "dtm": save_heights(tmp_path / "bare.tif", TERRAIN, crs=GRID["crs"] + terrain),
    }
    if cause:
        with pytest.raises(UserError, match=cause):
            heights_of(tmp_path, **models)
    else:
        np.testing.assert_allclose(heights_of(tmp_path, **models), HOUSE + offset, atol=0.05)


@pytest.mark.parametrize(("change", "offset"), [(20, 0), (-15, 0), (20, 31)], ids=["wood", "pit", "datum"])
def test_a_chip_without_bare_ground_is_judged_by_its_whole_site(tmp_path, change, offset):
    terrain = np.full((300, 300), 200, np.float32)
    surface = terrain + offset
    surface[50:250, 50:250] += change
    left, top = GRID["transform"] @ (0, 0)
    around = Affine(2, 0, left - 280, 0, -2, top + 280)
    models = {
        "dsm": save(tmp_path / "top.tif", surface, transform=around),
        "dtm": save(tmp_path / "bare.tif", terrain[::2, ::2], transform=around @ Affine.scale(2)),
    }
    if offset:
        with pytest.raises(UserError, match="lowest ground lies 31 m above"):
            heights_of(tmp_path, **models)
    else:
        np.testing.assert_allclose(heights_of(tmp_path, **models), change, atol=0.05)


@settings(max_examples=50, derandomize=True)
@given(st.floats(0.01, 2), st.floats(0.01, 2), st.floats(0.01, 2))
def test_resampled_pixels_have_the_wanted_size_along_both_axes(across, down, wanted):
    resolution = Resolution((across * down) ** 0.5, across / down)
    sides = np.divide((across, down), resampling_factors(resolution, wanted))
    np.testing.assert_allclose(sides, wanted, rtol=0.051)
    width, height = np.divide((across, down), resampling_factors(resolution, None))
    assert width == pytest.approx(height)


def test_the_ground_is_estimated_over_the_same_metres_along_both_axes(tmp_path):
    """The hall is 40 m across and 100 m down, and so no ground. It is 160 pixels wide and 100 high."""
    surface = np.full((200, 480), 50, np.float32)
    surface[50:150, 160:320] += 8
    path = save(tmp_path / "dsm.tif", surface, transform=Affine(0.25, 0, 500_000, 0, -1, 5_000_000))
    turned = save(tmp_path / "turned.tif", surface.T, transform=Affine(1, 0, 500_000, 0, -0.25, 5_000_000))
    assert read_photo(path, "a", bands=["height"]).pixels[100, 240] == pytest.approx(8, abs=0.1)
    assert read_photo(turned, "a", bands=["height"]).pixels[240, 100] == pytest.approx(8, abs=0.1)


def frame(xmp):
    file = io.BytesIO()
    Image.fromarray(ground(1, np.uint16)[..., 0]).save(file, "TIFF", tiffinfo={700: xmp.encode()})
    return file.getvalue()


def thermal_jpeg(marker, content, make="DJI"):
    file, exif = io.BytesIO(), Image.Exif()
    exif[271] = make
    segment = bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content
    Image.fromarray(ground(3)).save(file, "JPEG", exif=exif, extra=segment)
    return file.getvalue()


@pytest.mark.parametrize(
    "xmp",
    [
        '<d drone-dji:BandName="NIR" drone-dji:RelativeOpticalCenterX="9"/>',
        "<Camera:BandName>NIR</Camera:BandName>",
        "<Camera:BandName>\n <rdf:Seq><rdf:li>NIR</rdf:li></rdf:Seq>\n</Camera:BandName>",
    ],
)
def test_a_raw_multispectral_frame_is_refused(xmp):
    with pytest.raises(UserError, match=r"raw NIR frame .* orthomosaic"):
        read_photo(frame(xmp), "a", bands=None)


def test_bands_that_need_no_aligning_are_named_by_their_tags():
    assert read_photo(frame('<d Camera:BandName="LWIR"/>'), "a", bands=None).band_names == ("thermal",)
    names = "".join(f"<rdf:li>{name}</rdf:li>" for name in ("NIR", "Red", "Green"))
    file = io.BytesIO()
    xmp = f"<Camera:BandName><rdf:Seq>{names}</rdf:Seq></Camera:BandName>".encode()
    Image.fromarray(ground(3)).save(file, "JPEG", xmp=xmp)
    nir = read_photo(file.getvalue(), "a", bands=["nir"]).pixels[..., 0]
    np.testing.assert_array_equal(nir, np.asarray(Image.open(file))[..., 0])


@pytest.mark.parametrize(
    "file",
    [
        thermal_jpeg(0xE3, bytes(2 * 48 * 48)),
        thermal_jpeg(0xE4, bytes(2 * 96 * 96)),
        thermal_jpeg(0xE1, b"FLIR\0\1\0\0FFF\0", "FLIR"),
        thermal_jpeg(0xE2, b"\0\2\0\1IJPEG\0\1\0", "InfiRay"),
    ],
    ids=["DJI", "DJI XT S", "FLIR", "InfiRay"],
)
def test_a_radiometric_jpeg_is_refused(file):
    with pytest.raises(UserError, match=r"radiometric .* TIFF of temperatures"):
        read_photo(file, "a")


def test_other_segments_make_no_jpeg_radiometric():
    for file in (thermal_jpeg(0xE3, bytes(200)), thermal_jpeg(0xE3, bytes(9000), "Kodak")):
        assert read_photo(file, "a").pixels.shape == (96, 96, 3)


def test_a_tiff_of_several_pages_is_refused_unless_they_are_previews(tmp_path):
    page = Image.fromarray(ground(3))
    page.save(tmp_path / "bands.tif", save_all=True, append_images=[page, page])
    page.save(tmp_path / "photo.tif", save_all=True, append_images=[page.resize((24, 24))])
    with pytest.raises(UserError, match="3 pages"):
        read_photo(tmp_path / "bands.tif", "a")
    np.testing.assert_array_equal(read_photo(tmp_path / "photo.tif", "a").pixels, ground(3))


def test_a_picture_that_stores_white_as_zero_is_not_inverted(tmp_path):
    path = save(tmp_path / "a.tif", 255 - ground(1), photometric="miniswhite")
    np.testing.assert_array_equal(read_photo(path, "a", bands=None).pixels, ground(1))


def test_signed_bytes_are_read_as_they_are(tmp_path):
    values = (ground(3) // 3).astype(np.int8)
    np.testing.assert_array_equal(
        read_photo(save(tmp_path / "a.tif", values), "a", bands=None).pixels, values
    )


def test_the_highest_integer_is_a_gap_in_a_surface_model(tmp_path):
    path = save(tmp_path / "top.tif", np.where(HOUSE, 32_767, 200).astype(np.int16))
    np.testing.assert_allclose(heights_of(tmp_path, dsm=path), np.where(HOUSE, np.nan, 0), atol=0.01)
