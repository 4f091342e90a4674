"""Running a pipeline on a Kubeflow cluster: upload, submit or schedule, follow."""

import json
import logging
import re
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from kfp.compiler import Compiler

from uavseg.errors import UserError, unknown_name_error
from uavseg.ingest.settings import IngestSettings
from uavseg.registry.gate import GateSettings
from uavseg.retry import no_retry, retry
from uavseg.settings import NONE, parse_pairs
from uavseg.storage.documents import file_digest
from uavseg.training.settings import TrainSettings
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import Site
from uavseg_pipelines.catalog import COMPONENTS, build_pipeline, build_supported, to_arguments
from uavseg_pipelines.form import describe_pipeline, describe_version
from uavseg_pipelines.kfp_client import KfpClient, KfpInstall
from uavseg_pipelines.results import PipelineFailedError, PipelineVersion, RunResult
from uavseg_serving.deploy.settings import DeploySettings

logger = logging.getLogger(__name__)

POLL_SECONDS = 15.0
BATCH_EXPERIMENT = "uavseg-batch"
FINAL_STATES = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")
# The first of these that a pipeline has tells its recurring runs apart.
TARGET_PARAMETERS = ("model_name", "out", "datasets", "model")
# The keys that each settings parameter of a training pipeline takes.
SETTING_NAMES = {
    "settings": [*TrainSettings.model_fields],
    "ingest_settings": [*IngestSettings.model_fields],
    "aux_ingest_settings": [*IngestSettings.model_fields],
    "release_settings": [*GateSettings.model_fields, *DeploySettings.model_fields],
}


def _upload(client: KfpClient, pipeline: Any, as_newest: bool = False) -> PipelineVersion:
    """A version is named by its content, so the same YAML is uploaded once.

    The UI offers the newest version. With `as_newest`, one that has been overtaken is uploaded again.
    """
    listed = client.find_or_create("pipelines", pipeline.name, description=describe_pipeline(pipeline))
    pipeline_id = listed["pipeline_id"]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "pipeline.yaml")
        Compiler().compile(pipeline, str(file))
        name = f"{pipeline.name}-{file_digest(file)[:12]}"
        content = file.read_bytes()
    versions = f"pipelines/{pipeline_id}/versions"
    version = client.find(versions, "pipeline_versions", name)
    if version and as_newest:
        newest_first = {"sort_by": "created_at desc", "page_size": 1}
        version = client.call("GET", versions, params=newest_first)["pipeline_versions"][0]
        if not version["display_name"].startswith(name):
            version = None
            name += f"-{uuid.uuid4().hex[:6]}"
    if not version:
        query = {"pipelineid": pipeline_id, "name": name, "description": describe_version(pipeline)}
        files = {"uploadfile": ("pipeline.yaml", content)}
        version = client.call("POST", "pipelines/upload_version", params=query, files=files)
    return PipelineVersion(version["display_name"], pipeline_id, version["pipeline_version_id"])


def _page(client: KfpClient, install: KfpInstall, kind: str, run_id: str) -> str:
    """Return the page of a run or a recurring run, as a path if the dashboard's address is unknown."""
    route = f"#/{kind}/details/{run_id}"
    if not install.multi_user:
        return f"{client.host}/{route}"
    # Only the gateway tells the pages who the user is, so they fail through a port forwarded past it.
    gateway = client.host.removesuffix("/pipeline") if client.host.endswith("/pipeline") else ""
    return f"{gateway}/_/pipeline/?ns={client.steps_namespace()}{route}"


def _list_schedules(client: KfpClient, install: KfpInstall) -> Iterator[dict[str, Any]]:
    """Yield the enabled recurring runs of all the profile's experiments."""
    query = {"namespace": client.steps_namespace()} if install.multi_user else {}
    while True:
        reply = client.call("GET", "recurringruns", params=query)
        yield from (each for each in reply.get("recurringRuns", []) if each.get("status") == "ENABLED")
        if not reply.get("next_page_token"):
            return
        query["page_token"] = reply["next_page_token"]


