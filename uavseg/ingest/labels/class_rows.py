"""Parsers for class files, in whichever way a spreadsheet or an annotation tool wrote them."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic_core import from_json

from uavseg.classes import MAX_CLASSES, Colour, name_key
from uavseg.errors import short_error
from uavseg.reports.tables import plain_cell
from uavseg.settings import StrictLoader

MALFORMED = (ValueError, TypeError, AttributeError, csv.Error)

_NAME_COLUMNS = ("name", "class name", "classname", "label name")
_COLUMNS = {
    "name": (*_NAME_COLUMNS, "title", "class", "label", "category", "classes"),
    "id": ("id", "class id", "classid", "label id", "pixel value", "value", "index", "code"),
    "r": ("r", "red"),
    "g": ("g", "green"),
    "b": ("b", "blue"),
    "colour": ("colour", "color", "rgb", "hex", "color hex", "colour hex", "color rgb", "colour rgb"),
}
_LABELMAP_LINE = re.compile(r"(.+?):\s*(\d+\s*,\s*\d+\s*,\s*\d+)?\s*:[^:]*:[^:]*")
_MAX_LINES = 10_000


@dataclass(frozen=True)
class ClassRow:
    """A class as a class file states it."""

    name: str
    id: int | None = None
    colour: Colour | None = None


def parse_rows(text: str) -> list[ClassRow]:
    """Parse a CSV, a JSON file, a label map or a list of names. Bad text raises one of `MALFORMED`."""
    if text.lstrip().startswith(("{", "[")):
        return _json_rows(from_json(text))
    return _text_rows(text.splitlines())


class _TextLoader(StrictLoader):
    yaml_implicit_resolvers = {}


def parse_yaml(text: str) -> Any:
    """Parse YAML with every value as text, so that a class named `no` or `010` keeps its name."""
    try:
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(short_error(error)) from error


def parse_yolo_rows(text: str) -> list[ClassRow]:
    """Parse the `names` of YOLO's data.yaml, a list or a map from numbers."""
    names = parse_yaml(text).get("names") or []
    if isinstance(names, str):
        raise ValueError("its names are no list")
    numbered = enumerate(names) if isinstance(names, list) else names.items()
    return sorted((_row({"id": key, "name": name}) for key, name in numbered), key=lambda row: row.id or 0)


def parse_colour(value: Any) -> Colour:
    """Parse '#3C1098', '60,16,152', '(60 16 152)' or three numbers."""
    if isinstance(value, str):
        if digits := re.fullmatch(r"(?:#|0x)?([0-9a-f]{6})", value.strip(), re.IGNORECASE):
            value = list(bytes.fromhex(digits[1]))
        else:
            value = re.findall(r"-?[\d.]+", value) or [value]
    channels = [_whole_number(channel) for channel in value]
    if len(channels) != 3 or not all(0 <= channel <= 255 for channel in channels):
        raise ValueError(f"{channels} is not three numbers from 0 to 255")
    return channels[0], channels[1], channels[2]


def _whole_number(value: Any) -> int:
    if not (digits := re.fullmatch(r"'?([+-]?\d+)(?:[.,]0{1,2})?", str(value).strip())):
        raise ValueError(f"'{value}' is not a whole number")
    return int(digits[1])


def _columns(headers: Iterable[Any]) -> dict[str, Any]:
    """The header that stands for each of the columns that are present."""
    by_key = {name_key(re.sub(r"[()#]", " ", header)): header for header in headers}
    found = {column: [by_key[key] for key in keys if key in by_key] for column, keys in _COLUMNS.items()}
    if not (found["id"] or found["r"] or found["colour"]):  # as in `class,name`
        found["id"] = found["name"][1:]
    return {column: matches[0] for column, matches in found.items() if matches}


def _row(record: dict[str, Any]) -> ClassRow:
    cells = {column: record[header] for column, header in _columns(record).items()}
    cells = {column: cell for column, cell in cells.items() if cell is not None and cell != ""}
    if "name" not in cells:
        raise ValueError("a class has no name")
    colour = (
        [cells.get(channel, "") for channel in "rgb"] if cells.keys() & set("rgb") else cells.get("colour")
    )
    return ClassRow(
        " ".join(plain_cell(str(cells["name"])).split()),
        _whole_number(cells["id"]) if "id" in cells else None,
        parse_colour(colour) if colour else None,
    )


def _text_rows(lines: list[str]) -> list[ClassRow]:
    if sum(bool(line.strip(",; \t")) for line in lines) > _MAX_LINES:
        raise ValueError(f"it has over {_MAX_LINES:,} lines, and there can be {MAX_CLASSES} classes")
    for start, line in enumerate(lines):
        for separator in ",;\t| ":
            header = next(_cells([line], separator), [])
            columns = _columns(header)
            if "name" in columns and columns.keys() & {"id", "r", "colour"}:
                return _csv_rows(lines, start, header, separator)
    entries = [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]
    labelmap = [match for entry in entries if (match := _LABELMAP_LINE.fullmatch(entry))]
    if len(labelmap) == len(entries):
        return [_row({"name": match[1], "colour": match[2]}) for match in labelmap]
    if name_key(entries[0]) in _COLUMNS["id"]:
        raise ValueError("it has no column of names")
    for entry in entries:
        if re.search(r"[,;\t|:]|^\d+\s|\s\d+\s+\d+$", entry):
            raise ValueError(f"no header with a name and an id or colour stands above '{entry[:60]}'")
    return [ClassRow(entry) for entry in entries[name_key(entries[0]) in _COLUMNS["name"] :]]


def _cells(lines: list[str], separator: str) -> Iterator[list[str]]:
    for row in csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def _csv_rows(lines: list[str], start: int, header: list[str], separator: str) -> list[ClassRow]:
    rows = []
    for number, cells in enumerate(_cells(lines[start + 1 :], separator), start + 2):
        if not any(cells) or cells == header or cells[0].startswith("# "):
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header")
            row = _row(dict(zip(header, cells, strict=False)))
            if row.id is None and row.colour is None:
                raise ValueError(f"'{row.name}' has neither an id nor a colour")
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from error
        rows.append(row)
    return rows


def _json_rows(content: Any) -> list[ClassRow]:
    if isinstance(content, list):
        return [ClassRow(entry) if isinstance(entry, str) else _row(entry) for entry in content]
    for key in ("classes", "categories", "labels", "id2label"):
        if content.get(key):
            return _json_rows(content[key])
    if "label_map" in content:  # Datumaro
        names = sorted((_whole_number(key), name) for key, name in content["label_map"].items())
        colours = content.get("segmentation_colors") or [None] * len(names)
        if len(colours) != len(names):
            raise ValueError("label_map and segmentation_colors differ in length")
        return [
            _row({"id": key, "name": name, "colour": colour})
            for (key, name), colour in zip(names, colours, strict=True)
        ]
    if all(key.isdigit() for key in content):
        return [_row({"id": key, "name": name}) for key, name in content.items()]
    return [
        _row({"name": name, "id" if isinstance(value, int) else "colour": value})
        for name, value in content.items()
    ]
