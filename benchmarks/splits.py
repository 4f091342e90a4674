"""Whether the reported score holds on ground that no training photo shows.

    python benchmarks/splits.py DUBAI --classes dubai-classes.csv

DUBAI is Humans in the Loop's set of labelled aerial scenes, each in nine parts. Three flights of overlapping
photos are cut from two thirds of every scene. One model trains on the default split, and one on a split that
holds out a whole flight. Both are then scored on the remaining thirds.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uavseg import api
from uavseg.data.dataset import Dataset, shared_ground

WIDTH, HEIGHT, OVERLAP, FLIGHTS = 192, 144, 0.5, 3
SHRINK = 3
TRAINING = {"crop_size": 128, "batch_size": 8, "augmentation": "nadir", "int8": False}


def scenes(dubai: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each scene and its colour mask, joined from their parts and shrunk."""
    for tile in sorted(dubai.glob("Tile *")):
        layers = []
        for folder, method in (("images", cv2.INTER_AREA), ("masks", cv2.INTER_NEAREST)):
            parts = [cv2.imread(str(path)) for path in sorted((tile / folder).iterdir())]
            height, width = np.min([part.shape[:2] for part in parts], axis=0)
            parts = [part[:height, :width] for part in parts]
            whole = np.vstack([np.hstack(parts[start : start + 3]) for start in (0, 3, 6)])
            layers.append(cv2.resize(whole, None, fx=1 / SHRINK, fy=1 / SHRINK, interpolation=method))
        yield layers[0], layers[1]


def write_photo(folder: Path, number: int, photo: np.ndarray, mask: np.ndarray) -> None:
    for kind, suffix, pixels in (("images", "jpg", photo), ("masks", "png", mask)):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / kind / f"DJI_{number:04}.{suffix}"), pixels)


def write_survey(dubai: Path, work: Path, seed: int) -> dict[str, tuple[int, int, int]]:
    """Write `flights` and `unseen`, and return each photo's scene and corner. No file says where it lies."""
    random, corners = np.random.default_rng(seed), {}
    for scene, layers in enumerate(scenes(dubai)):
        turns = random.integers(4)
        image, mask = (np.rot90(layer, turns) for layer in layers)
        border = 2 * image.shape[1] // 3
        write_photo(work / "unseen" / "test", scene, image[:, border + 32 :], mask[:, border + 32 :])
        for flight in range(FLIGHTS):
            light = random.uniform(0.85, 1.1)
            tops, lefts = (
                range(random.integers(side // 4), length - side, round(side * (1 - OVERLAP)))
                for length, side in ((len(image), HEIGHT), (border, WIDTH))
            )
            for top, left in ((top, left) for top in tops for left in lefts):
                part, number = np.s_[top : top + HEIGHT, left : left + WIDTH], len(corners)
                photo = cv2.convertScaleAbs(image[part], alpha=light)
                write_photo(work / "flights" / f"flight{flight}", number, photo, mask[part])
                corners[f"flight{flight}/images/DJI_{number:04}.jpg"] = scene, top, left
    return corners


def true_shared_ground(dataset: Dataset, corners: dict[str, tuple[int, int, int]], split: str) -> float:
    """The share of a split's ground that training photos show, from where the photos were cut."""
    covered = np.zeros((2, *(np.max(list(corners.values()), axis=0) + np.array([1, HEIGHT, WIDTH]))), bool)
    for layer, name in zip(covered, ("train", split), strict=True):
        for scene, top, left in (corners[sample.name] for sample in dataset.split(name)):
            layer[scene, top : top + HEIGHT, left : left + WIDTH] = True
    return float(covered[0][covered[1]].mean())


def measure(dataset: Dataset, unseen: Dataset, steps: int) -> dict[str, Any]:
    run = api.train(dataset.folder, f"{dataset.folder} run", "fast", steps=steps, **TRAINING).bundle.folder
    reported = api.evaluate(run, dataset.folder, include_seen=True).evaluation
    return {
        "splits": dataset.manifest.split_sizes,
        "scored_on": reported.split,
        "places": len({sample.place for sample in dataset.split(reported.split)}),
        "shared_ground_reported": round(shared_ground(dataset.manifest.samples)[reported.split], 3),
        "miou_reported": reported.format("miou"),
        "miou_on_unseen_ground": api.evaluate(run, unseen.folder).evaluation.format("miou"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dubai", type=Path)
    parser.add_argument("--classes", required=True)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="Chooses the unseen thirds and the flights.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work, common = Path(scratch), {"classes": options.classes, "skip_bad": True}
        os.environ["UAVSEG_HOME"] = str(work / "workspace")
        corners = write_survey(options.dubai, work, options.seed)
        unseen = api.ingest(work / "unseen", work / "unseen dataset", **common)
        for name, settings in {"by place": {}, "by flight": {"val_groups": "flight2"}}.items():
            dataset = api.ingest(work / "flights", work / name, **common, **settings)
            result = measure(dataset, unseen, options.steps)
            result["shared_ground"] = round(true_shared_ground(dataset, corners, result["scored_on"]), 3)
            print(json.dumps({"split": name, **result}), flush=True)


if __name__ == "__main__":
    main()
