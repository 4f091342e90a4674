"""Running a pipeline on a Kubeflow cluster: upload, submit, follow."""

import logging
import tempfile
import time
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from kfp.compiler import Compiler

from uavseg.retry import retry
from uavseg.storage.documents import file_digest
from uavseg_components.runtime.site import Site
from uavseg_pipelines.catalog import build_pipeline, to_arguments
from uavseg_pipelines.kfp_client import KfpClient
from uavseg_pipelines.results import PipelineFailedError, RunResult

logger = logging.getLogger(__name__)

POLL_SECONDS = 15.0
FINAL_STATES = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")


def _upload(client: KfpClient, pipeline: Any) -> dict[str, str]:
    """A version is named by its content, so the same YAML is uploaded once."""
    pipeline_id = client.find_or_create("pipelines", pipeline.name)["pipeline_id"]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "pipeline.yaml")
        Compiler().compile(pipeline, str(file))
        name = f"{pipeline.name}-{file_digest(file)[:12]}"
        version = client.find(f"pipelines/{pipeline_id}/versions", "pipeline_versions", name) or client.call(
            "POST",
            "pipelines/upload_version",
            params={"pipelineid": pipeline_id, "name": name},
            files={"uploadfile": (file.name, file.read_bytes())},
        )
    return {"pipeline_id": pipeline_id, "pipeline_version_id": version["pipeline_version_id"]}


def submit(
    client: KfpClient, name: str, parameters: Mapping[str, Any], site: Site, experiment: str
) -> RunResult:
    """Upload the pipeline unless it is there, and start a run."""
    pipeline = build_pipeline(name, site)
    arguments = to_arguments(pipeline, parameters)
    client.check()
    run = {
        "display_name": f"{pipeline.name} {datetime.now():%Y-%m-%d %H:%M:%S}",
        "experiment_id": client.find_or_create("experiments", experiment)["experiment_id"],
        "pipeline_version_reference": _upload(client, pipeline),
        "runtime_config": {"parameters": arguments},
    }
    run_id = client.call("POST", "runs", json=run)["run_id"]
    return RunResult({}, run_id, f"{client.host}/#/runs/details/{run_id}")


def follow(client: KfpClient, started: RunResult) -> RunResult:
    """Log each step's changes of state until the run ends."""
    run_id, page = started.run_id, started.page
    logger.info(f"Following {page}\nThe run goes on if this command is stopped.")
    shown: dict[str, str] = {}
    while True:
        run = retry(partial(client.call, "GET", f"runs/{run_id}"))
        tasks = run.get("run_details", {}).get("task_details", [])
        states = {task.get("display_name", ""): task.get("state", "PENDING") for task in tasks}
        for step, state in states.items():
            # Kubeflow lists a driver beside every step, which matters only when it fails.
            if shown.get(step) != state and (state == "FAILED" or not step.endswith("-driver")):
                logger.info(f"{step}: {state.lower()}")
        shown = states
        if run.get("state") in FINAL_STATES:
            break
        time.sleep(POLL_SECONDS)
    if run["state"] != "SUCCEEDED":
        reason = run.get("error", {}).get("message", "")
        raise PipelineFailedError(f"The run ended as {run['state']}. {reason}\nIts steps' logs are at {page}")
    return RunResult({}, run_id, page, run["state"])
