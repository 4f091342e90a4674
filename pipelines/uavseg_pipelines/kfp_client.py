"""The few calls to the Kubeflow Pipelines API that submitting a run needs.

The SDK's client would follow a gateway's redirect to its login page, and keeps a token that has expired.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

import requests

from uavseg.errors import UserError
from uavseg.retry import UnavailableError, is_retryable
from uavseg.settings import CREDENTIALS_IN_URL

TOKEN_VARIABLE, TOKEN_FILE_VARIABLE = "UAVSEG_KFP_TOKEN", "KF_PIPELINES_SA_TOKEN_PATH"
TOKEN_REMEDY = f"Put a valid token into {TOKEN_VARIABLE}, or a token file's path into {TOKEN_FILE_VARIABLE}"
TIMEOUT_SECONDS = 60


def _authorisation() -> dict[str, str]:
    """Read for every request, since Kubernetes renews a token file."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and (file := os.environ.get(TOKEN_FILE_VARIABLE)):
        token = Path(file).read_text().strip()
    if not re.fullmatch("[!-~]*", token):
        raise UserError(f"The token holds spaces or unusual characters. {TOKEN_REMEDY}.")
    return {"Authorization": f"Bearer {token}"} if token else {}


class KfpClient:
    """The API at `host`. In multi-user Kubeflow, `namespace` is the profile that calls are made in."""

    def __init__(self, host: str, namespace: str | None = None) -> None:
        if not host.startswith(("http://", "https://")) or CREDENTIALS_IN_URL.search(host):
            raise UserError("--host needs an address without a login, such as https://HOST/pipeline.")
        self.host = host.rstrip("/")
        self.scope = {"namespace": namespace} if namespace else {}

    def call(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """Send a request to a path below /apis/v2beta1, and return its JSON reply."""
        address = f"{self.host}/apis/v2beta1/{path}"
        options |= {"headers": _authorisation(), "timeout": TIMEOUT_SECONDS, "allow_redirects": False}
        try:
            reply = requests.request(method, address, **options)
        except requests.RequestException as error:
            raise UnavailableError(f"Cannot reach {self.host}: {error}. Check --host.") from error
        if reply.is_redirect or reply.status_code in (401, 403):
            raise UserError(
                f"{self.host} wants a login, or refuses this one (HTTP {reply.status_code}). {TOKEN_REMEDY}, "
                "and give your profile as --namespace."
            )
        if not reply.ok or reply.text.lstrip()[:1] != "{":
            raise (UnavailableError if is_retryable(reply.status_code) else UserError)(
                f"{address} answered HTTP {reply.status_code}: {reply.text[:500].strip()}\nCheck --host, "
                "which ends in /pipeline behind Kubeflow's gateway, --namespace, and the site's `backend`."
            )
        return reply.json()

    def check(self) -> str:
        """Make an authorised call, since the health route passes without a token. Return the host."""
        if self.call("GET", "healthz").get("multi_user") and not self.scope:
            raise UserError(f"{self.host} has several users. Give your profile as --namespace.")
        self.call("GET", "experiments", params={"page_size": 1, **self.scope})
        return self.host

    def find(self, path: str, listed_as: str, name: str, **query: str) -> dict[str, Any] | None:
        """Return the item with this display name from the list at `path`, if there is one."""
        wanted = {"predicates": [{"operation": "EQUALS", "key": "display_name", "string_value": name}]}
        found = self.call("GET", path, params={"filter": json.dumps(wanted), **query}).get(listed_as)
        return found[0] if found else None

    def find_or_create(self, kind: str, name: str) -> dict[str, Any]:
        """Return the item of this name among the `experiments` or the `pipelines`."""
        found = self.find(kind, kind, name, **self.scope)
        return found or self.call("POST", kind, json={"display_name": name, **self.scope})
