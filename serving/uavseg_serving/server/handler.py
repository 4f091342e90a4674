"""One REST prediction, from the first byte of the upload to the reply."""

import asyncio
import io
import json
import time
import zlib
from collections.abc import Callable
from contextlib import suppress

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg_serving.server.admission import Reservation
from uavseg_serving.server.errors import error_status
from uavseg_serving.server.limits import (
    BATCH_CALL,
    MAX_BODY_BYTES,
    MIN_UPLOAD_RATE,
    REQUEST_SECONDS,
    RETRY_AFTER_SECONDS,
    STALL_SECONDS,
)
from uavseg_serving.server.predictor import Predictor, SegmentFunction

Responder = Callable[[Predictor, Request, bytes, SegmentFunction], Response]

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_COMPRESSED_CHUNK = 8192


def _check_size(size: int) -> int:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(
            f"The body is over {MAX_BODY_BYTES // 10**6} MB. Use `uavseg predict` or the `batch` pipeline. "
            f"{BATCH_CALL}"
        )
    return size


async def _read_body(predictor: Predictor, reservation: Reservation, request: Request) -> bytes:
    body, chunks, started = io.BytesIO(), request.stream(), time.monotonic()
    while True:
        allowed = min(REQUEST_SECONDS, STALL_SECONDS + body.tell() / MIN_UPLOAD_RATE)
        async with asyncio.timeout(min(STALL_SECONDS, started + allowed - time.monotonic())):
            if not (chunk := await anext(chunks, b"")):
                return body.getvalue()
        predictor.admission.reserve(reservation, "bytes", _check_size(body.tell() + len(chunk)))
        body.write(chunk)


def _decompress(predictor: Predictor, reservation: Reservation, body: bytes, encoding: str) -> bytes:
    """Undo a Content-Encoding a little at a time, so that the limits hold for what comes out."""
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise UserError("The Content-Encoding must be gzip or deflate.")
    stream, plain = zlib.decompressobj(_GZIP_OR_ZLIB), io.BytesIO()
    with suppress(zlib.error):
        for start in range(0, len(body), _COMPRESSED_CHUNK):
            if stream.eof:
                break
            plain.write(stream.decompress(body[start : start + _COMPRESSED_CHUNK]))
            predictor.admission.reserve(reservation, "bytes", len(body) + _check_size(plain.tell()))
    if not stream.eof:
        raise UserError(f"The body is cut short, or not in the {encoding} that its Content-Encoding says.")
    return plain.getvalue()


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

        def work(segment: SegmentFunction) -> Response:
            encoding = request.headers.get("content-encoding", "identity").lower()
            plain = _decompress(predictor, reservation, body, encoding)
            response = respond(predictor, request, plain, segment)
            response.headers.update({f"x-{name}": json.dumps(each) for name, each in segment.verdict.items()})
            return response

        watcher = asyncio.create_task(_cancel_on_disconnect(request, reservation))
        try:
            return await predictor.run(reservation, work)
        finally:
            watcher.cancel()


def error_response(error: Exception) -> Response:
    """Return the reply to a request that failed."""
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
        response = error_response(error)
    predictor.metrics.count_response(protocol, response.status_code)
    return response
