import json
import logging
import sys
import threading
import warnings
from contextlib import redirect_stdout

import pytest
from kfp.dsl.executor import Executor
from kfp.local import status, subprocess_task_handler

from tests.components.site import profile  # noqa: F401
from tests.kube.controllers import platform  # noqa: F401
from tests.kube.kubelet import fork_server  # noqa: F401
from tests.registry.fixtures import painted  # noqa: F401
from uavseg_components.runtime.site import Site
from uavseg_pipelines import local, local_runner
from uavseg_pipelines.catalog import COMPONENTS


@pytest.fixture
def steps_in_process(tmp_path_factory, monkeypatch):
    """kfp.local calls each step in this process, which saves importing the libraries for each again."""
    lock = threading.Lock()

    def run_step(task):
        *_, inputs, _, name = task.full_command
        with lock:
            Executor(json.loads(inputs), COMPONENTS[name].python_func).execute()
        return status.Status.SUCCESS

    def run_pipeline(name, parameters):
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
            return local_runner.execute(name, parameters, Site(retries=0), tmp_path_factory.mktemp("run"))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    # kfp.local changes these, and its threads do not always put them back.
    monkeypatch.setattr(logging.root, "handlers", logging.root.handlers[:])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    monkeypatch.setattr("builtins.print", print)
    monkeypatch.setattr(subprocess_task_handler.SubprocessTaskHandler, "run", run_step)
    monkeypatch.setattr(local, "run_locally", run_pipeline)
