"""CSV files for spreadsheets."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from uavseg.inference.unfamiliar import is_unfamiliar

UNFAMILIAR_COLUMNS = ("unfamiliar", "unfamiliarity")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def safe_cell(value: object) -> object:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV file in which no text can run as a formula."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(safe_cell, header))
        writer.writerows(map(safe_cell, row) for row in rows)


def unfamiliar_cells(score: float | None) -> tuple[str, float | None]:
    """Return the cells of the `UNFAMILIAR_COLUMNS`, which are empty for an image that was not judged."""
    return "" if score is None else str(is_unfamiliar(score)).lower(), score


def shares(pixels: Sequence[int]) -> list[float]:
    """Return each pixel count as a fraction of their sum."""
    total = max(1, sum(pixels))
    return [round(count / total, 6) for count in pixels]
