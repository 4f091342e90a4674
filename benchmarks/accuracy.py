"""The presets beside the peer on real imagery, with three seeds and equal steps, crop and batch.

    python benchmarks/accuracy.py FIRST SECOND THIRD --related RELATED --photo PHOTO --work FOLDER

The arguments are ingested datasets. Choices were made on FIRST; RELATED is its imagery under other classes.
Finished trials are kept in the work folder, so an interrupted comparison goes on.
"""

import argparse
import json
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from accuracy_report import report
from accuracy_splits import three_way, unlabelled_rest, without
from accuracy_trials import PEER, PEER_BACKBONE, Trial, run_trial, seconds_a_step
from training import LIKE_THE_PEER, forking_loaders

from uavseg.data.dataset import Dataset
from uavseg.data.pairing import pair
from uavseg.resources import cpu_budget

SEEDS, PEER_RATES, FEW = (0, 1, 2), (3e-4, 1e-3, 3e-3), 40
SETS = "first", "second", "third"
PAIRS = ("first-few", "second"), ("second-few", "first"), ("third-few", "second"), ("first-few", "related")


def prepare(options: argparse.Namespace) -> None:
    work, datasets = options.work, [Dataset.open(folder) for folder in options.datasets]
    for name, dataset in zip(SETS, datasets, strict=True):
        three_way(dataset, work / name)
        three_way(dataset, work / f"{name}-few", FEW)
    whole, few = Dataset.open(work / "first"), Dataset.open(work / "first-few")
    without(Dataset.open(options.related), few, work / "related")
    unlabelled_rest(whole, few, work / "unlabelled")
    for main, auxiliary in PAIRS:
        pair(work / main, [work / auxiliary], work / f"{main}+{auxiliary}")


class Comparison:
    def __init__(self, options: argparse.Namespace, pool: ProcessPoolExecutor) -> None:
        self.options, self.pool, self.trials = options, pool, []

    def row(self, name: str, data: str, preset: str, part: float = 1, **changes: object) -> list[Trial]:
        """A trial for each seed, with `part` of the steps. A value that is a row gives that seed's model."""
        options, steps = self.options, round(self.options.steps * part)
        return [
            Trial(
                *(options.work, name, data, preset, steps, options.crop, seed),
                {key: str(v[seed].run) if isinstance(v, list) else v for key, v in changes.items()},
            )
            for seed in SEEDS
        ]

    def run(self, *rows: Sequence[Trial]) -> None:
        trials = [trial for row in rows for trial in row]
        self.trials += [trial for trial in trials if trial not in self.trials]
        waiting = {self.pool.submit(run_trial, trial): trial for trial in trials if not trial.file.exists()}
        for future, trial in waiting.items():
            if error := future.exception():
                print(f"{trial.run.name} failed, and is left out: {error!r}", file=sys.stderr)

    def compare(self) -> None:
        row = self.row
        peers = [[row(f"{PEER} at {r:g}", s, PEER, learning_rate=r) for r in PEER_RATES] for s in SETS]
        accurate, fast = ([row(preset, name, preset) for name in SETS] for preset in ("accurate", "fast"))
        alone = [row("accurate", f"{name}-few", "accurate", 1 / 2) for name in SETS]
        self.run(*accurate, *fast, *(rate[:1] for rates in peers for rate in rates), *alone)
        self.run(
            *(max(rates, key=lambda rate: rate[0].scores()["val"]) for rates in peers),
            row("accurate, a quarter of the steps", "first", "accurate", 1 / 4),
            *(row("accurate", f"{main}+{auxiliary}", "accurate", 1 / 2) for main, auxiliary in PAIRS),
            row("fast, taught", "first", "fast", teacher=accurate[0]),
            row("deeplab-enhanced", "first", "deeplab-enhanced", backbone=PEER_BACKBONE),
            row("deeplab, like the peer", "first", "deeplab", backbone=PEER_BACKBONE, **LIKE_THE_PEER),
            row("fast", "first-few", "fast", 2),
            row(
                *("fast, taught on unlabelled photos too", "first-few", "fast", 2),
                teacher=alone[0],
                unlabelled=str(self.options.work / "unlabelled"),
            ),
            row(
                "fast, pruned by half",
                "first",
                "fast",
                1 / 2,
                start_from=fast[0],
                teacher=fast[0],
                prune=0.5,
            ),
        )
        if not (file := self.options.work / "paces.json").exists():
            timed = {each.preset: each for each in (peers[0][0][0], accurate[0][0], fast[0][0])}
            paces = {
                preset: self.pool.submit(seconds_a_step, each).result() for preset, each in timed.items()
            }
            file.write_text(json.dumps(paces))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs=3, type=Path)
    parser.add_argument("--related", type=Path, required=True)
    parser.add_argument("--photo", type=Path, help="Time each model on this, on the CPU, and draw the plot.")
    parser.add_argument("--work", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--crop", type=int, default=256)
    parser.add_argument("--jobs", type=int, default=max(1, cpu_budget() // 2), help="Trials at a time.")
    options, cores = parser.parse_args(), str(cpu_budget())
    prepare(options)
    os.environ["UAVSEG_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(max(1, int(cores) // options.jobs))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), forking_loaders) as pool:
        comparison = Comparison(options, pool)
        comparison.compare()
    os.environ["UAVSEG_THREADS"] = cores
    report([trial for trial in comparison.trials if trial.file.exists()], options.photo)


if __name__ == "__main__":
    main()
