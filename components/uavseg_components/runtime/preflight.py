"""Checking a training pipeline's form before any data is read or a GPU is requested."""

from collections.abc import Mapping
from typing import NamedTuple

from uavseg.api import model_folder
from uavseg.errors import UserError, choose, unknown_name_error
from uavseg.ingest.settings import IngestSettings
from uavseg.registry.gate import GateSettings
from uavseg.registry.names import check_model_name
from uavseg.resources import in_pod
from uavseg.settings import NONE, parse_pairs, validate
from uavseg.storage.documents import Record, json_digest
from uavseg.storage.workspace import storage_uri
from uavseg.training.presets import resolve_settings, shape_settings
from uavseg.training.run_info import code_version, training_key
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import SourceModels
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.service_checks import check_services, revision_of
from uavseg_components.runtime.site import SiteFacts, nodes_for
from uavseg_components.runtime.step import as_words
from uavseg_serving.deploy.settings import DeploySettings

# The settings that each kind of release reads.
RELEASES: dict[str, list[type[Record]]] = {
    NONE: [],
    "promote": [GateSettings],
    "deploy": [GateSettings, DeploySettings],
}


class Source(NamedTuple):
    address: str
    classes: str
    settings: str

    def ingest_settings(self) -> IngestSettings:
        table = {} if self.classes == NONE else {"classes": self.classes}
        return validate(IngestSettings, parse_pairs(self.settings) | table)

    def revision(self) -> str:
        """All that decides what ingest makes, and that Kubeflow's cache key cannot see."""
        if self.address == NONE:
            return NONE
        files = revision_of(self.address, self.ingest_settings().classes)
        return json_digest([files, storage_uri(), code_version()])[:24]


def training_words(settings: str, fields: Mapping[str, str], required: str) -> str:
    """`settings` with the form's own `fields` for them. An alias becomes a version, since it may move."""
    values = parse_pairs(settings)
    for key, value in fields.items():
        if value.strip() not in (NONE, "") and values.setdefault(key, value.strip()) != value.strip():
            raise UserError(f"{key} is given twice, as {value} and as {values[key]} in `settings`. Give one.")
    if required != NONE and values.get(required, NONE) == NONE:
        raise UserError(f"This pipeline needs {required}=MODEL, such as models:/NAME@champion.")
    for role in SourceModels._fields:
        if values.get(role, NONE).startswith("models:"):
            from uavseg.registry.lookup import resolve

            values[role] = resolve(values[role]).address
    return as_words(values)


def check_training(preset: str, settings: str, gpus: int, site: SiteFacts) -> TrainSettings:
    resolved = resolve_settings(preset, parse_pairs(settings), model_folder)
    if gpus > (most := site.gpus_per_node * max(1, site.trainer_nodes)):
        raise UserError(
            f"gpus={gpus} is more than the site's {most}. Lower it, or raise `gpus_per_node` or "
            "`trainer.most_nodes` in the site file."
        )
    nodes_for(gpus, site.gpus_per_node)
    resolved.batch_share(max(1, gpus))
    if resolved.device == ("cpu" if gpus else "cuda"):
        raise UserError(f"device={resolved.device} contradicts gpus={gpus}. Leave it out; gpus=0 is the CPU.")
    return resolved


def check_release(release: str, settings: str, model_name: str, site: SiteFacts) -> tuple[str, str]:
    """The `settings` of the promote step and of the deploy step."""
    readers, values = choose("release", release, RELEASES), parse_pairs(settings)
    check_model_name(model_name)
    for key in values:
        if key not in (known := [*GateSettings.model_fields, *DeploySettings.model_fields]):
            raise unknown_name_error("release setting", key, known)
        if not any(key in reader.model_fields for reader in readers):
            raise UserError(f"{key} has no effect with release={release}. Leave it out, or change `release`.")
    gate = {key: values.pop(key) for key in GateSettings.model_fields if key in values}
    validate(GateSettings, gate)
    endpoint = site.endpoint_settings(values)
    if release == "deploy":
        from uavseg_serving.deploy.deployment import check_deployable

        StepCluster(endpoint.get("namespace")).require_kserve()
        check_deployable(model_name, endpoint)
    return as_words(gate), as_words(endpoint)


def check_access(sources: list[Source], settings: TrainSettings, site: SiteFacts) -> list[str]:
    """Reach all that the run needs. Returns each source's revision, then the training's."""
    revisions = [source.revision() for source in sources]
    check_services()
    # It covers the starting weights, and whatever else a setting points at.
    training = training_key(revisions, settings, model_folder)
    if site.trainer_nodes:
        StepCluster().require_trainer()
    if in_pod():
        # Outside a cluster, training itself finds this out moments later.
        _try_network(settings)
    return [*revisions, training]


def _try_network(settings: TrainSettings) -> None:
    from uavseg.networks.factory import build_network
    from uavseg.training.build import starting_network

    if settings.prune:
        build_network(shape_settings(settings), [2])
    # A starting model brings its own weights.
    if settings.start_from == NONE:
        starting_network(settings, [2])
