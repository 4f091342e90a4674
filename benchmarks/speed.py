"""uavseg beside its peers, interleaved in one run: `python benchmarks/speed.py [ROW...]`."""

import argparse
from importlib import import_module
from pathlib import Path

from ratios import Row, table

from uavseg.data.dataset import Dataset
from uavseg.inference.engines.engine import resolve_device

ROWS = "training", "gpu-inference", "cpu-inference", "frames", "starting"
NEED_A_GPU = ROWS[:2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Any of {', '.join(ROWS)}; by default all.")
    parser.add_argument("--dataset", type=Path, required=True, help="An ingested dataset.")
    parser.add_argument("--photo", type=Path, required=True, help="A JPEG of about 9 megapixels.")
    parser.add_argument("--work", type=Path, required=True, help="A folder that keeps the trained models.")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"There is no row {', '.join(sorted(unknown))}. Choose from {', '.join(ROWS)}.")
    dataset, work = Dataset.open(options.dataset), options.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    measured: list[Row] = []
    skipped = []
    for name in options.rows or ROWS:
        if name in NEED_A_GPU and resolve_device("auto") != "cuda":
            skipped.append(name)
            continue
        rows = import_module(name.replace("-", "_")).rows
        measured += rows(dataset, work) if name == "training" else rows(dataset, work, options.photo)
    print(table(measured))
    if skipped:
        print(f"\nSkipped, since there is no GPU: {', '.join(skipped)}.")


if __name__ == "__main__":
    main()
