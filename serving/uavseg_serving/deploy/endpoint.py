"""Reading an InferenceService that uavseg made: its version, its settings and the state of its rollout."""

import re
from copy import deepcopy
from datetime import datetime
from typing import Self
from urllib.parse import urlsplit

from uavseg.errors import UserError
from uavseg.registry.names import ResolvedVersion, parse_address
from uavseg.storage.documents import Record
from uavseg_serving.deploy.canary import CanaryLimits
from uavseg_serving.deploy.cluster import Cluster, RefusedError
from uavseg_serving.deploy.manifest import (
    AUTOSCALER_CLASS,
    FOLLOWS,
    MANAGED_BY,
    MODE,
    ROLLOUT,
    SPEC_VARIABLE,
    STABLE,
    Manifest,
    env_entry,
    predictor_container,
)
from uavseg_serving.deploy.settings import SERVICE_NAME, Autoscaler

SERVICES = "serving.kserve.io/v1beta1", "inferenceservices"
# KServe and Knative report such a host until an operator configures a domain.
PLACEHOLDER_HOST = r"(.*\.)?example\.(com|net|org)"


class PodTemplate(Record):
    """The parts of a pod's spec that identify its rollout: the settings' digest and the version."""

    spec_id: str
    """A digest of the settings. A suffix after a dot makes otherwise equal pods differ."""
    arguments: tuple[str, ...]

    @classmethod
    def of(cls, pod: Manifest) -> Self:
        """Read the spec of a predictor, a revision or a pod."""
        spec_id = env_entry(pod, SPEC_VARIABLE).get("value", "")
        return cls(spec_id=spec_id, arguments=predictor_container(pod)["args"])

    @property
    def settings_id(self) -> str:
        return self.spec_id.partition(".")[0]

    @property
    def version(self) -> int:
        return int(self.arguments[self.arguments.index("--model-version") + 1])

    @property
    def digest(self) -> str:
        return self.arguments[self.arguments.index("--digest") + 1]


class Release(Record):
    """The desired state of an endpoint, which a rollout applies."""

    predictor: Manifest
    """The InferenceService's `spec.predictor`, without the traffic split."""
    stable: str
    """The `version_key` of the version that is to get all requests but a canary's."""
    follows: str | None = None
    """The alias that the reconciler watches, as models:/NAME@ALIAS."""


class RolloutState(Record):
    """A rollout's state. It is stored in an annotation, so `deploy` and the reconciler can both go on."""

    started: datetime | None = None
    """None once the rollout is over."""
    next_percent: int | None = None
    """The share that the new pods get as soon as they are ready."""
    previous: Release | None = None
    """The last release that answered every request, for an abort or a failure to return to."""
    replaced_revision: str | None = None
    """Knative's latest revision before this rollout."""
    failure: str | None = None
    """Why the rollout before this one was undone."""
    canary_limits: CanaryLimits | None = None
    """What the reconciler holds the canary to, for as long as it is one."""


def version_key(resolved: ResolvedVersion) -> str:
    """Return the version's address and digest.

    Both are needed: a bundle can be registered anew, and a deleted model's numbers start again.
    """
    return f"{resolved.address} {resolved.digest}"


def endpoint_name(name: str) -> str:
    """Return an endpoint's name as it is, or the name of a registered model's endpoint."""
    if not re.fullmatch(SERVICE_NAME, dashed := re.sub("[_.]", "-", name.lower())):
        raise UserError(f"Kubernetes cannot name an endpoint '{dashed}'. Deploy it with --set name=NAME.")
    return dashed


def edited_error(name: str) -> UserError:
    """Return the error for an InferenceService that someone has changed beyond recognition."""
    return UserError(
        f"The InferenceService {name} was edited, and uavseg can no longer read it. Undo the edit, or delete "
        "it with kubectl and deploy again."
    )


