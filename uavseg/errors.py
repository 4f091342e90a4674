"""The error that stands for a user's mistake."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class UserError(Exception):
    """Something the user can put right. The message names the file or value, and the remedy."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    names = list(valid)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(names)}.")


def unwritable(path: object) -> OSError:
    """For libraries that raise no OSError. It is no UserError, so that no input is skipped for it."""
    return OSError(f"Cannot write {path}; the disk may be full. Free some disk space, and run again.")


def choose(kind: str, name: str, options: Mapping[str, T]) -> T:
    """Look `name` up, listing the valid names when it is not there."""
    if name not in options:
        raise unknown(kind, name, options)
    return options[name]
