"""The links between a version's page in MLflow and the page of the Kubeflow run that made it.

A step cannot know where a browser finds either, so the site file says. Importing this does not load MLflow.
"""

import os
from urllib.parse import quote

from uavseg.registry.names import PIPELINE_RUN_VARIABLE

MLFLOW_UI_VARIABLE = "UAVSEG_MLFLOW_UI"
PIPELINES_UI_VARIABLE = "UAVSEG_PIPELINES_UI"


def version_page(name: str, version: int) -> str | None:
    """Return the address of a version's page, if that of MLflow's pages is known."""
    pages = os.environ.get(MLFLOW_UI_VARIABLE)
    return pages and f"{pages}#/models/{quote(name)}/versions/{version}"


def pipeline_run_page() -> str | None:
    """Return the address of the run that this process is a step of, if that is known."""
    pages = os.environ.get(PIPELINES_UI_VARIABLE)
    run_id = os.environ.get(PIPELINE_RUN_VARIABLE)
    return pages and run_id and f"{pages}#/runs/details/{quote(run_id)}"
