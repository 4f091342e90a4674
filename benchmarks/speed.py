"""uavseg beside its baseline, in turn in one run, on a GPU if there is one and otherwise on the CPU."""

import argparse
from importlib import import_module
from pathlib import Path

import peer
import torch
from models import Models
from ratios import table

from uavseg.inference.engines.engine import resolve_device
from uavseg.training.hardware import fastest_precision

ROWS = "time-to-score", "training", "inference", "frames", "starting"
# Steps and crop size.
SCHEDULES = {"cuda": (5000, 512), "cpu": (1000, 128)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Any of {', '.join(ROWS)}; by default all.")
    parser.add_argument("--source", type=Path, required=True, help="Labelled photos, for `uavseg ingest`.")
    parser.add_argument("--photo", type=Path, required=True, help="A JPEG of about 9 megapixels.")
    parser.add_argument("--work", type=Path, required=True, help="A folder that keeps the trained models.")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, help="The length of training, on both sides.")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"There is no row {', '.join(sorted(unknown))}. Choose from {', '.join(ROWS)}.")
    device = resolve_device(options.device)
    steps, crop_size = SCHEDULES[device]
    recipe = peer.Recipe(
        "resnet50",
        options.steps or steps,
        batch_size=8,
        crop_size=crop_size,
        mixed=fastest_precision(device) == "bf16",
        workers=peer.Recipe.workers if device == "cuda" else 0,
    )
    options.work.mkdir(parents=True, exist_ok=True)
    models = Models(options.source, options.work.absolute(), recipe, device)
    print(f"On {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}, with {recipe}.")
    for name in options.rows or ROWS:
        print(f"\n{table(import_module(name.replace('-', '_')).rows(models, options.photo))}", flush=True)


if __name__ == "__main__":
    main()
