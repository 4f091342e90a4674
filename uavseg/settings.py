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
# In much of Europe, 5.000 is five thousand.
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")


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


class StrictLoader(yaml.SafeLoader):
    """Refuses what YAML would silently misread: a repeated key, and numbers such as 0500 or 1:30."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ValueError(f"the key {key.value} is repeated on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> float | str:
        if re.match(r"[-+]?0\d|.*:", node.value):
            raise ValueError(
                f"{node.value} on line {node.start_mark.line + 1} is not a decimal number. "
                "Write it without a leading 0, or in quotes if it is text"
            )
        if _THOUSANDS.fullmatch(node.value):  # `validate` knows whether a whole number is wanted.
            return node.value
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


for _tag in ("int", "float"):
    StrictLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", StrictLoader.construct_number)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file of settings."""
    try:
        values = yaml.load(path.read_bytes(), StrictLoader)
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
        settings = model.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(_describe(problem, values) for problem in error.errors())) from error
    _refuse_misread_numbers(settings, values)
    return settings


def _refuse_misread_numbers(settings: BaseModel, values: Mapping[str, Any]) -> None:
    """Refuse `yes` as the number 1, and `5.000` as the whole number 5, both of which pydantic accepts."""
    for key, given in values.items():
        read = getattr(settings, key, None)
        if isinstance(read, BaseModel) and isinstance(given, Mapping):
            _refuse_misread_numbers(read, given)
        elif type(read) in (int, float) and isinstance(given, bool):
            raise UserError(f"Bad setting {key}: it takes a number, not yes or no.")
        elif type(read) is int and isinstance(given, str) and _THOUSANDS.fullmatch(given):
            raise UserError(f"Bad setting {key}={given}: write {read} or {read * 1000}, without a dot.")


def _describe(problem: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    key, *inner = problem["loc"]
    if key not in values or isinstance(values[key], list | dict):
        return f"Bad setting {'.'.join(map(str, [key, *inner]))}: {message}."
    return redact_credentials(f"Bad setting {key}={values[key]}: {message}.")
