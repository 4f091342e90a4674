"""A small client for the Kubernetes API, which retries through outages."""

import json
import os
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kubernetes import client, config, dynamic
from urllib3.exceptions import HTTPError

from uavseg.errors import UserError
from uavseg.retry import UnavailableError, is_retryable, retry
from uavseg_serving.deploy.manifest import Manifest

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
TIMEOUT_SECONDS = 30
EVENT_SOURCE = "uavseg-reconciler"


class RefusedError(UserError):
    """The API server refused a request, with the HTTP status `status`."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status

    @property
    def lacks_rights(self) -> bool:
        """Whether role-based access control refused it. Webhooks and quotas answer 403 too."""
        return self.status == 403 and " cannot " in str(self) and " in API group " in str(self)


class Cluster:
    """The cluster of the kubeconfig's context or, without a kubeconfig, the one that this pod runs in."""

    def __init__(self, namespace: str | None = None) -> None:
        kubeconfig, settings = os.environ.get("KUBECONFIG"), client.Configuration()
        self.inside = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
        try:
            if self.inside:
                config.load_incluster_config(settings)
                self.namespace = namespace or POD_NAMESPACE.read_text().strip()
            else:
                config.load_kube_config(kubeconfig, client_configuration=settings)
                context = config.list_kube_config_contexts(kubeconfig)[1]["context"]
                self.namespace = namespace or context.get("namespace", "default")
        except config.ConfigException as error:
            raise UserError(f"There is no cluster to talk to ({error}). Set KUBECONFIG.") from error
        # Paths are known, so the client's discovery of every kind and its cache file are not needed.
        self._api = dynamic.DynamicClient(client.ApiClient(settings), discoverer=lambda *_: None)
        self._has_answered = False

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Return the server's answer, or raise RefusedError. `options` are those of kubernetes.dynamic.

        Outside a pod, a server that has never answered is not waited for: the kubeconfig is probably wrong.
        """
        options = {"content_type": "application/json", "_request_timeout": TIMEOUT_SECONDS} | options
        if body is not None:
            # Otherwise a field that an older KServe or Trainer lacks would be dropped in silence.
            options.setdefault("query_params", [("fieldValidation", "Strict"), ("fieldManager", "uavseg")])

        def attempt() -> Any:
            try:
                # The client appends to a list of query parameters, so each attempt gets its own.
                reply = self._api.request(method, path, body, serialize=False, **deepcopy(options))
            except client.ApiException as error:
                message = f"Kubernetes refused to {method} {path}: {error.summary()}"
                if is_retryable(error.status):
                    raise UnavailableError(message) from error
                raise RefusedError(message, error.status) from error
            except HTTPError as error:
                raise UnavailableError(f"Cannot reach Kubernetes ({error}). Check KUBECONFIG.") from error
            self._has_answered = True
            return json.loads(reply.data)

        return retry(attempt) if self._has_answered or self.inside else attempt()

    def api_groups(self) -> set[str]:
        """Return the names of the installed API groups, which every account may read."""
        return {group["name"] for group in self.request("get", "/apis")["groups"]}

    def path(self, api_version: str, *resource: str) -> str:
        """Return the path of a resource in this namespace, as for `path("apps/v1", "deployments", name)`."""
        root = "/api" if api_version == "v1" else "/apis"
        return "/".join([root, api_version, "namespaces", self.namespace, *resource])

    def find(self, path: str, **options: Any) -> Manifest:
        """Return what is at `path`, or {} if there is nothing or this account may not read it."""
        try:
            return self.request("get", path, **options)
        except RefusedError as error:
            if error.status in (403, 404):
                return {}
            raise

    def create_event(self, service: Manifest, kind: str, reason: str, message: str) -> None:
        """Record a `Normal` or `Warning` event, which `kubectl describe` shows under the service."""
        about = {key: service["metadata"][key] for key in ("name", "namespace", "uid")}
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        event = {
            "metadata": {"generateName": f"{about['name']}."},
            "involvedObject": about | {key: service[key] for key in ("apiVersion", "kind")},
            "source": {"component": EVENT_SOURCE},
            "type": kind,
            "reason": reason,
            "message": message[:1000],
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        self.request("post", self.path("v1", "events"), event)
