import asyncio
import base64

import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

from tests.processes import free_port
from tests.registry.painted import encode, paint, write_bundle
from tests.serving.endpoints import metric, samples, serving
from uavseg_serving.server.grpc import build_server
from uavseg_serving.server.run import data_plane, load_predictor

pytestmark = pytest.mark.slow

FAMILIAR, BLACK = encode(paint(0)[0]), encode(np.zeros((70, 90, 3), np.uint8))
PREDICT = "/v1/models/uavseg:predict"


@pytest.fixture
def predictor(tmp_path):
    return load_predictor(write_bundle(tmp_path / "model", flag=True), version=3)


def test_v1_answers_and_the_metrics_carry_the_verdict(predictor):
    seen = []
    predictor.observers.append(
        lambda image, photo, result: seen.append((image, result.unfamiliarity.unfamiliar))
    )
    with serving(predictor) as http:
        before = http.get("/metrics").text
        familiar, black = (http.post(PREDICT, content=body).headers for body in (FAMILIAR, BLACK))
        instances = [{"b64": base64.b64encode(body).decode()} for body in (BLACK, FAMILIAR)]
        both = http.post(PREDICT, params={"output": "verdict"}, json={"instances": instances}).json()
        shares = http.post(PREDICT, params={"output": "shares"}, content=FAMILIAR).json()
        after = http.get("/metrics").text
    assert [each["x-unfamiliar"] for each in (familiar, black)] == ["false", "true"]
    assert float(familiar["x-unfamiliarity"]) == shares["unfamiliarity"] < 1 < both["unfamiliarity"]
    assert both["unfamiliar"] is True
    assert both["predictions"][0]["verdict"] == {
        "unfamiliar": True,
        "unfamiliarity": float(black["x-unfamiliarity"]),
        "share": 1,
    }
    assert both["predictions"][1]["verdict"]["unfamiliar"] is False
    assert seen[:2] == [(FAMILIAR, False), (BLACK, True)]

    assert [each.value for each in samples(before) if each.name == "uavseg_images_total"] == [0, 0, 0]
    assert [metric(after, "uavseg_images_total", verdict=each) for each in ("familiar", "unfamiliar")] == [
        3,
        2,
    ]
    assert metric(after, "uavseg_unfamiliarity_bucket", le="1.0") == 3
    assert 0.5 < metric(after, "uavseg_confidence_sum") / metric(after, "uavseg_confidence_count") < 1
    assert {each.labels["version"] for each in samples(after) if each.name.startswith("uavseg")} == {"3"}


def test_kserves_v2_and_grpc_clients_get_the_verdict(predictor):
    def request():
        given = InferInput("image", [70, 90, 3], "UINT8")
        given.set_data_from_numpy(np.zeros((70, 90, 3), np.uint8))
        return InferRequest("uavseg", [given])

    async def call(base):
        server, address = build_server(predictor, data_plane(predictor)), f"127.0.0.1:{free_port()}"
        server.add_insecure_port(address)
        await server.start()
        async with (
            InferenceRESTClient(RESTConfig(protocol="v2")) as rest,
            InferenceGRPCClient(address) as rpc,
        ):
            replies = await rest.infer(base, request(), "uavseg"), await rpc.infer(request())
        await server.stop(None)
        return (each.parameters for each in replies)

    with serving(predictor) as http:
        rest, rpc = asyncio.run(call(str(http.base_url)))
    assert rest["unfamiliar"] is rpc["unfamiliar"].bool_param is True
    assert rest["unfamiliarity"] == float(rpc["unfamiliarity"].string_param) > 1


def test_an_older_bundle_gives_no_verdict(bundle):
    with serving(load_predictor(bundle)) as http:
        reply = http.post(PREDICT, params={"output": "verdict"}, content=BLACK)
        text = http.get("/metrics").text
    assert reply.json()["verdict"] is None
    assert "unfamiliar" not in reply.json()
    assert "x-unfamiliar" not in reply.headers
    assert (
        metric(text, "uavseg_images_total", verdict="unchecked")
        == metric(text, "uavseg_confidence_count")
        == 1
    )
