"""From the logits of overlapping tiles to one grid of logits, in slabs of whole rows."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial

from uavseg.imaging.resampling import Reader
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.engines.array_backend import Array, ArrayBackend
from uavseg.inference.tiling import Axis, Tile, cut_tiles
from uavseg.threads import read_ahead

Forward = Callable[[Iterable[Tile]], Iterator[Array]]


def _logit_rows(forward: Forward, rows: Iterator[list[Tile]]) -> Iterator[Iterator[tuple[int, Array]]]:
    """For each row, its tiles' columns and logits. A batch is filled up from the rows that follow."""
    columns: deque[list[int]] = deque()
    waiting: deque[Tile] = deque()

    def read_row() -> bool:
        if (row := next(rows, None)) is not None:
            columns.append([tile.place[0] for tile in row])
            waiting.extend(row)
        return row is not None

    def tiles() -> Iterator[Tile]:
        while waiting or read_row():
            if waiting:
                yield waiting.popleft()

    logits = forward(tiles())
    while columns or read_row():
        yield zip(columns.popleft(), logits, strict=False)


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
    lefts, tops = [across.starts[each] for each in in_row], [down.starts[each] for each in in_column]
    weights = arrays.put(across.weights[in_row.start : in_row.stop])
    shape = len(info.classes), down.tile // stride, (lefts[-1] + across.tile - lefts[0]) // stride
    wanted = slice(columns.start - lefts[0] // stride, columns.stop - lefts[0] // stride)
    unfinished, ends = arrays.zeros(shape[0], 0, len(columns)), [*tops[1:], tops[-1] + down.tile]
    cut = partial(cut_tiles, read, size, axes, stride, in_row)
    # Closing waits for the reader, so that no file is shut under it after an error.
    with closing(read_ahead(cut, in_column)) as readings:
        logit_rows = _logit_rows(forward, (reading.result() for reading in readings))
        for number, top, end, row in zip(in_column, tops, ends, logit_rows, strict=True):
            slab = arrays.zeros(*shape)
            for column, logits in row:
                first = (across.starts[column] - lefts[0]) // stride
                slab[..., first : first + across.tile // stride] += logits * weights[column - in_row.start]
            if not arrays.library.isfinite(slab).all():
                raise FloatingPointError("The model gave logits that are not finite. Train it again.")
            slab = slab[..., wanted]
            slab *= arrays.put(down.weights[number, :, None])
            slab[:, : unfinished.shape[1]] += unfinished
            finished, unfinished = slab[:, : (end - top) // stride], slab[:, (end - top) // stride :]
            finished = finished[:, max(0, rows.start - top // stride) : rows.stop - top // stride]
            if finished.shape[1]:
                yield finished
