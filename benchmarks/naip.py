"""A four-band model beside its RGB twin, and beside smp with `in_channels=4`, on NAIP-4 split by place.

    python benchmarks/naip.py NAIP --work FOLDER
    python benchmarks/naip.py NAIP --work FOLDER --preset fast --steps 300 --crop-size 128 --seeds 1

NAIP is the set's `dataset_split` folder. Nearly all of its own test chips touch a training chip, so the chips
are pooled and split anew. smp's DeepLab V3+ gets the same steps and crops, on `--backbone`.
"""

import argparse
import statistics
from pathlib import Path

from accuracy_trials import SMP, Trial, run_trial
from ratios import markdown

from uavseg import api

CLASSES = ("background", "building", "road", "bare land", "forest", "water")


def ingest_by_place(naip: Path, work: Path) -> None:
    for kind, folder in (("img", "images"), ("mask", "masks")):
        (pooled := work / "source" / folder).mkdir(parents=True, exist_ok=True)
        for file in naip.glob(f"*/{kind}/*.tif"):
            (pooled / file.name.partition("_")[2]).write_bytes(file.read_bytes())
    rows = (f"{name},{number}\n" for number, name in enumerate(CLASSES))
    (work / "source" / "classes.csv").write_text("".join(["name,id\n", *rows]))
    api.ingest(work / "source", work / "naip")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("naip", type=Path)
    parser.add_argument("--work", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--preset", default="accurate")
    parser.add_argument("--backbone", default="resnet50", help="smp's encoder.")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--crop-size", type=int, default=256)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if not (options.work / "naip" / "dataset.json").exists():
        ingest_by_place(options.naip, options.work)
    shared = {"steps": options.steps, "batch_size": 8, "crop_size": options.crop_size, "scale": 1}
    lines = []
    for name, preset, changes in (
        (f"{options.preset}, four bands", options.preset, {}),
        (f"{options.preset}, RGB", options.preset, {"bands": "red,green,blue"}),
        (f"smp on {options.backbone}, four bands", SMP, {"backbone": options.backbone}),
    ):
        trials = [
            Trial(options.work, ("naip",), preset, seed, shared | changes) for seed in range(options.seeds)
        ]
        scores = [run_trial(trial)["mIoU"] for trial in trials]
        lines.append([name, f"{statistics.mean(scores):.1f} ({min(scores):.1f} to {max(scores):.1f})"])
    print(markdown(["Model", "mIoU"], lines))


if __name__ == "__main__":
    main()
