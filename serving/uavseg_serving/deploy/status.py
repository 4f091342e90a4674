"""What an endpoint's alias, its InferenceService and its answering pods each hold."""

import logging
from urllib.parse import urlsplit

from uavseg.errors import UserError
from uavseg.registry.lookup import resolve
from uavseg.registry.names import ResolvedVersion
from uavseg_serving.deploy.cluster import EVENT_SOURCE, Cluster
from uavseg_serving.deploy.endpoint import Endpoint, endpoint_name, get_endpoint, version_key
from uavseg_serving.deploy.manifest import Manifest
from uavseg_serving.deploy.progress import read_progress
from uavseg_serving.deploy.results import EndpointStatus
from uavseg_serving.deploy.versions import require_mlflow_server

logger = logging.getLogger(__name__)


def _resolve_alias(follows: str) -> ResolvedVersion | None:
    try:
        require_mlflow_server()
        return resolve(follows)
    except UserError as error:
        logger.warning(f"Cannot read {follows}. {error}")
        return None


def _why_behind(cluster: Cluster, live: Endpoint) -> str:
    """Return the reconciler's latest event about this endpoint, if that is a warning."""
    selector = f"involvedObject.uid={live.service['metadata']['uid']},source={EVENT_SOURCE}"
    events = cluster.find(cluster.path("v1", "events"), field_selector=selector).get("items", [])
    latest: Manifest = max(events, key=lambda event: int(event["metadata"]["resourceVersion"]), default={})
    if latest.get("type") == "Warning":
        return latest["message"]
    return "The alias has moved, and no reconciler has followed it yet."


def read_status(cluster: Cluster, name: str) -> EndpointStatus:
    """Return the status of the endpoint of that name. It changes nothing and sends the pods no request."""
    live = get_endpoint(cluster, endpoint_name(name))
    progress, release = read_progress(cluster, live), live.release
    resolved = _resolve_alias(release.follows) if release.follows else None
    is_behind = (
        progress.state == "Current" and resolved is not None and version_key(resolved) != release.stable
    )
    if live.placeholder_url:
        outside = urlsplit(live.predict_url(live.placeholder_url) or "")
        logger.warning(
            f"KServe's address for outside callers is a placeholder, so the URL shown works only in the "
            f"cluster. From outside, call {outside.path} on your gateway, with `Host: {outside.hostname}`."
        )
    return EndpointStatus(
        name=live.name,
        namespace=cluster.namespace,
        state="Behind" if is_behind else progress.state,
        cause=_why_behind(cluster, live) if is_behind else progress.cause or None,
        follows=release.follows,
        alias_version=resolved.version if resolved else None,
        pinned_version=live.template.version,
        traffic=progress.traffic,
        canary_percent=(live.rollout.next_percent or live.percent) if live.is_canary else None,
        last_failure=live.rollout.failure,
        autoscaler=live.autoscaler,
        url=live.predict_url(),
    )
