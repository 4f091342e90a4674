"""JSON, base64 and forms in request bodies."""

import base64
import re
from dataclasses import dataclass, field
from typing import Any

import orjson
from python_multipart.multipart import MultipartParser, parse_options_header

from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg.prediction.settings import InputSettings
from uavseg_serving.server.limits import MAX_JSON_BYTES, MAX_JSON_CONTAINERS, MAX_NUMBERS

# Long bodies are handled in pieces, between which other threads run.
CHUNK_BYTES = 1 << 20
FORM_FIELDS = ("output", *InputSettings.model_fields)
FORM_USAGE = f"A form must hold one file, and may hold the fields {', '.join(FORM_FIELDS)}."
_DATA_URL = re.compile(rb"\s{0,9}data:[^,]{0,200};base64,", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def _count(body: bytes, marks: bytes) -> int:
    return sum(
        body.count(mark, start, start + CHUNK_BYTES)
        for mark in marks
        for start in range(0, len(body), CHUNK_BYTES)
    )


def parse_json(body: bytes) -> Any:
    """Parse a JSON body, after refusing one that would take too long."""
    if (
        len(body) > MAX_JSON_BYTES
        or _count(body, b",") > MAX_NUMBERS
        or _count(body, b"[{") > MAX_JSON_CONTAINERS
    ):
        raise TooLargeError(
            f"JSON may hold {MAX_JSON_BYTES // 10**6} MB and {MAX_NUMBERS:,} numbers, in flat lists. "
            "Send the image file as the body, or use the binary extension of v2."
        )
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise UserError(f"The body is not valid JSON ({error.msg}).") from error


def from_base64(text: Any) -> bytes:
    """Decode an image from base64 in either alphabet, with or without padding, line breaks or a data URL."""
    if not isinstance(text, str | bytes):
        raise UserError("An image must be a base64 string.")
    encoded = text.encode(errors="replace") if isinstance(text, str) else text
    if b"://" in encoded[:20]:
        raise UserError("The predictor fetches no URL. Send the image itself.")
    prefix = _DATA_URL.match(encoded)
    pieces = []
    rest = b""
    try:
        for start in range(prefix.end() if prefix else 0, len(encoded), CHUNK_BYTES):
            rest += encoded[start : start + CHUNK_BYTES].translate(_FROM_URL_SAFE, b"\r\n\t ")
            whole = len(rest) // 4 * 4
            pieces.append(base64.b64decode(rest[:whole], validate=True))
            rest = rest[whole:]
        pieces.append(base64.b64decode(rest + b"=" * (-len(rest) % 4), validate=True))
    except ValueError as error:
        raise UserError(f"An image is not valid base64 ({error}).") from error
    return b"".join(pieces)


def to_base64(file: bytes) -> bytes:
    """Encode a file as base64."""
    return b"".join(
        base64.b64encode(file[at : at + 3 * CHUNK_BYTES]) for at in range(0, len(file), 3 * CHUNK_BYTES)
    )


@dataclass
class _Part:
    header_values: bytearray = field(default_factory=bytearray)
    pieces: list[bytes] = field(default_factory=list)
    complete: bool = False

    @property
    def disposition(self) -> dict[bytes, bytes]:
        lines = [line for line in bytes(self.header_values).splitlines() if line.startswith(b"form-data")]
        return parse_options_header(lines[0] if lines else None)[1]


def _parts(body: bytes, boundary: bytes) -> list[_Part]:
    """The library's own form parser would keep each upload in a reference cycle, long after its request."""
    parts: list[_Part] = []

    def begin() -> None:
        if len(parts) > len(FORM_FIELDS):
            raise UserError(FORM_USAGE)
        parts.append(_Part())

    parser = MultipartParser(
        boundary,
        {
            "on_part_begin": begin,
            "on_header_value": lambda data, start, end: parts[-1].header_values.extend(data[start:end]),
            "on_header_end": lambda: parts[-1].header_values.extend(b"\n"),
            "on_part_data": lambda data, start, end: parts[-1].pieces.append(data[start:end]),
            "on_part_end": lambda: setattr(parts[-1], "complete", True),
        },
    )
    for start in range(0, len(body), CHUNK_BYTES):
        parser.write(body[start : start + CHUNK_BYTES])
    return parts


def parse_form(body: bytes, content_type: str) -> tuple[bytes, dict[str, str]]:
    """Return the file of a multipart form, and its other fields."""
    try:
        parts = _parts(body, parse_options_header(content_type)[1].get(b"boundary", b""))
        files = [part for part in parts if b"filename" in part.disposition]
        fields = {
            name: b"".join(part.pieces)[:400].decode(errors="replace")
            for part in parts
            for name in FORM_FIELDS
            if part.disposition == {b"name": name.encode()}
        }
    except ValueError as error:
        raise UserError(f"The form cannot be read ({error}). {FORM_USAGE}") from error
    if len(files) != 1 or len(parts) != 1 + len(fields) or not all(part.complete for part in parts):
        raise UserError(FORM_USAGE)
    return b"".join(files[0].pieces), fields
