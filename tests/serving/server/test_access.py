"""A predictor with a token, and its access log."""

import os
import re

import grpc
import numpy as np
import pytest
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

from tests.processes import free_port, wait_until
from tests.registry.painted import encode, paint
from tests.serving.endpoints import started
from uavseg_serving.client import AccessError, Client

pytestmark = pytest.mark.slow

TOKEN = "sesame-7f3a"
RGB, IDS = paint(0)
PHOTO = encode(RGB)


@pytest.fixture(scope="module")
def guarded(bundle, tmp_path_factory):
    log, port = tmp_path_factory.mktemp("access") / "log", free_port()
    variables = os.environ | {
        "UAVSEG_SERVE_TOKEN": f"{TOKEN}\n",
        "UAVSEG_SPEC": "abc",
        "UAVSEG_LOG_LEVEL": "INFO",
    }
    with (
        log.open("w") as file,
        started("serve", bundle, "--grpc-port", port, env=variables, stderr=file) as served,
    ):
        served.log, served.grpc = log, f"127.0.0.1:{port}"
        yield served


def test_the_client_gets_in_with_the_token_alone(guarded):
    result = Client(guarded.url, TOKEN).predict(PHOTO)
    assert (np.array_equal(result.array(), IDS), result.spec) == (True, "abc")
    for wrong in (TOKEN[:-1], TOKEN + "0", TOKEN.upper()):
        with pytest.raises(AccessError, match="401"):
            Client(guarded.url, wrong).predict(PHOTO)


def test_only_probes_answer_without_the_token(guarded):
    model = "/v2/models/uavseg"
    for path in (
        "/",
        "/metrics",
        "/v2/health/live",
        "/v2/health/ready",
        "/v1/models/uavseg",
        f"{model}/ready",
    ):
        assert guarded.http.get(path).status_code == 200
    replies = [guarded.http.get(path) for path in (model, f"{model}/config", "/v1/models", "/openapi.json")]
    replies += [guarded.http.post(path, content=PHOTO) for path in (guarded.url, f"{model}/infer")]
    assert {(each.status_code, each.headers["www-authenticate"][:6]) for each in replies} == {(401, "Bearer")}


def test_the_metrics_name_the_classes_only_to_a_caller_with_the_token(guarded):
    Client(guarded.url, TOKEN).predict(PHOTO)
    public = guarded.http.get("/metrics").text
    assert "uavseg_requests_total" in public
    assert "road" not in public
    whole = guarded.http.get("/metrics", headers={"authorization": f"Bearer {TOKEN}"}).text
    assert "uavseg_requests_total" in whole
    assert 'class="road"' in whole


def test_an_unknown_version_gets_404_and_no_traceback(guarded):
    headers = {"authorization": f"Bearer {TOKEN}"}
    for path in ("/v2/models/uavseg/versions/99/ready", "/v1/models/other", "/v2/models/uavseg/versions/99"):
        assert guarded.http.get(path, headers=headers).status_code == 404
    wait_until(lambda: "versions/99 404" in guarded.log.read_text())
    assert "Traceback" not in guarded.log.read_text()


def test_grpc_needs_the_token_too(guarded):
    given = {"name": "image", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [PHOTO]}}
    with grpc.insecure_channel(guarded.grpc) as channel:
        stub = GRPCInferenceServiceStub(channel)
        assert stub.ModelReady(messages.ModelReadyRequest(name="uavseg")).ready
        for call, request in (
            (stub.ModelInfer, messages.ModelInferRequest(model_name="uavseg", inputs=[given])),
            (stub.ModelMetadata, messages.ModelMetadataRequest(name="uavseg")),
        ):
            assert call(request, metadata=[("authorization", f"bearer {TOKEN}")]).outputs
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                call(request)
    wait_until(lambda: "gRPC ModelInfer 401" in guarded.log.read_text())


def test_the_log_has_a_line_for_each_request_and_no_secret(guarded):
    headers = {"authorization": f"Bearer {TOKEN}"}
    reply = guarded.http.post(guarded.url, content=PHOTO, params={"key": "private"}, headers=headers)
    guarded.http.get("/v2/health/live")
    guarded.http.get("/two%0Alines", headers=headers)
    wait_until(lambda: "GET /two%0Alines 404" in guarded.log.read_text())
    log = guarded.log.read_text()
    assert (
        f"127.0.0.1 POST /v1/models/uavseg:predict 200 received={len(PHOTO)} sent={len(reply.content)}" in log
    )
    assert not re.search(f"{TOKEN[:6]}|private|health|PNG", log, re.IGNORECASE)


@pytest.mark.parametrize("content", ["", " \n", "two words", None])
def test_a_blank_token_does_not_leave_the_predictor_open(cli, bundle, tmp_path, content):
    if content is not None:
        (tmp_path / "token").write_text(content)
    assert str(tmp_path / "token") in cli("serve", bundle, "--token-file", tmp_path / "token", expect=2).err
