"""Deploying a registered version as an endpoint."""

import os
import re
from contextlib import suppress
from urllib.parse import urlsplit

from uavseg.errors import UserError
from uavseg.registry.history import sync_history
from uavseg.registry.lookup import require_servable, resolve
from uavseg.registry.names import SERVED_ALIAS, as_address, parse_address
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.manifest import (
    FOLLOWS,
    MANAGED_BY,
    STABLE,
    Manifest,
    autoscaler_of,
    inference_service,
    version_key,
)
from uavseg_serving.deploy.results import DeployResult
from uavseg_serving.deploy.rollout import wait_for_rollout
from uavseg_serving.deploy.settings import SERVICE_NAME, Autoscaler, DeploySettings

API_GROUPS = {"knative": "serving.knative.dev", "keda": "keda.sh"}


def registry_server() -> str:
    """Return MLFLOW_TRACKING_URI, which must name a server."""
    if urlsplit(address := os.environ.get("MLFLOW_TRACKING_URI", "")).scheme not in ("http", "https"):
        raise UserError("Pods cannot read a local registry. Set MLFLOW_TRACKING_URI to an MLflow server.")
    return address


def _tracking_uri(settings: DeploySettings) -> str:
    own = registry_server()
    address = settings.tracking_uri or own
    if urlsplit(address).username is not None:
        raise UserError(
            "MLflow's address holds a login, which the InferenceService would show. Put it into the secret, "
            "as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    return address


def _service_name(model: str) -> str:
    if not re.fullmatch(SERVICE_NAME, name := re.sub("[_.]", "-", model.lower())):
        raise UserError(f"Kubernetes cannot name a service '{name}'. Give another with --set name=NAME.")
    return name


def _choose_autoscaler(cluster: Cluster, settings: DeploySettings, existing: Manifest | None) -> Autoscaler:
    groups = cluster.api_groups()
    if "serving.kserve.io" not in groups:
        raise UserError("KServe is not installed in this cluster. Install it, or check KUBECONFIG.")
    usual: Autoscaler = "knative" if API_GROUPS["knative"] in groups else "hpa"
    before = autoscaler_of(existing) if existing else None
    chosen = (before or usual) if settings.autoscaler == "auto" else settings.autoscaler
    if chosen in API_GROUPS and API_GROUPS[chosen] not in groups:
        raise UserError(f"This cluster has no {API_GROUPS[chosen]}. Install it, or set autoscaler={usual}.")
    if before and (before == "knative") != (chosen == "knative"):
        raise UserError(f"KServe cannot move an endpoint from {before} to {chosen}. Delete it, or set name.")
    settings.require_used_by(chosen)
    return chosen


def _find_endpoint(
    model_name: str, settings: DeploySettings
) -> tuple[Cluster, str, Manifest | None, Autoscaler]:
    """Return the cluster, the endpoint's name, its current InferenceService if any, and its autoscaler."""
    cluster, name = Cluster(settings.namespace), settings.name or _service_name(model_name)
    existing = cluster.get_service(name)
    if existing and existing["metadata"].get("labels", {}).get(MANAGED_BY) != "uavseg":
        raise UserError(
            f"The InferenceService {name} is not uavseg's. Give another name with --set name=NAME."
        )
    return cluster, name, existing, _choose_autoscaler(cluster, settings, existing)


def check_endpoint(model_name: str, settings: DeploySettings) -> None:
    """Make those checks of `deploy` that need no version, and so can come before the training."""
    _tracking_uri(settings)
    _find_endpoint(model_name, settings)


def _alias_annotations(address: str, version: str, canary: bool, existing: Manifest | None) -> dict[str, str]:
    if not canary:
        return {STABLE: version} | ({FOLLOWS: address} if parse_address(address)["alias"] else {})
    # A canary leaves alone what the endpoint follows, so that the next promotion ends it.
    before = existing["metadata"].get("annotations", {}) if existing else {}
    if before.get(STABLE, version) == version:
        raise UserError("A canary needs another version to share traffic with. Deploy the champion first.")
    return {key: before[key] for key in (STABLE, FOLLOWS) if key in before}


def deploy(model: str, settings: DeploySettings, dry_run: bool = False) -> DeployResult:
    """Apply the InferenceService that serves `model`, and wait until it answers."""
    address = as_address(model, SERVED_ALIAS)
    tracking_uri, pin = _tracking_uri(settings), resolve(address)
    cluster, name, existing, autoscaler = _find_endpoint(pin.name, settings)
    following = _alias_annotations(address, version_key(pin), bool(settings.canary_percent), existing)
    manifest = inference_service(pin, name, cluster.namespace, settings, autoscaler, tracking_uri, following)
    require_servable(pin)
    cluster.apply_service(manifest, dry_run)
    url = share = None
    if not dry_run:
        # So that a champion chosen in MLflow itself can be rolled back to. Deploying needs no right to write.
        with suppress(UserError):
            sync_history(pin.name)
        if settings.wait_seconds:
            url, share = wait_for_rollout(cluster, name, pin.digest, settings)
    return DeployResult(
        name=name,
        namespace=cluster.namespace,
        serves=pin.address,
        digest=pin.digest,
        follows=following.get(FOLLOWS),
        autoscaler=autoscaler,
        url=url,
        share_of_test_calls=share,
        manifest=manifest,
    )
