import base64
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import ExifTags, Image, ImageOps
from pycocotools import mask as coco
from pyproj import Transformer
from rasterio.features import rasterize
from scipy.special import softmax
from shapely import total_bounds
from shapely.geometry import shape

from tests.registry.painted import CLASSES, COLOURS, IDS, SHARPNESS, encode, geotiff, paint, pixels
from uavseg.imaging.decode import TooLargeError
from uavseg.inference.rle import run_lengths

pytestmark = pytest.mark.slow

RGB, MASK = paint(2, 210, 140)


def ask(endpoint, output, file=None):
    reply = endpoint.http.post(endpoint.url, content=file or encode(RGB), params={"output": output})
    assert reply.status_code == 200, reply.text
    return reply


def test_the_mask_shows_the_classes_colours(endpoint):
    assert np.array_equal(Image.open(io.BytesIO(ask(endpoint, "mask").content)).convert("RGB"), RGB)


def test_the_overlay_tints_the_photo(endpoint):
    photo = np.full((200, 64, 3), (140, 90, 100), np.uint8)
    reply = ask(endpoint, "overlay", encode(photo))
    assert reply.headers["content-type"] == "image/jpeg"
    tinted, grey = pixels(reply.content), photo[0, 0] @ (0.299, 0.587, 0.114)
    assert np.abs(tinted[:160] - (0.4 * grey + 0.6 * COLOURS[1])).max() < 3
    assert tinted[-2, 1].min() > 220, "the legend"


def test_confidence_is_the_softmax_of_the_best_class(endpoint):
    noise = np.random.default_rng(0).integers(0, 256, (150, 260, 3), np.uint8)
    distances = ((noise[:, :, None].astype(float) - COLOURS) ** 2).sum(3)
    expected = 255 * softmax(-SHARPNESS * distances, axis=2).max(2)
    assert np.abs(pixels(ask(endpoint, "confidence", encode(noise)).content) - expected).max() < 0.51


def test_several_outputs_come_as_json_and_leave_out_transparent_pixels(endpoint):
    opaque = np.broadcast_to(np.arange(210) >= 50, MASK.shape)
    reply = ask(endpoint, "mask,shares,rle", encode(np.dstack([RGB, opaque * np.uint8(255)]))).json()
    assert np.array_equal(pixels(base64.b64decode(reply["mask"]["b64"])), np.where(opaque, MASK, 255))
    assert [row["share"] for row in reply["shares"]] == pytest.approx(
        [np.mean(MASK[opaque] == i) for i in IDS]
    )
    assert [sum(row["counts"][1::2]) for row in reply["rle"]] == [row["pixels"] for row in reply["shares"]]
    assert reply["model_version"] == "7"


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([10, 3, 200, 255])))
def test_run_lengths_are_cocos(ids):
    encoded = {row["id"]: coco.frPyObjects(row, *row["size"]) for row in run_lengths(ids, CLASSES)}
    present = set(ids.ravel().tolist()) - {255}
    assert encoded == {value: coco.encode(np.asfortranarray(ids == value, np.uint8)) for value in present}


def test_a_mask_of_noise_is_refused_as_run_lengths():
    with pytest.raises(TooLargeError, match="PNG"):
        run_lengths(np.resize(IDS, (1001, 1001)), CLASSES)


def test_geojson_of_a_photo_redraws_the_mask(endpoint):
    reply = ask(endpoint, "geojson")
    assert reply.headers["content-type"] == "application/geo+json"
    regions = [(each["geometry"], each["properties"]["id"]) for each in reply.json()["features"]]
    assert np.array_equal(rasterize(regions, MASK.shape), MASK)
    assert all(shape(geometry).is_valid for geometry, _ in regions)


def test_geojson_of_a_geotiff_is_in_degrees(endpoint):
    collection = ask(endpoint, "geojson", geotiff(RGB, 0.5)).json()
    to_degrees = Transformer.from_crs(32633, 4326, always_xy=True)
    bounds = total_bounds([shape(each["geometry"]) for each in collection["features"]])
    assert bounds == pytest.approx(
        to_degrees.transform_bounds(500_000, 4_999_930, 500_105, 5_000_000), abs=1e-7
    )


def test_the_mask_of_a_turned_photo_is_upright(endpoint):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    file = encode(RGB, exif=exif)
    mask = Image.open(io.BytesIO(ask(endpoint, "mask", file).content)).convert("RGB")
    assert np.array_equal(mask, ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
