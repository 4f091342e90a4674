"""Every way in, with KServe's own clients where it has one."""

import asyncio
import base64
import gzip
import json
import zlib
from unittest import mock

import grpc
import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub
from kserve.protocol.infer_type import RequestedOutput
from PIL import Image
from sklearn.metrics import cohen_kappa_score, jaccard_score

from tests.registry.painted import encode, paint, pixels
from tests.serving.endpoints import PATIENCE, started
from uavseg import api
from uavseg.inference.bundle import Bundle
from uavseg_serving.server import parsing
from uavseg_serving.server.outputs import OUTPUTS
from uavseg_serving.server.run import load_predictor

pytestmark = pytest.mark.slow

RGB, IDS = paint(0, 250, 150)
PHOTO = encode(RGB)
TEXT = base64.b64encode(PHOTO).decode()


def over_rest(endpoint, protocol, request):
    async def call():
        async with InferenceRESTClient(RESTConfig(protocol=protocol, timeout=PATIENCE)) as client:
            assert await client.is_server_live(endpoint.base)
            assert await client.is_model_ready(endpoint.base, "fields")
            return await client.infer(endpoint.base, request, "fields")

    return asyncio.run(call())


def over_grpc(endpoint, request):
    async def call():
        async with InferenceGRPCClient(endpoint.grpc) as client:
            assert await client.is_server_live()
            assert await client.is_server_ready()
            assert await client.is_model_ready("fields")
            return await client.infer(request)

    return asyncio.run(call())


def request_for(array, datatype, binary, outputs=()):
    given = InferInput("image", list(array.shape), datatype)
    given.set_data_from_numpy(array, binary_data=binary)
    asked = [RequestedOutput(name) for name in outputs] or None
    return InferRequest("fields", [given], parameters={"binary_data_output": binary}, request_outputs=asked)


@pytest.mark.parametrize(
    "content_type", [None, "image/png", "application/x-www-form-urlencoded", "application/octet-stream"]
)
def test_a_raw_body_gives_a_png(endpoint, bundle, content_type):
    headers = {"content-type": content_type} if content_type else {}
    reply = endpoint.http.post(endpoint.url, content=PHOTO, headers=headers)
    assert reply.headers["content-type"] == "image/png"
    assert reply.headers["x-model-version"] == "7"
    assert reply.headers["x-model-digest"] == Bundle.open(bundle).info.digest
    assert np.array_equal(pixels(reply.content), IDS)


def test_a_form(endpoint):
    files = {"file": ("../a photo.png", PHOTO)}
    assert np.array_equal(pixels(endpoint.http.post(endpoint.url, files=files).content), IDS)
    assert "shares" in endpoint.http.post(endpoint.url, files=files, data={"output": "shares"}).json()


def test_v1_json(endpoint):
    rgb, ids = paint(1)
    instances = [{"b64": TEXT}, {"image": {"b64": base64.b64encode(encode(rgb)).decode()}}]
    reply = over_rest(endpoint, "v1", {"instances": instances})
    first, second = (pixels(base64.b64decode(each["mask"]["b64"])) for each in reply["predictions"])
    assert np.array_equal(first, IDS)
    assert np.array_equal(second, ids)
    assert reply["model_version"] == "7"


@pytest.mark.parametrize(("file", "binary"), [(TEXT.encode(), False), (PHOTO, True)], ids=["json", "binary"])
def test_v2_with_a_file(endpoint, file, binary):
    reply = over_rest(
        endpoint, "v2", request_for(np.array([file], object), "BYTES", binary, ["mask", "shares"])
    )
    mask, shares = (output.as_numpy()[0] for output in reply.outputs)
    assert np.array_equal(pixels(base64.b64decode(mask)), IDS)
    assert json.loads(shares)[0]["pixels"] == (IDS == 10).sum()
    assert reply.parameters["model_version"] == "7"


@pytest.mark.parametrize("binary", [False, True])
def test_v2_with_pixels(endpoint, binary):
    reply = over_rest(endpoint, "v2", request_for(RGB, "UINT8", binary))
    assert np.array_equal(reply.outputs[0].as_numpy(), IDS)


ENCODERS = [
    base64.b64encode,
    base64.encodebytes,
    base64.urlsafe_b64encode,
    lambda file: base64.urlsafe_b64encode(file).rstrip(b"="),
    lambda file: b"data:image/png;base64," + base64.b64encode(file),
    lambda file: b"data:application/octet-stream;charset=utf-8;base64," + base64.encodebytes(file),
]


def test_a_keyed_instance_with_a_data_url_gets_its_mask_and_its_key(endpoint):
    instance = {"image_bytes": {"b64": f"data:image/png;base64,{TEXT}"}, "key": "north"}
    # PowerShell writes JSON with a byte order mark.
    body = json.dumps({"instances": [instance], "parameters": None}).encode("utf-8-sig")
    (prediction,) = endpoint.http.post(endpoint.url, content=body).json()["predictions"]
    assert prediction["key"] == "north"
    assert np.array_equal(pixels(base64.b64decode(prediction["mask"]["b64"])), IDS)


@given(st.binary(max_size=200), st.sampled_from(ENCODERS), st.integers(1, 50))
def test_base64_in_pieces_is_base64(file, encoder, piece):
    with mock.patch.object(parsing, "CHUNK_BYTES", piece):
        assert parsing.from_base64(encoder(file).decode()) == file
        assert parsing.to_base64(file) == base64.b64encode(file)


