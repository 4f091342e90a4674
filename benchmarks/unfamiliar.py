"""How well an RGB model flags unfamiliar imagery, and what that costs.

    python benchmarks/unfamiliar.py MODEL DATASET OTHER_IMAGES...
    python benchmarks/unfamiliar.py MODEL DATASET --time

New scenes are frames cut from the dataset's test split. They are set against frames from each folder of other
images, and against spoilt copies of themselves. Every third frame also runs in torch, on any GPU.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import onnx
from ratios import interleaved, markdown, seconds_of
from sklearn.metrics import roc_auc_score

from uavseg.data.dataset import Dataset
from uavseg.imaging.reader import read_photo
from uavseg.imaging.resampling import pad_pixels, resize_pixels
from uavseg.imaging.types import Photo
from uavseg.inference.bundle import GRAPH_FILE, Bundle
from uavseg.inference.engines.engine import resolve_device
from uavseg.inference.segmenter import Segmenter

SIDE, TIMED_SIZE, TIMED_ROUNDS = 384, (1536, 1024), 15
HEADER = "Frames", "Flagged", "AUROC", "AUROC of uncertainty", "Same verdict in torch"


def cut(rgb: np.ndarray, rng: np.random.Generator, side: int = SIDE) -> np.ndarray:
    top, left = (rng.integers(max(0, length - side) + 1) for length in rgb.shape[:2])
    return np.ascontiguousarray(rgb[top : top + side, left : left + side])


def resized(rgb: np.ndarray, factor: float) -> np.ndarray:
    return resize_pixels(rgb, *(round(length * factor) for length in rgb.shape[1::-1]))


def with_no_data(rgb: np.ndarray) -> Photo:
    """A slanted edge, as an orthomosaic has."""
    rows, columns = np.indices(rgb.shape[:2])
    valid = rows / len(rgb) + columns / rgb.shape[1] > 0.7
    return Photo(rgb * valid[..., None], valid)


def frame_sets(scenes: Sequence[np.ndarray], folders: Sequence[Path]) -> Iterator[tuple[str, list[Photo]]]:
    rng = np.random.default_rng(0)
    frames = [cut(rgb, rng) for rgb in scenes]
    yield "New scenes", [Photo(rgb) for rgb in frames]
    yield "New scenes with no-data", [with_no_data(rgb) for rgb in frames]
    for folder in folders:
        files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".jpg", ".png", ".tif"))
        files = [file for file in files if "mask" not in file.parent.name]
        chosen = (files[index] for index in rng.permutation(len(files))[: len(frames)])
        yield str(folder), [Photo(cut(read_photo(file, file.name).pixels, rng)) for file in chosen]
    changes: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "Blurred, sigma 2": lambda rgb: cv2.GaussianBlur(cut(rgb, rng), (0, 0), 2),
        "Enlarged threefold": lambda rgb: resized(cut(rgb, rng, SIDE // 3), 3),
        "Shrunk threefold": lambda rgb: resized(cut(rgb, rng, SIDE * 3), 1 / 3),
        "Grey": lambda rgb: cv2.cvtColor(cv2.cvtColor(cut(rgb, rng), cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB),
        "Red and blue swapped": lambda rgb: cut(rgb[..., ::-1], rng),
    }
    for name, change in changes.items():
        yield name, [Photo(change(rgb)) for rgb in scenes]
    for name, limits in (("Black, with sensor noise", (1, 2, 4, 8, 16)), ("Noise", (64, 128, 256))):
        yield name, [Photo(rng.integers(limit, size=(SIDE, SIDE, 3), dtype=np.uint8)) for limit in limits]


def detection(bundle: Bundle, scenes: Sequence[np.ndarray], folders: Sequence[Path]) -> Iterator[list[str]]:
    from uavseg.inference.engines.gpu import TorchEngine

    on_cpu = Segmenter.open(bundle.folder, "cpu")
    engine = TorchEngine(bundle, device := resolve_device("auto"))
    if device == "cpu":  # The engine fills up every batch, which only a GPU does for free.
        engine.batch_size = 1
    in_torch = Segmenter(bundle.info, engine, reference=bundle.reference)
    print(f"{on_cpu.engine.name} beside {in_torch.engine.name}")
    familiar = None
    for name, photos in frame_sets(scenes, folders):
        results = map(on_cpu.segment, photos)
        scores = np.array([(each.unfamiliarity.score, 1 - each.confidence) for each in results])
        familiar = scores if familiar is None else familiar
        truth = [0] * len(familiar) + [1] * len(scores)
        areas = (f"{roc_auc_score(truth, each):.2f}" for each in np.concatenate([familiar, scores]).T)
        flagged = scores[:, 0] > 1
        again = np.array([in_torch.segment(photo).unfamiliarity.unfamiliar for photo in photos[::3]])
        same = f"{(again == flagged[::3]).sum()} of {len(again)}"
        yield [name, f"{flagged.sum()} of {len(flagged)}", *areas, same]


def added_time(bundle: Bundle, rgb: np.ndarray) -> str:
    """Time the CPU's graph in turns with the same graph cut down to its logits."""
    flagging, photo = Segmenter.open(bundle.folder, "cpu"), Photo(pad_pixels(rgb[:1024, :1536], *TIMED_SIZE))
    with tempfile.TemporaryDirectory() as scratch:
        onnx.utils.extract_model(
            bundle.folder / GRAPH_FILE, graph := Path(scratch, GRAPH_FILE), ["images"], ["scores"]
        )
        plain = Segmenter(bundle.info, type(flagging.engine)(graph))
    contenders = {"with": partial(flagging.segment, photo), "without": partial(plain.mask, photo)}
    timings = interleaved(
        {name: partial(seconds_of, each) for name, each in contenders.items()}, TIMED_ROUNDS
    )
    low, median, high = np.quantile(np.divide(timings["with"], timings["without"]) - 1, (0.25, 0.5, 0.75))
    engine = f"{flagging.engine.name} on tiles of {bundle.info.tiling.size}"
    return f"{engine}: {median:+.1%} time (quartiles {low:+.1%} and {high:+.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("others", type=Path, nargs="*")
    parser.add_argument("--frames", type=int, default=40, help="Frames of each kind.")
    parser.add_argument("--time", action="store_true", help="Measure the added time instead.")
    options = parser.parse_args()
    bundle, dataset = Bundle.open(options.model), Dataset.open(options.dataset)
    scenes = [dataset.read(sample)[0] for sample in dataset.split("test")[: options.frames]]
    if options.time:
        print(added_time(bundle, scenes[0]))
    else:
        scenes = list(islice(cycle(scenes), options.frames))
        print(markdown(HEADER, list(detection(bundle, scenes, options.others))))


if __name__ == "__main__":
    main()
