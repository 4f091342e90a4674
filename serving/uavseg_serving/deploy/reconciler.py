"""Keeps each endpoint on the version that its alias names, and ends a canary that breaks its limits.

It polls, since MLflow's webhooks can be lost.
"""

import logging
import threading
import time
from contextlib import suppress

from uavseg.errors import UserError
from uavseg.registry.history import record_failed_canary, sync_history
from uavseg.registry.lookup import resolve
from uavseg.registry.names import ResolvedVersion
from uavseg.retry import UnavailableError, no_retry
from uavseg_serving.deploy import canary, rollout
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import SERVICES, Endpoint, get_endpoint, version_key
from uavseg_serving.deploy.manifest import FOLLOWS, MANAGED_BY, ROLLOUT, Manifest
from uavseg_serving.deploy.progress import RolloutProgress
from uavseg_serving.deploy.results import ReconcileResult
from uavseg_serving.deploy.versions import check_version, require_mlflow_server

logger = logging.getLogger(__name__)

POLL_SECONDS = 5
RETRY_BROKEN_SECONDS = 20
CHANGED_MEANWHILE = "The InferenceService has just changed, and will be checked again."


class Reconciler:
    """Keeps the endpoints of one namespace on their aliases."""

    def __init__(self, namespace: str | None = None) -> None:
        # Without a server, every alias would be sought in a new, empty registry in the workspace.
        require_mlflow_server()
        self._cluster = Cluster(namespace)
        self._reported: dict[str, tuple[str, str]] = {}
        # By endpoint: the `version_key` of a version that failed, when to try it again, and the cause.
        self._failed_versions: dict[str, tuple[str, float, str]] = {}
        # By model and version: why its canary was ended, until MLflow has taken that.
        self._unrecorded: dict[tuple[str, int], str] = {}

    def _check_version(self, name: str, resolved: ResolvedVersion) -> None:
        """Raise if the version is broken, without downloading it again at every poll."""
        key, until, cause = self._failed_versions.get(name, ("", 0, ""))
        if key == version_key(resolved) and time.monotonic() < until:
            raise UserError(cause)
        try:
            check_version(resolved)
        except UserError as error:
            self._failed_versions[name] = (
                version_key(resolved),
                time.monotonic() + RETRY_BROKEN_SECONDS,
                str(error),
            )
            raise

    def _follow_alias(self, seen: Endpoint) -> bool:
        """Start a rollout if the alias has moved, and return whether it had."""
        if not (follows := seen.release.follows):
            return False
        if version_key(resolved := resolve(follows)) == seen.release.stable:
            self._failed_versions.pop(seen.name, None)
            return False
        self._check_version(seen.name, resolved)

        def change() -> None:
            live = get_endpoint(self._cluster, seen.name)
            if (live.release.follows, live.release.stable) != (follows, seen.release.stable):
                raise UserError(CHANGED_MEANWHILE)
            rollout.follow(self._cluster, live, resolved)

        rollout.retry_on_conflict(change)
        try:
            sync_history(resolved.name)
        except UserError as error:
            logger.warning(f"The move to {resolved.address} is not recorded for rollback. {error}")
        return True

    def _advance(self, name: str) -> tuple[Endpoint, RolloutProgress]:
        live = get_endpoint(self._cluster, name)
        progress = rollout.advance(self._cluster, live)
        # While the old pods answer, Kubernetes may go on trying. If one was stopped for this, it must return.
        stopped_old_pod = "deploymentStrategy" in live.predictor
        if (
            progress.state == "Failed"
            and stopped_old_pod
            and rollout.undo(self._cluster, live, progress.cause)
        ):
            cause = f"{live.stable_address} did not start. {progress.cause} Run `uavseg deploy` to try again."
            self._failed_versions[name] = live.release.stable, float("inf"), cause
        return live, progress

    def _judge_canary(self, live: Endpoint, progress: RolloutProgress) -> str | None:
        """End a canary that breaks its limits or whose pods fail, and return why."""
        if not (live.is_canary and (limits := live.rollout.canary_limits)):
            return None
        version = live.template.version
        cause = progress.cause if progress.state == "Failed" else None
        if not (cause := cause or canary.judge(limits, self._cluster.namespace, live.name, version)):
            return None
        failure = f"The canary of version {version} was ended. {cause}"

        def end() -> None:
            now = get_endpoint(self._cluster, live.name)
            if (now.template, now.rollout.canary_limits) != (live.template, limits):
                raise UserError(CHANGED_MEANWHILE)
            rollout.end_canary(self._cluster, now, failure)

        rollout.retry_on_conflict(end)
        self._unrecorded[limits.model, version] = f"Ended on {self._cluster.namespace}/{live.name}. {cause}"
        return failure

    def _record_failed_canaries(self) -> None:
        for (name, version), cause in list(self._unrecorded.items()):
            try:
                record_failed_canary(name, version, cause)
            except UnavailableError:
                continue
            except UserError as error:
                logger.warning(f"Version {version} of {name} gets no tag for its canary. {error}")
            del self._unrecorded[name, version]

    def _step(self, seen: Endpoint) -> tuple[ReconcileResult, bool]:
        """Do what is due for one endpoint. Return the result, and whether it is a warning."""
        moved, refusal = False, None
        try:
            moved = self._follow_alias(seen)
        except Exception as error:
            # Even while MLflow is down, a rollout that has begun is finished, and a canary is judged.
            refusal = error
        live, progress = rollout.retry_on_conflict(lambda: self._advance(seen.name))
        if failure := self._judge_canary(live, progress):
            return ReconcileResult(service=live.name, state="CanaryEnded", message=failure), True
        if refusal:
            raise refusal
        message = f"Version {live.template.version} is pinned. {progress.cause}".strip()
        result = ReconcileResult(
            service=live.name, state="Updated" if moved else progress.state, message=message
        )
        return result, progress.state == "Failed" or progress.blocked

    def _reconcile(self, service: Manifest) -> ReconcileResult:
        name = service["metadata"]["name"]
        # One endpoint's failure must not stop the pass.
        try:
            result, is_warning = self._step(Endpoint(service))
        except Exception as error:
            message, is_warning = f"The served model stays as it is. {error}", True
            result = ReconcileResult(service=name, state="LeftAlone", message=message)
        self._report(service, result, is_warning)
        return result

    def _report(self, service: Manifest, result: ReconcileResult, is_warning: bool) -> None:
        """Log a result and record it as an event, unless it repeats the last one."""
        # MLflow's messages name objects by their memory address, so only their start tells them apart.
        summary = result.state, result.message.partition(" at 0x")[0]
        if self._reported.get(result.service) != summary:
            self._reported[result.service] = summary
            level, kind = (logging.WARNING, "Warning") if is_warning else (logging.INFO, "Normal")
            logger.log(level, f"{result.service}: {result.state}. {result.message}")
            with suppress(UserError):
                self._cluster.create_event(service, kind, result.state, result.message)

    def poll(self) -> list[ReconcileResult]:
        """Make one pass over the endpoints that follow an alias, are rolling out or have a judged canary."""
        path, selector = self._cluster.path(*SERVICES), f"{MANAGED_BY}=uavseg"
        services = self._cluster.request("get", path, label_selector=selector)["items"]
        # The next pass is the retry, and one endpoint's outage must not hold up the others.
        with no_retry():
            results = [self._reconcile(each) for each in services if _needs_reconciling(each["metadata"])]
            self._record_failed_canaries()
        return results

    def run(self, stop: threading.Event) -> list[ReconcileResult]:
        """Poll until `stop` is set. Only the first pass raises its failure, so that missing rights show."""
        logger.info(f"Following aliases for the endpoints in {self._cluster.namespace}.")
        results = self.poll()
        while not stop.wait(POLL_SECONDS):
            try:
                with no_retry():
                    results = self.poll()
            except UserError as error:
                logger.warning(str(error))
        return results


def _needs_reconciling(metadata: Manifest) -> bool:
    annotations = metadata.get("annotations", {})
    is_unsettled = any(f'"{key}"' in annotations.get(ROLLOUT, "") for key in ("started", "canary_limits"))
    return "deletionTimestamp" not in metadata and (FOLLOWS in annotations or is_unsettled)
