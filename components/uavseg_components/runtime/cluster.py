"""What steps ask of Kubernetes besides deploying: their own rights, and TrainJobs."""

from functools import partial
from typing import Any

from uavseg.errors import UserError
from uavseg.retry import UnavailableError, is_retryable, retry
from uavseg_serving.deploy.cluster import Cluster

TRAINER = "trainer.kubeflow.org/v1alpha1"
JSON = "application/json"


class StepCluster(Cluster):
    def require_kserve(self) -> None:
        self._require("KServe", "serving.kserve.io", "inferenceservices", ("get", "create", "patch"))

    def require_trainer(self) -> None:
        self._require("Kubeflow Trainer", TRAINER.partition("/")[0], "trainjobs", ("get", "create", "delete"))

    def _require(self, product: str, group: str, resource: str, verbs: tuple[str, ...]) -> None:
        if group not in self.api_groups():
            raise UserError(f"This cluster has no {group}. Install {product}, or check KUBECONFIG.")
        for verb in verbs:
            asked = {"namespace": self.namespace, "group": group, "resource": resource, "verb": verb}
            review = {"spec": {"resourceAttributes": asked}}
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            if not self._call("post", path, review, content_type=JSON)["status"]["allowed"]:
                raise UserError(
                    f"This account may not {verb} {resource} in {self.namespace}. Apply manifests/base "
                    "there, and name the account in its RoleBinding."
                )

    def allocatable(self, resource: str) -> int:
        nodes = self._call("get", "/api/v1/nodes")["items"]
        return sum(int(node["status"].get("allocatable", {}).get(resource, 0)) for node in nodes)

    def create_train_job(self, job: dict[str, Any]) -> None:
        """One of that name which is there already stays."""
        strict = [("fieldValidation", "Strict")]
        retry(partial(self._train_jobs, "post", "", 409, body=job, content_type=JSON, query_params=strict))

    def train_job(self, name: str) -> dict[str, Any] | None:
        return retry(partial(self._train_jobs, "get", f"/{name}", 404))

    def delete_train_job(self, name: str) -> None:
        retry(partial(self._train_jobs, "delete", f"/{name}", 404))

    def _train_jobs(self, method: str, suffix: str, unless: int, **options: Any) -> Any:
        """The server's answer, or None for the HTTP status `unless`."""
        path = f"/apis/{TRAINER}/namespaces/{self.namespace}/trainjobs{suffix}"
        try:
            return self._call(method, path, **options)
        except UserError as error:
            status = getattr(error.__cause__, "status", None)
            if status == unless:
                return None
            if not status or is_retryable(status):
                raise UnavailableError(str(error)) from error
            raise UserError(f"{error}\nTrainJobs need Kubeflow Trainer 2.3 or later.") from error
