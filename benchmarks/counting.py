"""Counts of objects against known ones.

    python benchmarks/counting.py sdd SDD_768 PERSON_BOXES [--model MODEL]
    python benchmarks/counting.py site MODEL RASTER ZONES --zone "Car park" --known 69 --count car car=9

`sdd` counts on the 100 validation photos of the Semantic Drone Dataset, in its own labels or in the masks of
a model with the classes `person` and `car`. PERSON_BOXES is the set's imgIdToBBoxArray.p, which has a box for
each person. Its cars do not touch, so the known ones are the labelled regions. `site` counts within one zone.
"""

import argparse
import csv
import pickle
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uavseg import api
from uavseg.imaging.types import Photo
from uavseg.prediction.objects.find import ObjectFinder, usual_size

SDD_IDS = {"person": 15, "car": 17}
SMALLEST_CAR = 100
"""In pixels. Smaller labelled regions are what branches leave of a car."""


class ArraysOnly(pickle.Unpickler):
    """A downloaded pickle may build arrays, and run nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"{module}.{name} is no part of an array")
        return super().find_class(module, name)


def region_areas(inside: np.ndarray) -> np.ndarray:
    return cv2.connectedComponentsWithStats(inside.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]


def count(masks: list[np.ndarray], value: int) -> list[int]:
    """Count as `uavseg predict` does in a folder of photos."""
    finders = [
        ObjectFinder(lambda box, mask=mask: Photo(mask).window(box).pixels, *mask.shape[::-1], 255)
        for mask in masks
    ]
    size = usual_size(sum(finder.area_histograms([value])[0] for finder in finders))
    return [sum(len(ids) for _, ids in finder.objects({value: size})) for finder in finders]


def sdd(arguments: argparse.Namespace) -> None:
    names = [Path(name).stem for name in (arguments.folder / "splits/val.txt").read_text().split()]
    masks = [
        cv2.imread(arguments.folder / f"label_images/{name}.png", cv2.IMREAD_GRAYSCALE) for name in names
    ]
    with arguments.boxes.open("rb") as file:
        boxes = ArraysOnly(file, encoding="latin1").load()
    known = {
        "person": np.array([len(boxes[name]) for name in names]),
        "car": np.array([(region_areas(mask == SDD_IDS["car"]) >= SMALLEST_CAR).sum() for mask in masks]),
    }
    ids = SDD_IDS
    if arguments.model:
        model = api.load_model(arguments.model)
        ids = {name: model.info.classes[model.info.class_index(name)].id for name in SDD_IDS}
        masks = [model.mask(model.read(arguments.folder / f"images/{name}.jpg", name)) for name in names]
    for name, value in ids.items():
        regions = [len(region_areas(mask == value)) for mask in masks]
        for method, counts in (("connected regions", regions), ("objects", count(masks, value))):
            error = np.abs(counts - known[name]).mean()
            print(f"{name}: {known[name].sum()} known, {sum(counts)} {method}, off by {error:.2f} a photo")


def site(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for entry in arguments.count:
            api.predict(arguments.model, arguments.raster, folder, zones=arguments.zones, count=entry)
            with next(Path(folder).glob("*.zone-counts.csv")).open(encoding="utf-8") as file:
                found = next(row["count"] for row in csv.DictReader(file) if row["zone"] == arguments.zone)
            print(f"--count {entry}: {arguments.known} known, {found} objects")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    on_photos, on_site = commands.add_parser("sdd"), commands.add_parser("site")
    on_photos.set_defaults(run=sdd)
    on_photos.add_argument("folder", type=Path)
    on_photos.add_argument("boxes", type=Path)
    on_photos.add_argument("--model")
    on_site.set_defaults(run=site)
    for name in ("model", "raster", "zones"):
        on_site.add_argument(name)
    on_site.add_argument("--zone", required=True)
    on_site.add_argument("--known", type=int, required=True)
    on_site.add_argument("--count", nargs="+", required=True)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
