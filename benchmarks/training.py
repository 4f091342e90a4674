"""Training on a GPU: the time of a step with its data loading, and what starting costs.

Each contender lives in a process of its own, so that they compile side by side and share no allocator.
"""

import multiprocessing
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import peer
from ratios import Row, interleaved, markdown, seconds_of
from torch import Tensor

from uavseg import api
from uavseg.data.crops import read_crop
from uavseg.data.dataset import Dataset
from uavseg.inference.engines.engine import resolve_device
from uavseg.networks.factory import build_network
from uavseg.training.presets import CROSS_ENTROPY_PLUS_DICE, resolve_settings
from uavseg.training.trainer import Trainer

RECIPE = peer.Recipe("resnet50", steps=20_000, batch_size=8, crop_size=512, pretrained=False)
LIKE_THE_PEER = {"separable": True, **CROSS_ENTROPY_PLUS_DICE}
ROUNDS = 2
# Workers deliver in bursts, so whole turns of them are timed, after one that fills their queues.
LEAD_IN, TIMED = RECIPE.workers, 3 * RECIPE.workers
PHOTOS, PHOTO_SIZE, PIECE, TILES = 16, (6000, 4000), 250, 256


class Ours:
    def __init__(self, dataset: Dataset, preset: str, settings: dict[str, object]) -> None:
        shared = "backbone", "steps", "batch_size", "crop_size", "pretrained"
        values = {name: getattr(RECIPE, name) for name in shared} | {"augmentation": "nadir"} | settings
        resolved = resolve_settings(preset, values)
        self.trainer = Trainer(build_network(resolved, [len(dataset.manifest.classes)]), [dataset], resolved)

    def steps(self, same_batch: bool = False) -> Iterator[Tensor]:
        trainer = self.trainer
        for batch in trainer.hardware.load(trainer.batches, range(trainer.state.step, RECIPE.steps)):
            yield trainer.train_step(*batch)
            while same_batch:
                yield trainer.train_step(*batch)


def _read_files(image: Path, mask: Path) -> tuple[np.ndarray, np.ndarray]:
    return cv2.imread(str(image), cv2.IMREAD_COLOR_RGB), cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE)


def theirs(source: Path, classes: int, recipe: peer.Recipe) -> peer.Training:
    images = sorted((source / "images").iterdir())
    readers = [partial(_read_files, image, source / "masks" / f"{image.stem}.png") for image in images]
    return peer.Training(readers, classes, recipe, resolve_device("auto"))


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
    """The seconds until five steps are done, compilation included."""
    global _contender
    forking_loaders()
    started = time.perf_counter()
    _contender = make()
    _finish(_contender.steps(), 5)
    return time.perf_counter() - started


def _seconds_a_step(*options: bool) -> float:
    return pace(_contender.steps(*options), LEAD_IN, TIMED)


def _write_source(dataset: Dataset, folder: Path, count: int, size: tuple[int, int], piece: int) -> Path:
    """JPEG photos and PNG masks, laid together from random pieces of the dataset's own."""
    if (folder / "classes.csv").exists():
        return folder
    rng, samples = np.random.default_rng(0), dataset.split("train")
    pieces = [
        np.dstack(read_crop(dataset, samples[rng.integers(len(samples))], piece, (1, 1), rng.random(2)))
        for _ in range(TILES)
    ]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        grid = rng.integers(TILES, size=(size[1] // piece, size[0] // piece))
        whole = np.vstack([np.hstack([pieces[index] for index in row]) for row in grid])
        cv2.imwrite(str(folder / "images" / f"{number}.jpg"), whole[..., 2::-1])
        cv2.imwrite(str(folder / "masks" / f"{number}.png"), whole[..., 3])
    rows = "".join(f"class {index},{index}\n" for index in range(len(dataset.manifest.classes)))
    (folder / "classes.csv").write_text(f"name,id\n{rows}")
    return folder


def contenders(dataset: Dataset, work: Path) -> dict[str, partial]:
    classes = len(dataset.manifest.classes)
    tiles = _write_source(dataset, work / "tiles", TILES, (512, 512), 512)
    photos = _write_source(dataset, work / "photos", PHOTOS, PHOTO_SIZE, PIECE)
    large = api.ingest(photos, work / "photos-dataset", val_fraction=0)
    xception = replace(RECIPE, backbone="xception65")
    return {
        "uavseg": partial(Ours, large, "deeplab", LIKE_THE_PEER),
        "fp32": partial(theirs, tiles, classes, replace(RECIPE, mixed=False)),
        "bf16": partial(theirs, tiles, classes, RECIPE),
        "compiled": partial(theirs, tiles, classes, replace(RECIPE, compiled=True)),
        "photos": partial(theirs, photos, classes, RECIPE),
        "uavseg's default": partial(Ours, large, "deeplab-enhanced", {"backbone": xception.backbone}),
        "Xception": partial(theirs, tiles, classes, xception),
    }


def rows(dataset: Dataset, work: Path) -> list[Row]:
    makers, context = contenders(dataset, work), multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in makers}
        starting = {name: pools[name].submit(_start, make) for name, make in makers.items()}
        start = {name: future.result() for name, future in starting.items()}

        def measure(name: str, *options: bool) -> float:
            return pools[name].submit(_seconds_a_step, *options).result()

        measures = {name: partial(measure, name) for name in makers}
        timings = interleaved(measures | {"loaded": partial(measure, "uavseg", True)}, ROUNDS)
    step = {name: statistics.median(seconds) for name, seconds in timings.items()}
    lines = [[name, f"{start[name]:.0f}", f"{RECIPE.batch_size / step[name]:.0f}"] for name in makers]
    print(markdown(["", "seconds to start", "images/s"], lines), end="\n\n", file=sys.stderr)

    def row(work: str, peer_name: str, ours: str, other: str, target: float | None, more: str = "") -> Row:
        whole = [start[name] + RECIPE.steps * step[name] for name in (ours, other)]
        note = f"{whole[1] / whole[0]:.2f}x over {RECIPE.steps:,} steps with the start{more}"
        return Row(work, peer_name, timings[ours], timings[other], target, note=note)

    waiting = f"; the GPU waits {max(0, 1 - step['loaded'] / step['uavseg']):.1%}"
    return [
        row("GPU training, a step", "smp in fp32", "uavseg", "fp32", 3),
        row("the same", "bf16, channels-last, pre-cut tiles", "uavseg", "bf16", 2),
        row("the same", "that with torch.compile", "uavseg", "compiled", None),
        row("from 24 MP photos", "bf16, decoding a photo for each crop", "uavseg", "photos", 10, waiting),
        row("the default preset", "bf16 smp on Xception-65", "uavseg's default", "Xception", 2),
    ]
