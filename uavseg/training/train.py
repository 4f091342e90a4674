"""Train or resume a run, then export it."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from uavseg.data.dataset import Dataset
from uavseg.data.leases import leased, leased_version
from uavseg.data.lineage import record_training_images
from uavseg.data.pairing import PAIRING_PAGE, Pairing, open_training_data
from uavseg.imaging.bands import RGB
from uavseg.inference.bundle import FOLDER_IN_RUN, Bundle
from uavseg.inference.engines.engine import resolve_device
from uavseg.resources import cpu_budget, rank, world_size
from uavseg.settings import NONE
from uavseg.storage.mirror import local_path
from uavseg.training import distributed
from uavseg.training.auto_scale import resolve_auto_settings
from uavseg.training.build import TrainingInputs
from uavseg.training.data.settings import format_scale
from uavseg.training.data.unlabelled import store_unlabelled
from uavseg.training.run.checkpoint import Checkpoint, TrainState
from uavseg.training.run.export import export, is_trained_on
from uavseg.training.run.folder import RunFolder, run_folder
from uavseg.training.run.info import RunInfo
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import Locate, SourceModels
from uavseg.training.trainer import LogMetrics, Trainer

logger = logging.getLogger(__name__)

Tracker = Callable[[RunInfo], AbstractContextManager[tuple[str | None, LogMetrics]]]
"""Opens a run's record, giving its id and a function that logs a step's metrics unless it has them."""


@dataclass(frozen=True)
class TrainResult:
    """A finished training."""

    bundle: Bundle
    """The exported model."""
    state: TrainState
    """The steps taken, the best validation and the logged metrics."""
    run: str
    """The run's folder or address."""

    @property
    def bundle_address(self) -> str:
        """Where the bundle is kept. For a run in S3, `bundle` is a local copy of it."""
        return f"{self.run}/{FOLDER_IN_RUN}"


@contextmanager
def untracked(run: RunInfo) -> Iterator[tuple[str | None, LogMetrics]]:
    """The tracker that records nothing."""
    yield run.mlflow_run_id, lambda step, metrics: None


def train(
    data: Path,
    out: str | Path,
    settings: TrainSettings,
    tracker: Tracker = untracked,
    locate: Locate = local_path,
) -> TrainResult:
    """Train on the dataset or pairing `data`, or resume, and export. The checks come before `out` is made.

    Under torchrun, only rank 0 reads and writes `out`, and all ranks return its result.
    """
    datasets, sources = open_training_data(data), SourceModels.open(settings, locate)
    with_holdout = datasets[0]
    if settings.final_fit:
        datasets = [dataset.without_holdout() for dataset in datasets]
    settings.batch_share(world_size())
    with distributed.process_group(resolve_device(settings.device)), ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        digests = distributed.broadcast_object(_digests_to_resume(out) if rank() == 0 else None)
        datasets = [leased_version(dataset, digests) for dataset in datasets]
        # The checks take minutes, during which the run has no folder that could hold a lease.
        early_lease = stack.enter_context(ExitStack())
        if rank() == 0:
            early_lease.enter_context(leased(datasets, scratch, is_resumable=False))
        datasets = sources.choose_bands(datasets, settings)
        sources.check(datasets[0], settings)
        unlabelled = None
        if settings.unlabelled != NONE:
            unlabelled = store_unlabelled(settings.unlabelled, datasets[0], Path(scratch))
        inputs = TrainingInputs(datasets, sources, unlabelled)
        if rank() == 0:
            # A final fit is probed and exported as the run that measured its score was.
            main = datasets[0]
            if settings.final_fit and is_trained_on(with_holdout, main.manifest.digest):
                main = with_holdout.with_bands(main.bands)
            result = _train_as_rank_0(inputs, main, out, settings, tracker, early_lease)
            return distributed.broadcast_object(result)
        _train_as_other_rank(inputs)
        return distributed.broadcast_object(None)


def _digests_to_resume(out: str | Path) -> list[str]:
    """The digests of the datasets with which the run in `out` began, if it has a checkpoint."""
    earlier, resuming = run_folder(out).earlier_run()
    return [head.dataset.digest for head in earlier.heads] if earlier and resuming else []


def _train_as_other_rank(inputs: TrainingInputs) -> None:
    trainer = inputs.build_trainer(distributed.broadcast_object(None), from_start=False)
    checkpoint: Checkpoint | None = distributed.broadcast_object(None)
    if checkpoint:
        trainer.restore(checkpoint)
    trainer.fit(save=None, log=lambda step, metrics: None)


