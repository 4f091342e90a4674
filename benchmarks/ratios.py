"""Timing contenders in turn, so that a machine's drift falls on all of them alike."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Timings = dict[str, list[float]]


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_to_exit(*command: object) -> float:
    return seconds_of(lambda: subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True))


def interleaved(contenders: Mapping[str, Callable[[], float]], rounds: int) -> Timings:
    """Each contender returns the seconds that it took. A first round warms up and is left out."""
    timings: Timings = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, measure in contenders.items():
            timings[name].append(measure())
    return {name: seconds[1:] for name, seconds in timings.items()}


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: Sequence[float]
    theirs: Sequence[float]
    """Like `ours`, the seconds of each round."""
    miou: tuple[float, float] | None = None
    """uavseg's, then the peer's."""
    note: str = ""

    def cells(self) -> list[str]:
        ratios = [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        return [
            self.work,
            self.peer,
            f"{statistics.median(self.ours):.3g} s",
            f"{statistics.median(self.theirs):.3g} s",
            f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
            " / ".join(f"{100 * score:.1f}" for score in self.miou or ()),
            self.note,
        ]


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def table(rows: Sequence[Row]) -> str:
    header = "Work", "Baseline", "uavseg", "Baseline", "Ratio (range)", "mIoU, uavseg / baseline", "Note"
    return markdown(header, [row.cells() for row in rows])
