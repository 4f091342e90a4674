"""Files of check points: writing them, and reading them back once a user has named their classes."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import shapely

from uavseg.classes import name_key
from uavseg.errors import UserError, format_list
from uavseg.imaging.vectors import VECTOR_SUFFIXES, in_pixels, read_layers, texts
from uavseg.prediction.zones import local_copy
from uavseg.survey.mask import NONE_OF_THESE, Mask
from uavseg.survey.outputs import write_layer_and_page

MAX_POINTS = 100_000
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_TABLE_BYTES = 50 * 10**6
MOVED_PIXELS, MOVED_METRES = 1, 0.05
"""A point has been moved if it lies further than both from its place. Exports round coordinates."""
_NAMED = 10
_CODE = re.compile(r"m([0-9a-f]{8})" + r"-([0-9]{1,20})" * 5)


class CheckPoint(NamedTuple):
    """One of the `total` points that were drawn with a `seed` over the mask with a `checksum`."""

    checksum: str
    seed: int
    total: int
    number: int
    column: int
    row: int

    @property
    def code(self) -> str:
        """All of it as one text, which no spreadsheet takes for a number or a date."""
        return "m" + "-".join(map(str, self))

    @classmethod
    def parse(cls, code: str) -> Self | None:
        """Return the point with this code, if it is one."""
        match = _CODE.fullmatch(code.casefold())
        return cls(match[1], *map(int, match.groups()[1:])) if match else None


class _Row(NamedTuple):
    """A row of a user's file."""

    name: str
    """What messages call it."""
    point: CheckPoint | None
    label: str
    place: np.ndarray | None
    """Its geometry's column and row in the mask."""


def write_points(path: Path, mask: Mask, points: Sequence[CheckPoint], page: str | None) -> None:
    """Write a layer of points with an empty `class`, and its page. Neither tells their mapped class."""
    centres = np.array([(point.column, point.row) for point in points]) + 0.5
    fields = {
        "point": np.array([point.number for point in points], np.int32),
        "class": np.full(len(points), None, object),
        "code": np.array([point.code for point in points], object),
    }
    write_layer_and_page(path, "check_points", mask, shapely.points(centres), fields, page)


def class_indices(mask: Mask) -> dict[str, int]:
    """Return the index among the true classes for the `name_key` of each name that a user may write."""
    indices = {name_key(label.name): index for index, label in enumerate(mask.true_classes)}
    # A table for a spreadsheet has an apostrophe before a name that looks like a formula.
    quoted = {name_key(f"'{label.name}"): index for index, label in enumerate(mask.classes)}
    return dict.fromkeys(("other", "none"), indices[NONE_OF_THESE.name]) | quoted | indices


def read_points(locations: Sequence[str], mask: Mask) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled points' columns and rows, and the index of each one's true class.

    Anything that would bias the estimates is refused. Several files may share out one sample's points.
    """
    known = class_indices(mask)
    labels: dict[CheckPoint, set[int]] = defaultdict(set)
    for location in locations:
        rows = _read_rows(location, mask)
        _check_rows(location, rows, mask)
        _refuse(
            f"{location} has classes that the map lacks",
            [
                f"'{row.label}' at {row.name}"
                for row in rows
                if row.label and name_key(row.label) not in known
            ],
            f"Choose from: {', '.join(label.name for label in mask.true_classes)}.",
        )
        for row in rows:
            assert row.point
            labels[row.point].update([known[name_key(row.label)]] if row.label else [])
    _check_sample(" and ".join(locations), labels)
    # Two samples may hold the same pixel, which then counts once.
    on_pixel: dict[tuple[int, int], dict[int, CheckPoint]] = defaultdict(dict)
    for point, (index,) in labels.items():
        on_pixel[point.column, point.row][index] = point
    _refuse(
        f"Points on the same pixel have different classes in {' and '.join(locations)}",
        [_disagreement(points, mask) for points in on_pixel.values() if len(points) > 1],
        "Look at each pixel again, and give its points one class.",
    )
    return np.array(list(on_pixel)), np.array([index for (index,) in on_pixel.values()])


def _disagreement(points: dict[int, CheckPoint], mask: Mask) -> str:
    return " but ".join(
        f"'{mask.true_classes[index].name}' at point {point.number} of {point.total} (seed {point.seed})"
        for index, point in points.items()
    )


def _refuse(fault: str, names: Sequence[object], remedy: str) -> None:
    if names:
        raise UserError(f"{fault}: {format_list(names, _NAMED)}. {remedy}")


def _check_rows(location: str, rows: Sequence[_Row], mask: Mask) -> None:
    """Refuse rows that are not this mask's points, in their places."""
    size = mask.raster.width, mask.raster.height
    _refuse(
        f"{location} has points that were drawn for another mask than {mask.path}",
        [row.name for row in rows if row.point and row.point.checksum != mask.tally.checksum],
        "Give the mask that they were drawn for, or draw new ones with `uavseg sample`.",
    )
    drawn = [(row, np.array(row.point[-2:]) + 0.5 if row.point else None) for row in rows]
    _refuse(
        f"{location} has points outside {mask.path}",
        [
            row.name
            for row, centre in drawn
            if any(at is not None and not ((at >= 0) & (at < size)).all() for at in (row.place, centre))
        ],
        "Put them back where they were drawn, and check the file's reference system.",
    )
    _refuse(
        f"{location} has points without a `code` from `uavseg sample`",
        [row.name for row in rows if not row.point],
        "Only points that were drawn at random can correct areas. Remove these, or restore their codes.",
    )
    slack = max(MOVED_PIXELS, MOVED_METRES / mask.metres_per_pixel)
    _refuse(
        f"{location} has points that were moved",
        [
            row.name
            for row, centre in drawn
            if row.place is not None and abs(row.place - centre).max() > slack
        ],
        "Put them back, and name the class at the very spot, even if that is on an edge.",
    )


