"""`:predict`, whose body is an image, a form or the JSON of KServe's v1 protocol."""

import codecs
from typing import Any

import orjson
from fastapi import Request, Response

from uavseg.errors import UserError
from uavseg_serving.server.outputs import File, output_names
from uavseg_serving.server.parsing import from_base64, parse_form, parse_json, to_base64
from uavseg_serving.server.predictor import Predictor, SegmentFunction

USAGE = 'Send an image as the body, or JSON of the form {"instances": [{"b64": "..."}]}.'


def _without_key(instance: Any) -> tuple[Any, dict[str, Any]]:
    """TensorFlow Serving's callers add a `key` to an instance, and expect it back with its prediction."""
    if not isinstance(instance, dict) or "key" not in instance:
        return instance, {}
    key = instance.pop("key")
    if not isinstance(key, str | int | float):
        raise UserError("An instance's key must be a string or a number.")
    return instance, {"key": key}


def _image(instance: Any) -> bytes:
    """KServe's examples wrap the text as {"image": {"b64": ...}}, TensorFlow's as {"b64": ...}."""
    while isinstance(instance, dict) and len(instance) == 1:
        (instance,) = instance.values()
    if not isinstance(instance, str):
        raise UserError(USAGE)
    return from_base64(instance)


def _instances(body: bytes) -> tuple[list[bytes], list[dict[str, Any]], dict[str, Any]]:
    """Return the images, what to add to each one's prediction, and the request's parameters."""
    request = parse_json(body)
    parameters = request.get("parameters") or {}
    if not isinstance(request.get("instances"), list) or not isinstance(parameters, dict):
        raise UserError(USAGE)
    keyed = [_without_key(instance) for instance in request["instances"]]
    return [_image(instance) for instance, _ in keyed], [key for _, key in keyed], parameters


def _embed(file: File) -> dict[str, Any]:
    return {"b64": orjson.Fragment(b'"%b"' % to_base64(file.content)), "media_type": file.media_type}


def _json(predictor: Predictor, content: dict[str, Any], media_type: str = "application/json") -> Response:
    model = {
        "model_name": predictor.name,
        "model_version": predictor.version,
        "model_digest": predictor.digest,
    }
    encoded = orjson.dumps(model | content, _embed, orjson.OPT_PASSTHROUGH_DATACLASS)
    return Response(encoded, media_type=media_type)


def respond(predictor: Predictor, request: Request, body: bytes, segment: SegmentFunction) -> Response:
    """Parse a v1 request, segment its images and return the response."""
    query, content_type = request.query_params, request.headers.get("content-type", "")

    def run(images: list[bytes], fields: dict[str, Any]) -> list[dict[str, Any]]:
        asked = [*query.getlist("output"), *filter(None, [fields.get("output")])]
        return segment(images, output_names(asked), {**query, **fields})

    # Callers label photos as forms, as octet streams or not at all, so the body decides.
    body = body.removeprefix(codecs.BOM_UTF8)
    if body[:1024].lstrip().startswith(b"{"):
        images, keys, parameters = _instances(body)
        predictions = [result | key for result, key in zip(run(images, parameters), keys, strict=True)]
        return _json(predictor, {"predictions": predictions} | segment.verdict)
    body, fields = parse_form(body, content_type) if content_type.startswith("multipart/") else (body, {})
    if not body:
        raise UserError(f"The body is empty. {USAGE}")
    (result,) = run([body], fields)
    match list(result.items()):
        case [(_, File(content, media_type))]:
            return Response(content, media_type=media_type)
        case [("geojson", collection)]:
            return _json(predictor, collection, "application/geo+json")
    return _json(predictor, result | segment.verdict)
