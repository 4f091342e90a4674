"""Tensors of any bands, and what a caller can say about an image."""

import asyncio
import base64
import io
from functools import partial

import numpy as np
import pytest
import rasterio
from fastapi.testclient import TestClient
from kserve import InferInput, InferRequest
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages

from tests.prediction.fakes import IDS, blobs, colour_model
from tests.registry.painted import encode, geotiff, pixels
from uavseg import api
from uavseg.imaging.bands import RGB, Band
from uavseg.imaging.types import Photo
from uavseg_serving.client import Prediction
from uavseg_serving.server import grpc
from uavseg_serving.server.rest import build_app
from uavseg_serving.server.run import data_plane, load_predictor

PREDICT, INFER = "/v1/models/uavseg:predict", "/v2/models/uavseg/infer"
NAMES = ("red", "green", "blue", "nir")
PIXELS = np.dstack([blobs(1, 64, 64), blobs(2, 64, 64)[..., 0]])


def serve(folder, bands):
    predictor = load_predictor(colour_model(folder, 0.1, bands=bands))
    return predictor, TestClient(build_app(predictor, data_plane(predictor)))


def tensor(array, datatype, **parameters):
    given = {"name": "image", "datatype": datatype, "shape": array.shape, "data": array.ravel().tolist()}
    return {"inputs": [given], "parameters": parameters}


@pytest.mark.parametrize(
    ("datatype", "dtype", "unit"),
    [("UINT8", "uint8", 1), ("UINT16", "uint16", 16), ("FP32", "float32", 1 / 256)],
)
def test_a_tensor_holds_the_sensors_own_values(tmp_path, datatype, dtype, unit):
    predictor, http = serve(
        tmp_path / "m", tuple(Band(name=name, dtype=dtype, high=255 * unit) for name in NAMES)
    )
    array = (PIXELS.astype(float) * unit).astype(dtype)
    truth = IDS[api.load_model(tmp_path / "m").class_indices(PIXELS if unit == 1 else np.float32(PIXELS))]
    for request in (tensor(array, datatype), tensor(array[..., ::-1], datatype, bands="nir,blue,green,red")):
        assert http.post(INFER, json=request).json()["outputs"][0]["data"] == truth.ravel().tolist()
    assert "height x width x bands" in http.post(INFER, json=tensor(array[..., :3], datatype)).json()["error"]
    assert [band["name"] for band in http.get("/v2/models/uavseg").json()["bands"]] == list(NAMES)

    (given := InferInput("image", list(array.shape), datatype)).set_data_from_numpy(array[..., ::-1].copy())
    message = InferRequest("uavseg", [given], parameters={"bands": "nir,blue,green,red"}).to_grpc()
    with predictor.admission.admit() as held:
        respond = partial(grpc._respond, predictor, message.SerializeToString())
        reply = asyncio.run(predictor.run(held, respond))
    assert messages.ModelInferResponse.FromString(reply).raw_output_contents == [truth.tobytes()]


def test_null_in_a_float_tensor_is_no_data(tmp_path):
    request = tensor(PIXELS / 255, "FP32")
    request["inputs"][0]["data"][3] = None
    _, http = serve(tmp_path / "m", tuple(Band(name=name, dtype="float32", high=1) for name in NAMES))
    assert [value == 255 for value in http.post(INFER, json=request).json()["outputs"][0]["data"][:2]] == [
        True,
        False,
    ]


def test_normalised_floats_are_not_taken_for_eight_bits(tmp_path):
    reply = serve(tmp_path / "m", RGB)[1].post(INFER, json=tensor(PIXELS[..., :3] / 64 - 2, "FP32"))
    assert (reply.status_code, "UINT8" in reply.text) == (400, True)


def test_a_caller_states_a_photos_resolution_in_any_form(tmp_path):
    http, rgb, stated = serve(tmp_path / "m", RGB)[1], blobs(3, 256, 256, 6), {"metres_per_pixel": 0.025}
    truth, file = api.load_model(tmp_path / "m").mask(Photo(rgb, None, 0.025)), encode(rgb)
    instances = {"instances": [{"b64": base64.b64encode(file).decode()}], "parameters": stated}
    for mask in (
        pixels(http.post(PREDICT, content=file, params=stated).content),
        pixels(http.post(PREDICT, files={"file": ("a.png", file)}, data=stated).content),
        pixels(base64.b64decode(http.post(PREDICT, json=instances).json()["predictions"][0]["mask"]["b64"])),
        np.reshape(
            http.post(INFER, json=tensor(rgb, "UINT8", **stated)).json()["outputs"][0]["data"], (256, 256)
        ),
    ):
        np.testing.assert_array_equal(mask, truth)
    assert (pixels(http.post(PREDICT, content=file, params={"key": "x"}).content) != truth).mean() > 0.2
    for wrong in (
        {"meters_per_pixel": 1},
        {"metres_per_pixel": "0,1"},
        {"metres_per_pixel": "nan"},
        {"metres_per_pixel": 99},
    ):
        assert http.post(PREDICT, content=file, params=wrong).status_code == 400


def test_a_huge_raster_is_refused_before_its_bands_are_sampled(tmp_path):
    profile = {"dtype": "uint16", "sparse_ok": True, "compress": "deflate", "blockysize": 20_000}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 20_000, 20_000, 4, **profile).close()
    assert (
        serve(tmp_path / "m", RGB)[1].post(PREDICT, content=(tmp_path / "a.tif").read_bytes()).status_code
        == 413
    )


def test_a_geotiff_gets_geotiffs_on_its_own_grid(tmp_path):
    http, rgb = serve(tmp_path / "m", RGB)[1], blobs(3, 96, 64)
    file, truth = geotiff(rgb, 0.1), pixels(http.post(PREDICT, content=encode(rgb)).content)
    mask, confidence, png = (
        http.post(PREDICT, content=file, params=asked) for asked in ({}, "output=confidence", "output=png")
    )
    for reply, no_data in ((confidence, 0), (mask, 255)):
        assert reply.headers["content-type"] == "image/tiff"
        with rasterio.open(io.BytesIO(file)) as sent, rasterio.open(io.BytesIO(reply.content)) as got:
            assert (got.crs, got.transform, got.shape) == (sent.crs, sent.transform, sent.shape)
            assert got.nodata == no_data
    assert png.headers["content-type"] == "image/png"
    for answer in (mask, png):
        np.testing.assert_array_equal(pixels(answer.content), truth)
        np.testing.assert_array_equal(Prediction(answer.content, "", "").array(), truth)
    assert http.post(PREDICT, content=encode(rgb, "TIFF")).headers["content-type"] == "image/png"


@pytest.mark.parametrize(
    ("count", "dtype", "metres", "setting"),
    [
        (3, "uint16", 0.1, "white_level="),
        (5, "uint8", 0.1, "bands="),
        (1, "uint8", 0.1, "allow_grey="),
        (3, "uint8", 50, "resample="),
    ],
)
def test_a_remedy_names_a_setting_and_no_option_of_the_command(tmp_path, count, dtype, metres, setting):
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(metres, 0, 5e5, 0, -metres, 5e6)}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 64, 64, count, dtype=dtype, photometric="minisblack", **grid
    ) as file:
        file.write(np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (count, 64, 64), dtype))
    reply = serve(tmp_path / "m", RGB)[1].post(PREDICT, content=(tmp_path / "a.tif").read_bytes())
    assert reply.status_code == 400
    assert setting in reply.text and "--set" not in reply.text
