"""From a registered version to a tested endpoint."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from uavseg.errors import UserError
from uavseg.registry.history import sync_history
from uavseg.registry.lookup import require_servable, resolve, resolve_champion
from uavseg.registry.names import SERVED_ALIAS, as_address, parse_address
from uavseg.settings import validate
from uavseg.storage.documents import Record
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.manifest import (
    FOLLOWS,
    MANAGED_BY,
    STABLE,
    Manifest,
    autoscaler_of,
    identity,
    inference_service,
)
from uavseg_serving.deploy.rollout import await_rollout
from uavseg_serving.deploy.settings import SERVICE_NAME, Autoscaler, DeploySettings

logger = logging.getLogger(__name__)

API_GROUPS = {"knative": "serving.knative.dev", "keda": "keda.sh"}


class Deployed(Record):
    name: str
    namespace: str
    serves: str
    digest: str
    follows: str | None
    autoscaler: Autoscaler
    url: str | None
    """None unless the test call was made."""
    share_of_test_calls: float | None
    manifest: Manifest


def registry_server() -> str:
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


def _autoscaler(cluster: Cluster, settings: DeploySettings, existing: Manifest | None) -> Autoscaler:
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
    settings.require_read_by(chosen)
    return chosen


def _target(model_name: str, settings: DeploySettings) -> tuple[Cluster, str, Manifest | None, Autoscaler]:
    """The cluster, the endpoint's name there, what has that name now, and what will scale it."""
    cluster, name = Cluster(settings.namespace), settings.name or _service_name(model_name)
    existing = cluster.service(name)
    if existing and existing["metadata"].get("labels", {}).get(MANAGED_BY) != "uavseg":
        raise UserError(
            f"The InferenceService {name} is not uavseg's. Give another name with --set name=NAME."
        )
    return cluster, name, existing, _autoscaler(cluster, settings, existing)


def check_deployable(model_name: str, settings: Mapping[str, Any]) -> None:
    """Those refusals of `deploy` that need no version, and so can come before the training."""
    wanted = validate(DeploySettings, settings)
    _tracking_uri(wanted)
    _target(model_name, wanted)


def _following(address: str, version: str, canary: bool, existing: Manifest | None) -> dict[str, str]:
    if not canary:
        return {STABLE: version} | ({FOLLOWS: address} if parse_address(address)["alias"] else {})
    # A canary leaves alone what the endpoint follows, so that the next promotion ends it.
    before = existing["metadata"].get("annotations", {}) if existing else {}
    if before.get(STABLE, version) == version:
        raise UserError("A canary needs another version to share traffic with. Deploy the champion first.")
    return {key: before[key] for key in (STABLE, FOLLOWS) if key in before}


def deploy(model: str, settings: Mapping[str, Any] | None = None, dry_run: bool = False) -> Deployed:
    """Serve `model`: an address, or a name for its champion. An alias is followed from then on.

    With `dry_run`, the cluster checks the InferenceService and stores nothing.
    """
    wanted, address = validate(DeploySettings, settings or {}), as_address(model, SERVED_ALIAS)
    tracking_uri, pin = _tracking_uri(wanted), resolve(address)
    cluster, name, existing, autoscaler = _target(pin.name, wanted)
    following = _following(address, identity(pin), bool(wanted.canary_percent), existing)
    manifest = inference_service(pin, name, cluster.namespace, wanted, autoscaler, tracking_uri, following)
    require_servable(pin)
    cluster.apply(manifest, dry_run)
    url = share = None
    if not dry_run:
        # So that a champion chosen in MLflow itself can be rolled back to. Deploying needs no right to write.
        with suppress(UserError):
            sync_history(pin.name)
        if wanted.wait_seconds:
            url, share = await_rollout(cluster, name, pin.digest, wanted)
    return Deployed(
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


def deploy_champion(address: str, settings: Mapping[str, Any]) -> Deployed | None:
    """Serve the champion of the model that `address` is a version of, if it has one."""
    name = parse_address(address)["name"]
    if resolve_champion(name) is None:
        logger.info(f"{name} has no {SERVED_ALIAS} yet, so nothing is deployed.")
        return None
    return deploy(name, settings)
