"""Markdown tables for the generated reference pages."""

from collections.abc import Iterable, Sequence


def _cell(value: object) -> str:
    return " ".join(str(value).split()).replace("|", r"\|")


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return a table. A row's first cell must not be empty."""
    lines = [" | ".join(map(_cell, row)) for row in (header, *rows)]
    lines.insert(1, "|".join(["---"] * len(header)))
    return "".join(f"{line.rstrip()}\n" for line in lines)


def code(*names: object) -> str:
    """Return the names as code, with commas between them."""
    return ", ".join(f"`{name}`" for name in names)