def _log_choices(asked: TrainSettings, run: RunInfo) -> None:
    values = dict(run.settings) | {"scale": format_scale(run.settings.factors)}
    if asked.open_keys:
        words = ", ".join(f"{key}={values[key]}" for key in asked.open_keys)
        logger.info(f"Chosen for this data and device: {words}.")
    if run.scale_reason:
        logger.info(run.scale_reason)


def _log_start(trainer: Trainer, sources: SourceModels) -> None:
    settings = trainer.settings
    start = "pretrained" if settings.pretrained else "random"
    if sources.start_from:
        start = "inherited"
    logger.info(f"Training {settings.preset} ({settings.backbone}, {start} weights) on {trainer.hardware}.")
    if trainer.datasets[0].bands != RGB:
        logger.info(f"Bands: {', '.join(map(str, trainer.datasets[0].bands))}.")
    if set(trainer.batches.scales) != {(1, 1)}:
        logger.info(f"The imagery is resized by {', '.join(map(format_scale, trainer.batches.scales))}.")
    logger.info(f"Threads: {cpu_budget()}; loader workers: {trainer.hardware.workers}.")
    if not len(trainer.validation[0]):
        logger.info("No images are left for validation, so the last weights will be kept.")


def _report_relations(trainer: Trainer, folder: RunFolder) -> None:
    relations = trainer.objective.relations
    if not relations:
        return
    matrices = [relation.matrix().tolist() for relation in relations]
    folder.write_page(PAIRING_PAGE, Pairing.of(trainer.datasets).report(matrices))
    logger.info(f"The relation between the classes is drawn in {folder.address}/{PAIRING_PAGE}.")
    for dataset, relation in zip(trainer.datasets[1:], relations, strict=True):
        weight = relation.relevance()
        if weight < 1:
            logger.info(
                f"The classes of {dataset.manifest.name} say little about the main ones, so its "
                f"labels counted {weight:.0%} by the end. Set `relation` to count them in full."
            )


def _train_as_rank_0(
    inputs: TrainingInputs,
    main: Dataset,
    out: str | Path,
    asked: TrainSettings,
    tracker: Tracker,
    early_lease: ExitStack,
) -> TrainResult:
    folder = run_folder(out)
    datasets = inputs.datasets
    earlier, resuming = folder.earlier_run()
    if earlier and resuming:
        # A resumed run keeps its own choices, on any device.
        settings = asked.model_copy(update={key: getattr(earlier.settings, key) for key in asked.open_keys})
        scale_reason = earlier.scale_reason
    else:
        settings, scale_reason = resolve_auto_settings(asked, [main, *datasets[1:]], inputs.sources)
    run = inputs.run_info(settings, scale_reason).check_resume(earlier, folder.address, resuming)
    _log_choices(asked, run)
    trainer = inputs.build_trainer(distributed.broadcast_object(settings), from_start=not resuming)
    _log_start(trainer, inputs.sources)

    with folder.lock(), leased(datasets, folder.address):
        early_lease.close()
        # The key is stored first, so that no kill can leave an MLflow run that is never found again.
        folder.write_info(run)
        learnt_from = [*datasets, *filter(None, [inputs.unlabelled])]
        record_training_images(folder.path, learnt_from, inputs.sources.records)
        with tracker(run) as (run_id, log):
            folder.write_info(run.model_copy(update={"mlflow_run_id": run_id}))
            if checkpoint := distributed.broadcast_object(Checkpoint.read(folder.path) if resuming else None):
                trainer.restore(checkpoint)
                logger.info(f"Resuming from step {trainer.state.step}.")
            del checkpoint
            for step, metrics in trainer.state.history:
                log(step, metrics)
            trainer.fit(folder.save, log)
            _report_relations(trainer, folder)
            logger.info(f"Exporting the weights of step {trainer.state.best_step}.")
            bundle = export(folder.path, folder.path / FOLDER_IN_RUN, dataset=main, int8=settings.int8)
            folder.finish()
    if trainer.state.step == settings.max_steps and not trainer.state.levelled_off_at:
        logger.info(
            f"The limit of {settings.max_steps} steps ended this run before its score levelled off, so a "
            f"longer one may score higher. Try max_steps={4 * settings.max_steps} in a new folder."
        )
    return TrainResult(bundle, trainer.state, folder.address)
