"""One function for each of `uavseg demo`, `run`, `upload`, `compile` and `doctor`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg.extras import require_extras
from uavseg_pipelines.cron import to_kubeflow_cron
from uavseg_pipelines.results import CheckResult, DemoResult, PipelineVersion, RunResult


def demo() -> DemoResult:
    """Run the `single` pipeline on generated scenes, serve its model, and send it a scene it has not seen."""
    require_extras("train", "registry", "serve", "pipelines")
    from uavseg_pipelines.demo import run_demo

    return run_demo()


def demo_on_cluster(
    host: str, site: Path, *, namespace: str | None = None, gateway: str | None = None
) -> list[CheckResult]:
    """Take the demo through a cluster to a prediction and a second version, and check each on the way.

    `gateway` is the address of Kubeflow's dashboard, which alone gets UAVSEG_COOKIE or UAVSEG_TOKEN.
    MLFLOW_TRACKING_URI must name the cluster's MLflow. A failure is a result, not an exception.
    """
    require_extras("serve", "pipelines")
    if gateway and not gateway.startswith(("http://", "https://")):
        raise UserError("--gateway needs an address, such as https://kubeflow.example.org.")
    from uavseg_pipelines.cluster_demo import ClusterDemo
    from uavseg_pipelines.kfp_client import KfpClient
    from uavseg_pipelines.site import read_site

    return ClusterDemo(KfpClient(host, namespace), read_site(site), gateway).run()


def run(
    pipeline: str,
    parameters: Mapping[str, Any],
    *,
    host: str | None = None,
    site: Path | None = None,
    namespace: str | None = None,
    experiment: str | None = None,
    detach: bool = False,
    schedule: str | None = None,
) -> RunResult:
    """Run a pipeline to its end, on this machine or on the Kubeflow Pipelines API at `host`.

    A parameter of several words may be a dict or a list. `site` is the cluster's site file, `namespace` a
    profile, and `detach` returns once the run is submitted. A mistake raises UserError, and any other failed
    step PipelineFailedError.

    `schedule` is a crontab's five fields, or a macro such as `@weekly`, in the cluster's time zone, which is
    UTC by default. It creates a recurring run and returns. That replaces the experiment's earlier schedule of
    this pipeline with the same `model_name`, `out`, `datasets` or `model`.
    """
    trains_here = not host and pipeline not in ("batch", "deploy")
    require_extras("pipelines", *(["train", "registry"] if trains_here else []))
    if not host:
        if site or namespace or experiment or detach or schedule is not None:
            raise UserError(
                "--site, --namespace, --experiment, --detach and --schedule are for a cluster. Add --host."
            )
        from uavseg_pipelines.local import run_locally

        return RunResult(run_locally(pipeline, parameters))
    from uavseg_pipelines import remote
    from uavseg_pipelines.kfp_client import KfpClient
    from uavseg_pipelines.site import read_site

    client = KfpClient(host, namespace)
    request = client, pipeline, parameters, read_site(site), experiment or "uavseg"
    if schedule is not None:
        return remote.schedule(*request, to_kubeflow_cron(schedule))
    started = remote.submit(*request)
    return started if detach else remote.follow(client, started)


def upload(host: str, *, site: Path | None = None, namespace: str | None = None) -> list[PipelineVersion]:
    """Upload every pipeline to the Kubeflow Pipelines API at `host`, fitted to `site`. Nothing is run."""
    require_extras("pipelines")
    from uavseg_pipelines.kfp_client import KfpClient
    from uavseg_pipelines.remote import upload_all
    from uavseg_pipelines.site import read_site

    return upload_all(KfpClient(host, namespace), read_site(site))


def compile(out: str | Path = ".", site: Path | None = None) -> list[Path]:
    """Write the YAML of every pipeline and component under `out`, fitted to `site`, and return the files."""
    from uavseg.storage.paths import local_output
    from uavseg_pipelines.catalog import compile_all
    from uavseg_pipelines.site import read_site

    return compile_all(local_output(out), read_site(site))


def doctor(
    *,
    host: str | None = None,
    site: Path | None = None,
    namespace: str | None = None,
    gpus: int = 0,
    write: Path | None = None,
    registry: str | None = None,
    storage: str | None = None,
    s3_endpoint: str | None = None,
) -> list[CheckResult]:
    """Try each service that a run depends on. A failure is a result, not an exception.

    Storage and MLflow are those of this process's environment, and `gpus` is how many this machine must have.
    `write` is a new folder that gets a site file and a kustomize overlay for the cluster at `host`, with the
    images in `registry`. Its data go under the s3:// prefix `storage` on the server `s3_endpoint`, or else
    into Kubeflow's own store.
    """
    if (write or registry) and (site or not (write and registry and host)):
        raise UserError("--write needs both --host and --registry, and cannot be given with --site.")
    if (storage and not write) or (s3_endpoint and not storage):
        raise UserError("--storage needs --write, and --s3-endpoint needs --storage.")
    from uavseg_pipelines.doctor import Doctor
    from uavseg_pipelines.overlay import OverlayRequest
    from uavseg_pipelines.site import read_site

    request = OverlayRequest(write, registry, storage, s3_endpoint) if write and registry else None
    return Doctor(read_site(site), host, namespace).run(gpus, request)
