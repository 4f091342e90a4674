"""One REST prediction, from the first byte of the upload to the reply."""

import asyncio
import io
import time
from collections.abc import Callable
from functools import partial

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from uavseg.imaging.decode import TooLargeError
from uavseg_serving.server.admission import Ticket
from uavseg_serving.server.errors import describe
from uavseg_serving.server.limits import MAX_BODY_BYTES, REQUEST_SECONDS, RETRY_AFTER_SECONDS, STALL_SECONDS
from uavseg_serving.server.predictor import Predictor, Segment

Answer = Callable[[Predictor, Request, bytes, Segment], Response]


def _check_size(size: int) -> int:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(
            f"The body is over {MAX_BODY_BYTES // 10**6} MB. Use `uavseg predict` for files of this size."
        )
    return size


async def _read_body(predictor: Predictor, ticket: Ticket, request: Request) -> bytes:
    body, chunks = io.BytesIO(), request.stream()
    async with asyncio.timeout(REQUEST_SECONDS):
        while chunk := await asyncio.wait_for(anext(chunks, b""), STALL_SECONDS):
            predictor.admission.hold(ticket, "bytes", _check_size(body.tell() + len(chunk)))
            body.write(chunk)
    return body.getvalue()


async def _notice_departure(request: Request, ticket: Ticket) -> None:
    """Once the body is read, the only message left is that the connection has closed."""
    await request.receive()
    ticket.abandoned.set()


async def _predict(predictor: Predictor, request: Request, answer: Answer) -> Response:
    predictor.require_named(**request.path_params)
    declared = _check_size(int(request.headers.get("content-length", 0)))
    with predictor.admission.ticket() as ticket:
        predictor.admission.hold(ticket, "bytes", declared)
        with predictor.metrics.stage("receive"):
            body = await _read_body(predictor, ticket, request)
        watcher = asyncio.create_task(_notice_departure(request, ticket))
        try:
            return await predictor.run(ticket, partial(answer, predictor, request, body))
        finally:
            watcher.cancel()


def refusal(error: Exception) -> Response:
    status, message = describe(error)
    headers = {"retry-after": str(RETRY_AFTER_SECONDS)} if status == 429 else None
    return JSONResponse({"error": message}, status, headers)


async def exchange(predictor: Predictor, request: Request, protocol: str, answer: Answer) -> Response:
    started = time.monotonic()
    try:
        response = await _predict(predictor, request, answer)
        predictor.metrics.request_seconds.observe(time.monotonic() - started)
    except Exception as error:
        response = refusal(error)
    predictor.metrics.count_answer(protocol, response.status_code)
    return response
