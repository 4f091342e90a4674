"""Compare presets, their defaults and parts, pairing and example polygons on real imagery.

    python benchmarks/accuracy.py SETS --work FOLDER [--only TABLE...]

SETS holds the public sets' own folders, as `sdd`, `dronedeploy`, `dubai`, `cars` and `people`. Finished
trials are kept in the work folder, so an interrupted run goes on. Delete that folder after a change to the
code. docs/design/accuracy.md describes the method.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path

from accuracy_data import SMALL_CROP, TINY_CROP, prepare
from accuracy_trials import GAINS, SMP, Trial, run_trial
from ratios import markdown

Scores = dict[str, float]
Rows = Iterator[list[str]]

SCALES = {
    "dubai": (0.25, 0.5, 1),
    "dronedeploy": (0.25, 0.5, 1),
    "people": (0.25, 0.5, 1),
    "sdd": (0.125, 0.25, 0.5),
}
PRESETS = "accurate", "fast"
SHORT_STEPS = 500
SMP_MOST_STEPS = 4000
LEAST_GAIN = 0.5
EXAMPLES = {"steps": 200, "batch_size": 8, "crop_size": SMALL_CROP, "scale": 0.5}
# The paper's batch, schedule and augmentation, on a narrower network.
CSN = {"batch_size": 10, "crop_size": TINY_CROP, "width": 8, "augmentation": "csn", "scale": 0.125}
CSN_LENGTH = {"steps": 10_000, "validate_every": 5000, "validation_patches": 256, "patience": 0}


class Runner:
    """Runs trials in one work folder, and averages their scores over the seeds."""

    def __init__(self, work: Path, seeds: int, split: str) -> None:
        self.work = work
        self.seeds = seeds
        self.split = split

    def scores(self, data: str, preset: str, **changes: object) -> Scores:
        """`data` is datasets joined by `+`, main first, in which `{seed}` stands for the trial's seed."""
        found = []
        for seed in range(self.seeds):
            names = tuple(data.format(seed=seed).split("+"))
            found.append(run_trial(Trial(self.work, names, preset, seed, changes, self.split)))
        shared = set.intersection(*map(set, found))
        return {name: statistics.mean(scores[name] for scores in found) for name in shared}

    def smp(self, data: str) -> Scores:
        """Take smp's best scale in a short run, and double the run until validation levels off."""
        short = [self.scores(data, SMP, scale=scale, steps=SHORT_STEPS) for scale in SCALES[data]]
        best = max(short, key=lambda scores: scores["validation mIoU"])
        while best["steps"] < SMP_MOST_STEPS:
            longer = self.scores(data, SMP, scale=best["scale"], steps=2 * best["steps"])
            gain = longer["validation mIoU"] - best["validation mIoU"]
            if gain > 0:
                best = longer
            if gain < LEAST_GAIN:
                break
        return best


def _cells(scores: Scores, *names: str) -> list[str]:
    return [f"{scores[name]:.4g}" if name in scores else "" for name in names]


def presets(runner: Runner) -> Rows:
    columns = "scale", "steps", "mIoU", "tile 1", "tile 3", *(f"% changed by {name}" for name in GAINS)
    yield ["Data", "Model", *columns]
    for data in SCALES:
        for preset in PRESETS:
            yield [data, preset, *_cells(runner.scores(data, preset), *columns)]
        yield [data, SMP, *_cells(runner.smp(data), *columns)]


def scale(runner: Runner) -> Rows:
    """Compare the scale that a default run chose with the others, in short runs."""
    yield ["Data", "Preset", "Chosen", "mIoU at each scale", "Most that a class is below its best"]
    for data, scales in SCALES.items():
        for preset in PRESETS:
            chosen = runner.scores(data, preset)["scale"]
            fixed = {}
            for each in sorted({chosen, *scales}):
                fixed[each] = runner.scores(data, preset, scale=each, steps=SHORT_STEPS)
            mious = ", ".join(f"{scores['mIoU']:.1f} at {each:g}" for each, scores in fixed.items())
            classes = [name for name in fixed[chosen] if name.startswith("class")]
            loss = max(scores[name] - fixed[chosen][name] for scores in fixed.values() for name in classes)
            yield [data, preset, f"{chosen:g}", mious, f"{loss:.1f}"]


def length(runner: Runner) -> Rows:
    yield ["Data", "Preset", "steps", "mIoU", "mIoU of a run four times as long"]
    for data in SCALES:
        for preset in PRESETS:
            default = runner.scores(data, preset)
            longer = runner.scores(data, preset, scale=default["scale"], steps=round(4 * default["steps"]))
            yield [data, preset, *_cells(default, "steps", "mIoU"), *_cells(longer, "mIoU")]


def parts(runner: Runner) -> Rows:
    variants = {
        "accurate": {},
        "with the FFM": {"fusion": True},
        "with the FFM and CA-PA": {"fusion": True, "attention": True},
        "with cross-entropy": {"loss": "cross-entropy"},
    }
    yield ["Model", "mIoU"]
    for name, changes in variants.items():
        scores = runner.scores("sdd", "accurate", steps=400, batch_size=8, scale=0.375, **changes)
        yield [name, *_cells(scores, "mIoU")]


def pairing(runner: Runner) -> Rows:
    yield ["Data", "scale", "steps", "mIoU"]
    for data in ("sdd-few", "sdd-few+sdd-coarse", "sdd-few+dubai"):
        yield [data, *_cells(runner.scores(data, "accurate"), "scale", "steps", "mIoU")]


def examples(runner: Runner) -> Rows:
    columns = "mIoU", "rarest class, times its area"
    yield ["Data", "Preset", "sparse_labels", *columns]
    for data in ("dronedeploy", "dubai"):
        for preset in PRESETS:
            for sparse in (False, True):
                scores = runner.scores(f"{data}-examples-{{seed}}", preset, **EXAMPLES, sparse_labels=sparse)
                yield [data, preset, str(sparse), *_cells(scores, *columns)]


def csn(runner: Runner) -> Rows:
    yield ["Data", "mIoU"]
    for data in ("sdd-few", "sdd-few+sdd-coarse"):
        scores = runner.scores(data, "csn-2", **CSN, **CSN_LENGTH, aux_scale=CSN["scale"])
        yield [data, *_cells(scores, "mIoU")]


TABLES = {table.__name__: table for table in (presets, scale, length, parts, pairing, examples, csn)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path, metavar="SETS")
    parser.add_argument("--work", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=1, help="Average every row over this many seeds.")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="Choose settings on val.")
    options = parser.parse_args()
    prepare(options.sets, options.work, options.seeds)
    runner = Runner(options.work, options.seeds, options.split)
    for name in options.only:
        header, *rows = TABLES[name](runner)
        print(markdown(header, rows), end="\n\n")


if __name__ == "__main__":
    main()
