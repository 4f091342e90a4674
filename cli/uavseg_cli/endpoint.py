"""The commands that serve a model, here or on Kubernetes."""

import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uavseg_cli.options import AsJson, Device, Model, Overrides, SiteFile, collect_settings, show
from uavseg_serving.server.limits import DEFAULT_CAPTURE_FRAMES, DEFAULT_MAX_REQUESTS

if TYPE_CHECKING:
    from uavseg_serving.deploy.results import EndpointStatus

Endpoint = Annotated[str, typer.Argument(help="The endpoint's name, or that of its model.")]
Namespace = Annotated[
    str | None, typer.Option(help="The endpoints' namespace. [default: the kubeconfig's, or the pod's]")
]


def serve(
    model: Model,
    port: Annotated[int, typer.Option(help="The port for REST. At 0, a free one is chosen.")] = 8080,
    name: Annotated[
        str | None,
        typer.Option(help="The model's name in the URL. [default: its registered name, or uavseg]"),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    grpc_port: Annotated[int | None, typer.Option(help="Also answer gRPC, on this port.")] = None,
    device: Device = "auto",
    max_requests: Annotated[
        int,
        typer.Option(min=1, help="The most requests to work on at once. Further callers get the status 429."),
    ] = DEFAULT_MAX_REQUESTS,
    digest: Annotated[
        str | None, typer.Option(help="Refuse any bundle but the one with this digest.")
    ] = None,
    model_version: Annotated[
        int | None,
        typer.Option(min=1, help="The version number to report in answers. [default: the registry's]"),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A file with the bearer token that callers must send. [default: UAVSEG_SERVE_TOKEN]",
        ),
    ] = None,
    capture: Annotated[
        str | None,
        typer.Option(
            metavar="PREFIX",
            help="Store callers' frames that are most worth labelling in this folder or s3:// prefix.",
        ),
    ] = None,
    capture_frames: Annotated[
        int, typer.Option(metavar="N", help="The most frames that --capture keeps.")
    ] = DEFAULT_CAPTURE_FRAMES,
    as_json: AsJson = False,
) -> None:
    """Run the KServe predictor, which answers an image with its mask."""
    from uavseg_serving import api

    def announce(url: str, page: str) -> None:
        hint = f"Serving. Open {page} or try: curl --data-binary @IMAGE -o MASK {url}"
        show({"url": url, "page": page}, as_json, hint)

    api.serve(
        model,
        name=name,
        host=host,
        port=port,
        grpc_port=grpc_port,
        device=device,
        max_requests=max_requests,
        digest=digest,
        model_version=model_version,
        token_file=token_file,
        capture=capture,
        capture_frames=capture_frames,
        on_ready=announce,
    )


def deploy(
    model: Annotated[
        str,
        typer.Argument(help="A registered model's name, which stands for its champion, or a models:/ URI."),
    ],
    overrides: Overrides = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A YAML file of settings, which --set overrides.")
    ] = None,
    site: SiteFile = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Only have the cluster check the InferenceService, and print it."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Serve a registered version on KServe, wait until it is ready, and make a test call."""
    import yaml

    from uavseg_pipelines.site import read_site
    from uavseg_serving import api

    settings = collect_settings(overrides, config)
    if site:
        settings = read_site(site).endpoint_settings(settings)
    result = api.deploy(model, settings, dry_run)
    tested = f"answers at {result.url}" if result.url else "is applied and untested"
    lines = [f"{result.namespace}/{result.name} with {result.serves} {tested}"]
    if result.canary_percent:
        lines.append(f"It is a canary for {result.canary_percent}% of the traffic. Promote or abort it.")
    elif result.follows:
        lines.append(f"The reconciler, where it runs, keeps it on {result.follows}")
    manifest = yaml.safe_dump(result.manifest, sort_keys=False)
    show(result.model_dump(mode="json"), as_json, *([manifest] if dry_run else lines))


def _show_status(result: "EndpointStatus", as_json: bool) -> None:
    alias = f"version {result.alias_version}" if result.alias_version else "unknown"
    canary = f", as a canary for {result.canary_percent}%" if result.canary_percent is not None else ""
    shares = [f"version {version} ({percent}%)" for version, percent in sorted(result.traffic.items())]
    rows = {
        "Endpoint": f"{result.namespace}/{result.name}, scaled by {result.autoscaler}",
        "State": f"{result.state}. {result.cause}" if result.cause else result.state,
        "Alias": f"{result.follows} is {alias}" if result.follows else "none is followed",
        "Pinned": f"version {result.pinned_version}{canary}",
        "Answering": ", ".join(shares) or "no ready pod was found",
        "Last failure": result.last_failure,
        "URL": result.url,
    }
    show(result.model_dump(mode="json"), as_json, *(f"{key:<14}{text}" for key, text in rows.items() if text))


def status(name: Endpoint, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """Show which version an endpoint should serve, which versions answer, and any failure."""
    from uavseg_serving import api

    _show_status(api.status(name, namespace), as_json)


def abort(name: Endpoint, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """End an endpoint's canary, and return to the stable version with its own settings."""
    from uavseg_serving import api

    _show_status(api.abort(name, namespace), as_json)


def undeploy(name: Endpoint, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """Delete an endpoint. The registered model stays."""
    from uavseg_serving import api

    deleted = api.undeploy(name, namespace)
    show({"deleted": deleted}, as_json, f"Deleted the endpoint {deleted}.")


def reconcile(
    namespace: Namespace = None,
    once: Annotated[
        bool, typer.Option("--once", help="Check the endpoints once, and stop. --json implies this.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Keep each endpoint on the version that its alias names, and end a canary that breaks its limits."""
    from uavseg_serving import api

    if once or as_json:
        results = [each.model_dump() for each in api.reconcile(namespace)]
        show(results, as_json, f"Endpoints looked after: {len(results)}")
    else:
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        api.reconcile(namespace, until=stop)


COMMANDS = (serve, deploy, status, abort, undeploy, reconcile)
