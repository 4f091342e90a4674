"""One function for each endpoint command. Each loads KServe, Kubernetes or MLflow only when it is called."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg.extras import require_extras
from uavseg.settings import validate
from uavseg.storage.paths import Location
from uavseg_serving.deploy.results import DeployResult, EndpointStatus, ReconcileResult
from uavseg_serving.deploy.settings import DeploySettings
from uavseg_serving.server.limits import DEFAULT_CAPTURE_FRAMES, DEFAULT_MAX_REQUESTS


def serve(
    model: Location,
    *,
    name: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
    grpc_port: int | None = None,
    device: str = "auto",
    max_requests: int = DEFAULT_MAX_REQUESTS,
    digest: str | None = None,
    model_version: int | None = None,
    token_file: Path | None = None,
    capture: Location | None = None,
    capture_frames: int = DEFAULT_CAPTURE_FRAMES,
    on_ready: Callable[[str, str], None] | None = None,
) -> None:
    """Run the predictor until SIGINT or SIGTERM.

    With `digest`, any other bundle is refused. Callers must send the bearer token in `token_file` or in
    UAVSEG_SERVE_TOKEN, if there is one. `on_ready` gets the prediction URL and the upload page's URL once the
    port is open; port 0 takes a free one. With `capture`, that folder or s3:// prefix keeps up to
    `capture_frames` of the frames most worth labelling.
    """
    from uavseg_serving.server.access import read_token
    from uavseg_serving.server.run import Server, load_predictor

    if capture_frames != DEFAULT_CAPTURE_FRAMES and not capture:
        raise UserError("--capture-frames has no effect without --capture. Give both or neither.")
    token = read_token(token_file)
    predictor = load_predictor(model, name, device, digest, model_version, max_requests)
    server = Server(predictor, host, port, token, capture, capture_frames)
    if on_ready:
        on_ready(server.url, server.page)
    server.run(grpc_port)


def deploy(model: str, settings: Mapping[str, Any] | None = None, dry_run: bool = False) -> DeployResult:
    """Serve a registered version on Kubernetes, wait until it is ready, and make a test call.

    `model` is a models:/ URI, or a name for that model's champion. The reconciler follows an alias from
    then on. `settings` are those of `DeploySettings`. With `dry_run`, the cluster checks the InferenceService
    and stores nothing.

    An endpoint that exists keeps each setting that is left out, and `"none"` clears one.
    """
    require_extras("serve")
    from uavseg_serving.deploy import run

    return run.deploy(model, validate(DeploySettings, settings or {}), dry_run)


def deploy_unattended(model_name: str, settings: Mapping[str, Any] | None = None) -> DeployResult:
    """Create the endpoint of a model's champion if it is missing, and get a prediction from it.

    An endpoint that exists keeps its canary, its pin and all its settings, and the result's `notes` name
    them. If it follows the champion and is behind, it gets that version, as it would from the reconciler.
    """
    require_extras("serve")
    from uavseg_serving.deploy import unattended

    return unattended.deploy(model_name, validate(DeploySettings, settings or {}))


def check_endpoint(model_name: str, settings: Mapping[str, Any] | None = None) -> None:
    """Have the cluster check the endpoint that `deploy_unattended` would create, by server-side dry runs.

    This raises UserError with the cluster's refusal, and stores nothing. The model need not exist yet.
    """
    from uavseg_serving.deploy import unattended

    unattended.check(model_name, validate(DeploySettings, settings or {}))


def status(name: str, namespace: str | None = None) -> EndpointStatus:
    """Return what an endpoint's alias, its InferenceService and its answering pods each hold."""
    require_extras("serve")
    from uavseg_serving.deploy.cluster import Cluster
    from uavseg_serving.deploy.status import read_status

    return read_status(Cluster(namespace), name)


def abort(name: str, namespace: str | None = None) -> EndpointStatus:
    """End an endpoint's canary, and return to the stable version with the settings that it had."""
    require_extras("serve")
    from uavseg_serving.deploy import run

    return run.abort(name, namespace)


def undeploy(name: str, namespace: str | None = None) -> str:
    """Delete an endpoint, and return it as NAMESPACE/NAME. The registered model stays."""
    require_extras("serve")
    from uavseg_serving.deploy import run

    return run.undeploy(name, namespace)


def reconcile(namespace: str | None = None, until: threading.Event | None = None) -> list[ReconcileResult]:
    """Move each endpoint of a namespace to the version that its alias names, and end failing canaries.

    This makes one pass or, with `until`, one every few seconds until that is set. It returns the last pass.
    """
    require_extras("serve")
    from uavseg_serving.deploy.reconciler import Reconciler

    reconciler = Reconciler(namespace)
    return reconciler.run(until) if until else reconciler.poll()
