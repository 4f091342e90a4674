import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.ingest.fakes import photo, save_raster
from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg.imaging.reader import read_photo

RGB = photo("images")


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_as_pillow_does(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encoded(RGB, kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(read_photo(data, "x").rgb, expected)


def test_an_mpo_gives_its_first_frame():
    data = encoded(RGB, "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    assert Image.open(io.BytesIO(data)).format == "MPO"
    np.testing.assert_array_equal(read_photo(data, "x").rgb, Image.open(io.BytesIO(encoded(RGB, "JPEG"))))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "1"])
def test_grey_and_palette_images_become_rgb(kind, mode):
    image = Image.fromarray(RGB).convert(mode)
    result = read_photo(encoded(image, kind), "x")
    np.testing.assert_array_equal(result.rgb, image.convert("RGB"))
    assert result.valid is None


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_alpha_is_validity(kind):
    alpha = np.full(RGB.shape[:2], 255, np.uint8)
    assert read_photo(encoded(np.dstack([RGB, alpha]), kind), "x").valid is None
    alpha[:7] = 0
    result = read_photo(encoded(np.dstack([RGB, alpha]), kind), "x")
    np.testing.assert_array_equal(result.rgb, RGB)
    np.testing.assert_array_equal(result.valid, alpha > 0)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("grey", [False, True])
def test_sixteen_bits_are_scaled_by_the_white_level_or_refused(suffix, grey):
    deep = RGB.astype(np.uint16) * 16
    data = cv2.imencode(suffix, deep[..., 0] if grey else deep[..., ::-1])[1].tobytes()
    expected = RGB[..., [0, 0, 0]] if grey else RGB
    np.testing.assert_array_equal(read_photo(data, "x", white_level=255 * 16).rgb, expected)
    with pytest.raises(UserError, match="deep is a 16-bit image"):
        read_photo(data, "deep")


def test_extra_bands_and_floats_are_refused(tmp_path):
    with pytest.raises(UserError, match="5 bands"):
        read_photo(save_raster(tmp_path / "a.tif", np.ones((5, 4, 4), np.uint8)), "a")
    with pytest.raises(UserError, match="float32"):
        read_photo(save_raster(tmp_path / "b.tif", np.ones((3, 4, 4), np.float32)), "b")


@pytest.mark.parametrize("side", [12_000, 40_000])
@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_is_checked_before_decoding(side):
    data = bytearray(encoded(RGB, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(TooLargeError, match="huge has more than"):
        read_photo(bytes(data), "huge")


@given(st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "BMP"]), st.floats(0, 0.9))
def test_a_truncated_file_is_refused_by_name(kind, share):
    data = encoded(RGB, kind)
    with pytest.raises(UserError, match="cut is not a readable image"):
        read_photo(data[: int(len(data) * share)], "cut")
