"""Every change to an InferenceService, made so that requests reach only ready pods of a wanted version.

KServe gives `canaryTrafficPercent` of the requests, or all without that field, to Knative's latest *ready*
revision. While a new revision starts, that is still the old canary. So a rollout that replaces a canary or an
unfinished rollout first sets the field to 0. `advance` sets the real share once the new revision is ready.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

import tenacity

from uavseg.registry.lookup import resolve
from uavseg.registry.names import ResolvedVersion
from uavseg_serving.deploy.canary import CanaryLimits
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import SERVICES, Endpoint, PodTemplate, Release, RolloutState, version_key
from uavseg_serving.deploy.kserve import deployment_mode
from uavseg_serving.deploy.manifest import (
    FOLLOWS,
    REPLACE_PODS,
    ROLLOUT,
    STABLE,
    STRATEGY,
    Manifest,
    build_service,
    predictor_container,
    set_spec_id,
)
from uavseg_serving.deploy.progress import MOVING_TRAFFIC, RolloutProgress, lacks_gpu, read_progress
from uavseg_serving.deploy.versions import pinned_arguments

T = TypeVar("T")


def retry_on_conflict(change: Callable[[], T]) -> T:
    """Return `change()`, which reads an endpoint and writes it, repeating it if someone wrote in between."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: getattr(error, "status", None) == 409),
        stop=tenacity.stop_after_attempt(20),
        wait=tenacity.wait_random(0, 0.5),
        reraise=True,
    )(change)


def _state_annotations(release: Release, state: RolloutState) -> Manifest:
    return {
        FOLLOWS: release.follows,
        STABLE: release.stable,
        ROLLOUT: state.model_dump_json(exclude_none=True),
    }


def create(cluster: Cluster, name: str, mode: str, release: Release, dry_run: bool = False) -> Endpoint:
    """Create the InferenceService of a new endpoint."""
    state_annotations = _state_annotations(release, RolloutState(started=datetime.now(UTC)))
    service = build_service(name, cluster.namespace, mode, release.predictor, state_annotations)
    stored = cluster.request("post", cluster.path(*SERVICES), service, dry_run="All" if dry_run else None)
    return Endpoint(stored)


def write(
    cluster: Cluster,
    live: Endpoint,
    release: Release,
    state: RolloutState,
    percent: int | None,
    dry_run: bool = False,
) -> Endpoint:
    """Replace the predictor and uavseg's own metadata. This is refused with 409 if `live` is stale."""
    predictor = release.predictor | ({} if percent is None else {"canaryTrafficPercent": percent})
    state_annotations = _state_annotations(release, state)
    service = build_service(live.name, cluster.namespace, deployment_mode(live), predictor, state_annotations)
    changes = {
        "/metadata/resourceVersion": live.service["metadata"]["resourceVersion"],
        "/spec/predictor": service["spec"]["predictor"],
    }
    for kind in ("labels", "annotations"):
        # The predictor lists the keys that uavseg set. Those that other tools added stay.
        own = {*live.predictor.get(kind, {}), *state_annotations}
        others = {key: value for key, value in live.service["metadata"][kind].items() if key not in own}
        changes[f"/metadata/{kind}"] = others | service["metadata"][kind]
    patch = [{"op": "replace", "path": path, "value": value} for path, value in changes.items()]
    options = {"content_type": "application/json-patch+json", "dry_run": "All" if dry_run else None}
    return Endpoint(cluster.request("patch", cluster.path(*SERVICES, live.name), patch, **options))


def predictor_with_version(live: Endpoint, arguments: list[str]) -> Manifest:
    """Return the endpoint's predictor with another version. A canary's settings stay with its version."""
    is_same = tuple(arguments) == live.template.arguments
    predictor = deepcopy((live.release if is_same else live.stable_release).predictor)
    predictor_container(predictor)["args"] = arguments
    return predictor


