"""Turning what users type into validated settings."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from uavseg.errors import UserError, unknown_name_error

S = TypeVar("S", bound=BaseModel)

# The Kubeflow form takes an empty default for a missing value, so "nothing" has a word.
NONE = "none"
CREDENTIALS_IN_URL = re.compile(r"://[^/\s]*@")


def redact_credentials(text: str) -> str:
    """Return `text` without the user names and passwords of the URLs in it."""
    return CREDENTIALS_IN_URL.sub("://", text)


def parse_pairs(pairs: str | Iterable[str]) -> dict[str, str]:
    """Parse the KEY=VALUE pairs that a user typed, given apart or as one line with a shell's quoting."""
    if isinstance(pairs, str):
        pairs = split_words(pairs)
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UserError(f"'{pair}' is not of the form KEY=VALUE. Write it without spaces around the =.")
        values[key.strip()] = value.strip()
    return values


def split_words(line: str) -> list[str]:
    """Split a pipeline parameter that holds several values, as a shell would."""
    try:
        return [] if line.strip() == NONE else shlex.split(line)
    except ValueError as error:
        raise UserError(f"Cannot read '{line}': {error}. Check its quotes.") from error


def parse_count(name: str, value: object) -> int:
    """Parse a count as Kubeflow may deliver it: 8, 8.0 or "8"."""
    try:
        return TypeAdapter(NonNegativeInt).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{name}={value} is not a whole number. Give 0 or more.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file of settings."""
    try:
        values = yaml.safe_load(path.read_bytes())
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no settings. Write one `key: value` a line.")
    return {str(key): value for key, value in values.items()}


def paths_as_text(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each Path as text, which is how settings hold locations."""
    return {key: str(value) if isinstance(value, Path) else value for key, value in values.items()}


def validate(model: type[S], values: Mapping[str, Any]) -> S:
    """Build `model` from `values`, which may be text. Unknown keys are errors."""
    for key in values:
        if key not in model.model_fields:
            raise unknown_name_error("setting", key, sorted(model.model_fields))
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(_describe(problem, values) for problem in error.errors())) from error


def _describe(problem: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    key, *inner = problem["loc"]
    if key not in values or isinstance(values[key], list | dict):
        return f"Bad setting {'.'.join(map(str, [key, *inner]))}: {message}."
    return redact_credentials(f"Bad setting {key}={values[key]}: {message}.")
