"""What labelling the frames that `uavseg pack` chooses gains over labelling as many at random.

    python benchmarks/labelling.py SDD DRONEDEPLOY WORK --new sdd

A model of one dataset meets traffic of which a fifth is of the other, the new one. The frames get their sets'
own labels, and the model is fine-tuned. Each seed draws the traffic, the random frames and the crops. Models
are scored on images of the new dataset that share no ground with the traffic.

Afterwards, `UAVSEG_TEST_LOOP=WORK pytest -rP tests/serving/deploy/test_loop.py` takes the first model round
the whole loop.
"""

import argparse
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from accuracy_data import Item, read_dronedeploy, read_sdd, resized
from PIL import Image

from uavseg import api
from uavseg.classes import IGNORE
from uavseg.data.lineage import without_ground

# Each class's indices in SDD and in DroneDeploy. The latter shows too little water to score it.
CLASSES = {
    "ground": ((0, 1, 2, 3, 5), (4,)),
    "vegetation": ((7, 18, 19), (2,)),
    "building": ((8, 9, 10, 11), (0,)),
    "object": ((12, 13, 14, 15, 16, 17, 20, 21), (1, 5)),
}
FIRST, MOST_FAMILIAR, LABELLED, SEEDS = 90, 160, 30, 3
SETTINGS = {
    "scale": 1,
    "crop_size": 96,
    "batch_size": 8,
    "tile_size": 320,
    "validation_patches": 32,
    "int8": False,
}
FIRST_STEPS, MORE_STEPS = 200, 60


def in_shared_classes(items: Iterable[Item], column: int, factor: float) -> list[Item]:
    table = np.full(256, IGNORE, np.uint8)
    for index, own in enumerate(CLASSES.values()):
        table[list(own[column])] = index
    small = (resized([item], factor)[0] for item in items)
    return [item._replace(labels=table[item.labels]) for item in small]


def write_source(folder: Path, items: Iterable[Item]) -> None:
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for number, item in enumerate(items):
        Image.fromarray(item.rgb).save(folder / "images" / f"{number:03}.png")
        Image.fromarray(item.labels).save(folder / "masks" / f"{number:03}.png")
    (folder / "classes.csv").write_text(
        "name,id\n" + "".join(f"{name},{at}\n" for at, name in enumerate(CLASSES))
    )


def prepare(sdd: Path, dronedeploy: Path, work: Path, new: str) -> None:
    """DroneDeploy's chips are numbered along their scenes, and every fourth run of 14 is for scoring."""
    photos = in_shared_classes(read_sdd(sdd), 0, 0.375)
    chips = in_shared_classes(read_dronedeploy(dronedeploy), 1, 0.64)
    pools = {
        "sdd": [photo for photo in photos if photo.split != "test"],
        "dronedeploy": [chip for at, chip in enumerate(chips) if at // 14 % 4],
    }
    tests = {
        "sdd": [photo for photo in photos if photo.split == "test"][::2],
        "dronedeploy": [chip for at, chip in enumerate(chips) if not at // 14 % 4],
    }
    write_source(work / "new", pools.pop(new))
    write_source(work / "new-test/test", tests[new])
    (own,) = pools.values()
    write_source(work / "first", own[:FIRST])
    write_source(work / "familiar", own[FIRST:])
    pool, test = (
        api.ingest(work / name, work / f"{name}-dataset", val_fraction=0) for name in ("new", "new-test")
    )
    for name in without_ground(pool, test, test.manifest.samples)[1]:
        (work / "new" / name).unlink()
    api.ingest(work / "first", work / "first-dataset")


def score(work: Path, run: Path) -> float:
    return 100 * api.evaluate(run, work / "new-test-dataset", include_seen=True).evaluation.miou


def fine_tune(work: Path, folder: Path, names: Sequence[str], seed: int) -> list[float]:
    """Label the frames with these names. Return how many are of the new kind, and the score."""
    for name in names:
        kind, _, number = name.partition("/")
        for part in ("images", "masks"):
            (export := folder / "export" / part).mkdir(parents=True, exist_ok=True)
            # Like captured frames' names, these do not tell the kinds apart.
            shutil.copy(work / kind / part / f"{number}.png", export / f"{number}{kind == 'new':d}.png")
    api.ingest(work / "first-dataset", folder / "dataset", corrections=folder / "export")
    more = {"steps": MORE_STEPS, "start_from": work / "first-run", "seed": seed}
    api.train(folder / "dataset", folder / "run", **SETTINGS, **more)
    return [sum(name.startswith("new") for name in names), score(work, folder / "run")]


def trial(work: Path, seed: int) -> dict[str, list[float]]:
    rng, folder, names = np.random.default_rng(seed), work / f"seed{seed}", []
    os.environ["UAVSEG_HOME"] = str(folder / "home")
    familiar = min(MOST_FAMILIAR, len(list(work.glob("familiar/images/*"))))
    for kind, count in (("familiar", familiar), ("new", familiar // 4)):
        (traffic := folder / "traffic" / kind).mkdir(parents=True, exist_ok=True)
        for file in rng.choice(sorted((work / kind / "images").iterdir()), count, replace=False):
            shutil.copy2(file, traffic)
            names.append(f"{kind}/{file.stem}")
    api.predict(work / "first-run", folder / "traffic", folder / "predicted")
    (folder / "drafts.zip").unlink(missing_ok=True)
    packed = api.pack(folder / "predicted", folder / "drafts.zip", LABELLED)
    picks = {"random": rng.choice(names, LABELLED, replace=False), "chosen": [f.name for f in packed.frames]}
    return {way: fine_tune(work, folder / way, list(picked), seed) for way, picked in picks.items()}


def report(title: str, values: Iterable[float]) -> None:
    print(f"{title:<28}", *(f"{value:12.1f}" for value in values), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("sdd", "dronedeploy", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--new", choices=["sdd", "dronedeploy"], default="sdd")
    arguments = parser.parse_args()
    os.environ["UAVSEG_HOME"] = str((work := arguments.work.absolute()) / "home")
    if not (work / "first-dataset").exists():
        prepare(arguments.sdd, arguments.dronedeploy, work, arguments.new)
    api.train(work / "first-dataset", work / "first-run", "fast", **SETTINGS, steps=FIRST_STEPS)
    print(f"{'':<28}", *(f"{title:>12}" for title in ("new frames", "mIoU")))
    report("first model", [0, score(work, work / "first-run")])
    trials = []
    for seed in range(SEEDS):
        trials.append(trial(work, seed))
        for way, row in trials[-1].items():
            report(f"{way}, seed {seed}", row)
    rows = {way: np.array([each[way] for each in trials]) for way in ("random", "chosen")}
    for way, values in (rows | {"gain": rows["chosen"] - rows["random"]}).items():
        report(f"{way}, mean", values.mean(axis=0))
        report(f"{way}, standard deviation", values.std(axis=0, ddof=1))


if __name__ == "__main__":
    main()
