"""Time, peak memory and stored size of `uavseg ingest`, and what a training crop costs afterwards.

    python benchmarks/ingest.py --count 3269 --size 1280x720 --photo DJI_0020.JPG
    python benchmarks/ingest.py --count 32690 --size 1280x720 --photo DJI_0020.JPG
    python benchmarks/ingest.py --count 100 --size 6000x4000 --photo DJI_0020.JPG

Frames are cut from `--photo`, mirrored at its edges, so they compress like real ones. Without it they are
filtered noise. Everything is written to a temporary folder (`--work` says where) and removed at the end.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from measuring import cost_of

from uavseg.data.dataset import Dataset
from uavseg.imaging.reader import read_photo
from uavseg.progress import track
from uavseg.resources import cpu_budget

CLASSES, FRAMES_PER_VIDEO, CROP, CROPS_TIMED = 12, 25, 512, 30
BYTES_PER_PIXEL = 2.1
"""A generous guess at source and dataset together, to stop before the disk fills."""


def texture(photo: Path | None, width: int, height: int) -> np.ndarray:
    """A BGR picture half as large again as a frame, at least."""
    if photo:
        base = cv2.cvtColor(read_photo(photo, str(photo)).rgb, cv2.COLOR_RGB2BGR)
    else:
        noise = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8)
        base = cv2.addWeighted(cv2.GaussianBlur(noise, (0, 0), 12), 8, noise, 0.1, -900)
    below, right = max(0, height * 3 // 2 - base.shape[0]), max(0, width * 3 // 2 - base.shape[1])
    return cv2.copyMakeBorder(base, 0, below, 0, right, cv2.BORDER_REFLECT)


def write_frames(source: Path, numbers: range, base: np.ndarray, width: int, height: int) -> None:
    def write(number: int) -> None:
        random = np.random.default_rng(number)
        top, left = random.integers(base.shape[0] - height), random.integers(base.shape[1] - width)
        regions = random.integers(0, CLASSES, (9, 16), np.uint8)
        mask = cv2.resize(regions, (width, height), interpolation=cv2.INTER_LINEAR)
        # Shading by class keeps frames from one spot of the photo from being duplicates.
        shade = cv2.cvtColor(mask * 8, cv2.COLOR_GRAY2BGR)
        frame = cv2.addWeighted(base[top : top + height, left : left + width], 0.9, shade, 1, -30)
        stem = "video{}_{:03}".format(*divmod(number, FRAMES_PER_VIDEO))
        cv2.imwrite(str(source / "images" / f"{stem}.jpg"), frame, [cv2.IMWRITE_JPEG_QUALITY, 90])
        cv2.imwrite(str(source / "masks" / f"{stem}.png"), mask)

    for folder in ("images", "masks"):
        (source / folder).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(cpu_budget()) as pool:
        list(track(pool.map(write, numbers), "Generating", len(numbers)))
    os.sync()


def timed_ingest(source: Path, out: Path) -> dict[str, float | None]:
    cost = cost_of("ingest", source, "--out", out)
    return {"seconds": round(cost.seconds, 1), "peak_mb": cost.megabytes}


def megabytes(folder: Path) -> float:
    return round(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6, 1)


def median_milliseconds(work: Callable[[int], object]) -> float:
    times = []
    for number in range(CROPS_TIMED):
        start = time.perf_counter()
        work(number)
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 1)


def crop_costs(source: Path, dataset: Dataset, width: int, height: int) -> dict[str, float]:
    random, side = np.random.default_rng(0), min(CROP, width, height)
    samples = [
        dataset.manifest.samples[at]
        for at in random.integers(len(dataset.manifest.samples), size=CROPS_TIMED)
    ]

    def from_dataset(number: int) -> object:
        left, top = random.integers(width - side + 1), random.integers(height - side + 1)
        return dataset.read(samples[number], (int(left), int(top), side, side))

    def from_source(number: int) -> object:
        image = source / samples[number].name
        return cv2.imread(str(image)), cv2.imread(
            str(source / "masks" / f"{image.stem}.png"), cv2.IMREAD_UNCHANGED
        )

    return {
        "crop_ms": median_milliseconds(from_dataset),
        "decode_jpeg_and_mask_ms": median_milliseconds(from_source),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=3269, help="frames")
    parser.add_argument("--size", default="1280x720", help="WIDTHxHEIGHT")
    parser.add_argument("--photo", type=Path, help="a real photo to cut the frames from")
    parser.add_argument("--work", type=Path, help="where the temporary folder goes")
    options = parser.parse_args()
    width, height = map(int, options.size.split("x"))
    count, added = options.count, math.ceil(options.count / 100)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        if (needed := BYTES_PER_PIXEL * count * width * height) > shutil.disk_usage(folder).free:
            parser.error(f"this may need {needed / 1e9:.0f} GB, which {folder} does not have")
        source, out = Path(folder, "source"), Path(folder, "dataset")
        base = texture(options.photo, width, height)
        write_frames(source, range(count), base, width, height)
        result = {
            "frames": count,
            "size": options.size,
            "cores": cpu_budget(),
            "source_mb": megabytes(source),
        }
        result["first"] = timed_ingest(source, out)
        result["stored_mb"] = megabytes(out)
        write_frames(source, range(count, count + added), base, width, height)
        result["after_adding"] = {"frames": added, **timed_ingest(source, out)}
        result |= crop_costs(source, Dataset.open(out), width, height)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
