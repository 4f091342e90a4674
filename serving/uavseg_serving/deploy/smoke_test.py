"""The test call, which confirms that the new pods answer their share of the requests."""

import base64
import logging
import math
import re
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.bands import Bands, band_names, source_dtype
from uavseg_serving.client import AccessError, Client, MeshError
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import Endpoint
from uavseg_serving.deploy.manifest import token_secret
from uavseg_serving.deploy.settings import DeploySettings

logger = logging.getLogger(__name__)

IMAGE_SIDE = 64
# Several, since old and new pods answer side by side during a rolling update.
CALLS = 5
CANARY_CALLS = 400
# KServe and Knative report such a host until an operator configures a domain.
PLACEHOLDER_HOST = r"(.*\.)?example\.(com|net|org)"


class UnprotectedError(UserError):
    """An endpoint that should require a token answers without one."""


class NoRouteError(UserError):
    """The test call cannot be made until the user names an address."""


def _route(cluster: Cluster, endpoint: Endpoint, settings: DeploySettings) -> tuple[str, bool]:
    """Return the URL of the test call, and whether a token may be sent there."""
    inside = endpoint.status.get("address", {}).get("url") if cluster.inside else None
    trusted = settings.test_url or inside
    url = endpoint.predict_url(trusted)
    if not url:
        raise UserError("KServe reports no address for it.")
    if not trusted and re.fullmatch(PLACEHOLDER_HOST, urlsplit(url).hostname or ""):
        raise NoRouteError(
            f"KServe reports {url}, whose domain is a placeholder that is not yours. Forward the gateway's "
            "port, and set test_url and test_host."
        )
    return url, bool(trusted)


def _read_token(cluster: Cluster, secret: str) -> str | None:
    """Return the endpoint's token if this account may read it. Otherwise the client takes UAVSEG_TOKEN."""
    data = cluster.find(cluster.path("v1", "secrets", secret)).get("data", {})
    return base64.b64decode(data.get("token", "")).decode(errors="replace") or None


def _plain_image(bands: Bands) -> np.ndarray:
    """Return pixels that lie in the middle of each band's range."""
    middles = [(band.low + band.high) / 2 for band in bands]
    return np.full((IMAGE_SIDE, IMAGE_SIDE, len(bands)), middles).astype(source_dtype(bands))


def measure_share(
    cluster: Cluster,
    endpoint: Endpoint,
    settings: DeploySettings,
    bands: Bands,
    observed: bool,
    timeout: float,
) -> float:
    """Return the share of test calls that the latest spec answers, and raise if it is not the wanted one.

    One call is a prediction. The share is counted with readiness probes, which stay out of the metrics that
    raise alerts and judge a canary.

    `observed` says that the cluster has shown the new pods to be ready. Then a reply without the spec's
    header counts too, as older container images send none.
    """
    secret = token_secret(endpoint.predictor)
    url, is_trusted = _route(cluster, endpoint, settings)
    token: str | None = ""
    if is_trusted:
        token = _read_token(cluster, secret) if secret else None
    client = Client(url, token, retries=0, timeout=timeout, host=settings.test_host)
    pixels = _plain_image(bands)
    try:
        client.predict_array(pixels, bands=",".join(band_names(bands)))
    except MeshError:
        # A step has no sidecar, and a policy that let it predict would let every such pod in the cluster.
        if not cluster.inside:
            raise
        logger.info("Istio lets this pod call only the readiness probe, which answers after a warm-up.")
    except AccessError as error:
        if is_trusted:
            raise
        raise NoRouteError(
            f"{url} wants a token, and one is sent only to a host that you name. If that address is right, "
            f"set test_url={endpoint.status['url']}."
        ) from error

    template, wanted = endpoint.template, (settings.canary_percent or 100) / 100
    spec_ids = {template.spec_id or None, *([None] if observed else [])}
    calls = CANARY_CALLS if settings.canary_percent else CALLS
    replies = [client.probe() for _ in range(calls)]
    share = sum(reply.digest == template.digest and reply.spec in spec_ids for reply in replies) / calls
    # Four standard deviations of the binomial.
    if abs(share - wanted) > 4 * math.sqrt(wanted * (1 - wanted) / calls) or not share:
        raise UserError(f"The new pods answered {share:.0%} of {calls} test calls, not {wanted:.0%}.")
    if secret and wanted == 1:
        _require_refusal(Client(url, "", retries=0, timeout=timeout, host=settings.test_host), pixels)
    return share


def _require_refusal(without_token: Client, pixels: np.ndarray) -> None:
    with suppress(AccessError):
        without_token.predict_array(pixels)
        raise UnprotectedError(
            "It answers without a token. Its image is older than that feature, or the token is empty."
        )
