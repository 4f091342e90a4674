"""The datasets of the accuracy comparisons, built from the public sets' own files with fixed splits.

Choices are made on `val`, and figures are reported on `test`.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from uavseg.classes import IGNORE, LabelClass
from uavseg.data.dataset import OWN_STORE, Manifest, Sample
from uavseg.data.pixels import pixel_digest, pixel_writer
from uavseg.resources import cpu_budget
from uavseg.storage.documents import json_digest

CROP, SMALL_CROP, TINY_CROP = 96, 64, 32
FEW = 20
# SDD's ids as paving, ground, water, vegetation, buildings and objects.
COARSE_CLASSES = (1,), (2, 3, 4, 6), (5, 7), (8, 19, 20), range(9, 15), (15, 16, 17, 18, 21, 22)
DUBAI_COLOURS = (60, 16, 152), (132, 41, 246), (110, 193, 228), (254, 221, 58), (226, 169, 41)
DUBAI_SPLITS = {1: "train", 2: "test", 3: "train", 4: "val", 5: "train", 6: "test"}
EXAMPLES_A_CLASS, EXAMPLE_SIDE = 6, 128


class Item(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray
    split: str
    scene: str = ""


def _rgb(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB"))


def read_sdd(folder: Path) -> Iterator[Item]:
    """Every fourth training image is `val`, and the set's own validation images are `test`."""
    for part in ("train", "val"):
        for number, name in enumerate((folder / "splits" / f"{part}.txt").read_text().split()):
            split = "test" if part == "val" else "val" if number % 4 == 1 else "train"
            # Id 0, unlabelled, wraps round to IGNORE.
            labels = np.asarray(Image.open(folder / "label_images" / f"{name}.png")) - np.uint8(1)
            yield Item(_rgb(folder / "images" / f"{name}.jpg"), labels, split)


