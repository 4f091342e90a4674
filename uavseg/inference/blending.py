"""From the logits of overlapping tiles to one grid of logits, in slabs of whole rows."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from uavseg.imaging.resampling import Reader
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.engines.array_backend import Array, ArrayBackend
from uavseg.inference.tiling import Axis, cut_tiles
from uavseg.threads import read_ahead

Forward = Callable[[Iterable[np.ndarray]], Iterator[Array]]


def _logit_rows(
    forward: Forward, rows: Iterator[dict[int, np.ndarray]]
) -> Iterator[Iterator[tuple[int, Array]]]:
    """For each row, its tiles' places and logits. A batch is filled up from the rows that follow."""
    places: deque[list[int]] = deque()
    waiting: deque[np.ndarray] = deque()

    def read_row() -> bool:
        if (row := next(rows, None)) is not None:
            places.append(list(row))
            waiting.extend(row.values())
        return row is not None

    def tiles() -> Iterator[np.ndarray]:
        while waiting or read_row():
            if waiting:
                yield waiting.popleft()

    logits = forward(tiles())
    while places or read_row():
        yield zip(places.popleft(), logits, strict=False)


def blend_tiles(
    arrays: ArrayBackend,
    forward: Forward,
    info: BundleInfo,
    read: Reader,
    size: tuple[int, int],
    axes: tuple[Axis, Axis],
    cells: tuple[range, range],
) -> Generator[Array, None, None]:
    """Yield the logits of these columns and rows of `cells`, each slab once every tile on it has run."""
    stride, (across, down), (columns, rows) = info.tiling.stride, axes, cells
    in_row = across.touching(range(columns.start * stride, columns.stop * stride))
    in_column = down.touching(range(rows.start * stride, rows.stop * stride))
    lefts, tops = [left for left, _ in in_row], [top for top, _ in in_column]
    weights = arrays.put(np.stack([each for _, each in in_row]))
    shape = len(info.classes), down.tile // stride, (lefts[-1] + across.tile - lefts[0]) // stride
    wanted = np.s_[columns.start - lefts[0] // stride : columns.stop - lefts[0] // stride]
    unfinished, ends = arrays.zeros(shape[0], 0, len(columns)), [*tops[1:], tops[-1] + down.tile]
    cut = partial(cut_tiles, read, size, (across.tile, down.tile), stride, lefts)
    # Closing waits for the reader, so that no file is shut under it after an error.
    with closing(read_ahead(cut, tops)) as readings:
        logit_rows = _logit_rows(forward, (reading.result() for reading in readings))
        for (top, row_weights), end, row in zip(in_column, ends, logit_rows, strict=True):
            slab = arrays.zeros(*shape)
            for place, logits in row:
                first = (lefts[place] - lefts[0]) // stride
                slab[..., first : first + across.tile // stride] += logits * weights[place]
            if not arrays.library.isfinite(slab).all():
                raise FloatingPointError("The model gave logits that are not finite. Train it again.")
            slab = slab[..., wanted]
            slab *= arrays.put(row_weights[:, None])
            slab[:, : unfinished.shape[1]] += unfinished
            finished, unfinished = slab[:, : (end - top) // stride], slab[:, (end - top) // stride :]
            finished = finished[:, max(0, rows.start - top // stride) : rows.stop - top // stride]
            if finished.shape[1]:
                yield finished
