"""The few calls to Kubernetes that deploying and reconciling need."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kubernetes import client, config, dynamic
from urllib3.exceptions import HTTPError

from uavseg.errors import UserError
from uavseg_serving.deploy.manifest import MANAGED_BY, Manifest

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
TIMEOUT_SECONDS = 30


class Cluster:
    """The cluster of the kubeconfig's context; without a kubeconfig, the one that this pod runs in."""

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
        self._services = f"/apis/serving.kserve.io/v1beta1/namespaces/{self.namespace}/inferenceservices"

    def _call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        try:
            reply = self._api.request(
                method, path, body, serialize=False, _request_timeout=TIMEOUT_SECONDS, **options
            )
            return json.loads(reply.data)
        except client.ApiException as error:
            raise UserError(f"Kubernetes refused to {method} {path}: {error.summary()}") from error
        except HTTPError as error:
            raise UserError(f"Cannot reach Kubernetes ({error}). Check KUBECONFIG.") from error

    def api_groups(self) -> set[str]:
        return {group["name"] for group in self._call("get", "/apis")["groups"]}

    def service(self, name: str) -> Manifest | None:
        try:
            return self._call("get", f"{self._services}/{name}")
        except UserError as error:
            if isinstance(error.__cause__, dynamic.exceptions.NotFoundError):
                return None
            raise

    def own_services(self) -> list[Manifest]:
        return self._call("get", self._services, label_selector=f"{MANAGED_BY}=uavseg")["items"]

    def _patch(self, name: str, body: Any, kind: str, **options: Any) -> Manifest:
        # Without strict validation, a field that an older KServe lacks would be dropped in silence.
        query = [("fieldValidation", "Strict"), ("fieldManager", "uavseg")]
        path = f"{self._services}/{name}"
        return self._call(
            "patch", path, body, content_type=f"application/{kind}", query_params=query, **options
        )

    def apply(self, service: Manifest, dry_run: bool = False) -> Manifest:
        options = {"force_conflicts": True, "dry_run": "All" if dry_run else None}
        return self._patch(service["metadata"]["name"], service, "apply-patch+yaml", **options)

    def merge(self, name: str, changes: Manifest) -> Manifest:
        return self._patch(name, changes, "merge-patch+json")

    def report(self, service: Manifest, kind: str, reason: str, message: str) -> None:
        """An event, which `kubectl describe` shows under the service."""
        about = {key: service["metadata"][key] for key in ("name", "namespace", "uid")}
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        event = {
            "metadata": {"generateName": f"{about['name']}."},
            "involvedObject": about | {key: service[key] for key in ("apiVersion", "kind")},
            "source": {"component": "uavseg-reconciler"},
            "type": kind,
            "reason": reason,
            "message": message[:1000],
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        self._call(
            "post", f"/api/v1/namespaces/{self.namespace}/events", event, content_type="application/json"
        )
