"""The accuracy comparison's table, and its plot against speed on a CPU."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import peer
import peer_inference
import torch
from accuracy_trials import PEER, PEER_BACKBONE, Trial
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from ratios import interleaved, markdown, seconds_of

from uavseg.inference.segmenter import Segmenter
from uavseg.resources import cpu_budget
from uavseg.training.train import train

PLOTTED = "accurate", "fast", "fast, pruned by half", "deeplab-enhanced"
ROUNDS = 3


def _segmenting(trial: Trial) -> Callable:
    """A float graph of the trial's shape, on tiles of the peer's size. Weights do not affect speed."""
    dataset, folder = trial.dataset, trial.work / "shapes" / trial.name
    classes, tile = len(dataset.manifest.classes), peer_inference.TILE
    if trial.preset == PEER:
        folder.parent.mkdir(exist_ok=True)
        example, network = (torch.zeros(1, 3, tile, tile),), peer.network(PEER_BACKBONE, classes).eval()
        torch.onnx.export(network, example, folder, input_names=["images"], dynamo=False)
        return peer_inference.Tiled(peer_inference.on_onnx_runtime(folder, cpu_budget()), classes, "cpu")
    shape = {key: value for key, value in trial.changes.items() if key in ("backbone", "prune")}
    brief = Trial(trial.work, trial.name, trial.data, trial.preset, 1, 64, 0, shape | {"tile_size": tile})
    return Segmenter.open(train(dataset.folder, folder, brief.settings()).bundle.folder, "cpu").class_indices


def _plot(points: dict[str, tuple[float, list[float]]], title: str, file: Path) -> None:
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, (speed, scores) in points.items():
        mean = statistics.mean(scores)
        spread = [[mean - min(scores)], [max(scores) - mean]]
        axes.errorbar(speed, mean, spread, fmt="o", color="grey" if name.startswith(PEER) else "tab:blue")
        # The slowest lies next to the peer, so its name goes below.
        offset = (0, -20) if speed == min(each for each, _ in points.values()) else (0, 14)
        axes.annotate(name, (speed, mean), offset, textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel=f"megapixels a second on {cpu_budget()} CPU cores, in float", ylabel=title)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    axes.minorticks_off()
    axes.margins(0.17)
    axes.grid(alpha=0.25)
    figure.savefig(file, dpi=130)


def report(trials: Sequence[Trial], photo: Path | None) -> None:
    rows: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.data):
        rows[trial.data, trial.name].append(trial)
    lines = []
    for (data, name), seeds in rows.items():
        val, test = ([trial.scores()[split] for trial in seeds] for split in ("val", "test"))
        spread = f"{statistics.mean(test):.1f} ({min(test):.1f} to {max(test):.1f})"
        lines.append(
            [data, name, str(seeds[0].steps), str(len(seeds)), f"{statistics.mean(val):.1f}", spread]
        )
    print(markdown(["Data", "Model", "Steps", "Seeds", "mIoU, val", "mIoU, test (range)"], lines), end="\n\n")
    work = trials[0].work
    paces = json.loads((work / "paces.json").read_text())
    print(markdown(["Model", "ms a step"], [[name, f"{1000 * pace:.1f}"] for name, pace in paces.items()]))
    if not photo:
        return
    plotted = {
        PEER if seeds[0].preset == PEER else name: seeds
        for (data, name), seeds in rows.items()
        if data == "first" and (name in PLOTTED or (seeds[0].preset == PEER and len(seeds) > 1))
    }
    rgb = peer_inference.read(photo)
    contenders = {name: partial(seconds_of, partial(_segmenting(s[0]), rgb)) for name, s in plotted.items()}
    timings = interleaved(contenders, ROUNDS)
    speeds = {name: rgb.size / 3e6 / statistics.median(seconds) for name, seconds in timings.items()}
    lines = [[name, f"{speed:.2f}", f"{speed / speeds[PEER]:.1f}x"] for name, speed in speeds.items()]
    print(f"\n{markdown(['Model', 'MP/s on the CPU', 'Against the peer'], lines)}")
    points = {name: (speeds[name], [t.scores()["test"] for t in seeds]) for name, seeds in plotted.items()}
    _plot(points, f"mIoU on {plotted[PEER][0].dataset.manifest.name}", work / "accuracy.png")
