"""`:predict`, whose body is an image, a form or the JSON of KServe's v1 protocol."""

from typing import Any

import orjson
from fastapi import Request, Response

from uavseg.errors import UserError
from uavseg_serving.server.outputs import File, output_names
from uavseg_serving.server.parsing import from_base64, parse_form, parse_json, to_base64
from uavseg_serving.server.predictor import Predictor, SegmentFunction

USAGE = 'Send an image as the body, or JSON of the form {"instances": [{"b64": "..."}]}.'


def _image(instance: Any) -> bytes:
    """KServe's examples wrap the text as {"image": {"b64": ...}}, TensorFlow's as {"b64": ...}."""
    while isinstance(instance, dict) and len(instance) == 1:
        (instance,) = instance.values()
    if not isinstance(instance, str):
        raise UserError(USAGE)
    return from_base64(instance)


def _instances(body: bytes) -> tuple[list[bytes], dict[str, Any]]:
    match parse_json(body):
        case {"instances": list(instances), **rest} if isinstance(given := rest.get("parameters", {}), dict):
            return [_image(instance) for instance in instances], given
    raise UserError(USAGE)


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
    if body[:1024].lstrip().startswith(b"{"):
        return _json(predictor, {"predictions": run(*_instances(body))} | segment.verdict)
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
