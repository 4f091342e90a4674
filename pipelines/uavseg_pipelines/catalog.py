"""Every pipeline and component by name, and their compiled YAML."""

import logging
import shlex
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from kfp.compiler import Compiler

from uavseg.errors import UserError, choose, unknown_name_error
from uavseg.settings import CREDENTIALS_IN_URL, parse_count
from uavseg.storage.atomic import atomic_write
from uavseg_components.check import check
from uavseg_components.check_dataset import check_dataset
from uavseg_components.choose_model import choose_model
from uavseg_components.deploy import deploy
from uavseg_components.evaluate import evaluate
from uavseg_components.ingest import ingest
from uavseg_components.merge_batch import merge_batch
from uavseg_components.pair import pair
from uavseg_components.plan_batch import plan_batch
from uavseg_components.plan_study import plan_study
from uavseg_components.predict_shard import predict_shard
from uavseg_components.promote import promote
from uavseg_components.register import register
from uavseg_components.report_study import report_study
from uavseg_components.run_trial import run_trial
from uavseg_components.runtime.step import as_words
from uavseg_components.score_teacher import score_teacher
from uavseg_components.train import train
from uavseg_components.train_job import train_job
from uavseg_pipelines import batch, compress, csn, single, study
from uavseg_pipelines.site import Site

logger = logging.getLogger(__name__)

PIPELINES = {
    "single": single.build,
    "csn": csn.build,
    "compress": compress.build,
    "study": study.build,
    "batch": batch.build,
}
# These gather a loop's artifacts. An older backend accepts them, and fails only once the loop has run.
FANNING_IN, FAN_IN_BACKEND = ("study", "batch"), (2, 14)
COMPONENTS = {
    component.python_func.__name__: component
    for component in (
        *(check, ingest, check_dataset, pair, train, train_job, evaluate, register, promote, deploy),
        *(choose_model, score_teacher),
        *(plan_study, run_trial, report_study),
        *(plan_batch, predict_shard, merge_batch),
    )
}


class PipelineFailedError(RuntimeError):
    """A step failed, and not through a mistake that it could name."""


def _obstacle(name: str, site: Site) -> str | None:
    if (
        name in FANNING_IN
        and "backend" in site.model_fields_set
        and not site.backend_is_from(*FAN_IN_BACKEND)
    ):
        return (
            f"The {name} pipeline needs Kubeflow Pipelines 2.14, and the site's `backend` is {site.backend}."
        )
    return None


def build_pipeline(name: str, site: Site) -> Any:
    if obstacle := _obstacle(name, site):
        raise UserError(f"{obstacle} Upgrade it, or run without --host.")
    return choose("pipeline", name, PIPELINES)(site)


def _as_text(value: Any) -> str:
    """From Python, a field of several words may be a dict or a list."""
    if isinstance(value, Mapping):
        return as_words(value)
    return shlex.join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def typed_arguments(pipeline: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    inputs, arguments = pipeline.component_spec.inputs, {}
    for name, value in given.items():
        if name not in inputs:
            raise unknown_name_error("parameter", name, inputs)
        if CREDENTIALS_IN_URL.search(str(value)):
            raise UserError(f"{name} holds a login, which runs and logs would show. Put it into the Secret.")
        arguments[name] = parse_count(name, value) if inputs[name].type == "Integer" else _as_text(value)
    for name, spec in inputs.items():
        if not spec.optional and name not in arguments:
            raise UserError(f"The pipeline needs {name}=... ({spec.description})")
    return arguments


def _in_image_of(site: Site, component: Any) -> Any:
    component = deepcopy(component)
    container = component.component_spec.implementation.container
    container.image = site.image(container.image)
    return component


def compile_all(root: Path, site: Site) -> list[Path]:
    """Write `pipelines/compiled/` and `components/compiled/` under `root`."""
    pipelines = {}
    for name, build in PIPELINES.items():
        if obstacle := _obstacle(name, site):
            logger.info(f"{obstacle} It is left out.")
        else:
            pipelines[name] = build(site)
    components = {name: _in_image_of(site, component) for name, component in COMPONENTS.items()}
    written = []
    for kind, definitions in (("pipelines", pipelines), ("components", components)):
        for name, definition in definitions.items():
            written.append(root / kind / "compiled" / f"{name}.yaml")
            with atomic_write(written[-1]) as scratch:
                Compiler().compile(definition, str(scratch))
    return written
