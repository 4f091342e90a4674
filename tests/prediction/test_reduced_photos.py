"""A model that shrinks its photos has JPEGs decoded reduced, and every output keeps the photo's size."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.imaging.test_decode import encoded
from tests.prediction.fakes import blobs, colour_model
from tests.prediction.test_photos import exif
from tests.serving.endpoints import serving
from uavseg import api
from uavseg.imaging.bands import Band
from uavseg.imaging.settings import ReadSettings
from uavseg.labelling.store import CaptureStore
from uavseg.storage.paths import storage_path
from uavseg_serving.server.capture import Capture
from uavseg_serving.server.run import load_predictor

NO_BORDER = ReadSettings(keep_borders=True)


def jpeg(width=1001, height=779, orientation=1):
    return encoded(blobs(0, width, height, 200), "JPEG", quality=95, exif=exif(orientation=orientation))


def upright_png(file):
    """The same pixels in a file that cannot be reduced."""
    return encoded(ImageOps.exif_transpose(Image.open(io.BytesIO(file))), "PNG", compress_level=0)


@pytest.fixture(scope="module")
def quarter(tmp_path_factory):
    return colour_model(tmp_path_factory.mktemp("quarter") / "bundle", context=0, scale=0.25)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("scale", "factor", "slack"), [(0.125, 8, 0), (0.5, 2, 0), (0.0625, 8, 8), (0.177, 4, 4)]
)
def test_an_odd_sized_photo_has_its_edges_where_they_are(orientation, scale, factor, slack, tmp_path):
    """Where the scale is the reduction, its edges lie between logit cells, and so must be found exactly."""
    truth = np.zeros((639, 767), np.uint8)
    truth[:256, :384] = 1
    truth[384:, 512:] = 2
    file = encoded(np.eye(3, dtype=np.uint8)[truth] * 200, "JPEG", exif=exif(orientation=orientation))
    model = api.load_model(colour_model(tmp_path / "bundle", context=0, scale=scale))
    photo = model.read(file, "x", NO_BORDER)
    assert photo.reduction.factor == factor
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    mask = model.mask(photo)
    assert mask.shape == upright.shape[:2]
    for index, label in enumerate(model.info.classes[1:], 1):
        found, true = (np.argwhere(each) for each in (mask == label.id, upright.argmax(2) == index))
        np.testing.assert_allclose([found.min(0), found.max(0)], [true.min(0), true.max(0)], atol=slack)


def test_the_reduction_follows_the_ground_resolution_unless_it_is_ignored(tmp_path):
    model = api.load_model(colour_model(tmp_path / "bundle", 0.4))
    settings = ReadSettings(metres_per_pixel=0.1, keep_borders=True)
    assert model.read(jpeg(), "x", settings).reduction.factor == 4
    assert model.read(jpeg(), "x", settings, resample=False).reduction is None
    assert model.read(jpeg(), "x", NO_BORDER).reduction is None


def test_a_model_of_other_bands_gets_them_from_a_reduced_photo(tmp_path):
    bands = Band(name="green"), Band(name="red", high=200), Band(name="nir")
    model = api.load_model(colour_model(tmp_path / "bundle", context=0, bands=bands, scale=0.25))
    settings = ReadSettings(bands=("nir", "red", "green"), keep_borders=True)
    file = jpeg(1000, 780)
    reduced, full = (model.read(each, "x", settings) for each in (file, upright_png(file)))
    assert reduced.reduction
    assert (model.mask(reduced) != model.mask(full)).mean() < 0.01


def test_every_file_of_a_prediction_is_as_from_the_full_photo(quarter, tmp_path):
    file = jpeg(orientation=6)
    (tmp_path / "reduced.jpg").write_bytes(file)
    (tmp_path / "full.png").write_bytes(upright_png(file))
    inputs = [tmp_path / "reduced.jpg", tmp_path / "full.png"]
    api.predict(
        quarter, inputs, tmp_path / "out", flip=True, overlay=True, confidence=True, keep_borders=True
    )
    for ending, tolerance in {"png": 0, "confidence.png": 6, "overlay.jpg": 6}.items():
        reduced, full = (Image.open(tmp_path / "out" / f"{name}.{ending}") for name in ("reduced", "full"))
        assert reduced.size == full.size == (779, 1001)
        difference = np.abs(np.asarray(reduced, int) - np.asarray(full, int))
        assert (difference > tolerance).mean() < 0.03


@pytest.mark.slow
def test_the_predictor_answers_and_captures_at_full_size(quarter, tmp_path):
    file = jpeg(orientation=8)
    model = api.load_model(quarter)
    expected = model.mask(model.read(file, "x", NO_BORDER))
    predictor = load_predictor(quarter)
    with Capture(predictor, tmp_path, 2), serving(predictor) as http:
        pictures = {}
        for output in ("mask", "confidence", "overlay"):
            answer = http.post(f"/v1/models/uavseg:predict?keep_borders=true&output={output}", content=file)
            pictures[output] = Image.open(io.BytesIO(answer.raise_for_status().content))
    assert {picture.size for picture in pictures.values()} == {(779, 1001)}
    np.testing.assert_array_equal(pictures["mask"], expected)
    store = CaptureStore(storage_path(tmp_path))
    store.refresh()
    (draft,) = map(store.read, store.entries)
    np.testing.assert_array_equal(draft.ids, expected)
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(draft.picture)), Image.open(io.BytesIO(upright_png(file)))
    )
