"""The few calls to the Kubeflow Pipelines API that submitting a run needs.

The SDK's client would follow a gateway's redirect to its login page, and keeps a token that has expired.
"""

import json
import os
import re
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests

from uavseg.errors import UserError
from uavseg.retry import UnavailableError, is_retryable
from uavseg.settings import CREDENTIALS_IN_URL
from uavseg_components.runtime.cluster import StepCluster
from uavseg_serving.deploy.cluster import RefusedError

TOKEN_VARIABLE, TOKEN_FILE_VARIABLE = "UAVSEG_KFP_TOKEN", "KF_PIPELINES_SA_TOKEN_PATH"
LOGIN_REMEDY = (
    "A stock gateway takes only Dex's tokens. Run `kubectl port-forward -n kubeflow service/ml-pipeline-ui "
    "8080:80`, and give --host http://localhost:8080 with your profile as --namespace; uavseg then gets a "
    "token through your kubeconfig. A notebook gets one if you create it with uavseg's configuration. "
    f"Or put a token that this host accepts into {TOKEN_VARIABLE}, or a token file's path into "
    f"{TOKEN_FILE_VARIABLE}."
)
TIMEOUT_SECONDS = 60
TOKEN_SECONDS = 3600


class KfpInstall(NamedTuple):
    """A backend's version, unless it is an untagged build, and whether it has several users."""

    version: str | None
    multi_user: bool


class KfpClient:
    """The API at `host`. In multi-user Kubeflow, `namespace` is the profile that calls are made in."""

    def __init__(self, host: str, namespace: str | None = None) -> None:
        if not host.startswith(("http://", "https://")) or CREDENTIALS_IN_URL.search(host):
            raise UserError("--host needs an address without a login, such as https://HOST/pipeline.")
        self.host, self._namespace = host.rstrip("/"), namespace
        self._scope: dict[str, str] = {}
        self._own_token, self._renew_at = "", 0.0

    def _token(self) -> str:
        """Looked up for every request, since a run outlasts its tokens."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not token and (file := os.environ.get(TOKEN_FILE_VARIABLE)):
            token = Path(file).read_text().strip()
        if not re.fullmatch("[!-~]*", token):
            raise UserError(f"The token holds spaces or unusual characters. Correct {TOKEN_VARIABLE}.")
        # A token that the user did not choose goes only to a port that is forwarded to this machine.
        if token or not self._scope or urlsplit(self.host).hostname not in ("localhost", "127.0.0.1", "::1"):
            return token
        if time.time() > self._renew_at:
            try:
                self._own_token = StepCluster(self._namespace).create_pipelines_token(TOKEN_SECONDS)
            except RefusedError as error:
                raise UserError(
                    f"This account cannot get a token for {self._namespace}, which on a stock install takes "
                    f"an administrator. Check --namespace, use a notebook, or set {TOKEN_VARIABLE}. {error}"
                ) from error
            self._renew_at = time.time() + TOKEN_SECONDS / 2
        return self._own_token

    def call(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """Send a request to a path below /apis/v2beta1, and return its JSON reply."""
        address = f"{self.host}/apis/v2beta1/{path}"
        headers = {"Authorization": f"Bearer {token}"} if (token := self._token()) else {}
        options |= {"headers": headers, "timeout": TIMEOUT_SECONDS, "allow_redirects": False}
        try:
            reply = requests.request(method, address, **options)
        except requests.RequestException as error:
            raise UnavailableError(f"Cannot reach {self.host}: {error}. Check --host.") from error
        if reply.is_redirect or reply.status_code in (401, 403):
            refusal = f"{self.host} wants a login, or refuses this one (HTTP {reply.status_code})."
            raise UserError(f"{refusal} {LOGIN_REMEDY}")
        if not reply.ok or reply.text.lstrip()[:1] != "{":
            raise (UnavailableError if is_retryable(reply.status_code) else UserError)(
                f"{address} answered HTTP {reply.status_code}: {reply.text[:500].strip()}\nCheck --host, "
                "which ends in /pipeline behind Kubeflow's gateway, --namespace, and the site's `backend`."
            )
        return reply.json()

    def connect(self) -> KfpInstall:
        """Find out the backend's version and mode, and make one authorised call. Call this first."""
        health = self.call("GET", "healthz")
        # The UI's server answers this route itself, and under another key.
        version = re.match(r"\d+\.\d+\.\d+", health.get("tag_name") or health.get("apiServerTagName") or "")
        if multi_user := bool(health.get("multi_user")):
            if not self._namespace:
                raise UserError(f"{self.host} has several users. Give your profile as --namespace.")
            self._scope = {"namespace": self._namespace}
        self.call("GET", "experiments", params={"page_size": 1, **self._scope})
        return KfpInstall(version[0] if version else None, multi_user)

    def steps_namespace(self) -> str:
        """Return the namespace that steps run in. A standalone backend runs them in its own."""
        return self._scope.get("namespace") or StepCluster().pipelines_namespace()

    def find(self, path: str, listed_as: str, name: str, **query: str) -> dict[str, Any] | None:
        """Return the item with this display name from the list at `path`, if there is one."""
        wanted = {"predicates": [{"operation": "EQUALS", "key": "display_name", "string_value": name}]}
        found = self.call("GET", path, params={"filter": json.dumps(wanted), **query}).get(listed_as)
        return found[0] if found else None

    def find_or_create(self, kind: str, name: str, **fields: str) -> dict[str, Any]:
        """Return the item of this name among the `experiments` or the `pipelines`."""
        found = self.find(kind, kind, name, **self._scope)
        return found or self.call("POST", kind, json={"display_name": name, **fields, **self._scope})
