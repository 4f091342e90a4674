"""`uavseg demo`, `run`, `compile` and `doctor`."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from uavseg.errors import UserError
from uavseg.extras import require_extras
from uavseg_cli.options import AsJson, Overrides, SiteFile, show

Host = Annotated[str | None, typer.Option(metavar="URL", help="The Kubeflow Pipelines API.")]
Namespace = Annotated[str | None, typer.Option(help="Your profile, in multi-user Kubeflow.")]


def _fail(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(1)


def _show_outputs(pipeline: Callable[[], dict[str, Any]], as_json: bool) -> None:
    from uavseg_pipelines.catalog import PipelineFailedError

    try:
        outputs = pipeline()
    except PipelineFailedError as error:
        _fail(str(error))
    lines = [
        f"{key}: {round(value, 4) if isinstance(value, float) else value}" for key, value in outputs.items()
    ]
    show(outputs, as_json, *lines)
    if outputs.get("failed_trials"):
        _fail("Some trials failed; the report says why. The same command retries only those.")


def demo(as_json: AsJson = False) -> None:
    """Run the whole pipeline on generated scenes, then make one REST call."""
    require_extras("train", "registry", "serve", "pipelines")
    from uavseg_pipelines.demo import demo

    _show_outputs(demo, as_json)


def run(
    pipeline: Annotated[str, typer.Argument(help="single, csn, compress, study or batch.")],
    parameters: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=VALUE", help="The pipeline's parameters.")
    ] = None,
    overrides: Overrides = None,
    host: Host = None,
    site: SiteFile = None,
    namespace: Namespace = None,
    experiment: Annotated[str | None, typer.Option(help="In Kubeflow. [default: uavseg]")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Submit, and do not follow.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a Kubeflow pipeline on this machine, or on --host. --set adds to its `settings` parameter."""
    require_extras("pipelines", *([] if host or pipeline == "batch" else ["train", "registry"]))
    from uavseg.settings import NONE, parse_pairs, split_words
    from uavseg_pipelines import remote
    from uavseg_pipelines.kfp_api import KfpApi
    from uavseg_pipelines.local import run_locally
    from uavseg_pipelines.site import read_site

    values = parse_pairs(parameters or [])
    if overrides:
        values["settings"] = shlex.join([*split_words(values.get("settings", NONE)), *overrides])
    if not host:
        if site or namespace or experiment or detach:
            raise UserError("--site, --namespace, --experiment and --detach are for a cluster. Add --host.")
        return _show_outputs(lambda: run_locally(pipeline, values), as_json)
    api = KfpApi(host, namespace)
    started = remote.submit(api, pipeline, values, read_site(site), experiment or "uavseg")
    _show_outputs(lambda: started | ({} if detach else {"state": remote.follow(api, **started)}), as_json)


def compile(
    site: SiteFile = None,
    out: Annotated[Path, typer.Option(help="Gets pipelines/compiled/ and components/compiled/.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write the YAML of every pipeline and component, to upload in the Kubeflow UI."""
    from uavseg.storage.paths import local_output
    from uavseg_pipelines.catalog import compile_all
    from uavseg_pipelines.site import read_site

    files = compile_all(local_output(out), read_site(site))
    show({"files": files}, as_json, *map(str, files))


def doctor(
    host: Host = None,
    site: SiteFile = None,
    namespace: Namespace = None,
    gpus: Annotated[int, typer.Option(min=0, help="GPUs that this machine must have.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Try storage, MLflow, Kubeflow Pipelines, KServe and the GPUs, and say how to mend what fails."""
    from uavseg_pipelines.doctor import examine
    from uavseg_pipelines.site import read_site

    findings = examine(read_site(site), host, namespace, gpus)
    lines = [f"{each.status:8}{each.name:17}{each.detail}" for each in findings]
    show([each.model_dump() for each in findings], as_json, *lines)
    if any(each.status == "failed" for each in findings):
        sys.exit(2)


COMMANDS = (demo, run, compile, doctor)
