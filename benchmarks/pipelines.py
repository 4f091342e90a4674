"""What the batch and study pipelines add to the commands that do their work, on this machine.

    python benchmarks/pipelines.py

The inputs are generated and the network is tiny, so nearly all of the difference is the start of processes.
A cluster adds the start of a pod for each step. `features.py` times the `single` pipeline.
"""

import argparse
import json
import tempfile
from pathlib import Path

from features import SCENE, SIZES, TRAINING
from measuring import cost_of, use_new_workspace
from ratios import markdown

from uavseg.data.synthetic import write_scenes

SETTINGS = (*TRAINING, f"width={SIZES['small'].width}", "preset=csn-2")
SHARDS = 2


def _seconds(*commands: list[object]) -> float:
    return sum(cost_of(*command).seconds for command in commands)


def measure(work: Path) -> dict[str, tuple[float, float]]:
    """Return the seconds of each pipeline, and of the same work as plain commands."""
    source, dataset, run, study = (work / name for name in ("scenes", "dataset", "run", "study.yaml"))
    write_scenes(source, scenes := SIZES["small"].scenes, SCENE)
    study.write_text(json.dumps({"title": "One trial", "variants": [{"name": "tiny"}]}))
    options = [f"--set={pair}" for pair in SETTINGS]
    trial = _seconds(
        ["ingest", source, "--out", dataset],
        ["train", dataset, "--out", run, "--preset=csn-2", *options[:-1]],
        ["evaluate", run, dataset],
    )
    photos, masks = source / "images", work / "masks"
    batch = [f"model={run}", f"inputs={photos}", f"out={masks}", f"shards={SHARDS}"]
    return {
        "`run study`, one trial": (
            _seconds(["run", "study", f"study={study}", f"datasets=main={source}", "seeds=1", *options]),
            trial,
        ),
        f"`run batch`, {scenes} photos in {SHARDS} shards": (
            _seconds(["run", "batch", *batch]),
            _seconds(["predict", run, photos, "--out", work / "other masks"]),
        ),
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    with tempfile.TemporaryDirectory() as name:
        use_new_workspace(Path(name))
        measured = measure(Path(name))
    rows = [
        [work, *(f"{seconds:.1f} s" for seconds in (pipeline, plain, pipeline - plain))]
        for work, (pipeline, plain) in measured.items()
    ]
    print(markdown(["Pipeline", "Time", "As plain commands", "Overhead"], rows))


if __name__ == "__main__":
    main()
