"""Writes the REST reference from the predictor's own routes and limits: `python docs/tools/write_rest.py`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from docs.tools.tables import code, table
from uavseg.imaging.decode import MAX_PIXELS
from uavseg.inference.polygons import MAX_POLYGONS
from uavseg.inference.rle import MAX_RUNS
from uavseg.prediction.settings import PredictSettings
from uavseg_serving.server import limits
from uavseg_serving.server.metrics import Metrics
from uavseg_serving.server.outputs import OUTPUTS
from uavseg_serving.server.rest import build_app

PAGE = Path(__file__).parent.parent / "reference" / "rest.md"
HEAD = """# REST API

<!-- Written by write_rest.py; change the descriptions in the code. -->

[Serving](../guides/serving.md#requests) shows how to call the predictor, and `/openapi.json` has the schemas.
On v2, `/versions/{version}` may follow the model's name. An error's answer is JSON, whose `error` names the
cause. Over gRPC, the statuses 400, 401, 413 and 429 are `INVALID_ARGUMENT`, `UNAUTHENTICATED`, `OUT_OF_RANGE`
and `RESOURCE_EXHAUSTED`.
"""
LIMITS = (
    ("Bytes in a body, also once decompressed", limits.MAX_BODY_BYTES, 413),
    ("Bytes of JSON", limits.MAX_JSON_BYTES, 413),
    ("Numbers in JSON", limits.MAX_NUMBERS, 413),
    ("Lists and objects in JSON", limits.MAX_JSON_CONTAINERS, 413),
    ("Images in a request", limits.MAX_IMAGES, 413),
    ("Pixels in a request, also once enlarged to the model's resolution", MAX_PIXELS, 413),
    ("Pixels along a side", limits.MAX_SIDE, 413),
    ("Runs in a mask, for `rle` and `geojson`", MAX_RUNS, 413),
    ("Regions in a mask, for `geojson`", MAX_POLYGONS, 413),
    (
        f"Seconds that an upload may stall, or lag behind {limits.MIN_UPLOAD_RATE:,} bytes a second",
        limits.STALL_SECONDS,
        408,
    ),
    ("Seconds that an upload may take over gRPC", limits.GRPC_UPLOAD_SECONDS, 408),
    ("Seconds that an upload may take", limits.REQUEST_SECONDS, 408),
    ("Requests in progress, unless `--max-requests` is given", limits.DEFAULT_MAX_REQUESTS, 429),
    ("Bytes of all bodies in progress", limits.BYTES_IN_PROGRESS, 429),
    ("Pixels in progress", limits.PIXELS_IN_PROGRESS, 429),
    ("Bytes of logits in progress, which grow with the classes", limits.LOGIT_BYTES_IN_PROGRESS, 429),
)


def _section(title: str, header: str, rows: Iterable[Iterable[object]]) -> str:
    return f"\n## {title}\n\n{table(header.split(', '), rows)}"


def _forms(content: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for media_type, form in content.items():
        required, fields = form["schema"].get("required", ()), form["schema"].get("properties", ())
        optional = code(*(name for name in fields if name not in required))
        yield f"`{media_type}`", code(*required) + f"; optional: {optional}" * bool(optional)


def _parts(operation: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    parameters = {each["name"]: each for each in operation["parameters"] if each["in"] != "path"}
    if settings := [name for name in parameters if name in PredictSettings.model_fields]:
        yield "Query", code(*settings), "These are [settings](settings.md) of prediction."
    for name, each in parameters.items():
        if name not in settings:
            yield each["in"].capitalize(), code(name), each["description"]
    yield from (("Body", *form) for form in _forms(operation["requestBody"]["content"]))
    yield from (("Answer", *form) for form in _forms(operation["responses"]["200"]["content"]))


def page() -> str:
    paths = build_app(MagicMock(), MagicMock()).openapi()["paths"]
    routes = {f"`{method.upper()} {path}`": each for path in paths for method, each in paths[path].items()}
    posts = {route: each for route, each in routes.items() if "requestBody" in each}
    failures = {
        status: answer["description"]
        for each in posts.values()
        for status, answer in sorted(each["responses"].items())
        # FastAPI lists 422 for any route with a name in its path.
        if status not in ("200", "422")
    }
    model = MagicMock(classes=(), lineage=MagicMock(class_pixels=()))
    series = Metrics("", "", model, "").series
    return "".join(
        [
            HEAD,
            _section(
                "Routes", "Route, Purpose", ((route, each["summary"]) for route, each in routes.items())
            ),
            *(
                _section(each["summary"], "Part, Name or type, Content", _parts(each))
                for each in posts.values()
            ),
            _section(
                "Outputs", "Output, Content", ((f"`{name}`", make.__doc__) for name, make in OUTPUTS.items())
            ),
            _section("Errors", "Status, Cause", failures.items()),
            _section(
                "Limits",
                "What, At most, Status",
                ((what, f"{most:,}", status) for what, most, status in LIMITS),
            ),
            _section(
                "Metrics",
                "Series, Type, Labels beside `model` and `version`, Meaning",
                ((f"`{name}`", kind.lower(), code(*labels), text) for name, kind, labels, text in series),
            ),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
