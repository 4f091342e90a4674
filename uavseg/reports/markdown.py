"""Markdown in which users' names stay text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote


def escape(text: object) -> str:
    """Return text on one line, with nothing in it that Markdown would act on."""
    return re.sub(r"([\\`*_\[\]<>|&~!])", r"\\\1", " ".join(str(text).split()))


def link(text: str, address: str) -> str:
    """Return a link. Nothing in the address can end it early."""
    return f"[{escape(text)}]({quote(address, safe=':/?#=&%')})"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table whose cells are escaped."""
    lines = [header, ["---"] * len(header), *([escape(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
