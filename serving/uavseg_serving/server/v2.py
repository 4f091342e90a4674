"""`/infer` of the v2 protocol, as JSON and with the binary extension."""

import uuid
from typing import Any

import numpy as np
import orjson
from fastapi import Request, Response
from kserve.constants.constants import INFERENCE_CONTENT_LENGTH_HEADER as JSON_LENGTH
from pydantic import BaseModel, Field, SkipValidation, ValidationError

from uavseg.errors import UserError
from uavseg_serving.server import tensors
from uavseg_serving.server.limits import MAX_NUMBERS
from uavseg_serving.server.outputs import File
from uavseg_serving.server.parsing import parse_json, to_base64
from uavseg_serving.server.predictor import Predictor, SegmentFunction


class _Part(BaseModel):
    parameters: dict[str, Any] | None = None

    def parameter(self, name: str, default: Any = None) -> Any:
        return (self.parameters or {}).get(name, default)


class _Input(_Part):
    datatype: str
    shape: list[int] = Field(max_length=4)
    data: SkipValidation[list[Any] | None] = None


class _Output(_Part):
    name: str


class _Request(_Part):
    id: str | None = None
    inputs: list[_Input] = Field(min_length=1, max_length=1)
    outputs: list[_Output] | None = None


def _parse(body: bytes, json_length: str) -> tuple[_Request, memoryview | list[Any]]:
    if not (json_length.isdecimal() and len(json_length) < 12 and int(json_length) <= len(body)):
        raise UserError(f"The header {JSON_LENGTH} must give the length of the body's JSON part.")
    try:
        request = _Request.model_validate(parse_json(body[: int(json_length)]))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"])) or "the body"
        raise UserError(f"Cannot read {place}: {problem['msg']}. {tensors.USAGE}") from error
    given, raw = request.inputs[0], memoryview(body)[int(json_length) :]
    if isinstance(given.data, list) and not raw:
        return request, given.data
    if given.data is None and given.parameter("binary_data_size") == len(raw):
        return request, raw
    raise UserError("The input needs a list as `data`, or a `binary_data_size` of the bytes after the JSON.")


def respond(predictor: Predictor, http: Request, body: bytes, segment: SegmentFunction) -> Response:
    """Parse a v2 request, segment its input and return the response."""
    request, data = _parse(body, http.headers.get(JSON_LENGTH, str(len(body))))
    given, asked = request.inputs[0], {output.name: output for output in request.outputs or []}
    parameters = {**http.query_params, **(request.parameters or {}), **(given.parameters or {})}
    described, attached = [], []
    for output in tensors.infer(segment, given.datatype, given.shape, data, list(asked), parameters):
        values = output.values
        binary = asked.get(output.name, _Part()).parameter(
            "binary_data", request.parameter("binary_data_output")
        )
        if isinstance(values, np.ndarray):
            # So many numbers can only answer a binary request, whose sender reads binary too.
            raw = values.ravel().data if binary or values.size > MAX_NUMBERS else None
            listed: Any = values.ravel()
        else:
            # KServe's REST client decodes BYTES as UTF-8 even when they come as binary.
            texts = [to_base64(value.content) if isinstance(value, File) else value for value in values]
            raw = memoryview(tensors.pack(texts)) if binary else None
            listed = None if binary else [text.decode() for text in texts]
        if raw is None:
            described.append(output.header | {"data": listed})
        else:
            described.append(output.header | {"parameters": {"binary_data_size": len(raw)}})
            attached.append(raw)
    reply = {
        "id": request.id or str(uuid.uuid4()),
        "model_name": predictor.name,
        "model_version": predictor.version,
        # KServe's client drops `model_version`, and keeps these.
        "parameters": {"model_version": predictor.version, "model_digest": predictor.digest}
        | segment.verdict,
        "outputs": described,
    }
    head = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
    if not attached:
        return Response(head, media_type="application/json")
    return Response(
        b"".join([head, *attached]), 200, {JSON_LENGTH: str(len(head))}, "application/octet-stream"
    )
