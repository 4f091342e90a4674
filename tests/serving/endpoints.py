"""A real `uavseg serve`, and requests to it."""

import contextvars
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from tests.processes import free_port, wait_until

PATIENCE = 120


@contextmanager
def started(*arguments, **options):
    """Run `uavseg ARGUMENTS` on a free port. `http` is a client for it."""
    command = [sys.executable, "-m", "uavseg_cli", *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            told = json.loads(process.stdout.readline())
            with httpx.Client(base_url=told["page"], timeout=PATIENCE) as http:
                http.get("/v2/health/ready").raise_for_status()
                yield SimpleNamespace(url=told["url"], base=told["page"][:-1], http=http, process=process)
        finally:
            process.kill()


@contextmanager
def serving(predictor, token=None, gateway=None):
    """The REST routes in a thread of this process, behind the HTTP middleware `gateway` if there is one."""
    from uavseg_serving.server.rest import build_app
    from uavseg_serving.server.run import data_plane

    port = free_port()
    app = build_app(predictor, data_plane(predictor), token)
    if gateway:
        app.middleware("http")(gateway)
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
    with (
        ThreadPoolExecutor(1) as pool,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE) as http,
    ):
        pool.submit(contextvars.copy_context().run, server.run)
        try:
            wait_until(lambda: server.started)
            yield http
        finally:
            server.should_exit = True


@contextmanager
def upload_begun(url, body):
    """A request that the predictor has taken on. The function that it yields completes it."""
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port), PATIENCE) as connection:
        fields = f"host: test\r\ncontent-length: {len(body)}\r\nexpect: 100-continue\r\nconnection: close"
        connection.sendall(f"POST {parts.path} HTTP/1.1\r\n{fields}\r\n\r\n".encode())
        with connection.makefile("rb") as reply:
            assert reply.readline() + reply.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"

            def finish():
                connection.sendall(body)
                return reply.read().partition(b"\r\n\r\n")[2]

            yield finish


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def metric(text, name, **labels):
    """The sum of the series that have these labels."""
    return sum(s.value for s in samples(text) if s.name == name and labels.items() <= s.labels.items())
