"""Keeps each endpoint on the version that its alias names. It polls, since MLflow's webhooks can be lost."""

import logging
import threading
import time
from contextlib import suppress

from uavseg.errors import UserError
from uavseg.registry.history import sync_history
from uavseg.registry.lookup import require_servable, resolve
from uavseg.registry.names import ResolvedVersion
from uavseg.retry import no_retry
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.manifest import CONTAINER, FOLLOWS, STABLE, Manifest, pinned_arguments, version_key
from uavseg_serving.deploy.results import ReconcileResult
from uavseg_serving.deploy.run import registry_server

logger = logging.getLogger(__name__)

POLL_SECONDS = 5
RETRY_BROKEN_SECONDS = 20


class Reconciler:
    """Looks after the endpoints of one namespace."""

    def __init__(self, namespace: str | None = None) -> None:
        # Without a server, every alias would be sought in a new, empty registry in the workspace.
        registry_server()
        self._cluster = Cluster(namespace)
        self._reported: dict[str, str] = {}
        self._broken: dict[str, tuple[ResolvedVersion, float, str]] = {}

    def _require_servable(self, name: str, pin: ResolvedVersion) -> None:
        """A broken version is not downloaded again at every poll."""
        broken, until, cause = self._broken.get(name, (None, 0, ""))
        if broken == pin and time.monotonic() < until:
            raise UserError(cause)
        try:
            require_servable(pin)
        except UserError as error:
            self._broken[name] = pin, time.monotonic() + RETRY_BROKEN_SECONDS, str(error)
            raise

    def _roll_out(self, service: Manifest, pin: ResolvedVersion) -> None:
        name = service["metadata"]["name"]
        self._require_servable(name, pin)
        # Read again, since KServe writes the status often; the write below fails on any later change.
        fresh = self._cluster.get_service(name)
        if not fresh or fresh["metadata"].get("annotations") != service["metadata"]["annotations"]:
            raise UserError("The InferenceService changed meanwhile, so the next poll decides.")
        containers = [
            container | {"args": pinned_arguments(pin)} if container["name"] == CONTAINER else container
            for container in fresh["spec"]["predictor"]["containers"]
        ]
        metadata = {
            "resourceVersion": fresh["metadata"]["resourceVersion"],
            "annotations": {STABLE: version_key(pin)},
        }
        predictor = {"containers": containers, "canaryTrafficPercent": None}
        self._cluster.patch_service(name, {"metadata": metadata, "spec": {"predictor": predictor}})
        try:
            sync_history(pin.name)
        except UserError as error:
            logger.warning(f"The move to {pin.address} is not recorded for rollback. {error}")

    def _reconcile(self, service: Manifest) -> ReconcileResult:
        name, annotations = service["metadata"]["name"], service["metadata"]["annotations"]
        try:
            pin = resolve(annotations[FOLLOWS])
            state = "Current" if version_key(pin) == annotations.get(STABLE) else "Updated"
            if state == "Updated":
                self._roll_out(service, pin)
            message = f"{annotations[FOLLOWS]} is {pin.address}."
        except Exception as error:  # Whatever befalls one endpoint, the others are still looked after.
            state, message = "LeftAlone", f"The served model stays as it is. {error}"
        # MLflow's messages name objects by their memory address, so only their start tells them apart.
        if self._reported.get(name) != (gist := message.partition(" at 0x")[0]):
            self._reported[name] = gist
            logger.log(
                logging.WARNING if state == "LeftAlone" else logging.INFO, f"{name}: {state}. {message}"
            )
            with suppress(UserError):
                self._cluster.create_event(
                    service, "Warning" if state == "LeftAlone" else "Normal", state, message
                )
        return ReconcileResult(service=name, state=state, message=message)

    def poll(self) -> list[ReconcileResult]:
        """Make one pass over the endpoints that follow an alias."""
        services = self._cluster.list_services()
        # The next pass is the retry, and one endpoint's outage must not hold up the others.
        with no_retry():
            return [self._reconcile(s) for s in services if FOLLOWS in s["metadata"].get("annotations", {})]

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
