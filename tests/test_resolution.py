"""The reader's ground resolution and refusals hold in ingest, training, prediction and REST alike."""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import ExifTags, Image
from rasterio import Affine
from rasterio.control import GroundControlPoint

from tests.imaging.fakes import save
from tests.imaging.test_units import frame, thermal_jpeg
from tests.prediction.fakes import band, blobs, colour_model, save_mosaic
from uavseg import api
from uavseg.data.crops import read_crop
from uavseg.data.dataset import Dataset, Manifest
from uavseg.data.pairing import open_training_data
from uavseg.errors import UserError
from uavseg.ingest.manifest import content_digest
from uavseg.training.data.unlabelled import store_unlabelled
from uavseg_serving.server.rest import build_app
from uavseg_serving.server.run import data_plane, load_predictor

PREDICT = "/v1/models/uavseg:predict"
DEGREES = 0.5 / 111_412
"""Half a metre of latitude, and a quarter of a metre of longitude, at 60 degrees north."""
OBLONG = {"crs": "EPSG:4326", "transform": Affine(DEGREES, 0, 10, 0, -DEGREES, 60)}


def endpoint(model):
    predictor = load_predictor(model)
    return TestClient(build_app(predictor, data_plane(predictor)))


def test_oblong_pixels_give_the_mask_of_their_square_twin(tmp_path):
    model, rgb = colour_model(tmp_path / "model", 0.5), blobs(1, 256, 192, 3)
    square = save_mosaic(tmp_path / "in/square.tif", rgb)
    oblong = save_mosaic(tmp_path / "in/oblong.tif", rgb.repeat(2, axis=1), **OBLONG)
    api.predict(model, [square, oblong], tmp_path / "out")
    mask, twin = (band(tmp_path / f"out/{name}.tif") for name in ("oblong", "square"))
    assert (mask[:, ::2] == twin).mean() > 0.9
    reply = endpoint(model).post(PREDICT, content=oblong.read_bytes())
    (tmp_path / "reply.tif").write_bytes(reply.content)
    np.testing.assert_array_equal(band(tmp_path / "reply.tif"), mask)


def test_ground_control_points_give_the_resolution(tmp_path):
    model, rgb = colour_model(tmp_path / "model", 0.5), blobs(1, 128, 96, 3)
    corners = [(row, column) for row in (0, 384) for column in (0, 512)]
    points = [GroundControlPoint(row, column, 576_000 + column / 8, 5e6 - row / 8) for row, column in corners]
    save_mosaic(tmp_path / "in/points.tif", rgb.repeat(4, 0).repeat(4, 1), transform=None, gcps=points)
    save_mosaic(tmp_path / "in/twin.tif", rgb)
    api.predict(model, tmp_path / "in", tmp_path / "out")
    assert (band(tmp_path / "out/points.tif")[2::4, 2::4] == band(tmp_path / "out/twin.tif")).mean() > 0.88
    with pytest.raises(UserError, match="metres_per_pixel has no effect"):
        api.predict(model, tmp_path / "in", tmp_path / "out", metres_per_pixel=0.2)
    unknown, file = colour_model(tmp_path / "unknown"), tmp_path / "in/points.tif"
    with pytest.raises(UserError, match="does not know the ground resolution"):
        api.predict(unknown, file, tmp_path / "out")
    assert endpoint(unknown).post(PREDICT, content=file.read_bytes()).status_code == 400


def test_the_advice_on_many_refused_files_comes_once(cli, tmp_path):
    for name in "abc":
        save(tmp_path / f"in/masks/{name}.tif", np.eye(96, dtype=np.uint8))
        (tmp_path / "in/images").mkdir(exist_ok=True)
        (tmp_path / f"in/images/{name}.jpg").write_bytes(thermal_jpeg(0xE3, bytes(9000)))
    for command in (
        ["ingest", tmp_path / "in"],
        ["predict", colour_model(tmp_path / "m"), tmp_path / "in/images"],
    ):
        error = cli(*command, "--out", tmp_path / command[0], expect=2).err
        assert (error.count("radiometric"), error.count("Convert")) == (3, 1)


def test_a_square_on_the_ground_is_square_in_a_training_crop(tmp_path):
    labels = np.zeros((128, 256), np.uint8)
    labels[48:80, 96:160] = 1
    save_mosaic(tmp_path / "in/images/a.tif", blobs(1, 256, 128), **OBLONG)
    save(tmp_path / "in/masks/a.tif", labels, **OBLONG)
    dataset = api.ingest(tmp_path / "in", tmp_path / "out", val_fraction=0, test_fraction=0)
    (sample,) = dataset.split("train")
    assert sample.pixel_aspect == pytest.approx(0.5, abs=0.005)
    inside = read_crop(dataset, sample, 96, (1, 1), (0.5, 0.5))[1] == 1
    side = 16 / dataset.metres_per_pixel
    assert (inside.any(axis=0).sum(), inside.any(axis=1).sum()) == pytest.approx((side, side), abs=1)


