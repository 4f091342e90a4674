"""What steps ask of Kubernetes besides deploying: their own rights, and TrainJobs."""

from typing import Any

from uavseg.errors import UserError
from uavseg_serving.deploy.cluster import Cluster, RefusedError

TRAINER = "trainer.kubeflow.org/v1alpha1"


class StepCluster(Cluster):
    """The Kubernetes client of a step, or of `uavseg doctor`."""

    def require_kserve(self) -> None:
        """Refuse a cluster without KServe, or an account that may not deploy."""
        self._require("KServe", "serving.kserve.io", "inferenceservices", ("get", "create", "patch"))

    def require_trainer(self) -> None:
        """Refuse a cluster without Kubeflow Trainer, or an account that may not submit TrainJobs."""
        self._require("Kubeflow Trainer", TRAINER.partition("/")[0], "trainjobs", ("get", "create", "delete"))

    def _require(self, product: str, group: str, resource: str, verbs: tuple[str, ...]) -> None:
        if group not in self.api_groups():
            raise UserError(f"This cluster has no {group}. Install {product}, or check KUBECONFIG.")
        for verb in verbs:
            asked = {"namespace": self.namespace, "group": group, "resource": resource, "verb": verb}
            review = {"spec": {"resourceAttributes": asked}}
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            if not self.request("post", path, review)["status"]["allowed"]:
                raise UserError(
                    f"This account may not {verb} {resource} in {self.namespace}. Apply manifests/base "
                    "there, and name the account in its RoleBinding."
                )

    def allocatable(self, resource: str) -> int:
        """Return how much of a resource, such as nvidia.com/gpu, all nodes offer together."""
        nodes = self.request("get", "/api/v1/nodes")["items"]
        return sum(int(node["status"].get("allocatable", {}).get(resource, 0)) for node in nodes)

    def request_trainjob(self, method: str, name: str = "", body: Any = None, **options: Any) -> Any:
        """Return the server's answer, or None if the TrainJob is missing or is there already."""
        path = f"/apis/{TRAINER}/namespaces/{self.namespace}/trainjobs/{name}".rstrip("/")
        try:
            return self.request(method, path, body, **options)
        except RefusedError as error:
            if error.status == (409 if method == "post" else 404):
                return None
            raise
