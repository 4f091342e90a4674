"""A client for the predictor, with tokens and retries. It loads neither KServe nor a model."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import requests
from requests.adapters import HTTPAdapter, Retry

from uavseg.errors import UserError
from uavseg.imaging.rasters import open_raster
from uavseg_serving.server.limits import REQUEST_SECONDS

# Overload, and what a gateway answers while pods start or stop.
RETRY_STATUSES = (429, 502, 503, 504)
CONNECT_SECONDS = 10
DATATYPES = {"uint8": "UINT8", "uint16": "UINT16", "float32": "FP32"}


class AccessError(UserError):
    """The predictor or its gateway wants a token, or another one."""


class MeshError(AccessError):
    """Istio's policies do not admit this caller."""


@dataclass(frozen=True)
class Prediction:
    """An answer's body, with the version and digest of the model that gave it."""

    content: bytes
    version: str
    digest: str
    spec: str | None = None
    """The hash of the pod's spec, if `uavseg deploy` made the endpoint."""

    def array(self) -> np.ndarray:
        """Return the pixels of a mask, an overlay or a confidence map."""
        with open_raster(self.content, "The answer") as raster:
            return raster.read(1) if raster.count == 1 else np.dstack(raster.read())

    def json(self) -> Any:
        """Return class shares, run lengths, GeoJSON, or several outputs."""
        return json.loads(self.content)


class Client:
    """Calls the predictor at `url`, which ends in `:predict`.

    A `token` that is a Path is read for every call, since such files rotate. Without one, `UAVSEG_TOKEN` or
    `UAVSEG_TOKEN_FILE` is used, and an empty one sends none. `host` is the Host header, for a gateway behind
    a port-forward, and `cookie` the Cookie header, for a person's login there.
    """

    def __init__(
        self,
        url: str,
        token: str | Path | None = None,
        retries: int = 6,
        timeout: float = REQUEST_SECONDS,
        host: str | None = None,
        cookie: str | None = None,
    ) -> None:
        file = os.environ.get("UAVSEG_TOKEN_FILE")
        if token is None:
            token = os.environ.get("UAVSEG_TOKEN") or (Path(file) if file else None)
        self._token = token
        self._url, self._timeout, self._session = url, timeout, requests.Session()
        if host:
            self._session.headers["Host"] = host
        if cookie:
            self._session.headers["Cookie"] = cookie
        policy = Retry(
            retries,
            allowed_methods=None,
            status_forcelist=RETRY_STATUSES,
            backoff_factor=0.5,
            backoff_jitter=0.5,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=policy))

    def _add_token(self, request: Any) -> Any:
        token = (self._token.read_text() if isinstance(self._token, Path) else self._token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise AccessError("The token is not one line of plain text. Check UAVSEG_TOKEN or its file.")
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        return request

    def predict(self, image: bytes | str | Path, output: str = "mask", **settings: object) -> Prediction:
        """Segment an image, given as a file's content or path. `output` names outputs, with commas.

        `settings` say how to read the image, such as `metres_per_pixel=0.03` or `bands="red,green,blue,nir"`.
        """
        params = {"output": output} | {key: str(value) for key, value in settings.items()}
        body = image if isinstance(image, bytes) else Path(image).read_bytes()
        return self._request("POST", self._url, params=params, data=body)

    def predict_array(self, pixels: np.ndarray, **settings: object) -> np.ndarray:
        """Return the class ids of an array of height x width x bands, which holds the sensor's own values."""
        answer = self.send_array(pixels, **settings)
        height, width = pixels.shape[:2]
        return np.frombuffer(answer.content[-height * width :], np.uint8).reshape(height, width)

    def send_array(self, pixels: np.ndarray, **settings: object) -> Prediction:
        """Make the call of `predict_array`, and return the whole answer, which names its version."""
        # A type's name stands for its native byte order, which a TIFF's array may not have.
        values = pixels.astype(pixels.dtype.name if pixels.dtype.name in DATATYPES else "float32", copy=False)
        tensor = {
            "name": "image",
            "datatype": DATATYPES[values.dtype.name],
            "shape": np.atleast_3d(values).shape,
            "parameters": {"binary_data_size": values.nbytes},
        }
        head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
        base, _, route = self._url.rpartition("/v1/models/")
        return self._request(
            "POST",
            f"{base}/v2/models/{route.removesuffix(':predict')}/infer",
            params={key: str(value) for key, value in settings.items()},
            data=head + values.tobytes(),
            headers={"Inference-Header-Content-Length": str(len(head))},
        )

    def probe(self) -> Prediction:
        """Ask the readiness probe. That runs no model, and tells which version and pod spec answered."""
        return self._request("GET", f"{self._url.rpartition('/v1/models/')[0]}/v2/health/ready")

    def _request(self, method: str, url: str, **options: Any) -> Prediction:
        try:
            reply = self._session.request(
                method,
                url,
                **options,
                auth=self._add_token,
                timeout=(CONNECT_SECONDS, self._timeout),
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise UserError(f"Cannot reach {url} ({error}). Check the address.") from error
        if reply.status_code == 403 and reply.text.startswith("RBAC: access denied"):
            raise MeshError(
                f"{url} answered 403: Istio refuses this caller. Through Kubeflow's gateway, send the token "
                "of someone whom the AuthorizationPolicy uavseg-members lists. `uavseg doctor --namespace "
                "PROFILE` checks that policy and uavseg-endpoints."
            )
        if reply.is_redirect or reply.status_code in (401, 403):
            raise AccessError(
                f"{url} answered {reply.status_code}, so it or its gateway wants a login. Give a "
                "token that it accepts, as `token`, UAVSEG_TOKEN or UAVSEG_TOKEN_FILE."
            )
        if not reply.ok or "x-model-digest" not in reply.headers:
            raise UserError(f"{url} gave no prediction: {reply.status_code} {reply.text[:400]}")
        version, digest = reply.headers["x-model-version"], reply.headers["x-model-digest"]
        return Prediction(reply.content, version, digest, reply.headers.get("x-uavseg-spec"))
