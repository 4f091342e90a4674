"""`:predict`, whose body is an image, a form or the JSON of KServe's v1 protocol."""

from collections.abc import Sequence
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


def _instances(body: bytes) -> tuple[list[bytes], list[Any]]:
    match parse_json(body):
        case {"instances": list(instances), **rest} if isinstance(
            options := rest.get("parameters", {}), dict
        ):
            asked = options.get("output")
            return [_image(instance) for instance in instances], [asked] if asked else []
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
    asked: Sequence[str] = request.query_params.getlist("output")
    content_type = request.headers.get("content-type", "")
    # Callers label photos as forms, as octet streams or not at all, so the body decides.
    if body[:1024].lstrip().startswith(b"{"):
        images, more = _instances(body)
        return _json(predictor, {"predictions": segment(images, output_names([*asked, *more]))})
    if content_type.startswith("multipart/"):
        body, more = parse_form(body, content_type)
        asked = [*asked, *more]
    if not body:
        raise UserError(f"The body is empty. {USAGE}")
    (result,) = segment([body], output_names(asked))
    match list(result.items()):
        case [(_, File(content, media_type))]:
            return Response(content, media_type=media_type)
        case [("geojson", collection)]:
            return _json(predictor, collection, "application/geo+json")
    return _json(predictor, result)
