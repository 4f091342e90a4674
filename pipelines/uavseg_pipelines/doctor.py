"""Trying each service that a run depends on."""

import os
from collections.abc import Callable
from functools import partial

from uavseg.errors import UserError
from uavseg.extras import explain_missing_extras
from uavseg.resources import gpu_driver_present
from uavseg.retry import no_retry
from uavseg.storage.workspace import STORAGE_VARIABLE
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.service_checks import check_gpus, check_mlflow, check_storage
from uavseg_components.runtime.site import Site
from uavseg_pipelines.kfp_client import KfpClient
from uavseg_pipelines.results import CheckResult


class _SkippedError(Exception):
    """Nothing says that this part is meant to be there."""


def _service(check: Callable[[], str], variable: str, for_cluster: bool) -> str:
    """The workspace would pass in the service's place, and say nothing about the cluster."""
    if for_cluster and not os.environ.get(variable):
        raise _SkippedError(f"Set {variable} to the site's, as this machine reaches it.")
    return check()


def _kfp(host: str | None, namespace: str | None) -> str:
    if not host:
        raise _SkippedError("Give --host to check Kubeflow Pipelines.")
    return KfpClient(host, namespace).check()


def _cluster(namespace: str | None) -> StepCluster:
    try:
        return StepCluster(namespace)
    except UserError as error:
        raise _SkippedError(str(error)) from error


def _kserve(namespace: str | None) -> str:
    (cluster := _cluster(namespace)).require_kserve()
    return f"may deploy in {cluster.namespace}"


def _trainer(namespace: str | None, site: Site) -> str:
    if not site.trainer:
        raise _SkippedError("The site file has no `trainer`.")
    (cluster := _cluster(namespace)).require_trainer()
    return f"may submit TrainJobs in {cluster.namespace}"


def _gpus_here(wanted: int) -> str:
    # A driver whose GPU torch cannot use would leave training on the CPU.
    if not (names := check_gpus(wanted or int(gpu_driver_present()))):
        raise _SkippedError("This machine has none. Give --gpus to require some.")
    return ", ".join(names)


def _gpus_in_cluster(namespace: str | None, site: Site) -> str:
    try:
        count = _cluster(namespace).allocatable(site.accelerator)
    except UserError as error:
        raise _SkippedError("This account cannot list the nodes.") from error
    if not count:
        raise UserError(
            f"No node offers {site.accelerator}. Unless the GPU pool scales from zero, install the device "
            "plugin, or correct the site file's `accelerator`."
        )
    return f"{count} x {site.accelerator}"


def _run_check(name: str, check: Callable[[], str]) -> CheckResult:
    try:
        with explain_missing_extras(), no_retry():
            return CheckResult(name, "ok", check())
    except _SkippedError as reason:
        return CheckResult(name, "skipped", str(reason))
    except UserError as error:
        return CheckResult(name, "failed", str(error))
    except OSError as error:
        return CheckResult(name, "failed", f"{error}. Check the path and your access to it.")


def run_checks(site: Site, host: str | None, namespace: str | None, gpus: int) -> list[CheckResult]:
    """Return the result of every check."""
    for_cluster = bool(host or site.model_fields_set)
    checks: dict[str, Callable[[], str]] = {
        "storage": partial(_service, check_storage, STORAGE_VARIABLE, for_cluster),
        "mlflow": partial(_service, check_mlflow, "MLFLOW_TRACKING_URI", for_cluster),
        "pipelines": partial(_kfp, host, namespace),
        "kserve": partial(_kserve, namespace),
        "trainer": partial(_trainer, namespace, site),
        "gpus here": partial(_gpus_here, gpus),
        "gpus in cluster": partial(_gpus_in_cluster, namespace, site),
    }
    return [_run_check(name, check) for name, check in checks.items()]
