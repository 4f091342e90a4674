import asyncio
import http.client
import json
import socket
import struct
import zlib
from urllib.parse import urlsplit

import grpc
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub
from urllib3 import encode_multipart_formdata

from tests.registry.painted import encode, geotiff, paint, pixels, write_bundle
from uavseg.imaging.decode import TooLargeError
from uavseg_serving.server.parsing import to_base64
from uavseg_serving.server.run import load_predictor

pytestmark = pytest.mark.slow

INFER = "/v2/models/fields/infer"
FILES = {kind: encode(paint(0, 40, 30)[0], kind) for kind in ("PNG", "JPEG", "TIFF", "WEBP", "BMP")}


def png_claiming(width, height):
    """A header of this size over a few pixels: decoding it would give 400, not 413."""
    header = b"IHDR" + struct.pack(">II", width, height) + FILES["PNG"][24:29]
    return FILES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["PNG"][33:]


def grpc_request(file, name="fields"):
    given = {"name": "image", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [file]}}
    return messages.ModelInferRequest(model_name=name, inputs=[given])


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"hello", b"{", b"{}", b'{"instances": []}', b'{"instances": [[1, 2]]}'),
        b'{"instances": [{"b64": "a"}]}',
        *(pytest.param(file[: len(file) // 2], id=f"half a {kind}") for kind, file in FILES.items()),
    ],
)
def test_a_bad_body_gets_400(endpoint, body):
    reply = endpoint.http.post(endpoint.url, content=body)
    assert reply.status_code == 400
    assert reply.json()["error"]
    assert reply.headers["x-model-version"] == "7"


@given(st.dictionaries(st.integers(0, 160), st.sampled_from(b'\r\n-;=":*\xff')), st.integers(0, 400))
def test_a_damaged_form_is_never_the_servers_fault(shared_endpoint, damage, cut):
    form, content_type = encode_multipart_formdata({"output": "mask", "file": ("a.png", FILES["PNG"])}, "x")
    body = bytes(damage.get(place, byte) for place, byte in enumerate(form[: len(form) - cut]))
    reply = shared_endpoint.http.post(
        shared_endpoint.url, content=body, headers={"content-type": content_type}
    )
    assert reply.status_code in ((400,) if cut > 10 else (200, 400))


def test_bad_forms_and_outputs_get_400(endpoint):
    file = ("a.png", FILES["PNG"])
    for request in (
        {"files": {"a": file, "b": file}},
        {"files": {"a": file}, "data": {"colour": "red"}},
        {"content": FILES["PNG"], "headers": {"content-type": "multipart/form-data"}},
        {"content": b"--x\r\nnonsense", "headers": {"content-type": "multipart/form-data; boundary=x"}},
    ):
        assert endpoint.http.post(endpoint.url, **request).status_code == 400
    reply = endpoint.http.post(endpoint.url, content=FILES["PNG"], params={"output": "masks"})
    assert (reply.status_code, "Did you mean 'mask'" in reply.text) == (400, True)


@pytest.mark.parametrize(("datatype", "shape"), [("UINT8", [2, 2, 3]), ("FP32", [1, 1, 3]), ("UINT8", [3])])
def test_a_bad_tensor_gets_400(endpoint, datatype, shape):
    request = {"inputs": [{"name": "image", "datatype": datatype, "shape": shape, "data": [1, 2, 3]}]}
    assert endpoint.http.post(INFER, json=request).status_code == 400


@settings(max_examples=150)
@example(kind="TIFF", damage={130: 1})  # The offset of a second page
@given(st.sampled_from(sorted(FILES)), st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=4))
def test_a_damaged_file_is_never_the_servers_fault(shared_endpoint, kind, damage):
    body = bytes(damage.get(place, byte) for place, byte in enumerate(FILES[kind]))
    assert shared_endpoint.http.post(shared_endpoint.url, content=body).status_code in (200, 400, 413)


ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(0, 3) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["b64", "output"]), inner),
    max_leaves=6,
)
TENSORS = st.fixed_dictionaries(
    {
        "datatype": st.sampled_from(["BYTES", "UINT8"]),
        "shape": st.sampled_from([[], [1], [-1], [1, 1, 3], [2**70, 1, 3]]) | ANY,
        "data": st.lists(ANY, max_size=3) | ANY,
    },
    optional={"parameters": ANY},
)


