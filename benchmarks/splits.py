"""Whether the default split is honest, and whether the gate decides well on it.

    python benchmarks/splits.py DUBAI --classes dubai-classes.csv

DUBAI is Humans in the Loop's set of labelled aerial scenes, each in nine parts. Flights, videos, chips and
orthomosaics are cut from each scene at known positions and ingested, and the ground of each split is traced
back to the scene. Tiny networks supply real errors. Their predictions are corrected in random patches
until two are equal on the whole scene, or 5 points of mIoU apart, and are then put to the gate.
"""

import argparse
import csv
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rasterio
import torch
from PIL import ExifTags, Image
from torch import nn

from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset
from uavseg.evaluation.intervals import gain_interval, score_places
from uavseg.evaluation.metrics import class_counts, confusion_matrix, score
from uavseg.registry.gate import GateComparison, GateSettings, ModelResult, gate_failures

CLASSES = ("building", "land", "road", "vegetation", "water")
METRES_PER_PIXEL = 0.1
STEPS = 500
GPS_NOISE = 1.0
SOURCES = (
    "20 photos",
    "60 photos",
    "60 photos with GPS",
    "video",
    "chips",
    "orthomosaic",
    "36 sites",
    "144 sites",
)


class Scene(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray


def scenes(dubai: Path, classes: Path) -> Iterator[Scene]:
    """Yield each scene, joined from its parts and resized to 2,048 pixels."""
    with classes.open() as file:
        colours = {row["name"]: [int(row[key]) for key in "rgb"] for row in csv.DictReader(file)}
    for tile in sorted(dubai.glob("Tile *")):
        layers = []
        for folder, method in (("images", cv2.INTER_AREA), ("masks", cv2.INTER_NEAREST)):
            parts = [
                cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in sorted((tile / folder).iterdir())
            ]
            height, width = np.min([part.shape[:2] for part in parts], axis=0)
            parts = [part[:height, :width] for part in parts]
            whole = np.vstack([np.hstack(parts[start : start + 3]) for start in (0, 3, 6)])
            layers.append(cv2.resize(whole, (2048, 2048), interpolation=method))
        labels = np.full((2048, 2048), IGNORE, np.uint8)
        for index, name in enumerate(CLASSES):
            labels[(layers[1] == colours[name]).all(axis=2)] = index
        yield Scene(layers[0], labels)


def flight(columns: int, rows: int, size: tuple[int, int], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the matrix from each photo to the scene, for a flight that turns round after each strip."""
    xs = np.linspace(0.6 * size[0], 2048 - 0.6 * size[0], columns)
    ys = np.linspace(0.6 * size[1], 2048 - 0.6 * size[1], rows)
    for row, y in enumerate(ys):
        for x in xs[:: -1 if row % 2 else 1]:
            centre = size[0] / 2, size[1] / 2
            pose = cv2.getRotationMatrix2D(centre, 180 * row + rng.normal(0, 2), rng.normal(1, 0.01))
            pose[:, 2] += x - centre[0], y - centre[1]
            yield pose


def write_source(kind: str, scene: Scene, folder: Path, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Write one of the SOURCES, and return the matrix from each image's pixels to the scene's."""
    if kind == "20 photos":
        size = (800, 600)
        poses = {f"DJI_{at:04}": pose for at, pose in enumerate(flight(4, 5, size, rng))}
    elif kind.startswith("60 photos"):
        size = (640, 480)
        poses = {f"DJI_{at:04}": pose for at, pose in enumerate(flight(8, 8, size, rng)) if at < 60}
    elif kind == "video":
        size = (640, 360)
        poses = {f"frame_{at:05}": pose for at, pose in enumerate(flight(150, 1, size, rng))}
    else:
        side, pattern = {
            "chips": (256, "a_{}_{}"),
            "orthomosaic": (2048, "a"),
            "36 sites": (341, "site{:04}{:04}/a"),
            "144 sites": (170, "site{:04}{:04}/a"),
        }[kind]
        size = (side, side)
        corners = side * np.array(list(np.ndindex(2048 // side, 2048 // side)))
        poses = {pattern.format(x, y): np.array([[1.0, 0, x], [0, 1, y]]) for x, y in corners}
    named = {}
    for stem, pose in poses.items():
        rgb = cv2.warpAffine(scene.rgb, pose, size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
        labels = cv2.warpAffine(scene.labels, pose, size, flags=cv2.WARP_INVERSE_MAP, borderValue=IGNORE)
        name = f"images/{stem}.{'tif' if kind == 'orthomosaic' else 'jpg'}"
        for path in (folder / name, folder / "masks" / stem):
            path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(labels).save(folder / "masks" / f"{stem}.png")
        named[name] = pose
        if kind == "orthomosaic":
            grid = rasterio.Affine(METRES_PER_PIXEL, 0, 500_000, 0, -METRES_PER_PIXEL, 5_000_000)
            with rasterio.open(folder / name, "w", "GTiff", *size, 3, "EPSG:32633", grid, "uint8") as raster:
                raster.write(rgb.transpose(2, 0, 1))
            continue
        exif = Image.Exif()
        if kind.endswith("GPS"):
            metres = pose @ (size[0] / 2, size[1] / 2, 1) * METRES_PER_PIXEL + rng.normal(0, GPS_NOISE, 2)
            east, south = metres / 30.9 + 10
            exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (0, 0, south), 3: "E", 4: (8, 0, east)}
        rgb = cv2.convertScaleAbs(rgb, alpha=rng.uniform(0.9, 1.05))
        Image.fromarray(rgb).save(folder / name, quality=90, exif=exif)
    (folder / "classes.csv").write_text("name,id\n" + "".join(f"{n},{at}\n" for at, n in enumerate(CLASSES)))
    return named


def trace(dataset: Dataset, poses: dict[str, np.ndarray], split: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the place of each sample of a split, and the pixels of the scene that it has labels for."""
    samples = [sample for sample in dataset.manifest.samples if sample.split == split]
    for sample, image in zip(samples, dataset.manifest.images_of(samples), strict=True):
        used = (dataset.read(sample)[1] != IGNORE).view(np.uint8)
        pose = poses[image.name].copy()
        if sample.part:
            pose[:, 2] += pose[:, :2] @ (sample.part.left, sample.part.top)
        yield sample.place, np.flatnonzero(cv2.warpAffine(used, pose, (2048, 2048), flags=0).view(bool))


def predict_with_a_new_network(scene: Scene, seed: int) -> np.ndarray:
    """Train a tiny network for a few seconds on the reduced scene, and return its prediction of that."""
    torch.manual_seed(seed)
    image = torch.from_numpy(cv2.resize(scene.rgb, (512, 512), interpolation=cv2.INTER_AREA))
    image = image.permute(2, 0, 1) / 64 - 2
    labels = torch.from_numpy(scene.labels[::4, ::4].astype(np.int64))
    layers = []
    for channels, dilation in ((3, 1), (12, 2), (12, 4), (12, 8)):
        layers += [
            nn.Conv2d(channels, 12, 3, padding="same", dilation=dilation),
            nn.BatchNorm2d(12),
            nn.ReLU(),
        ]
    network = nn.Sequential(*layers, nn.Conv2d(12, len(CLASSES), 1))
    weights = torch.bincount(labels.ravel())[: len(CLASSES)] ** -0.5
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    for _ in range(STEPS):
        crops = [np.s_[..., y : y + 32, x : x + 32] for y, x in torch.randint(481, (12, 2))]
        logits = network(torch.stack([image[crop] for crop in crops]))
        loss = nn.functional.cross_entropy(
            logits, torch.stack([labels[c] for c in crops]), weights, ignore_index=IGNORE
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.eval()(image[None])[0].argmax(0).byte().numpy()


def mend(labels: np.ndarray, predicted: np.ndarray, miou: float, rng: np.random.Generator) -> np.ndarray:
    """Correct random patches of a prediction, until it has this mIoU on the whole scene."""
    noise = cv2.resize(rng.standard_normal((128, 128)), labels.shape, interpolation=cv2.INTER_CUBIC)
    low = -5.0
    high = 5.0
    for _ in range(14):
        threshold = (low + high) / 2
        mended = np.where((noise < threshold) & (labels != IGNORE), labels, predicted)
        if whole_miou(labels, mended) < miou:
            low = threshold
        else:
            high = threshold
    return mended


def whole_miou(labels: np.ndarray, predicted: np.ndarray) -> float:
    absent = np.setdiff1d(range(len(CLASSES)), labels).tolist()
    return score(confusion_matrix(labels, predicted, len(CLASSES)), CLASSES, absent).miou


def make_trials(scene: Scene, networks: int, rng: np.random.Generator) -> Iterator[list[np.ndarray]]:
    """Yield the predictions of a champion, and of another network when it is equal and 5 points better."""
    labels = scene.labels[::4, ::4]
    predictions = [predict_with_a_new_network(scene, seed) for seed in range(networks)]
    for champion, challenger in permutations(predictions, 2):
        miou = max(whole_miou(labels, champion), whole_miou(labels, challenger))
        targets = ((champion, miou), (challenger, miou), (challenger, miou + 0.05))
        yield [mend(labels, *target, rng).repeat(4, 0).repeat(4, 1) for target in targets]


def judge(labels: np.ndarray, models: list[np.ndarray], places: list[np.ndarray]) -> dict[str, bool]:
    """Put the equal and the better model to the default gate, on the pixels of these places."""
    truths = [labels.ravel()[place] for place in places]
    counts = [
        np.stack(
            [
                class_counts(confusion_matrix(truth, model.ravel()[place], len(CLASSES)))
                for truth, place in zip(truths, places, strict=True)
            ]
        )
        for model in models
    ]
    absent = np.flatnonzero(counts[0][:, 1].sum(axis=0) == 0).tolist()
    results = [
        ModelResult(version=1, scores=score_places(each, CLASSES, absent), seconds_per_megapixel=1)
        for each in counts
    ]
    low, high = results[0].scores.intervals["miou"] or (0, 0)
    verdicts = {"interval_holds_site": low <= whole_miou(labels[::4, ::4], models[0][::4, ::4]) <= high}
    for number, name in ((1, "equal_passes"), (2, "better_passes")):
        comparison = GateComparison(
            conditions="",
            images=len(places),
            challenger=results[number],
            champion=results[0],
            gain=results[number].scores.miou - results[0].scores.miou,
            interval=gain_interval([counts[number], counts[0]], [absent, absent]),
        )
        verdicts[name] = not list(gate_failures(comparison, GateSettings()))
    return verdicts


def measure(
    dataset: Dataset, poses: dict[str, np.ndarray], labels: np.ndarray
) -> tuple[dict[str, float], list[np.ndarray]]:
    """Return figures on the ground of the splits, and the scene's pixels in each place of the test split."""
    times = defaultdict(lambda: np.zeros(labels.size, np.int16))
    places = defaultdict(list)
    for split in ("train", "val", "test"):
        for place, pixels in trace(dataset, poses, split):
            times[split][pixels] += 1
            if split == "test":
                places[place].append(pixels)
    shown = np.zeros(labels.shape, np.uint8)
    for image in dataset.manifest.images:
        shown |= cv2.warpAffine(
            np.ones((image.height, image.width), np.uint8), poses[image.name], labels.shape
        )
    scored = times["val"] + times["test"]
    figures = {
        "ground_trained": np.count_nonzero(times["train"]) / np.count_nonzero(shown & (labels != IGNORE)),
        "held_out_ground_trained": np.mean(times["train"][scored > 0] > 0),
        "scored_twice": np.mean(scored[scored > 0] > 1),
        "test_places": len(places),
    }
    return figures, [np.concatenate(pixels) for pixels in places.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dubai", type=Path)
    parser.add_argument("--classes", type=Path, required=True)
    parser.add_argument("--sources", nargs="+", default=SOURCES, choices=SOURCES)
    parser.add_argument("--seeds", type=int, default=3, help="The splits of each source of each scene.")
    parser.add_argument("--networks", type=int, default=3, help="Each ordered pair of them makes a trial.")
    options = parser.parse_args()
    results = defaultdict(lambda: defaultdict(list))
    for number, scene in enumerate(scenes(options.dubai, options.classes)):
        rng = np.random.default_rng(number)
        trials = list(make_trials(scene, options.networks, rng))
        for kind in options.sources:
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["UAVSEG_HOME"] = f"{scratch}/workspace"
                poses = write_source(kind, scene, Path(scratch, "source"), rng)
                for seed in range(options.seeds):
                    dataset = api.ingest(f"{scratch}/source", f"{scratch}/dataset", seed=seed)
                    figures, places = measure(dataset, poses, scene.labels)
                    # A video covers only a strip, on which the models do not have the scores that were set.
                    is_whole = places and kind != "video"
                    for each in [
                        figures,
                        *(judge(scene.labels, models, places) for models in trials if is_whole),
                    ]:
                        for name, value in each.items():
                            results[kind][name].append(float(value))
    for kind, figures in results.items():
        means = {name: round(float(np.mean(values)), 3) for name, values in figures.items()}
        worst = {
            "least_trained": min(figures["ground_trained"]),
            "most_leaked": max(figures["held_out_ground_trained"]),
        }
        print(
            json.dumps({"source": kind, **means, **{name: round(value, 3) for name, value in worst.items()}})
        )


if __name__ == "__main__":
    main()
