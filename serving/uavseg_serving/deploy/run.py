"""The commands that change one endpoint: deploy, check, abort and undeploy."""

import logging
import re
import time
from contextlib import suppress
from urllib.parse import urlsplit

from uavseg.errors import UserError
from uavseg.imaging.bands import Bands
from uavseg.registry.history import sync_history
from uavseg.registry.lookup import resolve
from uavseg.registry.names import CHAMPION, ResolvedVersion, as_address, parse_address
from uavseg.retry import UnavailableError
from uavseg_serving.client import AccessError
from uavseg_serving.deploy import rollout
from uavseg_serving.deploy.canary import CanaryLimits, require_scraped
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import (
    SERVICES,
    Endpoint,
    Release,
    endpoint_name,
    find_endpoint,
    get_endpoint,
    version_key,
)
from uavseg_serving.deploy.kserve import check_pods, choose_autoscaler, choose_mode, deployment_mode
from uavseg_serving.deploy.live_settings import with_live_settings
from uavseg_serving.deploy.manifest import MODE, build_predictor, predictor_container
from uavseg_serving.deploy.progress import RolloutProgress, read_progress
from uavseg_serving.deploy.results import DeployResult, EndpointStatus
from uavseg_serving.deploy.settings import DeploySettings
from uavseg_serving.deploy.smoke_test import NoRouteError, UnprotectedError, measure_share
from uavseg_serving.deploy.status import read_status
from uavseg_serving.deploy.versions import check_version, pinned_arguments, require_mlflow_server

logger = logging.getLogger(__name__)

POLL_SECONDS = 2
# How long the test call may fail once the new pods are ready, while a gateway learns of them.
TEST_SECONDS = 60
# How long `abort` waits for new pods, before it leaves the rest to the reconciler.
ABORT_SECONDS = 60
DNS_LABEL_LENGTH = 63
LOOPBACK_HOST = r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1"


