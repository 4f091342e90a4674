"""Waiting until an endpoint answers with the model that it was given."""

import io
import logging
import math
import time

from PIL import Image

from uavseg.errors import UserError
from uavseg_serving.client import AccessError, Client
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.manifest import Manifest
from uavseg_serving.deploy.settings import DeploySettings

logger = logging.getLogger(__name__)

POLL_SECONDS = 2
TEST_SIDE = 64
# Several, since old and new pods answer side by side during a rolling update.
TEST_CALLS = 5
CANARY_CALLS = 400


def _predict_url(base: str, name: str) -> str:
    return f"{base.rstrip('/')}/v1/models/{name}:predict"


def _ready_status(service: Manifest | None) -> Manifest:
    status = (service or {}).get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    if conditions.get("Ready", {}).get("status") != "True":
        causes = [
            each.get("message") or each.get("reason")
            for each in conditions.values()
            if each["status"] != "True"
        ]
        raise UserError(
            f"It is not Ready ({'; '.join(dict.fromkeys(filter(None, causes))) or 'no cause given'})."
        )
    return status


def _measure_share(url: str, digest: str, percent: int | None, seconds: float) -> float:
    """Return the share of test calls that the new model answers, and raise if it is not `percent`."""
    Image.new("RGB", (TEST_SIDE, TEST_SIDE), "grey").save(photo := io.BytesIO(), "PNG")
    client, calls = Client(url, retries=0, timeout=seconds), CANARY_CALLS if percent else TEST_CALLS
    replies = [client.predict(photo.getvalue()) for _ in range(calls)]
    share, wanted = sum(reply.digest == digest for reply in replies) / calls, (percent or 100) / 100
    chance = 4 * math.sqrt(wanted * (1 - wanted) / calls)
    if abs(share - wanted) > chance or not share:
        raise UserError(f"The new version answered {share:.0%} of {calls} test calls, not {wanted:.0%}.")
    return share


def wait_for_rollout(cluster: Cluster, name: str, digest: str, settings: DeploySettings) -> tuple[str, float]:
    """Return the endpoint's URL and the new model's share of the test calls.

    Ready alone may still describe the old pods: KServe's `observedGeneration` is not the service's own.
    """
    deadline, logged = time.monotonic() + settings.wait_seconds, ""
    while True:
        try:
            status = _ready_status(cluster.get_service(name))
            reported = status.get("address", {}).get("url") if cluster.inside else status.get("url")
            if not (base := settings.test_url or reported):
                raise UserError("KServe reports no address for it. Set test_url.")
            seconds = max(POLL_SECONDS, deadline - time.monotonic())
            share = _measure_share(_predict_url(base, name), digest, settings.canary_percent, seconds)
            return _predict_url(status.get("url") or base, name), share
        except AccessError as error:
            raise AccessError(f"{name} is applied and Ready, but the test call failed. {error}") from error
        except UserError as error:
            if time.monotonic() >= deadline:
                raise UserError(
                    f"{name} is applied, but failed its test after {settings.wait_seconds} s. {error} See "
                    f"`kubectl describe inferenceservice {name} -n {cluster.namespace}`."
                ) from error
            if logged != str(error):
                logger.info(f"Waiting for {name}. {(logged := str(error))}")
        time.sleep(POLL_SECONDS)