def _log_batch_call(client: KfpClient, batch: PipelineVersion) -> None:
    """Log the request that starts `batch`. It needs an experiment, which is created if it is missing."""
    parameters = {
        "inputs": "s3://BUCKET/IMAGE",
        "out": "s3://BUCKET/FOLDER",
        "model": "models:/NAME@champion",
    }
    body = {
        "display_name": "orthomosaic",
        "experiment_id": client.find_or_create("experiments", BATCH_EXPERIMENT)["experiment_id"],
        # Without a version, the backend takes the latest, so the request outlasts an upgrade.
        "pipeline_version_reference": {"pipeline_id": batch.pipeline_id},
        "runtime_config": {"parameters": parameters},
    }
    logger.info(f"A program starts `batch` with POST /pipeline/apis/v2beta1/runs and:\n{json.dumps(body)}")


def upload_all(client: KfpClient, site: Site) -> list[PipelineVersion]:
    """Upload every pipeline that the cluster's backend can run."""
    install = client.connect()
    pipelines = build_supported(site.for_backend(install.version))
    versions = {name: _upload(client, pipeline, as_newest=True) for name, pipeline in pipelines.items()}
    if "batch" in versions:
        _log_batch_call(client, versions["batch"])
    current = {version.pipeline_id: version.id for version in versions.values()}
    for recurring in _list_schedules(client, install):
        reference = recurring.get("pipeline_version_reference", {})
        wanted = current.get(reference.get("pipeline_id"))
        # A schedule that names no version takes the latest at each run.
        if wanted and reference.get("pipeline_version_id", wanted) != wanted:
            logger.warning(
                f"The schedule '{recurring['display_name']}' keeps an older version, with its images and "
                "site file. Repeat its `uavseg run --schedule` command, or replace it at "
                f"{_page(client, install, 'recurringrun', recurring['recurring_run_id'])}"
            )
    return list(versions.values())


def _refuse_unknown_settings(arguments: Mapping[str, Any]) -> None:
    """The run's first step checks everything, but a schedule's may be a week away."""
    for parameter, known in SETTING_NAMES.items():
        for key in parse_pairs(arguments.get(parameter, NONE)):
            if key not in known:
                raise unknown_name_error("setting", key, sorted(known))


def _prepare_run(
    client: KfpClient, name: str, parameters: Mapping[str, Any], site: Site, experiment: str
) -> tuple[Any, dict[str, Any]]:
    """Upload the pipeline unless it is there. Return it, with the fields of a single or recurring run."""
    pipeline = build_pipeline(name, site)
    arguments = to_arguments(pipeline, parameters)
    if "source" in arguments:
        _refuse_unknown_settings(arguments)
    version = _upload(client, pipeline)
    return pipeline, {
        "experiment_id": client.find_or_create("experiments", experiment)["experiment_id"],
        "pipeline_version_reference": {"pipeline_id": version.pipeline_id, "pipeline_version_id": version.id},
        "runtime_config": {"parameters": arguments},
    }


def submit(
    client: KfpClient, name: str, parameters: Mapping[str, Any], site: Site, experiment: str
) -> RunResult:
    """Start a run."""
    install = client.connect()
    pipeline, run = _prepare_run(client, name, parameters, site.for_backend(install.version), experiment)
    run["display_name"] = f"{pipeline.name} {datetime.now():%Y-%m-%d %H:%M:%S}"
    run_id = client.call("POST", "runs", json=run)["run_id"]
    return RunResult({}, run_id, _page(client, install, "runs", run_id))