def _tracking_uri(settings: DeploySettings) -> str | None:
    """Return the pods' address of MLflow, or None to leave it to their Secret."""
    address = settings.tracking_uri or require_mlflow_server()
    if urlsplit(address).username is not None:
        raise UserError(
            "MLflow's address holds a login, which the InferenceService would show. Put it into the secret, "
            "as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    # A port that is forwarded to this machine means nothing to a pod.
    if not settings.tracking_uri and re.fullmatch(LOOPBACK_HOST, urlsplit(address).hostname or ""):
        return None
    return address


def _require_stable(cluster: Cluster, live: Endpoint | None, resolved: ResolvedVersion) -> Release:
    """Return the release that a canary shares the traffic with."""
    if not live or live.release.stable == version_key(resolved):
        raise UserError("A canary needs another version to share traffic with. Deploy the champion first.")
    # Until a revision has had all traffic, KServe ignores the split and gives the canary everything.
    was_restored = live.rollout.failure and "latestRolledoutRevision" in live.predictor_status
    has_stable = live.is_canary or was_restored
    if live.status and not has_stable and (progress := read_progress(cluster, live)).state != "Current":
        raise UserError(f"A canary must wait until {live.stable_address} is rolled out. {progress.cause}")
    return live.release


def _apply(
    cluster: Cluster, resolved: ResolvedVersion, follows: str | None, settings: DeploySettings, dry_run: bool
) -> Endpoint:
    name = settings.name or endpoint_name(resolved.name)
    live = find_endpoint(cluster, name)
    if live and "deletionTimestamp" in live.service["metadata"]:
        raise UnavailableError(f"The endpoint {name} is being deleted. Deploy again when it is gone.")
    if not live and len(host := f"{name}-predictor-{cluster.namespace}") > DNS_LABEL_LENGTH:
        raise UserError(
            f"KServe would name the endpoint's host {host}, which is over {DNS_LABEL_LENGTH} characters. "
            "Give a shorter name with --set name=NAME."
        )
    keeps_tracking_uri = live and "tracking_uri" not in settings.model_fields_set
    if live:
        current = rollout.predictor_with_version(live, pinned_arguments(resolved))
        settings = with_live_settings(settings, live, current)
    autoscaler = choose_autoscaler(cluster, settings, live)

    stable = version_key(resolved)
    if settings.canary_percent:
        # A canary leaves alone what the endpoint follows, so that the next promotion ends it.
        before = _require_stable(cluster, live, resolved)
        stable, follows = before.stable, before.follows
    tracking_uri = settings.tracking_uri if keeps_tracking_uri else _tracking_uri(settings)
    predictor = build_predictor(name, cluster.namespace, settings, autoscaler, tracking_uri)
    predictor_container(predictor)["args"] = pinned_arguments(resolved)
    check_pods(cluster, name, predictor, autoscaler)
    release = Release(predictor=predictor, stable=stable, follows=follows)
    if live:
        limits = CanaryLimits.of(resolved.name, settings)
        return rollout.start(cluster, live, release, settings.canary_percent, dry_run, canary_limits=limits)
    return rollout.create(cluster, name, choose_mode(cluster, name, autoscaler), release, dry_run)


def _advance(cluster: Cluster, name: str) -> RolloutProgress:
    return rollout.retry_on_conflict(lambda: rollout.advance(cluster, get_endpoint(cluster, name)))


def _poll(cluster: Cluster, applied: Endpoint, may_undo: bool) -> tuple[Endpoint, RolloutProgress]:
    """Advance the rollout of `applied`, and raise if it has failed."""
    live = get_endpoint(cluster, applied.name)
    if live.template != applied.template:
        raise UserError(live.rollout.failure or f"Another change to {live.name} has replaced this one.")
    progress = rollout.advance(cluster, live)
    if progress.state == "Failed":
        outcome = "The endpoint is back on its previous version and settings."
        if not (may_undo and rollout.undo(cluster, live, progress.cause)):
            outcome = _see_status(cluster, live)
        raise UserError(f"The rollout of {live.name} failed. {progress.cause}\n{outcome}")
    return live, progress


def _see_status(cluster: Cluster, live: Endpoint) -> str:
    return f"See `uavseg status {live.name} --namespace {cluster.namespace}`."


def wait_and_test(
    cluster: Cluster, applied: Endpoint, settings: DeploySettings, bands: Bands, may_undo: bool = True
) -> tuple[Endpoint, float]:
    """Wait for the rollout and make the test call. Returns the endpoint and the new pods' share.

    With `may_undo`, an endpoint whose rollout fails returns to the release before it.
    """
    deadline, logged = time.monotonic() + settings.wait_seconds, ""
    while True:
        live, progress = rollout.retry_on_conflict(lambda: _poll(cluster, applied, may_undo))
        problem = progress.cause
        if progress.state == "Current":
            timeout = max(TEST_SECONDS, deadline - time.monotonic())
            if progress.observed:
                deadline = min(deadline, time.monotonic() + TEST_SECONDS)
            try:
                return live, measure_share(cluster, live, settings, bands, progress.observed, timeout)
            except (AccessError, NoRouteError, UnprotectedError) as error:
                raise type(error)(f"{live.name} is rolled out, but the test call failed. {error}") from error
            except UserError as error:
                problem = f"The test call failed. {error} To call by another route, set test_url."
        if time.monotonic() >= deadline:
            raise UserError(f"{live.name} is applied, but untested. {problem} {_see_status(cluster, live)}")
        if problem != logged:
            logger.info(f"Waiting for {live.name}. {problem}")
            logged = problem
        time.sleep(POLL_SECONDS)


def deploy(model: str, settings: DeploySettings, dry_run: bool) -> DeployResult:
    """Apply the InferenceService that serves `model`, and wait until it answers."""
    address = as_address(model, CHAMPION)
    follows = address if parse_address(address)["alias"] else None
    require_mlflow_server()
    resolved, cluster = resolve(address), Cluster(settings.namespace)

    def apply(dry_run: bool) -> Endpoint:
        return rollout.retry_on_conflict(lambda: _apply(cluster, resolved, follows, settings, dry_run))

    # The cluster's refusals come first, as they need no download.
    applied, url, share = apply(dry_run=True), None, None
    if settings.has_canary_limits and settings.prometheus_url:
        require_scraped(settings.prometheus_url, cluster.namespace, applied.name, cluster.inside)
    bands = check_version(resolved).bands
    if not dry_run:
        applied = apply(dry_run=False)
        # So that a champion chosen in MLflow itself can be rolled back to. Deploying needs no right to write.
        with suppress(UserError):
            sync_history(resolved.name)
        if settings.wait_seconds:
            live, share = wait_and_test(cluster, applied, settings, bands)
            url = live.predict_url() or live.predict_url(settings.test_url)
        else:
            _advance(cluster, applied.name)
    return DeployResult(
        name=applied.name,
        namespace=cluster.namespace,
        serves=resolved.address,
        digest=resolved.digest,
        follows=applied.release.follows,
        autoscaler=applied.autoscaler,
        url=url,
        canary_percent=settings.canary_percent,
        share_of_test_calls=share,
        manifest=applied.manifest,
    )


def check_untrained(cluster: Cluster, model_name: str, settings: DeploySettings) -> None:
    """Send the InferenceService as a dry run, with a made-up version."""
    resolved = ResolvedVersion(name=model_name, version=1, digest="0" * 64, source="")
    rollout.retry_on_conflict(lambda: _apply(cluster, resolved, None, settings, dry_run=True))


def abort(name: str, namespace: str | None) -> EndpointStatus:
    """Take all traffic from the canary, and return to the stable version with its own settings."""
    cluster, name = Cluster(namespace), endpoint_name(name)

    def change() -> None:
        if not (live := get_endpoint(cluster, name)).is_canary:
            raise UserError(f"{name} has no canary. To return to an earlier champion, run `uavseg rollback`.")
        rollout.end_canary(cluster, live)

    rollout.retry_on_conflict(change)
    logger.info("The canary gets no more requests. Waiting for the stable version's new pods.")
    deadline = time.monotonic() + ABORT_SECONDS
    while time.monotonic() < deadline:
        progress = _advance(cluster, name)
        if progress.state != "Rolling" or progress.blocked or not progress.observed:
            break
        time.sleep(POLL_SECONDS)
    return read_status(cluster, name)


def undeploy(name: str, namespace: str | None) -> str:
    """Delete the endpoint, and return it as NAMESPACE/NAME."""
    cluster = Cluster(namespace)
    live = get_endpoint(cluster, endpoint_name(name))
    path = cluster.path(*SERVICES, live.name)
    if live.annotations.get(MODE) != (mode := deployment_mode(live)):
        # KServe's webhook would otherwise refuse the removal of KServe's own finalizer.
        patch = {"metadata": {"annotations": {MODE: mode}}}
        cluster.request("patch", path, patch, content_type="application/merge-patch+json")
    cluster.request("delete", path)
    return f"{cluster.namespace}/{live.name}"