def test_a_geotiff_needs_the_models_resolution_in_a_request_too(tmp_path):
    http = endpoint(colour_model(tmp_path / "model"))
    file = save_mosaic(tmp_path / "a.tif", blobs(1, 64, 64)).read_bytes()
    reply = http.post(PREDICT, content=file)
    assert (reply.status_code, "resample=false" in reply.text) == (400, True)
    assert http.post(PREDICT, content=file, params={"resample": "false"}).status_code == 200


def test_a_reply_says_when_a_border_was_left_out(tmp_path):
    http, rgb = endpoint(colour_model(tmp_path / "model")), blobs(1, 64, 64)
    rgb[:, :16] = 0
    Image.fromarray(rgb).save(tmp_path / "a.png")
    file = (tmp_path / "a.png").read_bytes()
    assert http.post(PREDICT, content=file).headers["x-border"] == "true"
    assert http.post(PREDICT, content=file, params={"output": "shares"}).json()["border"] is True
    assert "x-border" not in http.post(PREDICT, content=file, params={"keep_borders": "true"}).headers


@pytest.mark.parametrize(
    ("names", "file", "cause"),
    [
        (["a_MS_G.TIF", "a_MS_R.TIF"], frame('<d drone-dji:BandName="Green"/>'), "raw Green frame"),
        (["a_MS.tif", "a_2.tif"], frame('<d Camera:BandName="Green"/>'), "raw Green frame"),
        (["a_MS.JPG"], thermal_jpeg(0xE3, bytes(2 * 96 * 96)), "radiometric"),
    ],
    ids=["named bands", "numbered bands", "thermal"],
)
def test_unprocessed_frames_are_refused_everywhere(tmp_path, names, file, cause):
    save(tmp_path / "in/masks/a_MS.tif", np.eye(96, dtype=np.uint8))
    (tmp_path / "in/images").mkdir()
    for name in names:
        (tmp_path / "in/images" / name).write_bytes(file)
    with pytest.raises(UserError, match=cause):
        api.ingest(tmp_path / "in", tmp_path / "dataset", skip_bad=True)
    model = colour_model(tmp_path / "model")
    result = api.predict(model, tmp_path / "in/images", tmp_path / "out")
    assert (result.masks, cause in result.failures[0]) == ([], True)
    reply = endpoint(model).post(PREDICT, content=file)
    assert (reply.status_code, cause in reply.text) == (400, True)


@pytest.mark.slow
def test_a_new_resolution_is_new_data_and_an_earlier_digest_lasts(dataset, towns, tmp_path):
    out = tmp_path / "towns"
    unknown = api.ingest(towns, out).manifest
    api.pair(dataset.folder, [out], tmp_path / "pairing")
    known = api.ingest(towns, out, metres_per_pixel=0.08).manifest
    with pytest.raises(UserError, match="has changed since it was paired"):
        open_training_data(tmp_path / "pairing")
    assert content_digest(known.classes, known.bands, known.samples) != content_digest(
        unknown.classes, unknown.bands, unknown.samples
    )
    # 0.2.0 gave this dataset the digest of the one without a resolution.
    stored = json.loads((out / Manifest.FILE).read_text()) | {"digest": unknown.digest}
    (out / Manifest.FILE).write_text(json.dumps(stored))
    assert api.ingest(towns, out, metres_per_pixel=0.08).manifest.digest == unknown.digest
    assert api.ingest(towns, out, metres_per_pixel=0.04).manifest.digest != unknown.digest


def save_drone_photo(path, rgb, latitude, altitude):
    tags, gps, base = Image.Exif(), ExifTags.GPS, ExifTags.Base
    tags[ExifTags.IFD.GPSInfo] = {
        gps.GPSLatitudeRef: "N",
        gps.GPSLatitude: (latitude, 0, 0),
        gps.GPSLongitudeRef: "E",
        gps.GPSLongitude: (10, 0, 0),
    }
    tags[ExifTags.IFD.Exif] = {
        base.FocalLengthIn35mmFilm: 36,
        base.ExifImageWidth: 96,
        base.ExifImageHeight: 64,
    }
    xmp = f'<d d:RelativeAltitude="{altitude}" d:GimbalPitchDegree="-90" d:GimbalYawDegree="0"/>'
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path, exif=tags, xmp=xmp.encode())


def test_unlabelled_photos_keep_their_resolution_and_position(tmp_path):
    for split, latitude in (("train", 50), ("val", 51)):
        save_drone_photo(tmp_path / f"in/{split}/images/{split}.jpg", blobs(latitude, 96, 64), latitude, 48)
        (tmp_path / f"in/{split}/masks").mkdir()
        Image.fromarray(np.eye(64, 96, dtype=np.uint8)).save(tmp_path / f"in/{split}/masks/{split}.png")
    api.ingest(tmp_path / "in", tmp_path / "dataset", test_fraction=0)
    save_drone_photo(tmp_path / "new/higher.jpg", blobs(1, 96, 64), 52, 96)
    save_drone_photo(tmp_path / "new/held-out.jpg", blobs(2, 96, 64), 51, 48)
    photos = store_unlabelled(str(tmp_path / "new"), Dataset.open(tmp_path / "dataset"), tmp_path / "store")
    (sample,) = photos.manifest.samples
    assert (sample.name, photos.ground_factors(sample).tolist()) == ("higher.jpg", [2, 2])