def read_dronedeploy(folder: Path) -> Iterator[Item]:
    """The large scene is `train`. The chips of the other one are `val` and `test` in turn."""
    for number, file in enumerate(sorted((folder / "image-chips").iterdir())):
        split = "train" if file.name.startswith("ec09") else ("val", "test")[number % 2]
        yield Item(_rgb(file), _rgb(folder / "label-chips" / f"{file.stem}.png")[..., 0] // 40, split)


def read_dubai(folder: Path) -> Iterator[Item]:
    """Whole scenes are held out."""
    for tile, split in DUBAI_SPLITS.items():
        for file in sorted((folder / f"Tile {tile}" / "images").iterdir()):
            mask = _rgb(file.parents[1] / "masks" / f"{file.stem}.png")
            found = [cv2.inRange(mask, colour, colour) > 0 for colour in DUBAI_COLOURS]
            labels = np.select(found, range(len(found)), IGNORE).astype(np.uint8)
            yield Item(_rgb(file), labels, split, f"tile {tile}")


def resized(items: Sequence[Item], factor: float, multiple: int = CROP) -> list[Item]:
    """Shrink the images by about `factor`, to a whole number of tiles."""

    def resize(array: np.ndarray, method: int) -> np.ndarray:
        size = [round(side * factor / multiple) * multiple for side in array.shape[1::-1]]
        return cv2.resize(array, size, interpolation=method)

    return [
        item._replace(
            rgb=resize(item.rgb, cv2.INTER_AREA), labels=resize(item.labels, cv2.INTER_NEAREST_EXACT)
        )
        for item in items
    ]


def with_examples(scene: Sequence[Item], seed: int) -> list[Item]:
    """Keep a few regions of each class as `train`, cut to a square. The whole scene's labels are `test`."""
    rng, kept = np.random.default_rng(seed), [np.full_like(item.labels, IGNORE) for item in scene]
    counts = np.array([np.bincount(item.labels.ravel(), minlength=IGNORE + 1)[:IGNORE] for item in scene])
    for index in np.repeat(np.flatnonzero(counts.sum(0)), EXAMPLES_A_CLASS):
        number = rng.choice(len(scene), p=np.sqrt(counts[:, index]) / np.sqrt(counts[:, index]).sum())
        inside = scene[number].labels == index
        row, column = rng.choice(np.argwhere(inside))
        top, left = max(0, row - EXAMPLE_SIDE // 2), max(0, column - EXAMPLE_SIDE // 2)
        square = np.s_[top : top + EXAMPLE_SIDE, left : left + EXAMPLE_SIDE]
        _, regions = cv2.connectedComponents(inside[square].astype(np.uint8))
        kept[number][square][regions == regions[row - top, column - left]] = index
    examples = [Item(item.rgb, labels, "train") for item, labels in zip(scene, kept, strict=True)]
    return examples + [Item(item.rgb, item.labels, "test") for item in scene]


def store(items: Sequence[Item], classes: int, folder: Path) -> None:
    """Write a dataset whose classes are named by their numbers."""

    def sample(number: int, item: Item) -> Sample:
        height, width = item.labels.shape
        with pixel_writer(folder / OWN_STORE / f"{number}.tif", width, height) as write:
            write(item.rgb, item.labels)
        return Sample(
            name=str(number),
            file=f"{number}.tif",
            image_digest=pixel_digest(item.rgb),
            width=width,
            height=height,
            split=item.split,
            group=item.scene,
            class_pixels=np.bincount(item.labels.ravel(), minlength=classes)[:classes].tolist(),
        )

    with ThreadPoolExecutor(cpu_budget()) as pool:
        samples = tuple(pool.map(sample, range(len(items)), items))
    Manifest(
        name=folder.name,
        source=folder.name,
        source_format="benchmark",
        digest=json_digest([each.model_dump() for each in samples]),
        classes=[LabelClass(id=index, name=str(index), colour=(0, 0, 0)) for index in range(classes)],
        samples=samples,
    ).write(folder)


def prepare(sdd_folder: Path, dronedeploy_folder: Path, dubai_folder: Path, work: Path, seeds: int) -> None:
    """Write every dataset of the comparisons into `work`, unless they are there."""
    if (work / f"dubai-examples-{seeds - 1}" / Manifest.FILE).exists():
        return
    readers = (read_sdd, sdd_folder), (read_dronedeploy, dronedeploy_folder), (read_dubai, dubai_folder)
    with ThreadPoolExecutor() as pool:
        sdd, dronedeploy, dubai = pool.map(lambda job: list(job[0](job[1])), readers)
    small = resized(sdd, 1 / 4, SMALL_CROP)
    training, held_out = (
        [item for item in small if (item.split == "train") == kind] for kind in (True, False)
    )
    few = np.linspace(0, len(training) - 1, FEW).round().astype(int).tolist()
    coarse = np.full(IGNORE + 1, IGNORE, np.uint8)
    for index, ids in enumerate(COARSE_CLASSES):
        coarse[np.array(ids) - 1] = index
    others = [item._replace(labels=coarse[item.labels]) for n, item in enumerate(training) if n not in few]
    # Scoring takes as long as a short training, so half of the held-out images are enough.
    store(
        resized([i for i in sdd if i.split == "train"] + [i for i in sdd if i.split != "train"][::2], 3 / 8),
        22,
        work / "sdd",
    )
    labelled = [training[number] for number in few] + held_out
    store(labelled, 22, work / "sdd-few")
    store(others, len(COARSE_CLASSES), work / "sdd-coarse")
    store(resized(labelled, 1 / 2, TINY_CROP), 22, work / "sdd-few-tiny")
    store(resized(others, 1 / 2, TINY_CROP), len(COARSE_CLASSES), work / "sdd-coarse-tiny")
    store(resized(dronedeploy, 2 / 3), 6, work / "dronedeploy")
    store(resized(dubai, 3 / 8), 5, work / "dubai")
    store(resized([item for item in dubai if item.split == "train"], 1 / 4), 5, work / "dubai-small")
    scenes = {
        "dronedeploy": ([item for item in dronedeploy if item.split == "train"], 6, 2 / 3),
        "dubai": ([item for item in dubai if item.scene == "tile 6"], 5, 1 / 2),
    }
    for seed, (name, (scene, classes, factor)) in product(range(seeds), scenes.items()):
        store(resized(with_examples(scene, seed), factor), classes, work / f"{name}-examples-{seed}")
