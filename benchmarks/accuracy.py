"""Compare presets, pairing, example polygons and run lengths on real imagery, over several seeds.

    python benchmarks/accuracy.py SDD DRONEDEPLOY DUBAI --work FOLDER [--only TABLE...] [--bands DATASET]

The arguments are the public sets' own folders. Finished trials are kept in the work folder, so an interrupted
run goes on. docs/accuracy.md describes the method.
"""

import argparse
import logging
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import yaml
from accuracy_data import prepare
from accuracy_trials import DEVICE, GAINS, SMP, Trial, run_trial, seconds_a_step
from ratios import markdown
from training import forking_loaders

from uavseg.resources import cpu_budget
from uavseg.settings import parse_pairs

logger = logging.getLogger(__name__)

SETS = "sdd", "dronedeploy", "dubai"
SMALL = {"crop_size": 128}
# The paper's batch, schedule and augmentation, on a narrower network.
SMALL_CSN = SMALL | {"width": 16, "steps": 3000, "batch_size": 10, "augmentation": "csn"}


class Row(NamedTuple):
    name: str
    data: str
    """Datasets joined by `+`, main first. `{seed}` stands for the trial's seed."""
    preset: str
    changes: dict[str, object] = {}

    def trials(self, work: Path, seeds: int) -> list[Trial]:
        return [
            Trial(work, tuple(self.data.format(seed=seed).split("+")), self.preset, seed, self.changes)
            for seed in range(seeds)
        ]


def tables(bands: Path | None) -> dict[str, tuple[list[Row], list[str]]]:
    """Return each table's rows, and the scores that it shows besides mIoU."""
    presets = [Row(preset, data, preset) for data in SETS for preset in (SMP, "accurate", "fast")]
    pairing = [
        Row(f"{preset}, {name}", data, preset, SMALL | changes)
        for preset in ("fast", "accurate")
        for name, data, changes in (
            ("alone", "sdd-few", {}),
            ("separate heads", "sdd-few+sdd-coarse", {"link_weight": 0, "main_weight": 0.8}),
            ("linked", "sdd-few+sdd-coarse", {}),
            ("linked to an unrelated set", "sdd-few+dubai", {}),
            ("all images in all classes", "sdd-small", {}),
        )
    ]
    examples = [
        Row(f"{preset}, {name}", f"{data}-examples-{{seed}}", preset, {"steps": 300} | changes)
        for preset in ("fast", "accurate")
        for data in SETS[1:]
        for name, changes in (("as dense labels", {"sparse_labels": False}), ("as examples", {}))
    ]
    length = [
        Row(
            "fast",
            "sdd-small",
            "fast",
            SMALL | {"steps": n, "validate_every": n // 2, "validation_patches": 160},
        )
        for n in (200, 900, 3600)
    ]
    csn = [
        Row("csn-2", data, "csn-2", SMALL_CSN) for data in ("sdd-few", "sdd-few+sdd-coarse", "sdd-few+dubai")
    ]
    four_bands = [
        Row(SMP, str(bands), SMP),
        Row("accurate", str(bands), "accurate"),
        Row("accurate, on RGB", str(bands), "accurate", {"bands": "red,green,blue"}),
    ]
    return {
        "presets": (presets, ["tile 2", "tile 6", *(f"% changed by {name}" for name in GAINS)]),
        "pairing": (pairing, []),
        "examples": (examples, ["rarest class, times its area"]),
        "length": (length, ["steps", "gain in the second half"]),
        "csn": (csn, []),
        "bands": (four_bands if bands else [], []),
    }


def _cells(trials: list[Trial], columns: list[str]) -> list[str]:
    """Give the means over the finished trials, and the range of the test scores."""
    found = [trial.scores() for trial in trials if trial.file.exists()]
    cells = [str(len(found))]
    for column in ("val", "test", *columns):
        values = [scores[column] for scores in found if column in scores]
        spread = f" ({min(values):.1f} to {max(values):.1f})" if values and column == "test" else ""
        cells.append(f"{statistics.mean(values):.1f}{spread}" if values else "")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs=3, type=Path, metavar="FOLDER")
    parser.add_argument("--work", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--only", nargs="+", choices=tables(None), default=list(tables(None)))
    parser.add_argument("--preset", help="Run only the rows of this preset.")
    parser.add_argument(
        "--bands", type=lambda text: Path(text).absolute(), help="An ingested multi-band set."
    )
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="Change every row.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=max(1, cpu_budget() // 2), help="Trials at a time.")
    options = parser.parse_args()
    prepare(*options.sets, options.work, options.seeds)
    changes = {key: yaml.safe_load(value) for key, value in parse_pairs(options.set).items()}
    chosen = {
        name: (
            [r._replace(changes=r.changes | changes) for r in rows if options.preset in (None, r.preset)],
            columns,
        )
        for name, (rows, columns) in tables(options.bands).items()
        if name in options.only
    }
    by_row = (row.trials(options.work, options.seeds) for rows, _ in chosen.values() for row in rows)
    waiting = {t.file: t for trials in zip(*by_row, strict=True) for t in trials if not t.file.exists()}
    os.environ["UAVSEG_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(max(1, cpu_budget() // options.jobs))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), forking_loaders) as pool:
        for trial, future in [(trial, pool.submit(run_trial, trial)) for trial in waiting.values()]:
            if error := future.exception():
                logger.error(f"{trial} failed, and is left out: {error!r}")
        for rows, columns in chosen.values():
            lines = [[r.data, r.name, *_cells(r.trials(options.work, options.seeds), columns)] for r in rows]
            print(
                markdown(["Data", "Model", "Seeds", "mIoU, val", "mIoU, test", *columns], lines), end="\n\n"
            )
        for row in chosen["presets"][0] if "presets" in chosen and DEVICE == "cuda" else ():
            if row.data == SETS[0]:
                seconds = pool.submit(seconds_a_step, *row.trials(options.work, 1)).result()
                print(f"{row.name}: {1000 * seconds:.1f} ms a step")


if __name__ == "__main__":
    main()
