"""Bundles as versions in MLflow's model registry."""

import json
import logging
import os
import shutil
import tempfile
import uuid
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from uavseg.data.lineage import TRAINED_ON_FILE, record_path
from uavseg.evaluation.evaluate import Evaluation, EvaluationResult
from uavseg.imaging.bands import band_names
from uavseg.inference.bundle import Bundle, BundleInfo, Lineage
from uavseg.inference.segmenter import require_runnable
from uavseg.registry.card import CARD_FILE, SOURCE_SETTINGS, description, model_card
from uavseg.registry.client import connect, has_run, ignore_already_exists
from uavseg.registry.lookup import DIGEST_TAG
from uavseg.registry.names import CHALLENGER, PIPELINE_RUN_VARIABLE, check_model_name, version_address
from uavseg.registry.pyfunc import write_flavor
from uavseg.registry.tracking import log_evaluation, origin_tags, start_run
from uavseg.settings import NONE
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import Record

logger = logging.getLogger(__name__)


class RegisteredVersion(Record):
    """A version in the registry: its models:/ URI, the alias that it was given, and its MLflow run."""

    name: str
    version: int
    address: str
    alias: str
    run_id: str


def _upload(client: MlflowClient, run_id: str, artifact_path: str, bundle: Bundle, card: str) -> None:
    for file in (BundleInfo.FILE, *bundle.info.hashes):
        client.log_artifact(run_id, str(bundle.folder / file), artifact_path)
    with tempfile.TemporaryDirectory() as scratch:
        record = record_path(bundle.folder, bundle.info.lineage.trained_on)
        if record.is_file():
            shutil.copyfile(record, Path(scratch, TRAINED_ON_FILE))
        write_flavor(Path(scratch), run_id, bundle.info)
        write_text(Path(scratch, CARD_FILE), card)
        client.log_artifacts(run_id, scratch, artifact_path)


def _source_tags(client: MlflowClient, run_id: str, lineage: Lineage) -> dict[str, str]:
    """Return tags for what else the model learnt from: URIs from the bundle, digests from its run."""
    given = {
        role: address for role in SOURCE_SETTINGS if (address := lineage.settings.get(role, NONE)) != NONE
    }
    recorded = client.get_run(run_id).data.tags
    return given | {key: recorded[key] for role in given if (key := f"{role}_digest") in recorded}


def _score_tags(evaluation: Evaluation) -> dict[str, object]:
    intervals = {f"{name}_interval": json.dumps(ends) for name, ends in evaluation.intervals.items() if ends}
    conditions = {"scored_on": evaluation.conditions, "scored_dataset_digest": evaluation.dataset.digest}
    return {**evaluation.headline, **intervals, **conditions}


def _create_version(
    client: MlflowClient, bundle: Bundle, name: str, scored: EvaluationResult, selection: str | None
) -> ModelVersion:
    info, lineage, evaluation = bundle.info, bundle.info.lineage, scored.evaluation
    bundle.verify(info.digest)
    require_runnable(bundle)
    origin, run_id = origin_tags(lineage.datasets, lineage.code_version), lineage.mlflow_run_id
    if not (run_id and has_run(client, run_id)):
        run_id = start_run(client, name, origin, lineage.settings)
        client.set_terminated(run_id)
    sources = _source_tags(client, run_id, lineage)
    card = model_card(name, info, evaluation, sources, selection)
    # A folder of its own: a version's files must never change, not even when a racing run writes the same.
    artifact_path = f"models/{info.digest[:12]}-{uuid.uuid4().hex[:6]}"
    _upload(client, run_id, f"{artifact_path}/bundle", bundle, card)
    client.log_artifacts(run_id, str(scored.folder), f"{artifact_path}/evaluation")
    if not evaluation.images_trained_on:
        log_evaluation(client, run_id, evaluation)
    if pipeline_run := os.environ.get(PIPELINE_RUN_VARIABLE):
        origin["pipeline_run"] = pipeline_run
    return client.create_model_version(
        name,
        f"{client.get_run(run_id).info.artifact_uri}/{artifact_path}/bundle",
        run_id,
        description=description(card),
        tags={
            DIGEST_TAG: info.digest,
            **origin,
            **sources,
            **({} if evaluation.images_trained_on else _score_tags(evaluation)),
            "bands": ", ".join(band_names(info.bands)),
            "settings": json.dumps(lineage.settings),
        },
    )


def _oldest_version(client: MlflowClient, name: str, digest: str) -> ModelVersion | None:
    found = client.search_model_versions(f"name = '{name}' and tag.{DIGEST_TAG} = '{digest}'")
    return min(found, key=lambda version: int(version.version), default=None)


def register(
    bundle: Bundle, name: str, scored: EvaluationResult, selection: str | None = None
) -> RegisteredVersion:
    """Add the bundle as the challenger version of `name`. The same bundle is never added twice."""
    check_model_name(name)
    digest = bundle.info.digest
    if scored.evaluation.images_trained_on:
        logger.warning("The model has seen the images that it was scored on, so its version gets no scores.")
    with connect() as client:
        with ignore_already_exists():
            client.create_registered_model(name)
        if not (version := _oldest_version(client, name, digest)):
            # MLflow cannot create "unless it exists". It does number versions in order, so every run that
            # raced sees the same oldest one, and the others withdraw theirs.
            created = _create_version(client, bundle, name, scored, selection)
            version = _oldest_version(client, name, digest) or created
            if int(version.version) != int(created.version):
                client.delete_model_version(name, created.version)
        if selection:
            # Also on a version that was there before this comparison.
            client.set_model_version_tag(name, version.version, "selection", selection)
        client.set_registered_model_alias(name, CHALLENGER, version.version)
    return RegisteredVersion(
        name=name,
        version=version.version,
        address=version_address(name, version.version),
        alias=CHALLENGER,
        run_id=version.run_id,
    )
