"""Trying each service that a run depends on."""

import os
from collections.abc import Callable
from functools import cached_property, partial

from uavseg.errors import UserError
from uavseg.extras import explain_missing_extras
from uavseg.resources import gpu_driver_present
from uavseg.retry import no_retry
from uavseg.settings import validate
from uavseg.storage.workspace import STORAGE_VARIABLE
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.service_checks import check_gpus, check_mlflow, check_storage
from uavseg_components.runtime.site import Site
from uavseg_components.runtime.trainjob import check_trainjob
from uavseg_pipelines.kfp_client import KfpClient
from uavseg_pipelines.overlay import OverlayRequest, fit_site, write_overlay
from uavseg_pipelines.profile import check_profile, read_members
from uavseg_pipelines.results import CheckResult
from uavseg_pipelines.room import check_room, count_gpus, sees_room
from uavseg_pipelines.storage_classes import check_storage_classes
from uavseg_serving.api import check_endpoint
from uavseg_serving.deploy.kserve import detect_kserve


class SkippedError(UserError):
    """Nothing says that this part is meant to be there."""


def run_check(name: str, check: Callable[[], str]) -> CheckResult:
    """Return the result of a function that describes what passed, or raises what is wrong."""
    try:
        with explain_missing_extras():
            return CheckResult(name, "ok", check())
    except UserError as error:
        return CheckResult(name, "skipped" if isinstance(error, SkippedError) else "failed", str(error))
    except OSError as error:
        return CheckResult(name, "failed", f"{error}. Check the path and your access to it.")


def _gpus_here(wanted: int) -> str:
    # A driver whose GPU torch cannot use would leave training on the CPU.
    if not (names := check_gpus(wanted or int(gpu_driver_present()))):
        raise SkippedError("This machine has no GPU. Give --gpus to require one.")
    return ", ".join(names)


