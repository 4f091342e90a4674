import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from tests.processes import free_port
from tests.registry.painted import encode, paint
from uavseg.errors import UserError
from uavseg_serving.client import AccessError, Client

SERVED = 200, {"x-model-version": "3", "x-model-digest": "abc"}


@pytest.fixture
def gateway(monkeypatch):
    """Gives the `answers` in turn, and notes each call's token and body."""
    state = SimpleNamespace(answers=[], calls=[], body=b"")
    for name in ("UAVSEG_TOKEN", "UAVSEG_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            state.calls.append((self.headers["authorization"], body))
            status, headers = state.answers.pop(0)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            state.host = self.headers["host"]
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1/models/a:predict"
        yield state
        server.shutdown()


@pytest.mark.slow
def test_it_gets_masks_and_json_and_passes_on_refusals(endpoint, tmp_path):
    client, (rgb, ids) = Client(endpoint.url), paint(0)
    (tmp_path / "photo.png").write_bytes(encode(rgb))
    result = client.predict(tmp_path / "photo.png")
    assert np.array_equal(result.array(), ids)
    assert result.version == "7"
    assert client.predict(encode(rgb), "shares").json()["shares"][1]["pixels"] == (ids == 3).sum()
    with pytest.raises(UserError, match="not a readable image"):
        client.predict(b"text")


def test_an_array_is_sent_in_the_protocols_byte_order(gateway):
    gateway.answers = [SERVED]
    gateway.body = b"\0"
    Client(gateway.url).predict_array(np.full((1, 1, 1), 300, ">u2"))
    assert gateway.calls[0][1].endswith((300).to_bytes(2, "little"))


def test_it_waits_as_told_and_sends_the_whole_photo_again(gateway, monkeypatch):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append, time=time.time))
    gateway.answers += [(429, {"retry-after": "7"}), (503, {}), SERVED]
    assert Client(gateway.url, "secret").predict(b"photo").version == "3"
    assert gateway.calls == [("Bearer secret", b"photo")] * 3
    assert waits[0] == 7
    gateway.answers += [(429, {})] * 2
    with pytest.raises(UserError, match="429"):
        Client(gateway.url, retries=1).predict(b"photo")


def test_a_token_file_is_read_for_every_call(gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("UAVSEG_TOKEN_FILE", str(tmp_path / "token"))
    client, gateway.answers = Client(gateway.url), [SERVED] * 2
    for token in ("first\n", "second\n"):
        (tmp_path / "token").write_text(token)
        client.predict(b"photo")
    assert [token for token, _ in gateway.calls] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize("answer", [(302, {"location": "/dex/login"}), (307, {"location": "/x"}), (403, {})])
def test_a_login_page_is_not_followed(gateway, answer):
    gateway.answers += [answer]
    with pytest.raises(AccessError, match="UAVSEG_TOKEN"):
        Client(gateway.url).predict(b"photo")
    assert gateway.calls == [(None, b"photo")]


def test_other_failures_are_named_without_the_token(gateway):
    with pytest.raises(AccessError) as refusal:
        Client(gateway.url, "secret\r\nx-other: 1").predict(b"photo")
    assert "secret" not in str(refusal.value)
    gateway.answers += [(200, {})]
    with pytest.raises(UserError, match="no prediction"):
        Client(gateway.url).predict(b"photo")
    with pytest.raises(UserError, match="Cannot reach"):
        Client(f"http://127.0.0.1:{free_port()}", retries=0).predict(b"photo")


def test_istios_refusal_names_the_policy_and_the_host_can_be_set(gateway):
    gateway.answers += [(403, {})]
    gateway.body = b"RBAC: access denied"
    with pytest.raises(AccessError, match="AuthorizationPolicy"):
        Client(gateway.url, host="fields.example.com").predict(b"photo")
    assert gateway.host == "fields.example.com"
