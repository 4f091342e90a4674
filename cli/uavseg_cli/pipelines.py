"""`uavseg demo`, `run`, `upload`, `compile` and `doctor`."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from uavseg.errors import UserError
from uavseg_cli.options import AsJson, Overrides, SiteFile, show
from uavseg_pipelines import api
from uavseg_pipelines.results import CheckResult, PipelineFailedError

Host = Annotated[
    str | None, typer.Option(metavar="URL", help="The URL of a cluster's Kubeflow Pipelines API.")
]
Namespace = Annotated[str | None, typer.Option(help="The namespace of your profile, in multi-user Kubeflow.")]


@contextmanager
def _exit_if_failed() -> Iterator[None]:
    try:
        yield
    except PipelineFailedError as error:
        print(error, file=sys.stderr)
        sys.exit(1)


def _show_outputs(outputs: dict[str, Any], as_json: bool) -> None:
    shown = {key: round(value, 4) if isinstance(value, float) else value for key, value in outputs.items()}
    show(outputs, as_json, *(f"{key}: {value}" for key, value in shown.items()))
    if outputs.get("failed_trials"):
        raise PipelineFailedError("Some trials failed; the report says why. The same command retries those.")


def _show_checks(results: list[CheckResult], as_json: bool) -> None:
    lines = [f"{each.status:8}{each.name:17}{each.detail}" for each in results]
    show([asdict(each) for each in results], as_json, *lines)
    if any(each.status == "failed" for each in results):
        sys.exit(2)


def demo(
    host: Host = None,
    site: SiteFile = None,
    namespace: Namespace = None,
    gateway: Annotated[
        str | None, typer.Option(metavar="URL", help="The address at which you open Kubeflow's dashboard.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run the whole pipeline on generated scenes, then make one REST call.

    With --host, do so on a cluster, release a second version, and check each part on the way.
    """
    if host:
        if not site:
            raise UserError("The demo needs the cluster's site file, which names the images. Add --site.")
        _show_checks(api.demo_on_cluster(host, site, namespace=namespace, gateway=gateway), as_json)
        return
    if site or namespace or gateway:
        raise UserError("--site, --namespace and --gateway are for a cluster. Add --host.")
    with _exit_if_failed():
        result = api.demo()
    _show_outputs(result.outputs | {"photo": result.photo, "mask": result.mask}, as_json)


def run(
    pipeline: Annotated[
        str, typer.Argument(help="The pipeline to run: single, csn, compress, study, batch or deploy.")
    ],
    parameters: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=VALUE", help="The pipeline's parameters.")
    ] = None,
    overrides: Overrides = None,
    host: Host = None,
    site: SiteFile = None,
    namespace: Namespace = None,
    experiment: Annotated[
        str | None, typer.Option(help="The Kubeflow experiment that gets the run. [default: uavseg]")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Submit the run, and do not wait for it.")] = False,
    schedule: Annotated[
        str | None,
        typer.Option(
            metavar="CRON",
            help="Create a recurring run, such as '30 2 * * mon' or @weekly, in the cluster's time zone. It "
            "replaces this pipeline's earlier schedule for the same model or output folder.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a Kubeflow pipeline on this machine, or on --host. --set adds to its `settings` parameter."""
    from uavseg.settings import NONE, parse_pairs, split_words

    values = parse_pairs(parameters or [])
    if overrides:
        values["settings"] = shlex.join([*split_words(values.get("settings", NONE)), *overrides])
    with _exit_if_failed():
        result = api.run(
            pipeline,
            values,
            host=host,
            site=site,
            namespace=namespace,
            experiment=experiment,
            detach=detach,
            schedule=schedule,
        )
        on_cluster = {key: value for key, value in asdict(result).items() if key != "outputs" and value}
        _show_outputs(on_cluster | result.outputs, as_json)


def upload(
    host: Annotated[str, typer.Option(metavar="URL", help="The Kubeflow Pipelines API.")],
    site: SiteFile = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Upload every pipeline to a cluster, to be run from the Kubeflow UI."""
    versions = api.upload(host, site=site, namespace=namespace)
    show([asdict(each) for each in versions], as_json, *(each.name for each in versions))


def compile(
    site: SiteFile = None,
    out: Annotated[
        Path, typer.Option(help="The folder in which to write pipelines/compiled/ and components/compiled/.")
    ] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write the YAML of every pipeline and component, to upload in the Kubeflow UI."""
    files = api.compile(out, site)
    show({"files": files}, as_json, *map(str, files))


def doctor(
    host: Host = None,
    site: SiteFile = None,
    namespace: Namespace = None,
    gpus: Annotated[int, typer.Option(min=0, help="The number of GPUs that this machine must have.")] = 0,
    write: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Write a site file and a kustomize overlay for the cluster into this folder.",
        ),
    ] = None,
    registry: Annotated[
        str | None, typer.Option(help="The container registry that holds uavseg's images, for --write.")
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(metavar="URI", help="An s3:// prefix in your own bucket, for --write."),
    ] = None,
    s3_endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="The server of --storage, unless it is AWS.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the storage, MLflow, Kubeflow Pipelines, KServe, Trainer and the nodes, and suggest remedies."""
    results = api.doctor(
        host=host,
        site=site,
        namespace=namespace,
        gpus=gpus,
        write=write,
        registry=registry,
        storage=storage,
        s3_endpoint=s3_endpoint,
    )
    _show_checks(results, as_json)


COMMANDS = (demo, run, upload, compile, doctor)
