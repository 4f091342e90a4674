"""Files that are written whole or not at all, and checks on the folders that they go to."""

import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from uavseg.errors import UserError


def _scratch_prefix(target: Path) -> str:
    return f".partial-{zlib.crc32(os.fsencode(target.name)):08x}"


def scratch_beside(target: Path) -> Path:
    """Return a new, hidden path in the folder of `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f"{_scratch_prefix(target)}-{uuid.uuid4().hex[:12]}{target.suffix}")


@contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Refuse a second writer of `target`, and delete the scratch files that a killed one has left."""
    prefix = _scratch_prefix(target)
    lock = target.with_name(f"{prefix}.lock")
    with exclusive_lock(lock, f"Another command is writing {target}. Wait for it, or give another --out."):
        for leftover in target.parent.glob(f"{prefix}-*"):
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `target` only if the block succeeds."""
    scratch = scratch_beside(target)
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    """Write a text file atomically."""
    write_together({target: text})


def write_together(texts: Mapping[Path, str]) -> None:
    """Write text files, replacing none until all are written, so a full disk cannot leave a mix."""
    with ExitStack() as stack:
        for target, text in texts.items():
            stack.enter_context(atomic_write(target)).write_text(text, encoding="utf-8")


def exclusive_lock(lock: Path, refusal: str) -> AbstractContextManager[object]:
    """Hold `lock`, or refuse at once. The system frees it when its holder dies."""
    try:
        return FileLock(lock).acquire(blocking=False)
    except Timeout as error:
        raise UserError(refusal) from error


def require_utf8(path: str | Path) -> None:
    """Refuse a path that is not UTF-8, which GDAL, FFmpeg and JSON cannot take."""
    if (printable := str(path).encode(errors="replace").decode()) != str(path):
        raise UserError(f"The path {printable} is not UTF-8. Rename it.")


def require_own_folder(folder: Path, marker: str) -> None:
    """Refuse an output folder that holds anything but an earlier output of the kind `marker` identifies."""
    if not folder.exists() or (folder / marker).is_file():
        return
    if not folder.is_dir() or any(not path.name.startswith(".partial-") for path in folder.iterdir()):
        raise UserError(f"{folder} already holds other files. Write to a new or empty folder.")


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `target`, and all in it, only if the block succeeds."""
    scratch = scratch_beside(target)
    retired = scratch_beside(target)
    scratch.mkdir()
    try:
        yield scratch
        if target.exists():
            target.rename(retired)
        scratch.rename(target)
        shutil.rmtree(retired, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
