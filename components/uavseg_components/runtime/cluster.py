"""What steps ask of Kubernetes besides deploying: their own rights, jobs, and Kubeflow itself."""

from typing import Any

from kubernetes.client import ApiException
from urllib3.exceptions import HTTPError

from uavseg.errors import UserError
from uavseg_serving.deploy.cluster import TIMEOUT_SECONDS, Cluster, RefusedError
from uavseg_serving.deploy.manifest import Manifest

TRAINER = "trainer.kubeflow.org/v1alpha1"


class StepCluster(Cluster):
    """The Kubernetes client of a step, or of `uavseg doctor`."""

    def require_kserve(self) -> None:
        """Refuse a cluster without KServe, or an account that may not deploy."""
        self._require("KServe", "serving.kserve.io", "inferenceservices", ("get", "create", "patch"))

    def require_trainer(self) -> None:
        """Refuse a cluster without Kubeflow Trainer, or an account that may not submit TrainJobs."""
        self._require("Kubeflow Trainer", TRAINER.partition("/")[0], "trainjobs", ("get", "create", "delete"))

    def require_jobs(self) -> None:
        """Refuse an account that may not run the Job that reads a volume."""
        self._require("Kubernetes", "batch", "jobs", ("get", "create", "delete"))

    def list_items(self, api_version: str, resource: str, **selectors: str) -> list[Manifest]:
        """Return the namespace's objects of one kind, or none if this account may not list them."""
        return self.find(self.path(api_version, resource), **selectors).get("items", [])

    def read_log(self, pod: str, **query: str) -> str:
        """Return a pod's log with a timestamp before each line, or "" if it cannot be had just now."""
        path, parameters = self.path("v1", "pods", pod, "log"), [("timestamps", "true"), *query.items()]
        try:
            reply = self._api.request(
                "get", path, query_params=parameters, serialize=False, _request_timeout=TIMEOUT_SECONDS
            )
            return reply.data.decode(errors="replace")
        except (ApiException, HTTPError):
            return ""

    def _require(self, product: str, group: str, resource: str, verbs: tuple[str, ...]) -> None:
        if group not in self.api_groups():
            raise UserError(f"This cluster has no {group}. Install {product}, or check KUBECONFIG.")
        for verb in verbs:
            if not self.may(verb, group, resource):
                raise UserError(
                    f"This account may not {verb} {resource} in {self.namespace}. Apply manifests/base "
                    "there, and name the account in its RoleBinding."
                )

    def may(self, verb: str, group: str, resource: str) -> bool:
        """Return whether this account has a right in its namespace."""
        asked = {"namespace": self.namespace, "group": group, "resource": resource, "verb": verb}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return self.request("post", path, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]

    def list_nodes(self) -> list[Any]:
        """Return the nodes that report their size, or none if this account may not list them."""
        return [
            node for node in self.find("/api/v1/nodes").get("items", []) if "allocatable" in node["status"]
        ]

    def pipelines_namespace(self) -> str:
        """Return the namespace of the Kubeflow Pipelines backend, or the usual one if it cannot be seen."""
        services = self.find("/api/v1/services", field_selector="metadata.name=ml-pipeline").get("items")
        return services[0]["metadata"]["namespace"] if services else "kubeflow"

    def create_pipelines_token(self, seconds: int) -> str:
        """Return a token of the profile's account that only the Kubeflow Pipelines API accepts."""
        path = self.path("v1", "serviceaccounts", "default-editor", "token")
        spec = {"audiences": ["pipelines.kubeflow.org"], "expirationSeconds": seconds}
        return self.request("post", path, {"spec": spec})["status"]["token"]

    def stop_workflow(self, name: str) -> None:
        """End a pipeline run as Kubeflow's Terminate button does. Argo retries nothing past its deadline."""
        path, patch = (
            self.path("argoproj.io/v1alpha1", "workflows", name),
            {"spec": {"activeDeadlineSeconds": 0}},
        )
        self.request("patch", path, patch, content_type="application/merge-patch+json")

    def request_trainjob(self, method: str, name: str = "", body: Any = None, **options: Any) -> Any:
        """Return the server's answer, or None if the TrainJob is missing or is there already."""
        path = self.path(TRAINER, "trainjobs", name).rstrip("/")
        try:
            return self.request(method, path, body, **options)
        except RefusedError as error:
            if error.status == (409 if method == "post" else 404):
                return None
            raise
