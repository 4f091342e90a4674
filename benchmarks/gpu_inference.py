"""A photo from its file to its mask's file on a GPU, with both models loaded."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import models
import peer
import peer_inference
import torch
from peer_inference import Stages, Tiled
from ratios import Row, interleaved, markdown, seconds_of
from torchvision.io import decode_jpeg, read_file

from uavseg.data.dataset import Dataset
from uavseg.imaging.encode import encode_jpeg, encode_png
from uavseg.imaging.reader import read_photo
from uavseg.inference.engines.engine import Engine
from uavseg.inference.segmenter import Segmenter
from uavseg.resources import cpu_budget

RECIPE = peer.Recipe("resnet50", steps=150, batch_size=8, crop_size=512)
ROUNDS = 15
STAGES = "decode", "network", "tile, blend and upsample", "PNG"

Steps = tuple[Callable, Callable, Callable]
"""Reading a photo's file, segmenting, and writing the mask."""


def _run(steps: Steps, photo: Path) -> None:
    read, segment, write = steps
    write(segment(read(photo)))


def _breakdown(steps: Steps, photo: Path, stages: Stages) -> list[str]:
    """`stages` already times the network inside the second step."""
    names = STAGES[0], STAGES[2], STAGES[3]
    for _ in range(ROUNDS):
        _run(tuple(map(stages.timed, names, steps)), photo)
    stages.seconds[STAGES[2]] -= stages.seconds[STAGES[1]]
    return [f"{1000 * stages.seconds[name] / ROUNDS:.1f}" for name in STAGES]


class _Timed(Engine):
    def __init__(self, engine: Engine, stages: Stages) -> None:
        self.batch_size, self.arrays, self.decode_jpeg = engine.batch_size, engine.arrays, engine.decode_jpeg
        self._run = stages.timed(STAGES[1], engine)

    def __call__(self, tiles: list) -> object:
        return self._run(tiles)


def _our_steps(segmenter: Segmenter, mask: Path) -> Steps:
    return (
        lambda photo: segmenter.read(photo.read_bytes(), photo.name),
        segmenter.mask,
        lambda ids: mask.write_bytes(encode_png(ids, segmenter.info.classes)),
    )


def _by_decoder(dataset: Dataset, segmenter: Segmenter) -> str:
    """The held-out images are saved as JPEGs, and scored as each decoder reads them."""
    on_gpu, on_cpu = (
        models.miou(dataset, lambda rgb, read=read: segmenter.class_indices(read(encode_jpeg(rgb), "a").rgb))
        for read in (segmenter.read, read_photo)
    )
    return f"mIoU from JPEGs: {100 * on_gpu:.2f} by nvJPEG, {100 * on_cpu:.2f} by Pillow"


def rows(dataset: Dataset, work: Path, photo: Path, device: str = "cuda") -> list[Row]:
    bundle = models.ours(dataset, work / "gpu-uavseg", RECIPE, device, separable=True, int8=False)
    score = peer_inference.eager(models.theirs(dataset, work / "gpu-smp.pt", RECIPE, device), device)
    # Training changed both for the whole process.
    torch.backends.cudnn.benchmark = False
    cv2.setNumThreads(cpu_budget())
    segmenter, classes = Segmenter.open(bundle, device), len(dataset.manifest.classes)
    tiled, write = Tiled(score, classes, device), partial(peer_inference.write, work / "smp.png")

    def on_device(photo: Path) -> torch.Tensor:
        return decode_jpeg(read_file(str(photo)), device=device).permute(1, 2, 0)

    contenders = {
        "uavseg": _our_steps(segmenter, work / "uavseg.png"),
        "eager fp16 smp": (peer_inference.read, tiled, write),
        "the same with nvJPEG": (on_device, tiled, write),
    }
    timings = interleaved(
        {name: partial(seconds_of, partial(_run, steps, photo)) for name, steps in contenders.items()}, ROUNDS
    )
    lines = []
    for name, (read, _, _) in contenders.items():
        stages = Stages(device)
        steps = read, Tiled(stages.timed(STAGES[1], score), classes, device), write
        if name == "uavseg":
            steps = _our_steps(
                Segmenter(segmenter.info, _Timed(segmenter.engine, stages)), work / "uavseg.png"
            )
        lines.append([name, *_breakdown(steps, photo, stages)])
    print(markdown(["ms a photo", *STAGES], lines), end="\n\n", file=sys.stderr)
    mious = models.miou(dataset, segmenter.class_indices), models.miou(dataset, tiled)
    ours, note = timings.pop("uavseg"), _by_decoder(dataset, segmenter)
    return [
        Row("GPU inference, file to mask", name, ours, theirs, target, mious, note)
        for (name, theirs), target in zip(timings.items(), (2, None), strict=True)
    ]
