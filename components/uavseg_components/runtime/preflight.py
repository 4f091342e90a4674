"""Checking a training pipeline's parameters before any data is read or a GPU is requested.

The parameters hold settings as KEY=VALUE text. They are parsed here, and later steps get them as typed data.
Kubernetes' client is slow to import, so only the checks that need it do.
"""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uavseg.errors import UserError, choose, unknown_name_error
from uavseg.ingest.settings import IngestSettings
from uavseg.model_uri import model_folder, pin_model
from uavseg.registry.gate import GateSettings
from uavseg.registry.names import check_model_name
from uavseg.settings import NONE, parse_pairs, validate
from uavseg.storage.documents import Record, json_digest
from uavseg.storage.mirror import list_input
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.workspace import storage_uri
from uavseg.training.cache_key import code_version
from uavseg.training.presets import resolve_settings, shape_settings
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import SourceModels
from uavseg_components.runtime.site import Site
from uavseg_components.runtime.step import DEMO_SOURCE
from uavseg_serving.api import check_endpoint
from uavseg_serving.deploy.settings import DeploySettings

Settings = dict[str, Any]

# The settings that each kind of release reads.
RELEASES: dict[str, list[type[Record]]] = {
    NONE: [],
    "promote": [GateSettings],
    "deploy": [GateSettings, DeploySettings],
}


def _typed(model: type[Record], values: Mapping[str, Any]) -> Settings:
    return validate(model, values).model_dump(mode="json", exclude_unset=True)


def endpoint_values(given: Mapping[str, Any]) -> Settings:
    """Return the deploy step's settings. A cleared one must stay apart from one that is left out."""
    return {key: NONE if value is None else value for key, value in _typed(DeploySettings, given).items()}


def _with_fields(text: str, fields: Mapping[str, str]) -> Settings:
    """Return the settings in `text`, with those that have a pipeline parameter of their own."""
    values = parse_pairs(text)
    for key, value in fields.items():
        if value.strip() not in (NONE, "") and values.setdefault(key, value.strip()) != value.strip():
            raise UserError(
                f"{key} is given twice, as {value} and as {values[key]} in the settings. Give one."
            )
    return values


def _version(location: str, may_be_empty: bool = False) -> object:
    if is_s3_uri(location):
        path = storage_path(location)
        return (path.list_files() or path.info()) if may_be_empty else list_input(path)
    if not Path(location).expanduser().exists():
        raise UserError(
            f"{location} does not exist. Give a path that the steps can read, an s3:// URI, or "
            "pvc://VOLUME/PATH."
        )
    return uuid.uuid4().hex


def check_source(source: str, text: str, **fields: str) -> tuple[str, Settings]:
    """Return a source's revision and ingest settings.

    The revision covers all that decides what ingest makes and that Kubeflow's cache key cannot see. A folder
    has no checksums, so its revision is always new.
    """
    settings = _typed(IngestSettings, _with_fields(text, fields))
    if source == NONE:
        return NONE, settings
    inputs = filter(None, [None if source == DEMO_SOURCE else source, settings.get("classes")])
    versions = [_version(location) for location in inputs]
    if corrections := settings.get("corrections"):
        # A schedule may start before the first export is there.
        versions.append(_version(corrections, may_be_empty=True))
    return json_digest([source, versions, storage_uri(), code_version()])[:24], settings


def check_training(
    preset: str, text: str, fields: Mapping[str, str], required: str
) -> tuple[TrainSettings, Settings]:
    """Return the training's whole settings, and those that differ from the preset by the user's choice.

    `fields` are settings that have a pipeline parameter of their own, and `required` must be among them.
    """
    values = _with_fields(text, fields)
    if required != NONE and values.get(required, NONE) == NONE:
        raise UserError(f"This pipeline needs {required}=MODEL, such as models:/NAME@champion.")
    # An alias may move during the run, so all steps get the version that it has now.
    values |= {role: pin_model(values[role]) for role in SourceModels._fields if role in values}
    resolved = resolve_settings(preset, values, model_folder)
    if resolved.final_fit:
        raise UserError(
            "A pipeline scores its model, and final_fit leaves no images for that. Use `uavseg train`."
        )
    return resolved, resolved.model_dump(mode="json", include=set(values))


def check_gpu_count(gpus: int, settings: TrainSettings, site: Site) -> None:
    """Refuse a number of GPUs that the site does not have or that cannot share the batch, or its TrainJob."""
    site.spread_gpus(gpus)
    settings.batch_share(max(1, gpus))
    if settings.device == ("cpu" if gpus else "cuda"):
        raise UserError(f"device={settings.device} contradicts gpus={gpus}. Leave it out; gpus=0 is the CPU.")
    if site.spans_nodes(gpus):
        from uavseg_components.runtime.cluster import StepCluster
        from uavseg_components.runtime.trainjob import check_trainjob

        check_trainjob(StepCluster(), site, gpus)


def check_release(release: str, text: str, model_name: str, site: Site) -> tuple[Settings, Settings]:
    """Return the settings of the promote step and of the deploy step."""
    readers, values = choose("release", release, RELEASES), parse_pairs(text)
    check_model_name(model_name)
    for key in values:
        if key not in (known := [*GateSettings.model_fields, *DeploySettings.model_fields]):
            raise unknown_name_error("release setting", key, known)
        if not any(key in reader.model_fields for reader in readers):
            raise UserError(f"{key} has no effect with release={release}. Leave it out, or change `release`.")
    gate = _typed(GateSettings, {key: values.pop(key) for key in GateSettings.model_fields if key in values})
    endpoint = endpoint_values(site.endpoint_settings(values))
    if release == "deploy":
        from uavseg_components.runtime.cluster import StepCluster

        StepCluster(endpoint.get("namespace")).require_kserve()
        check_endpoint(model_name, endpoint)
    return gate, endpoint


def check_network(settings: TrainSettings) -> None:
    """Build the network, and fetch its starting weights."""
    from uavseg.networks.factory import build_network
    from uavseg.training.build import starting_network

    if settings.prune:
        build_network(shape_settings(settings), [2])
    # A starting model brings its own weights.
    if settings.start_from == NONE:
        starting_network(settings, [2])
