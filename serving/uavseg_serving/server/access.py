"""Who may call the predictor, and the log of who did."""

import hmac
import logging
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from uavseg.errors import UserError

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "UAVSEG_SERVE_TOKEN"
TOKEN_NEEDED = "This predictor needs its token. Send it in the header `Authorization: Bearer TOKEN`."

# What Kubernetes, KServe and Prometheus ask for all the time, and the upload page, which holds no data.
_PROBES = re.compile(r"/|/page\.js|/metrics|/v2/health/\w+|/v1/models/[^/:]+|/v2/models/.+/ready")


class UnauthorisedError(Exception):
    """A request lacks the token."""


def read_token(file: Path | None) -> str | None:
    """Return the token that callers must send: the one in `file`, or in UAVSEG_SERVE_TOKEN, or None."""
    try:
        token = file.read_text("utf-8-sig", "replace") if file else os.environ.get(TOKEN_VARIABLE)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Give another --token-file.") from error
    # An empty token must not open the predictor to everyone.
    if token is not None and not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise UserError(
            f"The token in {file or TOKEN_VARIABLE} is empty, or not one word of ASCII. Make one with "
            "`openssl rand -hex 32`."
        )
    return token


def is_authorised(token: str | None, authorization: str) -> bool:
    """Return whether an Authorization header holds the token, in a time that does not give the token away."""
    scheme, _, given = authorization.partition(" ")
    return token is None or (
        scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
    )


def log_request(caller: str, route: str, status: int, received: int, sent: int, started: float) -> None:
    """Write one line of the access log. No header, query or body is ever in it."""
    seconds = time.monotonic() - started
    logger.info(f"{caller} {route} {status} received={received} sent={sent} seconds={seconds:.3f}")


@dataclass
class AccessMiddleware:
    """Checks the token of each REST request before its body is read, and logs it. Probes skip both."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["method"] == "GET" and _PROBES.fullmatch(scope["path"])):
            return await self.app(scope, receive, send)
        started, status, received, sent = time.monotonic(), 500, 0, 0

        async def count_received() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            return message

        async def count_sent(message: Message) -> None:
            nonlocal status, sent
            status, sent = message.get("status", status), sent + len(message.get("body", b""))
            await send(message)

        app = self.app
        if not is_authorised(self.token, Headers(scope=scope).get("authorization", "")):
            app = JSONResponse({"error": TOKEN_NEEDED}, 401, {"www-authenticate": 'Bearer realm="uavseg"'})
        try:
            await app(scope, count_received, count_sent)
        finally:
            route = f"{scope['method']} {quote(scope['path'][:200], safe='/:')}"
            log_request((scope["client"] or "-")[0], route, status, received, sent, started)
