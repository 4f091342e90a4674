import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.ingest.fakes import photo
from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg.imaging.reader import open_imagery, read_photo
from uavseg.imaging.settings import ReadSettings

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
    np.testing.assert_array_equal(result.rgb, RGB * (alpha[..., None] > 0))
    np.testing.assert_array_equal(result.valid, alpha > 0)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("grey", [False, True])
def test_sixteen_bits_are_scaled_by_the_white_level_or_refused(suffix, grey):
    deep = RGB.astype(np.uint16) * 16
    data = cv2.imencode(suffix, deep[..., 0] if grey else deep[..., ::-1])[1].tobytes()
    expected = RGB[..., [0, 0, 0]] if grey else RGB
    np.testing.assert_array_equal(read_photo(data, "x", ReadSettings(white_level=255 * 16)).rgb, expected)
    with pytest.raises(UserError, match="deep is a 16-bit image"):
        read_photo(data, "deep")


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


@pytest.mark.parametrize("damage", ["hole", "zeros", "zeros and an end mark"])
def test_a_jpeg_that_decoders_would_fill_in_is_refused(damage):
    data = encoded(np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8), "JPEG")
    third = len(data) // 3
    rest = data[third + 4096 :] if damage == "hole" else bytes(2 * third) + b"\xff\xd9" * (damage != "zeros")
    for gpu_decoder in (None, lambda file: RGB):
        with pytest.raises(UserError, match="holed is not a readable image"):
            read_photo(data[:third] + rest, "holed", gpu_decoder=gpu_decoder)
    with pytest.raises(UserError, match="x is not a readable image"):
        read_reduced(data[:third] + rest, 0.125)


def test_a_cmyk_jpeg_is_read_whole_and_refused_with_a_hole(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).convert("CMYK").save(path := tmp_path / "a.jpg")
    with Image.open(path) as image:
        assert np.array_equal(read_photo(path, "a").pixels, image.convert("RGB"))
    with pytest.raises(UserError, match="not a readable image"):
        read_photo(path.read_bytes()[:-2000] + path.read_bytes()[-500:], "a")


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("padding", [bytes(1), bytes(500), b"\x55" * 40])
def test_padding_in_a_jpeg_is_no_damage_and_hides_none(padding, progressive):
    for seed in range(10):
        pixels = np.random.default_rng(seed).integers(256, size=(64, 64, 3), dtype=np.uint8)
        data = encoded(pixels, "JPEG", progressive=progressive)
        at_end = data[:-2] + padding + data[-2:]
        in_header, in_both = (each.replace(b"\xff\xdb", padding + b"\xff\xdb", 1) for each in (data, at_end))
        for padded in (at_end, in_header, in_both):
            assert np.array_equal(read_photo(padded, "a").pixels, read_photo(data, "a").pixels)
            assert np.array_equal(read_reduced(padded, 0.25).pixels, read_reduced(data, 0.25).pixels)
        with pytest.raises(UserError, match="not a readable image"):
            read_photo(in_header[:-900] + in_header[-300:], "a")


@pytest.mark.parametrize("tags", [{50706: bytes([1, 4, 0, 0])}, {254: 1, 330: 8}])
def test_a_raw_file_is_not_read_from_its_thumbnail(tags):
    with pytest.raises(UserError, match="a is a raw camera file"):
        read_photo(encoded(RGB, "TIFF", tiffinfo=tags), "a")


@pytest.mark.parametrize(
    ("size", "height", "pitch", "metres"),
    [
        ((400, 300), "+100.0", "-90.0", 0.36),  # 100 m x 34.6 mm / 24 mm / 400 pixels
        ((200, 150), "+100.0", "-88.0", 0.721),
        ((300, 300), "+100.0", "-90.0", None),  # cropped
        ((400, 300), "+100.0", "-45.0", None),
        ((400, 300), "-3.2", "-90.0", None),
        ((400, 300), "", "-90.0", None),
    ],
)
def test_a_photos_resolution_comes_from_tags_that_hold_up(size, height, pitch, metres):
    exif = Image.Exif()
    exif[0x8769] = {40962: 400, 40963: 300, 41989: 24}
    exif[0x8825] = {1: "S", 2: (33.0, 30.0, 0.0), 3: "E", 4: (151.0, 0.0, 0.0), 6: 80.0}
    xmp = f'<x drone-dji:RelativeAltitude="{height}" drone-dji:GimbalPitchDegree="{pitch}"/>'.encode()
    data = encoded(photo("frame", *size[::-1]), "JPEG", exif=exif, xmp=xmp)
    assert read_photo(data, "a").metres_per_pixel == (metres and pytest.approx(metres, rel=0.005))
    assert read_photo(data, "a", ReadSettings(metres_per_pixel=2)).metres_per_pixel == 2
    with open_imagery(data, "a") as image:
        camera = image.camera
    assert (camera.latitude, camera.longitude, camera.altitude) == (-33.5, 151, 80)


def read_reduced(data, scale, keep_borders=True):
    return read_photo(data, "x", ReadSettings(keep_borders=keep_borders), scale_at=lambda _: scale)


@given(
    st.tuples(st.integers(16, 90), st.integers(16, 90)),
    st.sampled_from([(0.5, 2), (0.354, 2), (0.25, 4), (0.125, 8), (0.01, 8)]),
    st.integers(1, 8),
    st.sampled_from(["RGB", "L"]),
    st.booleans(),
)
def test_a_reduced_jpeg_holds_the_means_of_its_squares(shape, scaling, orientation, mode, progressive):
    scale, factor = scaling
    exif = Image.Exif()
    exif[274] = orientation
    noise = np.random.default_rng(0).integers(60, 200, (*shape, 3), np.uint8)
    image = Image.fromarray(noise).convert(mode)
    data = encoded(image, "JPEG", exif=exif, progressive=progressive, subsampling=0, quality=100)
    full = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
    result = read_reduced(data, scale)
    assert (result.reduction.factor, result.shape) == (factor, full.shape[:2])
    np.testing.assert_array_equal(result.rgb, full)
    left, top, width, height = result.reduction.box
    rows, columns = result.pixels.shape[:2]
    # An encoder fills the last squares with copies of the edge.
    overhang = (top, rows * factor - top - height), (left, columns * factor - left - width), (0, 0)
    means = np.pad(full, overhang, "edge").reshape(rows, factor, columns, factor, 3).mean((1, 3))
    np.testing.assert_allclose(result.pixels, means, atol=3)


@pytest.mark.parametrize(
    ("kind", "mode", "scale"), [("PNG", "RGB", 0.1), ("JPEG", "CMYK", 0.1), ("JPEG", "RGB", 0.51)]
)
def test_other_photos_are_not_reduced(kind, mode, scale):
    data = encoded(Image.fromarray(RGB).convert(mode), kind)
    np.testing.assert_array_equal(read_reduced(data, scale).pixels, read_photo(data, "x").pixels)


@pytest.mark.parametrize(("border", "shade"), [(0, 200), (0, 20), (3, 255), (5, 200), (100, 200)])
def test_a_jpeg_is_reduced_only_if_it_has_no_black_border(border, shade):
    pixels = np.pad(np.full((800, 1000, 3), shade, np.uint8), [(border, border), (border, border), (0, 0)])
    data = encoded(pixels, "JPEG", quality=100)
    result = read_reduced(data, 0.125, keep_borders=False)
    assert (result.reduction is None) == result.has_unmarked_border == bool(border)
    np.testing.assert_array_equal(result.valid, read_photo(data, "x").valid)