def test_grpc(endpoint):
    reply = over_grpc(endpoint, request_for(np.array([PHOTO], object), "BYTES", True))
    assert np.array_equal(pixels(reply.outputs[0].as_numpy()[0]), IDS)
    assert reply.model_version == "7"
    reply = over_grpc(endpoint, request_for(np.stack([RGB, RGB[::-1]]), "UINT8", True, ["mask", "overlay"]))
    assert np.array_equal(reply.outputs[0].as_numpy(), [IDS, IDS[::-1]])
    assert reply.outputs[1].as_numpy().shape == (2, *RGB.shape)


def test_grpc_takes_more_than_kserves_8_mib(endpoint):
    reply = over_grpc(endpoint, request_for(np.array([PHOTO + bytes(9 << 20)], object), "BYTES", True))
    assert np.array_equal(pixels(reply.outputs[0].as_numpy()[0]), IDS)


def test_metadata_describes_the_model(endpoint):
    about = endpoint.http.get("/v2/models/fields").json()
    assert (about["versions"], about["inputs"][0]["datatype"]) == (["7"], "BYTES")
    assert [label["id"] for label in about["classes"]] == [10, 3, 200]
    with grpc.insecure_channel(endpoint.grpc) as channel:
        reply = GRPCInferenceServiceStub(channel).ModelMetadata(messages.ModelMetadataRequest(name="fields"))
    assert (
        [each.name for each in reply.outputs] == [each["name"] for each in about["outputs"]] == list(OUTPUTS)
    )


@pytest.mark.parametrize(
    ("model", "status"),
    [("fields", 200), ("fields/versions/7", 200), ("fields/versions/6", 404), ("other", 404)],
)
def test_only_the_served_name_and_version_answer(endpoint, model, status):
    request = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": [TEXT]}]}
    path = f"/v2/models/{model}"
    replies = (
        endpoint.http.post(f"{path}/infer", json=request),
        *map(endpoint.http.get, (path, f"{path}/ready")),
    )
    assert [reply.status_code for reply in replies] == [status] * 3


def test_requests_and_replies_fit_the_openapi_description(endpoint):
    paths = endpoint.http.get("/openapi.json").json()["paths"]
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [TEXT]}
    for path, request in [
        (
            "/v1/models/{model_name}:predict",
            {"instances": [{"b64": TEXT}], "parameters": {"output": ",".join(OUTPUTS)}},
        ),
        (
            "/v2/models/{model_name}/infer",
            {"inputs": [tensor], "outputs": [{"name": name} for name in OUTPUTS]},
        ),
    ]:
        route, url = paths[path]["post"], path.format(model_name="fields")
        jsonschema.validate(request, route["requestBody"]["content"]["application/json"]["schema"])
        for body, status in ((request, "200"), ({}, "400")):
            schema = route["responses"][status]["content"]["application/json"]["schema"]
            jsonschema.validate(endpoint.http.post(url, json=body).json(), schema)


def test_it_is_a_kserve_model(bundle):
    reply, _ = asyncio.run(load_predictor(bundle)(PHOTO, headers={}))
    assert np.array_equal(pixels(reply), IDS)


def test_scores_from_rest_masks_equal_those_of_evaluate(run, dataset, scenes):
    photos = [scenes / sample.name for sample in dataset.split("val")]
    with started("serve", run) as served:
        guess = np.ravel(
            [pixels(served.http.post(served.url, content=p.read_bytes()).content) for p in photos]
        )
    truth = np.ravel([Image.open(scenes / "masks" / f"{photo.stem}.png") for photo in photos])
    result, _ = api.evaluate(run, dataset.folder)
    assert result.miou == pytest.approx(jaccard_score(truth, guess, average="macro"), abs=1e-12)
    assert result.kappa == pytest.approx(cohen_kappa_score(truth, guess), abs=1e-12)


def test_grpc_knows_only_the_served_version(endpoint):
    with grpc.insecure_channel(endpoint.grpc) as channel:
        stub = GRPCInferenceServiceStub(channel)
        assert stub.ModelReady(messages.ModelReadyRequest(name="fields", version="7")).ready
        assert stub.ModelMetadata(messages.ModelMetadataRequest(name="fields")).versions == ["7"]
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            stub.ModelReady(messages.ModelReadyRequest(name="fields", version="6"))


def test_the_extensions_and_the_configuration_are_true(endpoint):
    assert endpoint.http.get("/v2").json()["extensions"] == ["binary_tensor_data"]
    config = endpoint.http.get("/v2/models/fields/config").json()
    assert config["input"] == [{"name": "image", "data_type": "TYPE_STRING", "dims": [-1]}]


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_is_read_within_the_limit(endpoint, encoding, compress):
    def post(body):
        return endpoint.http.post(endpoint.url, content=body, headers={"content-encoding": encoding})

    assert np.array_equal(pixels(post(compress(PHOTO)).content), IDS)
    assert [post(body).status_code for body in (compress(PHOTO)[:-9], PHOTO)] == [400, 400]
    if encoding == "gzip":
        assert post(compress(bytes(200_000_001), 1)).status_code == 413
