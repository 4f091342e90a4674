"""The test call, which confirms that the new pods answer their share of the requests."""

import base64
import math
from contextlib import suppress
from functools import partial

import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.bands import Bands, band_names, source_dtype
from uavseg_serving.client import AccessError, Client, MeshError, Prediction
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import Endpoint
from uavseg_serving.deploy.manifest import token_secret
from uavseg_serving.deploy.settings import DeploySettings

IMAGE_SIDE = 64
# Several, since old and new pods answer side by side during a rolling update.
CALLS = 5
CANARY_CALLS = 400
# So many predictions are expected of the new pods before their silence counts as a failure.
EXPECTED_PREDICTIONS = 10


class UnprotectedError(UserError):
    """An endpoint that should require a token answers without one."""


class NoRouteError(UserError):
    """The test call cannot be made until the user names an address."""


def _forwarding_remedy(namespace: str, endpoint: Endpoint) -> str:
    """Return how to make the test call from a shell. This way passes no login, so it needs no token."""
    if endpoint.autoscaler == "knative":
        service = "-n istio-system service/knative-local-gateway"
    else:
        service = f"-n {namespace} service/{endpoint.name}-predictor"
    return (
        f"Run `kubectl port-forward {service} 8081:80`, and deploy again with "
        f"test_url=http://localhost:8081 and test_host={endpoint.name}.{namespace}.svc.cluster.local."
    )


def _route(cluster: Cluster, endpoint: Endpoint, settings: DeploySettings) -> tuple[str, bool]:
    """Return the URL of the test call, and whether a token may be sent there."""
    trusted = settings.test_url or (endpoint.internal_url if cluster.inside else None)
    if not trusted and endpoint.placeholder_url:
        raise NoRouteError(
            f"KServe reports {endpoint.placeholder_url}, whose domain is a placeholder that is not yours. "
            + _forwarding_remedy(cluster.namespace, endpoint)
        )
    if not (url := endpoint.predict_url(trusted)):
        raise UserError("KServe reports no address for it.")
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

    Images are sent until the new pods have segmented one. The share is counted with readiness probes, which
    stay out of the metrics that raise alerts and judge a canary.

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
    predict = partial(client.send_array, pixels, bands=",".join(band_names(bands)))
    try:
        first = predict()
    except AccessError as error:
        if is_trusted or isinstance(error, MeshError):
            raise
        raise NoRouteError(
            f"{url} wants a token, and one is sent only to a host that you name. If that address is right, "
            f"set test_url={endpoint.status['url']}."
        ) from error

    template, wanted = endpoint.template, (settings.canary_percent or 100) / 100
    spec_ids = {template.spec_id or None, *([None] if observed else [])}

    def is_new(reply: Prediction) -> bool:
        return reply.digest == template.digest and reply.spec in spec_ids

    calls = CANARY_CALLS if settings.canary_percent else CALLS
    share = sum(is_new(client.probe()) for _ in range(calls)) / calls
    # Four standard deviations of the binomial.
    if abs(share - wanted) > 4 * math.sqrt(wanted * (1 - wanted) / calls) or not share:
        raise UserError(f"The new pods answered {share:.0%} of {calls} test calls, not {wanted:.0%}.")
    tries = math.ceil(EXPECTED_PREDICTIONS / wanted)
    if not is_new(first) and not any(is_new(predict()) for _ in range(tries)):
        raise UserError(f"The new pods segmented none of {tries} test images.")
    if secret and wanted == 1:
        _require_refusal(Client(url, "", retries=0, timeout=timeout, host=settings.test_host), pixels)
    return share


def _require_refusal(without_token: Client, pixels: np.ndarray) -> None:
    with suppress(AccessError):
        without_token.predict_array(pixels)
        raise UnprotectedError(
            "It answers without a token. Its image is older than that feature, or the token is empty."
        )
