"""Class tables: a spreadsheet's CSV, or the class file of a dataset or annotation tool."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from uavseg.classes import MAX_CLASSES, Colour, LabelClass, name_key
from uavseg.errors import UserError
from uavseg.ingest.labels.class_rows import MALFORMED, ClassRow, parse_rows, parse_yolo_rows
from uavseg.ingest.source.files import RelPath, SourceFiles, read_text

LABELME_IGNORE = "__ignore__"

_FILE_NAMES = re.compile(
    r"_?(classes|class[_ -]?(dict|names|map|list)\w*|label[_ -]?map|labels|dataset_meta)\.(csv|tsv|txt|json)",
    re.IGNORECASE,
)
_HOW = "A class table is a CSV with a header: `name`, and either `id` or `r,g,b`."


@dataclass(frozen=True)
class ClassTable:
    """A source's classes, in order, with distinct names and ids."""

    rows: tuple[ClassRow, ...]
    origin: str = field(compare=False)
    """What messages call the table."""
    void_colours: tuple[Colour, ...] = ()
    """Mask colours that mean 'not labelled'."""
    joins: tuple[LabelClass, ...] = ()
    """The classes of the dataset that these labels are added to, which the rows then match by name."""

    def __post_init__(self) -> None:
        if not self.rows:
            raise UserError(f"{self.origin} lists no classes. {_HOW}")
        if len(self.rows) > MAX_CLASSES:
            raise UserError(f"{self.origin} lists more than {MAX_CLASSES} classes. Merge or drop some.")
        self.require_distinct("name", [name_key(row.name) for row in self.rows])
        self.require_distinct("id", [row.id for row in self.rows])
        for row in self.rows:
            if (row.id is None) != (self.rows[0].id is None):
                raise UserError(f"{self.origin} gives only some classes an id. See '{row.name}'.")

    def require_distinct(self, what: str, values: Sequence[object]) -> None:
        """Refuse two classes that have the same value, given one value for each row."""
        owners: dict[object, ClassRow] = {}
        for row, value in zip(self.rows, values, strict=True):
            if value is not None and (first := owners.setdefault(value, row)) is not row:
                raise UserError(
                    f"In {self.origin}, '{first.name}' and '{row.name}' share the {what} {value}. "
                    f"Give each class its own {what}."
                )

    @property
    def ids(self) -> list[int]:
        """Each class's id, or its row number where the table has no ids."""
        return [number if row.id is None else row.id for number, row in enumerate(self.rows)]


def built_in_table(
    dataset: str, colours: dict[str, Colour], void_colours: tuple[Colour, ...] = ()
) -> ClassTable:
    """Make a published dataset's table, whose ids are the positions in `colours`."""
    rows = tuple(ClassRow(name, number, colour) for number, (name, colour) in enumerate(colours.items()))
    return ClassTable(rows, f"the built-in {dataset} class table", void_colours)


def read_class_table(path: Path, origin: str) -> ClassTable:
    """Read a class file, which messages call `origin`."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{origin} is a workbook. Save it as 'CSV UTF-8'.")
    text = read_text(path, origin)
    if "\0" in text:
        raise UserError(f"{origin} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    try:
        rows = parse_yolo_rows(text) if path.suffix.lower() in (".yaml", ".yml") else parse_rows(text)
    except MALFORMED as error:
        raise UserError(f"Cannot read the class table {origin}: {error}. {_HOW}") from error
    # LabelMe lists __ignore__ first and counts ids from the line after it.
    kept = [row for row in rows if row.name != LABELME_IGNORE and (row.id is None or row.id >= 0)]
    void = tuple(row.colour for row in rows if row not in kept and row.colour)
    return ClassTable(tuple(kept), origin, void)


def find_class_table(source: SourceFiles, names: Sequence[RelPath] | None = None) -> ClassTable | None:
    """Read the source's own class file, or those in `names`. Several must agree."""
    if names is None:
        names = sorted((name for name in source.paths if _FILE_NAMES.fullmatch(name.name)), key=str)
    source.opened.update(names)
    tables = [read_class_table(source.paths[name], str(name)) for name in names]
    # A label map has no ids, and may come with a table that adds them.
    tables.sort(key=lambda table: table.rows[0].id is None)
    for other in tables[1:]:
        if other.rows not in (tables[0].rows, tuple(replace(row, id=None) for row in tables[0].rows)):
            raise UserError(
                f"The class tables {tables[0].origin} and {other.origin} differ. "
                "Name the right one with --classes, or ingest their folders separately."
            )
    void = tuple(dict.fromkeys(colour for table in tables for colour in table.void_colours))
    return replace(tables[0], void_colours=void) if tables else None
