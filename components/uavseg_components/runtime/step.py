"""What every running step does: set up logging and GPUs, read its settings, and report a mistake."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from kfp.dsl import HTML
from markupsafe import escape

from uavseg.errors import UserError
from uavseg.extras import explain_missing_extras
from uavseg.ingest.settings import IngestSettings
from uavseg.logging import configure_logging
from uavseg.parent_watchdog import exit_with_parent
from uavseg.remedies import reword
from uavseg.resources import collect_garbage_rarely
from uavseg.retry import UnavailableError, no_retry
from uavseg.settings import parse_count
from uavseg.storage.atomic import write_text
from uavseg_components.runtime.service_checks import check_gpus

logger = logging.getLogger(__name__)

# As a pipeline's source, this stands for generated scenes.
DEMO_SOURCE = "demo://scenes"
ERROR_FILE_VARIABLE = "UAVSEG_ERROR_FILE"
# Set only for a step that Argo would retry.
WORKFLOW_VARIABLE = "UAVSEG_WORKFLOW"
ACCOUNT_VARIABLE = "UAVSEG_SERVICE_ACCOUNT"
# It hides the site's variables from Kubeflow's launcher, which shares a step's environment.
SITE_PREFIX = "UAVSEG_SITE_"
# Those that the MLflow plugin of Kubeflow Pipelines 2.17 sets.
PLUGIN_VARIABLES = r"MLFLOW_(RUN_ID|EXPERIMENT_ID|WORKSPACE|TRACKING_(URI|AUTH|TOKEN|USERNAME|PASSWORD))"
# Other steps name these settings too.
_PARAMETERS = {"split_from": "ingest_settings", "ignore": "ingest_settings", "name": "release_settings"}
OF_A_STUDY = "study"
"""Stands for both `settings` and `ingest_settings` of a study, which names a dataset before each key."""
OF_AN_ENDPOINT = "endpoint"
"""Stands for `settings` of the `deploy` pipeline, which has no other parameter of settings."""
# A loop's results reach the next step in the variable ARGO_TEMPLATE, which Linux limits to 128 KiB. With its
# address and its store's details, each takes about 1 KiB.
MAX_LOOP_STEPS = 100
# The kubelet copies this file into the pod's status, where `uavseg run --host` reads it.
TERMINATION_LOG = Path("/dev/termination-log")


def _write_termination_message(text: str) -> None:
    if TERMINATION_LOG.exists():
        with suppress(OSError):
            TERMINATION_LOG.write_text(text, encoding="utf-8")


def report_outputs(**outputs: Any) -> None:
    """Leave outputs where the command that follows a cluster's run finds them."""
    _write_termination_message(json.dumps(outputs))


def _stop_retries() -> None:
    """Argo cannot tell a mistake from a lost node, and would request the step's GPUs again and again."""
    if workflow := os.environ.get(WORKFLOW_VARIABLE):
        from uavseg_components.runtime.cluster import StepCluster

        try:
            with no_retry():
                StepCluster().stop_workflow(workflow)
        except UserError as error:
            logger.warning(f"This step cannot end its run, so Kubeflow may retry it in vain. {error}")


def _restore_site_variables() -> None:
    own = {
        name.removeprefix(SITE_PREFIX): v for name, v in os.environ.items() if name.startswith(SITE_PREFIX)
    }
    if "MLFLOW_TRACKING_URI" in own and "MLFLOW_RUN_ID" in os.environ:
        for name in [name for name in os.environ if re.fullmatch(PLUGIN_VARIABLES, name)]:
            del os.environ[name]
    os.environ.update(own)


def _word_setting(parameter: str, key: str, value: str) -> str:
    if parameter == OF_AN_ENDPOINT:
        return f"{key}={value} in settings"
    if parameter == OF_A_STUDY:
        if key in IngestSettings.model_fields:
            return f"NAME.{key}={value} in ingest_settings"
        parameter = "settings"
    if not parameter.endswith("ingest_settings"):
        parameter = _PARAMETERS.get(key, parameter)
    return f"{key}={value} in {parameter}"


def in_pipeline_terms(text: str, parameter: str) -> str:
    """Reword a message's remedies for a step whose settings come from this parameter of the pipeline."""
    classes = "aux_classes" if parameter.startswith("aux") else "classes"
    options = {"--corrections": "the parameter corrections", "--out": "`out`"}
    options |= {"--classes": f"the parameter {classes}", "--count": "`count`"}
    return reword(text, partial(_word_setting, parameter), options)


@contextmanager
def exit_on_user_error(parameter: str = "settings") -> Iterator[None]:
    """End the process on a user's mistake with its message and exit code 2, not with a traceback."""
    collect_garbage_rarely()
    configure_logging(reword=partial(in_pipeline_terms, parameter=parameter))
    exit_with_parent()
    try:
        with explain_missing_extras():
            yield
    except (UserError, OSError) as error:
        message = in_pipeline_terms(str(error), parameter)
        path = os.environ.get(ERROR_FILE_VARIABLE)
        if path:
            Path(path).write_text(message, encoding="utf-8")
        else:
            logger.error(message)
        _write_termination_message(message)
        if isinstance(error, UserError) and not isinstance(error, UnavailableError):
            _stop_retries()
        sys.exit(2)


def use_gpus(gpus: int | str) -> None:
    """Refuse to go on without the GPUs that were requested."""
    if count := parse_count("gpus", gpus):
        check_gpus(count)
    else:
        # A GPU that was not requested may be someone else's.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@contextmanager
def step(gpus: int | str = 0, parameter: str = "settings") -> Iterator[logging.Logger]:
    """Run a component's work with the GPUs that were requested for it, and give it a logger.

    `parameter` names the pipeline's parameter that holds the step's settings.
    """
    with exit_on_user_error(parameter):
        _restore_site_variables()
        use_gpus(gpus)
        yield logger


def restore_integers(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a dict parameter with whole numbers as integers. Kubeflow delivers every number as a float."""
    return json.loads(
        json.dumps(settings), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x
    )


def require_at_most_one_gpu(gpus: str, task: str) -> None:
    """Refuse more than one GPU for a `task`, such as "shard", that cannot use them."""
    if gpus not in ("0", "1"):
        raise UserError(f"gpus={gpus} is out of range. A {task} uses 1 GPU, or 0.")


def reword_page(page: Path, messages: Iterable[str], parameter: str) -> None:
    """Put those of an HTML page's messages that name an option in a pipeline's terms."""
    text = page.read_text("utf-8")
    for message in messages:
        reworded = in_pipeline_terms(message, parameter)
        if reworded != message:
            text = text.replace(escape(message), escape(reworded))
    write_text(page, text)


def publish_page(html: str, output: HTML) -> None:
    """Write an HTML page into a step's output, which the Kubeflow UI shows."""
    # With the suffix, a browser opens the file too.
    output.uri += ".html"
    write_text(Path(output.path), html)
