"""One REST prediction, from the first byte of the upload to the reply."""

import asyncio
import io
import time
from collections.abc import Callable
from functools import partial

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from uavseg.imaging.decode import TooLargeError
from uavseg_serving.server.admission import Reservation
from uavseg_serving.server.errors import error_status
from uavseg_serving.server.limits import MAX_BODY_BYTES, REQUEST_SECONDS, RETRY_AFTER_SECONDS, STALL_SECONDS
from uavseg_serving.server.predictor import Predictor, SegmentFunction

Responder = Callable[[Predictor, Request, bytes, SegmentFunction], Response]


def _check_size(size: int) -> int:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(
            f"The body is over {MAX_BODY_BYTES // 10**6} MB. Use `uavseg predict` for files of this size."
        )
    return size


async def _read_body(predictor: Predictor, reservation: Reservation, request: Request) -> bytes:
    body, chunks = io.BytesIO(), request.stream()
    async with asyncio.timeout(REQUEST_SECONDS):
        while chunk := await asyncio.wait_for(anext(chunks, b""), STALL_SECONDS):
            predictor.admission.reserve(reservation, "bytes", _check_size(body.tell() + len(chunk)))
            body.write(chunk)
    return body.getvalue()


async def _cancel_on_disconnect(request: Request, reservation: Reservation) -> None:
    """Once the body is read, the only message left is that the connection has closed."""
    await request.receive()
    reservation.cancelled.set()


async def _predict(predictor: Predictor, request: Request, respond: Responder) -> Response:
    predictor.check_identity(**request.path_params)
    declared = _check_size(int(request.headers.get("content-length", 0)))
    with predictor.admission.admit() as reservation:
        predictor.admission.reserve(reservation, "bytes", declared)
        with predictor.metrics.stage("receive"):
            body = await _read_body(predictor, reservation, request)
        watcher = asyncio.create_task(_cancel_on_disconnect(request, reservation))
        try:
            return await predictor.run(reservation, partial(respond, predictor, request, body))
        finally:
            watcher.cancel()


def _error_response(error: Exception) -> Response:
    status, message = error_status(error)
    headers = {"retry-after": str(RETRY_AFTER_SECONDS)} if status == 429 else None
    return JSONResponse({"error": message}, status, headers)


async def handle(predictor: Predictor, request: Request, protocol: str, respond: Responder) -> Response:
    """Admit a request, read its body, call `respond` in a worker thread, and turn errors into statuses."""
    started = time.monotonic()
    try:
        response = await _predict(predictor, request, respond)
        predictor.metrics.request_seconds.observe(time.monotonic() - started)
    except Exception as error:
        response = _error_response(error)
    predictor.metrics.count_response(protocol, response.status_code)
    return response
