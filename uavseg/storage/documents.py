"""Content digests, and the versioned JSON files that describe a dataset, a run or a bundle."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from uavseg.errors import UserError
from uavseg.storage.atomic import write_together


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class NewerFormatError(UserError):
    """A later release wrote this, so it may hold what this one would lose."""


class Record(BaseModel):
    """A frozen value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Document(Record):
    """The JSON file that makes a folder a dataset, a pairing, a bundle and so on."""

    FILE: ClassVar[str]
    MADE_BY: ClassVar[str]

    format_version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the document in `folder`, refusing a damaged one or a newer format."""
        path = folder / cls.FILE
        if not path.is_file():
            raise UserError(f"{folder} has no {cls.FILE}. Give a folder written by `{cls.MADE_BY}`.")
        try:
            content = json.loads(path.read_bytes())
            version, newest = content["format_version"], cls.model_fields["format_version"].default
            if version > newest:
                raise NewerFormatError(
                    f"{path} has format version {version}, and this uavseg reads up to {newest}. "
                    "Upgrade uavseg."
                )
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise UserError(f"{path} is damaged ({cause}). Write it again with `{cls.MADE_BY}`.") from error

    def write(self, folder: Path, pages: Mapping[str, str] | None = None) -> None:
        """Write the document into `folder`, together with `pages` (texts by file name) that show it."""
        texts = {**(pages or {}), self.FILE: self.model_dump_json()}
        write_together({folder / name: text for name, text in texts.items()})
