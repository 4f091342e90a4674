"""The REST routes. Health and metadata are KServe's own; those that load or unload a model are left out."""

from importlib.resources import files
from typing import Any

import yaml
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from kserve.errors import ModelNotFound
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.rest.v1_endpoints import V1Endpoints
from kserve.protocol.rest.v2_endpoints import V2Endpoints
from prometheus_client.exposition import choose_encoder

from uavseg import __version__
from uavseg.imaging.decode import MAX_PIXELS
from uavseg.prediction.settings import InputSettings
from uavseg.reports.html import render_source, viewer_asset
from uavseg_serving.server import v1, v2
from uavseg_serving.server.access import AccessMiddleware, is_authorised
from uavseg_serving.server.handler import error_response, handle
from uavseg_serving.server.limits import MAX_BODY_BYTES
from uavseg_serving.server.predictor import PLATFORM, Predictor

VERSIONED = "/v2/models/{model_name}/versions/{model_version}"
PAGE_POLICY = "default-src 'self'; img-src blob: data:; style-src 'unsafe-inline'; frame-ancestors 'self'"


def _resource(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def build_app(predictor: Predictor, plane: DataPlane, token: str | None = None) -> FastAPI:
    """Return the ASGI application with all REST routes. With a `token`, all but the probes need it."""
    # The documentation pages would load scripts from other hosts.
    app = FastAPI(title="uavseg predictor", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(AccessMiddleware, token=token)
    # KServe's own handler would log a traceback, which any caller could fill the log with.
    app.add_exception_handler(ModelNotFound, lambda _, error: error_response(error))
    openapi = yaml.safe_load(_resource("openapi.yaml"))
    for operation in ("predict", "infer"):
        openapi[operation]["parameters"] += [
            {"name": name, "in": "query", "description": field.description, "schema": {"type": "string"}}
            for name, field in InputSettings.model_fields.items()
        ]
    limits = {"max_bytes": MAX_BODY_BYTES, "max_pixels": MAX_PIXELS}
    page = render_source(_resource("page/index.html"), settings=InputSettings.model_fields, **limits)
    script = f"{viewer_asset('js')}\n{_resource('page/page.js')}"
    kserve_v1, kserve_v2 = V1Endpoints(plane), V2Endpoints(plane)

    @app.post("/v1/models/{model_name}:predict", openapi_extra=openapi["predict"])
    async def predict(model_name: str, request: Request) -> Response:
        return await handle(predictor, request, "v1", v1.respond)

    @app.post(f"{VERSIONED}/infer", include_in_schema=False)
    @app.post("/v2/models/{model_name}/infer", openapi_extra=openapi["infer"])
    async def infer(model_name: str, request: Request) -> Response:
        return await handle(predictor, request, "v2", v2.respond)

    @app.get(VERSIONED, include_in_schema=False)
    @app.get(
        "/v2/models/{model_name}",
        summary="The model's version, digest, tensors, classes, bands and resolution",
    )
    async def model_metadata(model_name: str, request: Request) -> dict[str, Any]:
        predictor.check_identity(**request.path_params)
        classes = [label.model_dump() for label in predictor.info.classes]
        bands = [band.model_dump(exclude={"rounded"}) for band in predictor.info.bands]
        own = {"versions": [predictor.version], "platform": PLATFORM, "digest": predictor.digest}
        return (
            await plane.model_metadata(model_name)
            | own
            | {"classes": classes, "bands": bands, "metres_per_pixel": predictor.info.metres_per_pixel}
        )

    @app.get(f"{VERSIONED}/config", include_in_schema=False)
    @app.get(
        "/v2/models/{model_name}/config", summary="The model's tensors, as Triton's client asks for them"
    )
    async def model_config(model_name: str, request: Request) -> dict[str, Any]:
        predictor.check_identity(**request.path_params)
        sides = {"input": predictor.get_input_types(), "output": predictor.get_output_types()}
        return {"name": model_name, "platform": PLATFORM, "max_batch_size": 0} | {
            side: [{"name": each["name"], "data_type": "TYPE_STRING", "dims": [-1]} for each in tensors]
            for side, tensors in sides.items()
        }

    @app.get(f"{VERSIONED}/ready", include_in_schema=False)
    @app.get("/v2/models/{model_name}/ready", summary="Whether the model is ready")
    async def model_ready(model_name: str, request: Request) -> Any:
        predictor.check_identity(**request.path_params)
        return await kserve_v2.model_ready(model_name)

    for path, endpoint, summary in (
        ("/v1/models", kserve_v1.models, "The model's name, in a list"),
        ("/v1/models/{model_name}", kserve_v1.model_ready, "Whether the model is ready"),
        ("/v2", kserve_v2.metadata, "KServe's version and extensions"),
        ("/v2/health/live", kserve_v2.live, "The liveness probe"),
        ("/v2/health/ready", kserve_v2.ready, "The readiness probe"),
        ("/v2/models", kserve_v2.models, "The model's name, in a list"),
    ):
        app.add_api_route(path, endpoint, summary=summary)

    @app.post("/v2/repository/{action:path}", include_in_schema=False)
    async def repository() -> Response:
        return JSONResponse({"error": "The model cannot be changed here."}, 403)

    @app.get("/metrics", summary="Metrics for Prometheus")
    async def metrics(request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        registry = predictor.metrics.public
        if is_authorised(token, request.headers.get("authorization", "")):
            registry = predictor.metrics.registry
        return Response(encode(registry), media_type=media_type)

    @app.get("/", summary="The web page for a browser, and v1's liveness answer for anything else")
    async def home(request: Request) -> Response:
        if "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(page, headers={"content-security-policy": PAGE_POLICY, "vary": "accept"})
        return JSONResponse(await plane.live(), headers={"vary": "accept"})

    @app.get("/page.js", include_in_schema=False)
    async def page_script() -> Response:
        return Response(script, media_type="text/javascript")

    return app
