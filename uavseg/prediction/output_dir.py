"""The output folder: files appear whole, replace only earlier predictions, and are not made twice.

Its hidden state folder holds a marker for each file that was written (an empty file named after the file's
path and content), the journal of finished work, and the finished blocks and frames of unfinished outputs.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.shapefile import with_parts
from uavseg.storage.atomic import atomic_write, exclusive_lock, require_utf8
from uavseg.storage.documents import file_digest, json_digest
from uavseg.storage.journal import Journal
from uavseg.storage.paths import LocalPath, Location, StoragePath, storage_path
from uavseg.storage.transfer import transfer_all
from uavseg.storage.workspace import workspace

STATE = ".uavseg-predict"
MARKERS, SCRATCH, JOURNAL, PARTS = (f"{STATE}/{name}" for name in ("written", "scratch", "journal", "parts"))
OUTDATED = f"{STATE}/outdated"


def short_digest(value: object) -> str:
    """Return a file name that stands for a JSON value."""
    return json_digest(value)[:24]


def _marker(name: str, digest: str) -> str:
    return f"{MARKERS}/{short_digest(name)}-{digest[:24]}"


def find_predictions(paths: Collection[PurePosixPath]) -> set[PurePosixPath]:
    """Return the earlier predictions in a listing, which may include whole output folders."""
    marked = {(path.parents[2], path.name.partition("-")[0]) for path in paths if path.parent.match(MARKERS)}
    roots = {root for root, _ in marked}
    return {
        path
        for path in paths
        for root in path.parents
        if root in roots and (root, short_digest(str(path.relative_to(root)))) in marked
    }


class OutputDir:
    """A prediction's output folder. One in S3 is filled in a local `folder`, and uploaded at the end.

    Files are named by their path inside the folder. `derived` names, for each mask, the outputs that an
    earlier command may have made of it and this one will not renew. If the mask changes, they are moved away.
    """

    def __init__(self, out: Location, derived: Mapping[str, list[str]] | None = None) -> None:
        self._derived, self.outdated = derived or {}, set[str]()
        self.superseded: set[str] = set()
        """Masks that count as changed whatever their content, as another model or setting makes them."""
        self.target = storage_path(out)
        self._is_local = isinstance(self.target, LocalPath)
        staging = workspace() / "predictions" / short_digest(self.target.uri)
        self.folder = Path(self.target.uri) if self._is_local else staging
        require_utf8(self.folder)

    def location(self, name: str) -> Location:
        """Return where the user finds the file: a Path, or an s3:// URI."""
        return self.folder / name if self._is_local else (self.target / name).uri

    def check_overwrites(self, names: Collection[str], inputs: Iterable[Location]) -> None:
        """Refuse to overwrite an input, or any file but an earlier prediction that is unchanged."""
        listing = {} if self._is_local else self.target.list_files()
        protected = {resolve(storage_path(location)) for location in inputs}

        def exists(name: str) -> bool:
            return (self.folder / name).exists() if self._is_local else name in listing

        for name in names:
            file = self.target / name
            if resolve(file) in protected:
                raise UserError(f"A prediction would overwrite the input {file}. Give another --out.")
            if exists(name) and ((self.folder / name).is_dir() or not exists(_marker(name, file.digest()))):
                raise UserError(
                    f"A prediction would overwrite {file}, which uavseg did not write or which was changed "
                    "since. Move it away, or give another --out."
                )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the folder, clear what a killed process left half-written, and read the journal."""
        (self.folder / MARKERS).mkdir(parents=True, exist_ok=True)
        refusal = f"Another prediction is writing to {self.target}. Wait for it, or give another --out."
        with exclusive_lock(self.folder / STATE / "lock", refusal):
            shutil.rmtree(self.folder / SCRATCH, ignore_errors=True)
            (self.folder / SCRATCH).mkdir(exist_ok=True)
            self._journal = Journal(self.folder / JOURNAL)
            yield

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a path, in a scratch folder of its own, that becomes `name` only if the block succeeds.

        A Shapefile's parts beside it go with it.
        """
        with TemporaryDirectory(dir=self.folder / SCRATCH) as folder:
            yield Path(folder, f"file{Path(name).suffix}")
            for part in reversed(with_parts(name)):
                scratch = Path(folder, f"file{Path(part).suffix}")
                (self.folder / _marker(part, digest := file_digest(scratch))).touch()
                self._move_outdated(storage_path(self.folder), part, digest)
                (self.folder / part).parent.mkdir(parents=True, exist_ok=True)
                scratch.replace(self.folder / part)

    def write(self, name: str, content: bytes) -> None:
        """Write a file."""
        with self.writing(name) as scratch:
            scratch.write_bytes(content)

    def write_once(self, key: object, name: str, write: Callable[[Path], object]) -> None:
        """Call `write(path)` to make the file, unless it was already made under this `key`."""
        if not self.lookup([key, name]):
            with self.writing(name) as scratch:
                write(scratch)
            self.record([key, name], [name])

    def record(self, key: object, names: Collection[str], result: Any = True) -> None:
        """Note in the journal that the work described by `key` gave these files and this JSON value."""
        files = {name: file_digest(self.folder / name) for name in with_parts(*names)}
        self._journal.put(key, {"files": files, "result": result})

    def lookup(self, key: object) -> Any:
        """Return the value recorded for `key` if its files are still as they were written, or else None."""
        entry = self._journal.get(key)
        intact = entry and all(
            (self.folder / name).is_file() and file_digest(self.folder / name) == digest
            for name, digest in entry["files"].items()
        )
        return entry["result"] if intact else None

    def parts_folder(self, name: str, key: object) -> Path:
        """Return the folder for the finished blocks or frames of `name`, dropping those of another `key`."""
        folder = self.folder / PARTS / short_digest(name) / short_digest(key)
        folder.mkdir(parents=True, exist_ok=True)
        for other in set(folder.parent.iterdir()) - {folder}:
            shutil.rmtree(other)
        return folder

    def drop_parts(self, name: str) -> None:
        """Delete the blocks or frames of `name`, once it is written."""
        shutil.rmtree(self.folder / PARTS / short_digest(name), ignore_errors=True)

    def merge_shard(self, shard: Path) -> None:
        """Copy in the finished work of a shard's output folder."""
        for name in {name for entry in Journal(shard / JOURNAL).values() for name in entry["files"]}:
            if (shard / name).is_file():
                with self.writing(name) as scratch:
                    shutil.copyfile(shard / name, scratch)
        for part in shard.glob(f"{PARTS}/*/*/[!.]*"):
            storage_path(self.folder / part.relative_to(shard)).upload(part)
        self._journal.load(shard / JOURNAL)
        self._journal.save()

    def upload(self, names: Collection[str]) -> None:
        """If the folder is in S3, upload those of these files that are not there yet."""
        if self._is_local:
            return
        listing = self.target.list_files()

        def upload_file(name: str) -> None:
            digest = file_digest(self.folder / name)
            if name not in listing or name in self.superseded or (self.target / name).digest() != digest:
                self._move_outdated(self.target, name, digest)
                (self.target / _marker(name, digest)).write_text("")
                (self.target / name).upload(self.folder / name)

        transfer_all(upload_file, names, "Uploading")

    def _move_outdated(self, root: StoragePath, mask: str, new_digest: str) -> None:
        if mask not in self._derived or not (root / mask).info():
            return
        if mask not in self.superseded and (root / mask).digest() == new_digest:
            return
        for name in self._derived[mask]:
            files = [part for part in with_parts(name) if (root / part).info()]
            # A file that the user has edited is theirs.
            if files and all((root / _marker(part, (root / part).digest())).info() for part in files):
                for part in files:
                    with TemporaryDirectory(dir=self.folder / SCRATCH) as folder:
                        (root / part).download(copy := Path(folder, "file"))
                        (root / OUTDATED / part).upload(copy)
                    (root / part).unlink()
                self.outdated.add(name)


def resolve(path: StoragePath) -> StoragePath:
    """Return a path without symbolic links."""
    return storage_path(path.path.resolve()) if isinstance(path, LocalPath) else path


def write_part(part: Path, pixels: np.ndarray) -> None:
    """Store a finished block or frame of a mask."""
    with atomic_write(part) as scratch:
        scratch.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())


def read_part(part: Path) -> np.ndarray:
    """Read what `write_part` stored."""
    content = np.fromfile(part, np.uint8)
    pixels = cv2.imdecode(content, cv2.IMREAD_UNCHANGED) if content.size else None
    if pixels is None:
        part.unlink()
        raise UserError(f"{part} was damaged, as by a power cut, and is now removed. Run the command again.")
    return pixels
