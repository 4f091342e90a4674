"""The error for a user's mistake, and helpers that word its message."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


class UserError(Exception):
    """Something the user can put right. The message names the file or value, and the remedy."""


def unknown_name_error(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """Return the error for a name that is not among the `valid` ones, with the closest as a hint."""
    names = list(valid)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(names)}.")


def write_error(path: object) -> OSError:
    """Return the error for a failed write. It is no UserError, so that no input is skipped for it."""
    return OSError(f"Cannot write {path}; the disk may be full. Free some disk space, and run again.")


def choose(kind: str, name: str, options: Mapping[str, T]) -> T:
    """Look `name` up, listing the valid names when it is not there."""
    if name not in options:
        raise unknown_name_error(kind, name, options)
    return options[name]


def format_list(values: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` values for a message, and count the rest."""
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(str, values[:limit])) + more


def without_repeated_advice(messages: Iterable[str]) -> list[str]:
    """Cut each message after its first sentence if an earlier one went on in the same words."""
    said = set()
    lines = []
    for message in messages:
        fault, _, advice = message.partition(". ")
        lines.append(f"{fault}." if advice and advice in said else message)
        said.add(advice)
    return lines


def short_error(error: BaseException) -> str:
    """Return enough of a library's message to quote. Some list hundreds of tensors."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 160 else f"{text[:160]}..."
