"""The datasets of the accuracy comparisons, built from the public sets' own files with fixed splits.

Choices are made on `val`, and figures are reported on `test`.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from uavseg import api
from uavseg.classes import IGNORE, LabelClass
from uavseg.data.dataset import OWN_STORE, Manifest, Sample
from uavseg.data.pixels import pixel_digest, pixel_writer
from uavseg.resources import cpu_budget
from uavseg.storage.documents import json_digest

CROP, SMALL_CROP, TINY_CROP = 96, 64, 32
FEW = 20
SDD_CLASSES = 22
# SDD's ids as paving, ground, water, vegetation, buildings and objects.
COARSE_CLASSES = (1,), (2, 3, 4, 6), (5, 7), (8, 19, 20), range(9, 15), (15, 16, 17, 18, 21, 22)
DUBAI_COLOURS = (60, 16, 152), (132, 41, 246), (110, 193, 228), (254, 221, 58), (226, 169, 41)
DUBAI_SPLITS = {1: "test", 2: "val", 3: "test", 4: "train", 5: "train", 6: "train"}
# By the start of a frame's name. Each is one video, but the people's first video is cut in two.
CAR_SPLITS = {"DJI_0005-": "train", "DJI-00760-": "val", "DJI_0013-": "test", "DJI_0762-": "test"}
LAST_VALIDATION_FRAME_OF_PEOPLE = 1000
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


def _boxes(image: Path, boxes: Path, split: str) -> Item:
    """Fill a frame's boxes, which are in YOLO's text format, as one class."""
    rgb = _rgb(image)
    labels = np.zeros(rgb.shape[:2], np.uint8)
    for row in np.loadtxt(boxes, ndmin=2):
        centre = row[1:3] * labels.shape[::-1]
        half = row[3:5] * labels.shape[::-1] / 2
        left, top = (centre - half).round().clip(0).astype(int)
        right, bottom = (centre + half).round().astype(int)
        labels[top:bottom, left:right] = 1
    return Item(rgb, labels, split)


def read_cars(folder: Path) -> Iterator[Item]:
    """Whole videos are held out."""
    for start, split in CAR_SPLITS.items():
        for file in sorted(folder.glob(f"{start}*.jpg")):
            if file.with_suffix(".txt").exists():
                yield _boxes(file, file.with_suffix(".txt"), split)


def read_people(folder: Path) -> Iterator[Item]:
    """One video is `train`. The start of the other is `val`, and its rest is `test`."""
    for file in sorted((folder / "Test Images - Sample").iterdir()):
        _, video, frame = file.stem.split("_")
        split = "val" if int(frame) <= LAST_VALIDATION_FRAME_OF_PEOPLE else "test"
        if video == "0084":
            split = "train"
        yield _boxes(file, folder / "Test Labels - Sample" / f"{file.stem}.txt", split)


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


def _store_sdd(sdd: Sequence[Item], work: Path) -> None:
    training = [item for item in sdd if item.split == "train"]
    # Scoring takes as long as a short training, so half of the held-out images are enough.
    held_out = [item for item in sdd if item.split != "train"][::2]
    store(training + held_out, SDD_CLASSES, work / "sdd")


def _store_pairing(sdd: Sequence[Item], work: Path) -> None:
    """SDD's own splits share ground, so ingest splits it anew. Neither dataset trains on held-out ground."""
    source = work / "sdd-source"
    for folder in ("images", "masks"):
        (source / folder).mkdir(parents=True, exist_ok=True)
    for number, item in enumerate(sdd):
        Image.fromarray(item.rgb).save(source / "images" / f"{number:03}.bmp")
        Image.fromarray(item.labels).save(source / "masks" / f"{number:03}.png")
    rows = [f"{index},{index}" for index in range(SDD_CLASSES)]
    (source / "classes.csv").write_text("\n".join(["name,id", *rows]))
    dataset = api.ingest(source, work / "sdd-few")
    training = dataset.split("train")
    few = [training[number] for number in np.linspace(0, len(training) - 1, FEW).round().astype(int)]
    coarse = np.full(IGNORE + 1, IGNORE, np.uint8)
    for index, ids in enumerate(COARSE_CLASSES):
        coarse[np.array(ids) - 1] = index
    others = []
    for sample in training:
        if sample not in few:
            rgb, labels = dataset.read(sample)
            others.append(Item(rgb, coarse[labels], "train"))
    store(others, len(COARSE_CLASSES), work / "sdd-coarse")
    # The first half of the held-out photos validates, and the second half tests.
    held_out = []
    for number, sample in enumerate(dataset.held_out):
        split = "val" if 2 * number < len(dataset.held_out) else "test"
        held_out.append(sample.model_copy(update={"split": split}))
    dataset.manifest.model_copy(update={"samples": (*few, *held_out)}).write(dataset.folder)


def prepare(sets: Path, work: Path, seeds: int) -> None:
    """Write every dataset of the comparisons into `work`, unless they are there."""
    if (work / f"dubai-examples-{seeds - 1}" / Manifest.FILE).exists():
        return
    sdd = list(read_sdd(sets / "sdd"))
    _store_sdd(sdd, work)
    _store_pairing(sdd, work)
    store(list(read_cars(sets / "cars")), 2, work / "cars")
    store(list(read_people(sets / "people")), 2, work / "people")
    dronedeploy = list(read_dronedeploy(sets / "dronedeploy"))
    store(dronedeploy, 6, work / "dronedeploy")
    dubai = list(read_dubai(sets / "dubai"))
    store(dubai, 5, work / "dubai")
    for seed in range(seeds):
        scene = [item for item in dronedeploy if item.split == "train"]
        store(with_examples(scene, seed), 6, work / f"dronedeploy-examples-{seed}")
        scene = [item for item in dubai if item.scene == "tile 3"]
        store(with_examples(scene, seed), 5, work / f"dubai-examples-{seed}")
