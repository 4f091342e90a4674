"""Training: the time of a step with its data loading, and what starting costs.

Each contender lives in a process of its own, so that they share no allocator.
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import peer
import torch
from models import Models
from ratios import Row, interleaved, seconds_of, seconds_to_exit
from torch import Tensor

from uavseg.data.dataset import Dataset
from uavseg.networks.factory import build_network
from uavseg.training.auto_config import LARGEST_CROP, fill_in_sizes
from uavseg.training.presets import CROSS_ENTROPY_PLUS_DICE, DEFAULT_PRESET, resolve_settings
from uavseg.training.trainer import Trainer

LONG_RUN = 20_000
LIKE_THE_PEER = {"separable": True, "backbone": "resnet50", **CROSS_ENTROPY_PLUS_DICE}
ROUNDS = 4


class Ours:
    def __init__(
        self, dataset: Dataset, recipe: peer.Recipe, device: str, preset: str, **more: object
    ) -> None:
        shared = {name: getattr(recipe, name) for name in ("steps", "batch_size", "crop_size")}
        settings = resolve_settings(preset, shared | {"device": device, "scale": 1} | more)
        settings = fill_in_sizes(settings, [dataset])
        self.trainer = Trainer(build_network(settings, [len(dataset.manifest.classes)]), [dataset], settings)

    def steps(self) -> Iterator[Tensor]:
        trainer = self.trainer
        with trainer.hardware.tuned_for(trainer.network):
            for batch in trainer.hardware.load(
                trainer.batches, range(trainer.state.step, trainer.settings.steps)
            ):
                yield trainer.train_step(*batch)


def forking_loaders() -> None:
    """A spawned process would spawn its loader's workers too, where a user's script forks them."""
    multiprocessing.set_start_method("fork", force=True)


def _finish(steps: Iterator[Tensor], count: int) -> None:
    deque(islice(steps, count), 1)[0].item()


def pace(steps: Iterator[Tensor], lead_in: int, timed: int) -> float:
    """The seconds of one step, of which `steps` gives the losses."""
    _finish(steps, lead_in)
    return seconds_of(partial(_finish, steps, timed)) / timed


_contender: Ours | peer.Training


def _start(make: partial) -> float:
    """The seconds until three steps are done, compilation included."""
    global _contender
    forking_loaders()
    started = time.perf_counter()
    _contender = make()
    _finish(_contender.steps(), 3)
    return time.perf_counter() - started


def _seconds_a_step(workers: int) -> float:
    # Workers deliver in bursts, so whole turns of them are timed, after one that fills their queues.
    return pace(_contender.steps(), max(1, workers), 3 * max(1, workers))


def _on_two_gpus(models: Models) -> Row:
    def seconds(processes: int) -> float:
        torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
        with tempfile.TemporaryDirectory(dir=models.work) as run:
            command = "-m", "uavseg_cli", "train", models.dataset.folder, "--out", run
            settings = "--set=batch_size=16", "--set=scale=1", f"--set=steps={models.recipe.steps}"
            return seconds_to_exit(
                sys.executable, *torchrun, f"--nproc-per-node={processes}", *command, *settings
            )

    return Row("`uavseg train` on two GPUs", "uavseg on one", [seconds(2)], [seconds(1)])


def rows(models: Models, _photo: Path) -> list[Row]:
    dataset, device = models.dataset, models.device
    recipe = replace(models.recipe, steps=LONG_RUN, crop_size=LARGEST_CROP[device])
    smp = partial(peer.Training, peer.readers_of(dataset), len(dataset.manifest.classes), device=device)
    ours = {f"`{name}`": partial(Ours, dataset, recipe, device, name) for name in (DEFAULT_PRESET, "fast")}
    theirs = {"smp": partial(smp, recipe)}
    if device == "cuda":
        ours["The baseline's network"] = partial(Ours, dataset, recipe, device, "deeplab", **LIKE_THE_PEER)
        theirs["smp, compiled"] = partial(smp, replace(recipe, compiled=True))
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in ours | theirs}
        start = {name: pools[name].submit(_start, make).result() for name, make in (ours | theirs).items()}

        def measure(name: str) -> float:
            return pools[name].submit(_seconds_a_step, recipe.workers).result()

        timings = interleaved({name: partial(measure, name) for name in pools}, ROUNDS)
    whole = {name: start[name] + LONG_RUN * statistics.median(timings[name]) for name in pools}
    best, measured = min(theirs, key=whole.__getitem__), []
    for name in ours:
        note = (
            f"{whole[best] / whole[name]:.2f}x over {LONG_RUN:,} steps, with a start of {start[name]:.0f} s"
        )
        measured.append(Row(f"{name}, a training step", best, timings[name], timings[best], note=note))
    if device == "cuda" and torch.cuda.device_count() > 1:
        measured.append(_on_two_gpus(models))
    return measured
