"""Train or resume a run, then export it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from uavseg.data.pairing import open_training_data
from uavseg.inference.bundle import FOLDER_IN_RUN, Bundle
from uavseg.inference.engines import resolve_device
from uavseg.progress import say
from uavseg.resources import cpu_budget, processes, rank
from uavseg.s3 import local_path
from uavseg.settings import NONE
from uavseg.training import peers
from uavseg.training.automatic import completed
from uavseg.training.checkpoint import Checkpoint, Position
from uavseg.training.export import export
from uavseg.training.folder import run_folder
from uavseg.training.loop import LogMetrics
from uavseg.training.material import Material
from uavseg.training.run import RunInfo
from uavseg.training.settings import TrainSettings
from uavseg.training.sources import Locate, Sources
from uavseg.training.unlabelled import store_unlabelled

Tracker = Callable[[RunInfo], AbstractContextManager[tuple[str | None, LogMetrics]]]
"""Opens a run's record, giving its id and a function that logs a step's metrics unless it has them."""


@dataclass(frozen=True)
class Trained:
    bundle: Bundle
    position: Position
    run: str
    """The run's folder or address."""

    @property
    def bundle_address(self) -> str:
        return f"{self.run}/{FOLDER_IN_RUN}"


@contextmanager
def untracked(run: RunInfo) -> Iterator[tuple[str | None, LogMetrics]]:
    yield run.mlflow_run_id, lambda step, metrics: None


def train(
    data: Path,
    out: str | Path,
    settings: TrainSettings,
    tracker: Tracker = untracked,
    locate: Locate = local_path,
) -> Trained:
    """`data` is a dataset or a pairing. Nothing is written until data, settings and weights are in order.

    Under torchrun, only the first process reads and writes `out`, and all return its result.
    """
    datasets, sources = open_training_data(data), Sources.open(settings, locate)
    sources.check(datasets[0], settings)
    settings.batch_share(processes())
    with peers.joined(resolve_device(settings.device)), tempfile.TemporaryDirectory() as scratch:
        unlabelled = None
        if settings.unlabelled != NONE:
            unlabelled = store_unlabelled(settings.unlabelled, datasets[0], Path(scratch))
        material = Material(datasets, sources, unlabelled)
        if rank() == 0:
            return peers.from_first(_lead(material, out, settings, tracker))
        _follow(material)
        return peers.from_first(None)


def _follow(material: Material) -> None:
    trainer = material.trainer(peers.from_first(None), from_start=False)
    checkpoint: Checkpoint | None = peers.from_first(None)
    if checkpoint:
        trainer.restore(checkpoint)
    trainer.fit(save=None, log=lambda step, metrics: None)


def _lead(material: Material, out: str | Path, settings: TrainSettings, tracker: Tracker) -> Trained:
    folder, datasets = run_folder(out), material.datasets
    earlier, resuming = folder.earlier_run()
    settings = completed(settings, datasets, earlier.settings if earlier and resuming else None)
    run = material.described(settings).continuing(earlier, folder.address, resuming)
    trainer = material.trainer(peers.from_first(settings), from_start=not resuming)
    start = "inherited" if material.sources.start_from else "pretrained" if settings.pretrained else "random"
    say(f"Training {settings.preset} ({settings.backbone}, {start} weights) on {trainer.hardware}.")
    if (scales := trainer.batches.scales) != [(1, 1)] * len(scales):
        say(f"The imagery is resized by {', '.join(f'{across:g}x{down:g}' for across, down in scales)}.")
    say(f"Threads: {cpu_budget()}; loader workers: {trainer.hardware.workers}.")
    if not len(trainer.validation[0]):
        say("The dataset has no validation split, so the last weights will be kept.")

    with folder.claimed():
        # The key is stored first, so that no kill can leave an MLflow run that is never found again.
        folder.describe(run)
        with tracker(run) as (run_id, log):
            folder.describe(run.model_copy(update={"mlflow_run_id": run_id}))
            if checkpoint := peers.from_first(Checkpoint.read(folder.path) if resuming else None):
                trainer.restore(checkpoint)
                say(f"Resuming from step {trainer.position.step}.")
            del checkpoint
            for step, metrics in trainer.position.curves:
                log(step, metrics)
            trainer.fit(folder.save, log)
            say(f"Exporting the weights of step {trainer.position.best_step}.")
            bundle = export(
                folder.path, folder.path / FOLDER_IN_RUN, dataset=datasets[0] if settings.int8 else None
            )
            folder.finish()
    return Trained(bundle, trainer.position, folder.address)
