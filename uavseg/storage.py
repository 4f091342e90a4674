"""Files that are written whole or not at all, and the versioned JSON documents that describe them."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, ValidationError

from uavseg.errors import UserError

STORAGE_VARIABLE = "UAVSEG_STORAGE"


def workspace() -> Path:
    """Where everything lives that the user gave no place for."""
    return Path(os.environ.get("UAVSEG_HOME") or ".uavseg").expanduser().absolute()


def shared_place(name: str = "") -> str:
    """A place in the storage that a pipeline's steps share: an s3:// prefix, a folder, or the workspace."""
    root = os.environ.get(STORAGE_VARIABLE) or str(workspace())
    root = root if "://" in root else str(Path(root).expanduser().absolute())
    if "://" in root and not re.match("s3://[^/]", root):
        raise UserError(f"{STORAGE_VARIABLE} is neither a folder nor s3://BUCKET/PATH. Give one of those.")
    return f"{root.rstrip('/')}/{name}".rstrip("/")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _scratch_beside(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".partial-{uuid.uuid4().hex[:12]}{target.suffix}")


@contextmanager
def staged_file(target: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `target` only if the block succeeds."""
    scratch = _scratch_beside(target)
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    write_together({target: text})


def write_together(texts: Mapping[Path, str]) -> None:
    """No file is replaced until all are written, so a full disk leaves no new file beside an old one."""
    with ExitStack() as stack:
        for target, text in texts.items():
            stack.enter_context(staged_file(target)).write_text(text, encoding="utf-8")


def sole_writer(lock: Path, refusal: str) -> AbstractContextManager[object]:
    """Hold `lock`, or refuse at once. The system frees it when its holder dies."""
    try:
        return FileLock(lock).acquire(blocking=False)
    except Timeout as error:
        raise UserError(refusal) from error


def require_utf8(path: str | Path) -> None:
    """GDAL, FFmpeg and JSON take no other names."""
    if (printable := str(path).encode(errors="replace").decode()) != str(path):
        raise UserError(f"The path {printable} is not UTF-8. Rename it.")


def require_own_folder(folder: Path, marker: str) -> None:
    """Refuse an output folder that holds anything but an earlier output of the kind `marker` identifies."""
    if not folder.exists() or (folder / marker).is_file():
        return
    if not folder.is_dir() or any(not path.name.startswith(".partial-") for path in folder.iterdir()):
        raise UserError(f"{folder} already holds other files. Write to a new or empty folder.")


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `target`, and all in it, only if the block succeeds."""
    scratch, retired = _scratch_beside(target), _scratch_beside(target)
    scratch.mkdir()
    try:
        yield scratch
        if target.exists():
            target.rename(retired)
        scratch.rename(target)
        shutil.rmtree(retired, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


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
        path = folder / cls.FILE
        if not path.is_file():
            raise UserError(f"{folder} has no {cls.FILE}. Give a folder written by `{cls.MADE_BY}`.")
        try:
            content = json.loads(path.read_bytes())
            version, newest = content["format_version"], cls.model_fields["format_version"].default
            if version > newest:
                raise UserError(
                    f"{path} has format version {version}, and this uavseg reads up to {newest}. "
                    "Upgrade uavseg."
                )
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise UserError(f"{path} is damaged ({cause}). Write it again with `{cls.MADE_BY}`.") from error

    def write(self, folder: Path, pages: Mapping[str, str] | None = None) -> None:
        """`pages` are texts, by file name, that show the document and so change with it."""
        texts = {**(pages or {}), self.FILE: self.model_dump_json()}
        write_together({folder / name: text for name, text in texts.items()})
