"""Compare presets, their parts, pairing, example polygons and run lengths on real imagery.

    python benchmarks/accuracy.py SDD DRONEDEPLOY DUBAI --work FOLDER [--only TABLE...]

The arguments are the public sets' own folders. Finished trials are kept in the work folder, so an interrupted
run goes on. Delete that folder after a change to the code. docs/design/accuracy.md describes the method.
"""

import argparse
import statistics
from pathlib import Path
from typing import NamedTuple

import yaml
from accuracy_data import SMALL_CROP, TINY_CROP, prepare
from accuracy_trials import GAINS, SMP, Trial, run_trial
from ratios import markdown

from uavseg.settings import parse_pairs
from uavseg.training.presets import CROSS_ENTROPY_PLUS_DICE

RELEASE_0_1 = CROSS_ENTROPY_PLUS_DICE | {
    "network": "pyramid",
    "learning_rate": 0.002,
    "encoder_rate": 0.25,
    "relight": False,
    "loss_stride": 1,
}
EXAMPLES = {"steps": 200, "batch_size": 8, "crop_size": SMALL_CROP}
PAIRING = {"steps": 400, "batch_size": 6, "crop_size": SMALL_CROP}
# The paper's batch, schedule and augmentation, on a narrower network.
CSN = {"batch_size": 10, "crop_size": TINY_CROP, "width": 8, "augmentation": "csn"}


class Row(NamedTuple):
    name: str
    data: str
    """Datasets joined by `+`, main first. `{seed}` stands for the trial's seed."""
    preset: str
    seeds: int
    changes: dict[str, object] = {}


class Table(NamedTuple):
    rows: list[Row]
    columns: tuple[str, ...] = ()
    """The scores that it shows besides mIoU."""


def _validated(steps: int) -> dict[str, object]:
    return {"steps": steps, "validate_every": steps // 2, "validation_patches": 256}


TABLES = {
    "presets": Table(
        [
            row
            for data in ("sdd", "dronedeploy", "dubai")
            for row in (
                Row("accurate", data, "accurate", 3),
                Row("accurate of 0.1.0", data, "accurate", 3, RELEASE_0_1),
                Row("fast", data, "fast", 3),
                Row(SMP, data, SMP, 3),
            )
        ],
        ("tile 2", "tile 6", *(f"% changed by {name}" for name in GAINS), "CPU seconds"),
    ),
    "ablation": Table(
        [
            Row(name, "sdd", "accurate", 3, changes)
            for name, changes in (
                ("accurate", {}),
                ("with the FFM", {"fusion": True}),
                ("with the FFM and CA-PA", {"fusion": True, "attention": True}),
                ("with cross-entropy", {"loss": "cross-entropy"}),
            )
        ]
    ),
    "pairing": Table(
        [
            Row("fast", data, "fast", 3, PAIRING)
            for data in ("sdd-few", "sdd-few+sdd-coarse", "sdd-few+dubai-small")
        ]
    ),
    "examples": Table(
        [
            Row(f"{preset}, {name}", f"{data}-examples-{{seed}}", preset, 3, EXAMPLES | changes)
            for data in ("dronedeploy", "dubai")
            for preset in ("accurate", "fast")
            for name, changes in (("as dense labels", {"sparse_labels": False}), ("as examples", {}))
        ],
        ("rarest class, times its area",),
    ),
    "length": Table(
        [
            Row(f"{n} steps", data, "fast", 1, PAIRING | _validated(n))
            for data in ("sdd-few", "sdd-few+sdd-coarse")
            for n in (1600, 6400)
        ],
        ("gain in the second half",),
    ),
    "csn": Table(
        [
            Row("csn-2", data, "csn-2", 1, CSN | _validated(10_000))
            for data in ("sdd-few-tiny", "sdd-few-tiny+sdd-coarse-tiny")
        ],
        ("gain in the second half",),
    ),
}


def _cells(trials: list[Trial], columns: tuple[str, ...]) -> list[str]:
    """Run the trials that are not finished. Give each seed's mIoU, and the means of all scores."""
    for trial in trials:
        if not trial.file.exists():
            run_trial(trial)
    found = [trial.scores() for trial in trials]
    means = [
        f"{statistics.mean(scores[column] for scores in found):.1f}" if column in found[0] else ""
        for column in ("mIoU", *columns)
    ]
    return [", ".join(f"{scores['mIoU']:.1f}" for scores in found), *means]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs=3, type=Path, metavar="FOLDER")
    parser.add_argument("--work", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="Change every row.")
    parser.add_argument("--seeds", type=int, help="Run this many seeds of every row.")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="Choose settings on val.")
    options = parser.parse_args()
    prepare(*options.sets, options.work, options.seeds or 3)
    changes = {key: yaml.safe_load(value) for key, value in parse_pairs(options.set).items()}

    def trials(row: Row) -> list[Trial]:
        names = [tuple(row.data.format(seed=seed).split("+")) for seed in range(options.seeds or row.seeds)]
        return [
            Trial(options.work, data, row.preset, seed, row.changes | changes, options.split)
            for seed, data in enumerate(names)
        ]

    for rows, columns in (TABLES[name] for name in options.only):
        lines = [[row.data, row.name, *_cells(trials(row), columns)] for row in rows]
        print(markdown(["Data", "Model", "mIoU of each seed", "mIoU", *columns], lines), end="\n\n")


if __name__ == "__main__":
    main()
