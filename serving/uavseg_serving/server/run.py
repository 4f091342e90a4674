"""The REST and gRPC servers, bound to a chosen address: KServe's own ModelServer always listens on all."""

import asyncio
import os
import signal
import socket
from contextlib import nullcontext
from typing import Any

import grpc
import uvicorn
from kserve import ModelRepository, PredictorConfig, context
from kserve.protocol.dataplane import DataPlane

from uavseg.api import load_model
from uavseg.errors import UserError
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.engine import resolve_device
from uavseg.malloc import release_large_blocks
from uavseg.model_uri import model_folder
from uavseg.registry.names import check_model_name, is_model_uri
from uavseg.storage.paths import Location
from uavseg_serving.server.admission import Admission
from uavseg_serving.server.capture import Capture
from uavseg_serving.server.grpc import build_server
from uavseg_serving.server.limits import (
    DEFAULT_CAPTURE_FRAMES,
    DEFAULT_MAX_REQUESTS,
    REQUEST_SECONDS,
    STALL_SECONDS,
    UNREAD_SECONDS,
)
from uavseg_serving.server.predictor import Predictor
from uavseg_serving.server.rest import build_app

SPEC_VARIABLE = "UAVSEG_SPEC"
SCALES_TO_ZERO_VARIABLE = "UAVSEG_SCALES_TO_ZERO"
"""`deploy` sets it to a hash of the pod's spec, by which it tells new pods from old ones."""


def load_predictor(
    model: Location,
    name: str | None = None,
    device: str = "auto",
    digest: str | None = None,
    version: int | None = None,
    max_requests: int = DEFAULT_MAX_REQUESTS,
) -> Predictor:
    """Load a model and warm it up. With `digest`, any other bundle is refused."""
    device = resolve_device(device)
    if is_model_uri(model):
        from uavseg.registry.lookup import resolve

        resolved = resolve(str(model))
        if version not in (None, resolved.version):
            raise UserError(
                f"{model} is version {resolved.version}, not {version}. Leave out --model-version."
            )
        model, name, version = resolved.address, name or resolved.name, resolved.version
    check_model_name(name := name or "uavseg")
    folder = model_folder(model)
    if digest is not None:
        Bundle.open(folder).verify(digest)
    return Predictor(name, load_model(folder, device), version, max_requests)


class _DataPlane(DataPlane):
    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {"extensions": ["binary_tensor_data"]}


def data_plane(predictor: Predictor) -> DataPlane:
    """Return KServe's data plane, which answers for health and metadata."""
    models = ModelRepository()
    models.update(predictor)
    context.set_predictor_config(PredictorConfig(predictor_host=None))
    return _DataPlane(models)


class _Uvicorn(uvicorn.Server):
    """Uvicorn, stopping together with gRPC."""

    rpc: grpc.aio.Server
    admission: Admission

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        deadline = asyncio.create_task(self._drop_unread_answers())
        await asyncio.gather(super().shutdown(sockets), self.rpc.stop(REQUEST_SECONDS))
        deadline.cancel()

    async def _drop_unread_answers(self) -> None:
        while self.admission.used["requests"]:
            await asyncio.sleep(0.1)
        await asyncio.sleep(STALL_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await self.rpc.stop(None)


class Server:
    """The servers of a predictor. The REST port is bound at once, so `url` is known before `run`."""

    def __init__(
        self,
        predictor: Predictor,
        host: str = "127.0.0.1",
        port: int = 8080,
        token: str | None = None,
        capture: Location | None = None,
        capture_frames: int = DEFAULT_CAPTURE_FRAMES,
    ) -> None:
        self._predictor, self._token = predictor, token
        predictor.metrics.scales_to_zero.set(SCALES_TO_ZERO_VARIABLE in os.environ)
        self._capture = Capture(predictor, capture, capture_frames) if capture else nullcontext()
        family, self._host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            raise UserError(f"Cannot listen on {host}:{port} ({error}). Give another --port.") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # An answer that nobody reads would stay in memory.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * UNREAD_SECONDS)
        self.page = f"http://{self._host}:{self._socket.getsockname()[1]}/"
        self.url = f"{self.page}v1/models/{predictor.name}:predict"

    def run(self, grpc_port: int | None = None) -> None:
        """Answer until SIGINT or SIGTERM, then finish the requests in progress."""
        release_large_blocks()
        with self._capture:
            asyncio.run(self._serve(grpc_port))

    async def _serve(self, grpc_port: int | None) -> None:
        predictor, plane = self._predictor, data_plane(self._predictor)
        headers = {
            "x-model-version": predictor.version,
            "x-model-digest": predictor.digest,
            "x-uavseg-spec": os.environ.get(SPEC_VARIABLE),
        }
        config = uvicorn.Config(
            build_app(predictor, plane, self._token),
            log_level="warning",
            headers=[(name, value) for name, value in headers.items() if value],
            # Longer than the idle timeout of the proxies in front, which otherwise meet closed connections.
            timeout_keep_alive=65,
            timeout_graceful_shutdown=REQUEST_SECONDS,
        )
        server = _Uvicorn(config)
        server.rpc, server.admission = build_server(predictor, plane, self._token), predictor.admission
        if grpc_port:
            try:
                server.rpc.add_insecure_port(f"{self._host}:{grpc_port}")
            except RuntimeError as error:
                raise UserError(f"Cannot listen on port {grpc_port}. Give another --grpc-port.") from error
            await server.rpc.start()
        # Uvicorn repeats the signal once it has drained, which would turn a clean stop into a kill.
        signal.signal(signal.SIGTERM, server.handle_exit)
        await server.serve([self._socket])