class Doctor:
    """Checks one site. What it learns of Kubeflow Pipelines decides where the later checks look."""

    def __init__(self, site: Site, host: str | None, namespace: str | None) -> None:
        self._site, self._host, self._namespace = site, host, namespace
        self._for_cluster = bool(host or site.model_fields_set)
        self._connected = False
        self._backend: str | None = None

    def run(self, gpus: int, write: OverlayRequest | None) -> list[CheckResult]:
        """Return every check's result. With `write`, a site file is first written there, and then checked."""
        checks: dict[str, Callable[[], str]] = {
            "storage": partial(self._service, check_storage, STORAGE_VARIABLE),
            "mlflow": partial(self._service, check_mlflow, "MLFLOW_TRACKING_URI"),
            "pipelines": self._pipelines,
            # The overlay holds the Secrets, and is not applied yet.
            "site file" if write else "secrets": partial(self._write, write) if write else self._secrets,
            "room": self._room,
            "volumes": self._volumes,
            "kserve": self._kserve,
            "mesh": partial(self._mesh, is_applied=not write),
            "trainer": self._trainer,
            "gpus here": partial(_gpus_here, gpus),
            "gpus in cluster": self._gpus_in_cluster,
        }
        with no_retry():
            return [run_check(name, check) for name, check in checks.items()]

    @cached_property
    def _cluster(self) -> StepCluster:
        try:
            return StepCluster(self._namespace)
        except UserError as error:
            raise SkippedError(str(error)) from error

    def _service(self, check: Callable[[], str], variable: str) -> str:
        """The workspace would pass in the service's place, and say nothing about the cluster."""
        if self._for_cluster and not os.environ.get(variable):
            raise SkippedError(f"Set {variable} to check the cluster's from this machine.")
        return check()

    def _pipelines(self) -> str:
        if not self._host:
            raise SkippedError("Give --host to check Kubeflow Pipelines.")
        client = KfpClient(self._host, self._namespace)
        version, multi_user = client.connect()
        self._site.for_backend(version)
        self._connected, self._backend = True, version
        found = f"{version or 'unknown version'}, {'multi-user' if multi_user else 'standalone'}"
        try:
            given, self._namespace = self._namespace, client.steps_namespace()
        except UserError:
            return found
        if given not in (None, self._namespace):
            self._connected = False
            raise UserError(
                f"This standalone Kubeflow Pipelines runs steps in {self._namespace}, not in {given}. Leave "
                "--namespace out, and apply the Secrets and manifests there."
            )
        return f"{found}; steps run in {self._namespace}"

    def _write(self, request: OverlayRequest) -> str:
        if not self._connected:
            raise UserError("Nothing is written until the check of the pipelines passes.")
        # Without a kubeconfig this fails, where a check would be skipped.
        cluster = StepCluster(self._namespace)
        values = fit_site(cluster, self._backend, str(self._host), request)
        commands = write_overlay(request.folder, cluster, values, has_own_store=bool(request.storage))
        self._site = validate(Site, values)
        todo = "run"
        if request.storage and cluster.find(cluster.path("v1", "secrets", "uavseg")):
            todo = (
                "edit the Secrets uavseg and uavseg-mlflow, which exist and are left as they are. Their "
                "AWS_ variables, UAVSEG_STORAGE and MLFLOW_ARTIFACTS_DESTINATION must be for this bucket. "
                "Then run"
            )
        elif request.storage:
            todo = f"put your bucket's keys into {request.folder / 'secrets.yaml'}, and run"
        return f"Wrote {request.folder / 'site.yaml'}. Next, {todo}: {' && '.join(commands)}"

    def _room(self) -> str:
        if not self._for_cluster:
            raise SkippedError("Give --site or --host to check that the pods fit the nodes.")
        cluster = self._cluster
        if not sees_room(cluster):
            raise SkippedError("This account sees no nodes, or not all of their pods.")
        return check_room(cluster, self._site, has_kserve="serving.kserve.io" in cluster.api_groups())

    def _volumes(self) -> str:
        if not self._for_cluster:
            raise SkippedError("Give --site or --host to check the cluster's StorageClasses.")
        if not self._cluster.may("list", "storage.k8s.io", "storageclasses"):
            raise SkippedError("This account cannot list the StorageClasses.")
        if not (findings := check_storage_classes(self._cluster, self._site)):
            raise SkippedError("The site needs no volume.")
        return "; ".join(findings)

    def _secrets(self) -> str:
        """A pod whose Secret is missing hangs, and says why only in its events."""
        if not self._for_cluster:
            raise SkippedError("Give --site or --host to check the steps' Secrets.")
        cluster = self._cluster
        if not cluster.may("get", "", "secrets"):
            raise SkippedError(f"This account cannot read the Secrets of {cluster.namespace}.")
        for name, keys in (self._site.secret_keys | dict.fromkeys(self._site.pull_secrets, ())).items():
            found = cluster.find(cluster.path("v1", "secrets", name))
            if not found or (missing := [key for key in keys if not found.get("data", {}).get(key)]):
                problem = f"lacks {', '.join(missing)}" if found else "does not exist"
                raise UserError(f"The Secret {name} {problem} in {cluster.namespace}. Apply it there.")
        return f"present in {cluster.namespace}"

    def _kserve(self) -> str:
        cluster = self._cluster
        if "serving.kserve.io" not in cluster.api_groups() and not self._site.endpoint:
            raise SkippedError("KServe is not installed, so nothing can be deployed here.")
        # A dry run needs some address for MLflow, which a site may keep in its Secret.
        settings = {"namespace": cluster.namespace, "tracking_uri": "http://mlflow"}
        settings |= self._site.endpoint_settings({})
        StepCluster(settings["namespace"]).require_kserve()
        check_endpoint("uavseg-doctor", settings)
        version, autoscalers = (install := detect_kserve(cluster)).version, " or ".join(install.autoscalers)
        return f"{version or 'unknown version'}, with {autoscalers}; it admits an InferenceService"

    def _mesh(self, is_applied: bool) -> str:
        if not is_applied:
            raise SkippedError("Apply the overlay, then check its policies by giving its file as --site.")
        cluster = self._cluster
        if "serving.kserve.io" not in cluster.api_groups():
            raise SkippedError("KServe is not installed, so there is no endpoint to call.")
        if not (members := read_members(cluster)):
            raise SkippedError(
                f"{cluster.namespace} is no profile, or this account cannot read its policies."
            )
        return check_profile(cluster, members, self._site)

    def _trainer(self) -> str:
        if not self._site.trainer:
            raise SkippedError("The site file has no `trainer`, so a training takes one node.")
        return f"{check_trainjob(self._cluster, self._site, self._site.gpus_per_node)}; it admits a TrainJob"

    def _gpus_in_cluster(self) -> str:
        accelerator, nodes = self._site.accelerator, self._cluster.list_nodes()
        if not self._cluster.may("list", "", "nodes"):
            raise SkippedError("This account cannot list the nodes.")
        if not (count := sum(count_gpus(node, accelerator) for node in nodes)):
            raise UserError(
                f"No node offers {accelerator}. Unless the GPU pool scales from zero, install the device "
                "plugin, correct the site file's `accelerator`, or run with gpus=0."
            )
        return f"{count} x {accelerator}"
