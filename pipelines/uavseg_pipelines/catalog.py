"""Every pipeline and component by name, and their compiled YAML."""

import logging
import pkgutil
import shlex
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

from kfp.compiler import Compiler

import uavseg_components
from uavseg.errors import UserError, choose, unknown_name_error
from uavseg.settings import CREDENTIALS_IN_URL, NONE, parse_count
from uavseg.storage.atomic import atomic_write
from uavseg_components.runtime.site import Site
from uavseg_pipelines.definitions import batch, compress, csn, deploy, single, study
from uavseg_pipelines.form import add_menus

logger = logging.getLogger(__name__)

PIPELINES = {
    "single": single.build,
    "csn": csn.build,
    "compress": compress.build,
    "study": study.build,
    "batch": batch.build,
    "deploy": deploy.build,
}
# These gather a loop's artifacts. An older backend accepts them, and fails only once the loop has run.
FANNING_IN = ("study", "batch")
COMPONENTS = {
    name: getattr(import_module(f"uavseg_components.{name}"), name)
    for _, name, is_package in pkgutil.iter_modules(uavseg_components.__path__)
    if not is_package and name != "worker"
}


def _why_unsupported(name: str, site: Site) -> str | None:
    if name in FANNING_IN and "backend" in site.model_fields_set and not site.backend_is_from(2, 14):
        return f"The {name} pipeline needs Kubeflow Pipelines 2.14; the site's `backend` is {site.backend}."
    return None


def build_pipeline(name: str, site: Site) -> Any:
    """Return the pipeline of this name, fitted to the site."""
    if reason := _why_unsupported(name, site):
        raise UserError(f"{reason} Upgrade it, or run without --host.")
    # kfp inspects the whole call stack for each setting of a task, which takes seconds under a deep one.
    with ThreadPoolExecutor(1) as fresh_stack:
        pipeline = fresh_stack.submit(choose("pipeline", name, PIPELINES), site).result()
    add_menus(pipeline, site)
    return pipeline


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return shlex.join(f"{key}={each}" for key, each in value.items()) or NONE
    return shlex.join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def to_arguments(pipeline: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters as the pipeline declares them, with dicts and lists as the run form's words."""
    inputs, arguments = pipeline.component_spec.inputs, {}
    for name, value in given.items():
        if name not in inputs:
            raise unknown_name_error("parameter", name, inputs)
        if CREDENTIALS_IN_URL.search(str(value)):
            raise UserError(f"{name} holds a login, which logs would show. Put the login into the Secret.")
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


def build_supported(site: Site) -> dict[str, Any]:
    """Return every pipeline that the site's backend can run, by name."""
    pipelines = {}
    for name in PIPELINES:
        if reason := _why_unsupported(name, site):
            logger.warning(f"{reason} It is left out.")
        else:
            pipelines[name] = build_pipeline(name, site)
    return pipelines


def compile_all(root: Path, site: Site) -> list[Path]:
    """Write `pipelines/compiled/` and `components/compiled/` under `root`."""
    components = {name: _in_image_of(site, component) for name, component in COMPONENTS.items()}
    written = []
    for kind, definitions in (("pipelines", build_supported(site)), ("components", components)):
        for name, definition in definitions.items():
            written.append(root / kind / "compiled" / f"{name}.yaml")
            with atomic_write(written[-1]) as scratch:
                Compiler().compile(definition, str(scratch))
    return written