def schedule(
    client: KfpClient, name: str, parameters: Mapping[str, Any], site: Site, experiment: str, cron: str
) -> RunResult:
    """Create a recurring run, and disable the experiment's last one of this pipeline and target."""
    install = client.connect()
    pipeline, run = _prepare_run(client, name, parameters, site.for_backend(install.version), experiment)
    inputs = pipeline.component_spec.inputs
    target = next(key for key in TARGET_PARAMETERS if key in inputs)
    title = f"{pipeline.name} {run['runtime_config']['parameters'].get(target, inputs[target].default)}"
    scope = {"experiment_id": run["experiment_id"], "sort_by": "created_at desc"}
    earlier = client.find("recurringruns", "recurringRuns", title, **scope)
    run |= {
        "display_name": title,
        "trigger": {"cron_schedule": {"cron": cron}},
        "mode": "ENABLE",
        # Runs that overlapped, or made up for missed ones, would only repeat each other's work.
        "max_concurrency": "1",
        "no_catchup": True,
    }
    run_id = client.call("POST", "recurringruns", json=run)["recurring_run_id"]
    if earlier:
        # Deleting it would also end its run in progress.
        client.call("POST", f"recurringruns/{earlier['recurring_run_id']}:disable")
        logger.info(f"This replaces the earlier schedule '{title}', which is now disabled.")
    return RunResult({}, run_id, _page(client, install, "recurringrun", run_id), "SCHEDULED")


def _task_states(run: Mapping[str, Any]) -> dict[str, str]:
    """Kubeflow lists all of Argo's nodes: one for each task, and more for its driver and its attempts."""
    states: dict[str, Counter[str]] = defaultdict(Counter)
    for node in run.get("run_details", {}).get("task_details", []):
        name, state = node.get("display_name", ""), node.get("state", "PENDING").lower()
        component = re.sub(r"-\d+$", "", name).replace("-", "_")
        is_task = component in COMPONENTS.keys() - {"select_nodes"}
        if is_task or (name.endswith("-driver") and state == "failed"):
            states[name][state] += 1
    return {
        name: ", ".join(
            f"{n} {state}" if counts.total() > 1 else state for state, n in sorted(counts.items())
        )
        for name, counts in states.items()
    }


def _read_steps(client: KfpClient, run_id: str | None) -> tuple[dict[str, Any], list[str]]:
    """Return the outputs and errors that the steps left in their pods. Kubeflow's API offers neither."""
    try:
        with no_retry():
            cluster = StepCluster(client.steps_namespace())
            pods = cluster.request(
                "get", cluster.path("v1", "pods"), label_selector=f"pipeline/runid={run_id}"
            )
    except UserError as error:
        logger.warning(
            f"The run's outputs are shown only in the Kubeflow UI, as its pods are unreadable: {error}"
        )
        return {}, []
    outputs: dict[str, Any] = {}
    errors = []
    for pod in sorted(pods["items"], key=lambda pod: pod["metadata"]["creationTimestamp"]):
        for container in pod["status"].get("containerStatuses", []):
            ended = container["state"].get("terminated", {})
            if container["name"] != "main" or not (message := ended.get("message")):
                continue
            if ended["exitCode"]:
                errors.append(message)
            else:
                # The kubelet cuts a long message short.
                with suppress(ValueError):
                    outputs |= json.loads(message)
    return outputs, errors


def follow(client: KfpClient, started: RunResult) -> RunResult:
    """Log each task's changes of state until the run ends, and return its outputs."""
    logger.info(
        f"Following the run, which Kubeflow's dashboard shows at {started.page}\n"
        "The run goes on if this command is stopped."
    )
    shown: dict[str, str] = {}
    while True:
        run = retry(partial(client.call, "GET", f"runs/{started.run_id}"))
        for task, state in (states := _task_states(run)).items():
            if shown.get(task) != state:
                logger.info(f"{task}: {state}")
        shown = states
        if run.get("state") in FINAL_STATES:
            break
        time.sleep(POLL_SECONDS)
    outputs, errors = _read_steps(client, started.run_id)
    if run["state"] != "SUCCEEDED":
        reason = errors[-1] if errors else run.get("error", {}).get("message", "")
        lines = [f"The run ended as {run['state']}. {reason}", *(f"{k}: {v}" for k, v in outputs.items())]
        raise PipelineFailedError("\n".join([*lines, f"Its steps' logs are at {started.page}"]))
    return replace(started, outputs=outputs, state=run["state"])