def _check_sample(files: str, labels: dict[CheckPoint, set[int]]) -> None:
    """Refuse samples unless each of their points has one class."""
    numbers = defaultdict(set)
    for point in labels:
        numbers[point.seed, point.total].add(point.number)
    for (_, total), present in numbers.items():
        _refuse(
            f"Points are missing from {files}",
            [f"point {number}" for number in range(1, min(total, MAX_POINTS) + 1) if number not in present],
            "Leaving out points, such as the unclear ones, biases the areas. Restore them.",
        )
    _refuse(
        f"Points have no class in {files}",
        [f"point {point.number}" for point, classes in labels.items() if not classes],
        "Give each its likeliest class, and save the edits. If you used the page, give the CSV file that "
        "it saved.",
    )
    _refuse(
        f"Points have several classes in {files}",
        [f"point {point.number}" for point, classes in labels.items() if len(classes) > 1],
        "Keep one for each.",
    )


def _read_rows(location: str, mask: Mask) -> list[_Row]:
    suffix = Path(location).suffix.lower()
    if suffix not in TABLE_SUFFIXES + VECTOR_SUFFIXES:
        raise UserError(f"{location} is not a GIS layer or CSV file. Save it as a GeoPackage or CSV UTF-8.")
    path = local_copy(location)
    found = _table_rows(path, location) if suffix in TABLE_SUFFIXES else _layer_rows(path, location, mask)
    if not (rows := [_row(*each) for each in found]):
        raise UserError(
            f"{location} has no points with the columns `class` and `code`. Fill in the file that `uavseg "
            "sample` wrote, or save the labels from its page, and keep all columns."
        )
    return rows


def _row(name: str, code: str, label: str, place: np.ndarray | None) -> _Row:
    point = CheckPoint.parse(code)
    return _Row(f"point {point.number}" if point else name, point, label, place)


def _layer_rows(path: Path, location: str, mask: Mask) -> Iterator[tuple[str, str, str, np.ndarray | None]]:
    for layer in read_layers(path, location):
        fields = {name.casefold(): column for name, column in layer.fields.items()}
        if {"class", "code"} <= fields.keys():
            shapes = in_pixels(layer.projected(mask.raster.crs.to_wkt()), mask.raster.transform)
            columns = layer.ids, texts(fields["code"]), texts(fields["class"]), shapely.bounds(shapes)
            for number, code, label, bounds in zip(*columns, strict=True):
                yield f"feature {number}", code, label, bounds[:2]


def _table_rows(path: Path, location: str) -> Iterator[tuple[str, str, str, None]]:
    """The code says where a point lies, so a table needs no coordinates."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{location} is larger than {MAX_TABLE_BYTES:,} bytes. Give the table of the points.")
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        for separator in ",;\t|":
            reader, header = csv.reader(lines, delimiter=separator, skipinitialspace=True), None
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if {"class", "code"} <= set(names := [cell.casefold() for cell in cells]):
                    header = names
                elif header and any(cells):
                    row = defaultdict(str, zip(header, cells, strict=False))
                    if row["code"] or row["class"]:
                        yield f"line {reader.line_num}", row["code"], row["class"], None
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"Cannot read {location} ({error}). Save it as CSV UTF-8.") from error
