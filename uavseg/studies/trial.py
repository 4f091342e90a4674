"""One variant with one seed: trained, exported and scored."""

import logging
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar

import filelock
import numpy as np

from uavseg.data.dataset import Dataset
from uavseg.errors import UserError
from uavseg.evaluation.evaluate import Evaluation, default_split, evaluate
from uavseg.imaging.bands import band_names, to_rgb
from uavseg.inference.bundle import FOLDER_IN_RUN
from uavseg.inference.engines.engine import resolve_device
from uavseg.inference.segmenter import Segmenter
from uavseg.logging import configure_logging
from uavseg.model_uri import model_folder
from uavseg.parent_watchdog import exit_with_parent
from uavseg.registry.study_runs import store_result, stored_result
from uavseg.registry.tracking import track_training
from uavseg.reports.viewer import View, make_view
from uavseg.resources import cpu_budget, gpu_driver_present, in_pod
from uavseg.retry import retry
from uavseg.storage.documents import Document, json_digest
from uavseg.storage.workspace import storage_uri, workspace
from uavseg.studies.plan import StudyPlan, Trial

logger = logging.getLogger(__name__)

PICTURED_IMAGES = 3
PICTURE_PIXELS = 1_000_000
# kfp.local runs this many iterations of a loop at a time.
LOCAL_TRIALS_AT_ONCE = 2
TRAINED_WITH = ("steps", "crop_size", "batch_size", "scale")


class TrialResult(Document):
    """A trial's scores and pictures, or the error that ended it."""

    FILE: ClassVar[str] = "result.json"
    MADE_BY: ClassVar[str] = "uavseg run study"

    key: str
    error: str | None = None
    evaluations: tuple[Evaluation, ...] = ()
    """The scores under each of the trial's protocols."""
    pictures: tuple[View, ...] = ()
    """A few images, each with the truth and the prediction as its layers."""
    bundle: str | None = None
    trained_with: dict[str, int | float] = {}
    """The steps, crop, batch and scale across that were used, whether given or chosen."""


def _pictures(segmenter: Segmenter, dataset: Dataset) -> list[View]:
    info, samples, pictures = segmenter.info, dataset.split(default_split(dataset)), []
    for index in np.unique(np.linspace(0, len(samples) - 1, PICTURED_IMAGES).round().astype(int)):
        sample = samples[index]
        pixels, truth = dataset.with_bands(info.bands).read(sample)
        predicted = segmenter.class_indices(
            pixels, metres_per_pixel=sample.metres_per_pixel, pixel_aspect=sample.pixel_aspect
        )
        rgb, layers = to_rgb(pixels, band_names(info.bands)), {"Truth": truth, "Prediction": predicted}
        pictures.append(make_view(sample.name, rgb, layers, info.classes, max_pixels=PICTURE_PIXELS))
    return pictures


@contextmanager
def _share_of_machine() -> Iterator[None]:
    """Trials of a local run split the cores, and take turns at a GPU. A pod has its own of both."""
    if in_pod():
        yield
    elif gpu_driver_present():
        with filelock.FileLock(workspace() / "gpu.lock"):
            yield
    else:
        os.environ["UAVSEG_THREADS"] = str(max(1, cpu_budget() // LOCAL_TRIALS_AT_ONCE))
        yield


def _run(plan_folder: Path, key: str, trial: Trial, result_key: str, run: str) -> TrialResult:
    from uavseg.training.train import train

    tracker = partial(track_training, name=trial.name, tags={"mlflow.parentRunId": trial.parent_run_id})
    with _share_of_machine(), filelock.FileLock(workspace() / "studies" / f"{Path(run).name}.lock"):
        data = plan_folder / trial.training_data
        trained = retry(partial(train, data, run, trial.settings, tracker, model_folder))
        bundle, dataset = trained.bundle, Dataset.open(plan_folder / trial.dataset)
        segmenter = Segmenter.open(bundle.folder, trial.settings.device)
        evaluations = [
            evaluate(segmenter, bundle, dataset, protocol, include_seen=trial.include_seen).evaluation
            for protocol in trial.protocols
        ]
        pictures = _pictures(segmenter, dataset)
    used = {name: bundle.info.lineage.settings[name] for name in TRAINED_WITH}
    used["steps"] = used["steps"] or trained.state.step
    used["scale"] = bundle.info.tiling.scale[0]
    result = TrialResult(key=key, evaluations=evaluations, pictures=pictures, trained_with=used)
    run_id = bundle.info.lineage.mlflow_run_id
    assert run_id
    retry(partial(store_result, run_id, result_key, result.model_dump_json(), evaluations))
    return result


def _start_child() -> None:
    configure_logging()
    exit_with_parent()


def run_isolated(plan_folder: Path, key: str) -> TrialResult:
    """Return the trial's stored result, or run it in a child process, whose crash is then a result too."""
    trial = StudyPlan.read(plan_folder).trials[key]
    try:
        # Devices differ in precision, and in the length of an automatic training.
        device = resolve_device(trial.settings.device)
        result_key = json_digest([key, device])[:20]
        # Trials that differ only in their scoring share a run, where a lock can make them take turns.
        run_name = result_key if in_pod() else f"{trial.training_keys[device]}-{device}"
        run = storage_uri(f"studies/{run_name}")
        if stored := retry(partial(stored_result, result_key)):
            logger.info(f"{trial.name}: finished earlier.")
            result = TrialResult.model_validate_json(stored)
        else:
            logger.info(f"{trial.name}: starting.")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_child) as child:
                result = child.submit(_run, plan_folder, key, trial, result_key, run).result()
    except Exception as error:
        reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        logger.warning(f"{trial.name}: failed. {reason}")
        return TrialResult(key=key, error=reason)
    logger.info(f"{trial.name}: {result.evaluations[0].summary}")
    # The bundle's location is not stored with the result, since a workspace can be moved.
    return result.model_copy(update={"bundle": f"{run}/{FOLDER_IN_RUN}"})