def start(
    cluster: Cluster,
    live: Endpoint,
    release: Release,
    canary_percent: int | None = None,
    dry_run: bool = False,
    failure: str | None = None,
    canary_limits: CanaryLimits | None = None,
) -> Endpoint:
    """Begin to roll `release` out to an existing endpoint, for all requests or for `canary_percent`.

    A canary that only gets another share keeps its limits, unless it is given new ones.
    """
    release = release.model_copy(deep=True)
    progress, status = read_progress(cluster, live), live.predictor_status
    new, created = PodTemplate.of(release.predictor), status.get("latestCreatedRevision")
    is_same = (new.settings_id, new.arguments) == (live.template.settings_id, live.template.arguments)
    keeps_pods = is_same and progress.state != "Failed" and not (canary_percent and live.percent is None)
    # Whether Knative could send requests to a canary, or to a revision that is still starting.
    needs_hold = live.percent is not None or status.get("latestRolledoutRevision", created) != created
    if keeps_pods:
        set_spec_id(release.predictor, live.template.spec_id)
        percent = live.percent
    else:
        percent = 0 if needs_hold else canary_percent
        if needs_hold or is_same:
            # The pods must be new: a failed revision never starts again, and KServe takes a split of the
            # revision that has all traffic as the order to go back to the one before it.
            set_spec_id(release.predictor, f"{new.settings_id}.{live.service['metadata']['generation']}")
    if progress.state != "Current" and "deploymentStrategy" in live.predictor and live.rollout.started:
        # The unfinished rollout's pod may hold the only GPU.
        release.predictor["deploymentStrategy"] = live.predictor["deploymentStrategy"]

    has_served = not live.is_canary and (progress.state == "Current" or not live.rollout.started)
    stays_canary = canary_percent and new.arguments == live.template.arguments
    state = RolloutState(
        started=datetime.now(UTC),
        next_percent=None if percent == canary_percent else canary_percent or 100,
        previous=live.release if has_served and live.percent is None else live.rollout.previous,
        replaced_revision=live.rollout.replaced_revision if keeps_pods else created,
        failure=failure,
        canary_limits=canary_limits or (live.rollout.canary_limits if stays_canary else None),
    )
    return write(cluster, live, release, state, percent, dry_run)


def follow(cluster: Cluster, live: Endpoint, resolved: ResolvedVersion) -> Endpoint:
    """Begin to roll out the version that the endpoint's alias has moved to. Its settings stay."""
    predictor = predictor_with_version(live, pinned_arguments(resolved))
    release = Release(predictor=predictor, stable=version_key(resolved), follows=live.release.follows)
    return start(cluster, live, release)


def advance(cluster: Cluster, live: Endpoint) -> RolloutProgress:
    """Take the next step of a rollout if one is due, and return its progress."""
    progress, state, release = read_progress(cluster, live), live.rollout, live.release
    if not state.started:
        return progress
    if state.next_percent and live.percent is not None:
        if progress.ready and progress.state != "Failed":
            percent = None if state.next_percent == 100 else state.next_percent
            write(cluster, live, release, state.model_copy(update={"next_percent": None}), percent)
            return replace(progress, state="Rolling", cause=MOVING_TRAFFIC)
    elif progress.state == "Current":
        if live.annotations.get(STRATEGY) != "replace":
            release.predictor.pop("deploymentStrategy", None)
        previous = state.previous if live.is_canary else None
        finished = RolloutState(previous=previous, failure=state.failure, canary_limits=state.canary_limits)
        write(cluster, live, release, finished, live.percent)
    elif _may_take_old_gpu(live) and lacks_gpu(live, progress):
        release.predictor["deploymentStrategy"] = REPLACE_PODS
        write(cluster, live, release, state, None)
        return replace(progress, state="Rolling", cause="No GPU is free, so an old pod gives up its own.")
    return progress


def _may_take_old_gpu(live: Endpoint) -> bool:
    """Return whether an old pod may be stopped to free its GPU for the new one.

    That takes equal settings: the new pod then fits where an old one runs, and its image is known to work.
    """
    previous = live.rollout.previous
    is_automatic = STRATEGY not in live.annotations and "deploymentStrategy" not in live.predictor
    if live.autoscaler == "knative" or not is_automatic or live.rollout.failure:
        return False
    return (
        previous is not None and PodTemplate.of(previous.predictor).settings_id == live.template.settings_id
    )


def end_canary(cluster: Cluster, live: Endpoint, failure: str | None = None) -> None:
    """Take all traffic from the canary, and begin to return to the stable version with its own settings."""
    if not (release := live.rollout.previous):
        predictor = predictor_with_version(live, pinned_arguments(resolve(live.stable_address)))
        release = live.release.model_copy(update={"predictor": predictor})
    start(cluster, live, release, failure=failure)


def undo(cluster: Cluster, live: Endpoint, failure: str) -> bool:
    """Return to the release before a failed rollout. Returns False if there is none to return to."""
    previous = live.rollout.previous
    if not previous or live.rollout.failure or PodTemplate.of(previous.predictor) == live.template:
        return False
    start(cluster, live, previous, failure=f"Version {live.template.version} did not start. {failure}")
    return True
