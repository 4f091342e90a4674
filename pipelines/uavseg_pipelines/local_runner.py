"""The process in which kfp.local runs a pipeline. `local.run_locally` starts it with the run's folder."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp import dsl, local

from uavseg.inference.engines.engine import resolve_device
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import json_digest
from uavseg.storage.workspace import workspace
from uavseg_components.runtime.site import Site
from uavseg_components.runtime.step import ERROR_FILE_VARIABLE, exit_on_user_error
from uavseg_pipelines.catalog import COMPONENTS, build_pipeline, to_arguments


def execute(name: str, parameters: Mapping[str, Any], site: Site, root: Path) -> dict[str, Any]:
    """Run a pipeline under kfp.local, with its artifacts in `root`, and return its outputs."""
    pipeline = build_pipeline(name, site)
    if "gpus" in pipeline.component_spec.inputs:
        parameters = {"gpus": int(resolve_device("auto") == "cuda"), **parameters}
    arguments = to_arguments(pipeline, parameters)
    # Cached outputs are absolute paths, so a workspace that was moved or copied starts a new cache.
    cache = workspace() / "cache" / "steps" / json_digest(str(workspace()))[:12]
    runner = local.SubprocessRunner(use_venv=False)
    local.init(runner, pipeline_root=str(root), enable_caching=True, cache_root=str(cache))
    outputs = pipeline(**arguments).outputs
    return {key: value.path if isinstance(value, dsl.Artifact) else value for key, value in outputs.items()}


def _name_interpreter_by_variable() -> None:
    """kfp.local puts sys.executable in place of every `python3` in a command, even in the user's paths."""
    os.environ["UAVSEG_PYTHON"], sys.executable = sys.executable, "python3"
    for component in COMPONENTS.values():
        command = component.component_spec.implementation.container.command
        command[-2] = command[-2].replace("python3", '"$UAVSEG_PYTHON"')


if __name__ == "__main__":
    # KeyboardInterrupt would leave a loop's threads starting the tasks that are left.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    os.environ[ERROR_FILE_VARIABLE] = str(folder / "error.txt")
    _name_interpreter_by_variable()
    with exit_on_user_error():
        pipeline_name, given = json.loads((folder / "request.json").read_bytes())
        try:
            # Nothing takes this machine away, so a retry would only repeat a mistake.
            result = execute(pipeline_name, given, Site(retries=0), folder)
        except RuntimeError as error:
            # The step's own traceback, above this in the log, is the one to read.
            sys.exit(str(error))
        write_text(folder / "outputs.json", json.dumps(result))