class Endpoint:
    """One InferenceService, as it was when it was read."""

    def __init__(self, service: Manifest) -> None:
        self.service = service
        self.name: str = service["metadata"]["name"]
        self.annotations: dict[str, str] = service["metadata"].get("annotations", {})
        self.predictor: Manifest = service["spec"]["predictor"]
        self.status: Manifest = service.get("status", {})
        self.predictor_status: Manifest = self.status.get("components", {}).get("predictor", {})
        self.percent: int | None = self.predictor.get("canaryTrafficPercent")
        try:
            self.template = PodTemplate.of(self.predictor)
            self.rollout = RolloutState.model_validate_json(self.annotations.get(ROLLOUT, "{}"))
            self.stable_address, _, stable_digest = self.annotations[STABLE].partition(" ")
            stable = int(parse_address(self.stable_address)["version"]), stable_digest
            self.is_canary = stable != (self.template.version, self.template.digest)
        except (KeyError, StopIteration, ValueError) as error:
            raise edited_error(self.name) from error

    @property
    def release(self) -> Release:
        predictor = {key: value for key, value in self.predictor.items() if key != "canaryTrafficPercent"}
        stable, follows = self.annotations[STABLE], self.annotations.get(FOLLOWS)
        return Release(predictor=deepcopy(predictor), stable=stable, follows=follows)

    @property
    def stable_release(self) -> Release:
        """The release with the stable version's settings, as far as they are known during a canary."""
        return (self.rollout.previous if self.is_canary else None) or self.release

    @property
    def manifest(self) -> Manifest:
        """The InferenceService without its status, the server's fields and the state of its rollout."""
        metadata = {key: self.service["metadata"][key] for key in ("name", "namespace", "labels")}
        metadata["annotations"] = {key: value for key, value in self.annotations.items() if key != ROLLOUT}
        kind = {key: self.service[key] for key in ("apiVersion", "kind")}
        return kind | {"metadata": metadata, "spec": self.service["spec"]}

    @property
    def autoscaler(self) -> Autoscaler:
        # The status is what KServe really runs: it takes its default for a mode whose name it does not know.
        if (self.status.get("deploymentMode") or self.annotations.get(MODE)) in ("Knative", "Serverless"):
            return "knative"
        return "keda" if self.annotations.get(AUTOSCALER_CLASS) == "keda" else "hpa"

    @property
    def internal_url(self) -> str | None:
        """The address that KServe reports for the cluster's pods."""
        return self.status.get("address", {}).get("url")

    @property
    def placeholder_url(self) -> str | None:
        """The address that KServe reports for outside callers, if its domain is someone else's."""
        url = self.status.get("url") or ""
        return url if re.fullmatch(PLACEHOLDER_HOST, urlsplit(url).hostname or "") else None

    def predict_url(self, base: str | None = None) -> str | None:
        """Return the prediction URL, at `base` or at the address that KServe reports for outside callers.

        A placeholder gives way to the internal address, since users send their tokens to this URL.
        """
        base = base or (self.internal_url if self.placeholder_url else self.status.get("url"))
        return base and f"{base.rstrip('/')}/v1/models/{self.name}:predict"


def find_endpoint(cluster: Cluster, name: str) -> Endpoint | None:
    """Return the endpoint of that name, if there is one. Someone else's InferenceService is an error."""
    try:
        service = cluster.request("get", cluster.path(*SERVICES, name))
    except RefusedError as error:
        if error.status == 404:
            return None
        raise
    if service["metadata"].get("labels", {}).get(MANAGED_BY) != "uavseg":
        raise UserError(f"The InferenceService {name} is not uavseg's. Give the endpoint another name.")
    return Endpoint(service)


def get_endpoint(cluster: Cluster, name: str) -> Endpoint:
    """Return the endpoint of that name, which must exist."""
    if endpoint := find_endpoint(cluster, name):
        return endpoint
    raise UserError(f"There is no endpoint {name} in {cluster.namespace}. Check the name and the namespace.")
