"""Markdown in which users' names stay text."""

import re
from collections.abc import Iterable, Sequence


def escape(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~!])", r"\\\1", " ".join(str(text).split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([escape(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