@given(TENSORS, ANY)
def test_odd_json_is_never_the_servers_fault(shared_endpoint, tensor, parameters):
    for url, body in ((INFER, {"inputs": [tensor]}), (shared_endpoint.url, {"instances": tensor["data"]})):
        for request in (body, body | {"parameters": parameters}):
            assert shared_endpoint.http.post(url, json=request).status_code in (200, 400)


@pytest.mark.parametrize(
    ("size", "status"),
    [((12_000, 10_000), 400), ((12_000, 10_001), 413), ((60_000, 60_000), 413), ((20_001, 1), 413)],
)
def test_too_many_pixels_get_413_before_decoding(endpoint, size, status):
    reply = endpoint.http.post(endpoint.url, content=png_claiming(*size))
    assert reply.status_code == status
    assert ("POST /pipeline/apis/v2beta1/runs" in reply.text) == (status == 413)


def test_pixels_count_at_the_models_resolution(tmp_path):
    predictor = load_predictor(write_bundle(tmp_path / "bundle", metres_per_pixel=0.1))
    assert pixels(asyncio.run(predictor.predict(geotiff(paint(0)[0], 0.2)))).shape == (70, 90)
    with pytest.raises(TooLargeError, match="model's resolution"):
        asyncio.run(predictor.predict(geotiff(paint(0, 700, 700)[0], 1.9)))


def test_a_request_is_limited_as_a_whole(endpoint):
    for file, count in ((png_claiming(8000, 8000), 2), (FILES["PNG"], 65)):
        request = {"instances": [{"b64": to_base64(file).decode()}] * count}
        assert endpoint.http.post(endpoint.url, json=request).status_code == 413
    numbers = b'{"inputs": [{"data": [' + b"1," * 3_300_000 + b"1]}]}"
    assert "binary extension" in endpoint.http.post(INFER, content=numbers).json()["error"]


def test_a_huge_body_is_refused_before_it_is_read(endpoint):
    connection = http.client.HTTPConnection(urlsplit(endpoint.url).netloc, timeout=60)
    connection.request("POST", urlsplit(endpoint.url).path, headers={"content-length": str(200_000_001)})
    reply = connection.getresponse()
    assert reply.status == 413
    assert "POST /pipeline/apis/v2beta1/runs" in json.load(reply)["error"]
    connection.close()


def test_a_huge_body_of_no_declared_length_is_refused(endpoint):
    assert endpoint.http.post(endpoint.url, content=(bytes(10**6) for _ in range(201))).status_code == 413


def test_no_url_is_fetched(endpoint):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/photo.tif"
        source = f"<SimpleSource><SourceFilename>/vsicurl/{url}</SourceFilename></SimpleSource>"
        band = f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand>'
        replies = [
            endpoint.http.post(endpoint.url, json={"instances": [{"url": url}]}),
            endpoint.http.post(INFER, json={"inputs": [{"datatype": "BYTES", "shape": [1], "data": [url]}]}),
            endpoint.http.post(endpoint.url, content=url),
            endpoint.http.post(
                endpoint.url, content=f'<VRTDataset rasterXSize="9" rasterYSize="9">{band}</VRTDataset>'
            ),
        ]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [reply.status_code for reply in replies] == [400] * 4
    assert "fetches no URL" in replies[0].text


def test_grpc_refusals_have_their_codes(endpoint):
    with grpc.insecure_channel(endpoint.grpc) as channel:
        for request, code in [
            (grpc_request(b"\xffnothing"), "INVALID_ARGUMENT"),
            (messages.ModelInferRequest(model_name="fields"), "INVALID_ARGUMENT"),
            (grpc_request(png_claiming(12_000, 12_000)), "OUT_OF_RANGE"),
            (grpc_request(FILES["PNG"], "other"), "NOT_FOUND"),
        ]:
            with pytest.raises(grpc.RpcError) as refusal:
                GRPCInferenceServiceStub(channel).ModelInfer(request)
            assert refusal.value.code().name == code


def test_the_model_cannot_be_unloaded(endpoint):
    assert endpoint.http.post("/v2/repository/models/fields/unload").status_code == 403
    with grpc.insecure_channel(endpoint.grpc) as channel, pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
        request = messages.RepositoryModelUnloadRequest(model_name="fields")
        GRPCInferenceServiceStub(channel).RepositoryModelUnload(request)
    assert endpoint.http.post(endpoint.url, content=encode(np.zeros((1, 1, 3), np.uint8))).status_code == 200
