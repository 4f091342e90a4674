"""The output folder: files appear whole, replace only earlier predictions, and are not made twice."""

import json
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg.prediction import ledger
from uavseg.storage.atomic import exclusive_lock, require_utf8, write_text
from uavseg.storage.documents import file_digest, json_digest
from uavseg.storage.paths import Location, is_s3_uri, storage_path
from uavseg.storage.transfer import transfer_all
from uavseg.storage.workspace import workspace

SIDE_FILE = ".aux.xml"
"""GIS programs add statistics to it, so it is replaced with its raster whatever it holds."""


class OutputDir:
    """Names are paths inside the folder. An s3:// folder is filled in the workspace, then delivered."""

    def __init__(self, out: Location) -> None:
        self._address = str(out).rstrip("/") if is_s3_uri(out) else None
        self.folder = (
            workspace() / "predictions" / json_digest(self._address)[:24]
            if self._address
            else Path(out).expanduser().absolute()
        )
        self._state = self.folder / ledger.FOLDER
        require_utf8(self.folder)

    def location(self, name: str) -> Location:
        return f"{self._address}/{name}" if self._address else self.folder / name

    def require_free(self, names: Collection[str], inputs: Collection[str]) -> None:
        """Refuse to overwrite an input, or any file that is not an earlier prediction as it was written."""
        stored = storage_path(self._address).list_files() if self._address else {}
        protected = {_resolved(location) for location in inputs}
        for name in names:
            target, path = self.location(name), self.folder / name
            if _resolved(target) in protected:
                raise UserError(f"A prediction would overwrite the input {target}. Give another --out.")
            if self._address:
                free = name not in stored or ledger.mark(name, self._stored_digest(name)) in stored
            else:
                free = not path.exists() or (
                    path.is_file() and (self.folder / ledger.mark(name, file_digest(path))).exists()
                )
            if not free:
                raise UserError(
                    f"A prediction would overwrite {target}, which uavseg did not write or which was changed "
                    "since. Move it away, or give another --out."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One process works in a folder at a time. What a killed one left half-written is cleared."""
        (self.folder / ledger.MARKS).mkdir(parents=True, exist_ok=True)
        refusal = f"Another prediction is writing to {self.location('')}. Wait for it, or give another --out."
        with exclusive_lock(self._state / "lock", refusal):
            shutil.rmtree(self.folder / ledger.SCRATCH, ignore_errors=True)
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self.folder / ledger.SCRATCH / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def staged(self, name: str) -> Iterator[Path]:
        """Yield a scratch path that becomes `name` only if the block succeeds."""
        with self.scratch() as folder:
            yield (scratch := folder / f"file{Path(name).suffix}")
            (self.folder / ledger.mark(name, file_digest(scratch))).touch()
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            scratch.replace(self.folder / name)

    def write(self, name: str, content: bytes) -> None:
        with self.staged(name) as scratch:
            scratch.write_bytes(content)

    def remember(self, key: object, names: Collection[str], result: Any = True) -> None:
        """Note that the work which `key` describes gave these files and this JSON value."""
        files = {name: file_digest(self.folder / name) for name in names}
        write_text(self._receipt(key), json.dumps({"files": files, "result": result}))

    def recall(self, key: object) -> Any:
        """The remembered value if its files are still as they were written, else None."""
        try:
            receipt = json.loads(self._receipt(key).read_bytes())
            intact = all(
                file_digest(self.folder / name) == digest for name, digest in receipt["files"].items()
            )
        except (FileNotFoundError, ValueError):  # A power cut can leave a receipt empty.
            return None
        return receipt["result"] if intact else None

    def once(self, key: object, name: str, write: Callable[[Path], object]) -> None:
        if not self.recall([key, name]):
            with self.staged(name) as scratch:
                write(scratch)
            self.remember([key, name], [name])

    def parts(self, name: str, key: object) -> Path:
        """A folder for the finished parts of `name`. Those of other work on it are dropped."""
        folder = self._all_parts(name) / json_digest(key)[:24]
        folder.mkdir(parents=True, exist_ok=True)
        for other in set(folder.parent.iterdir()) - {folder}:
            shutil.rmtree(other)
        return folder

    def drop_parts(self, name: str) -> None:
        shutil.rmtree(self._all_parts(name), ignore_errors=True)

    def adopt(self, shard: Path) -> None:
        """Take over the finished work of another output folder."""
        state = shard / ledger.FOLDER
        for receipt in state.glob("receipts/[!.]*"):
            for name in json.loads(receipt.read_bytes())["files"]:
                with self.staged(name) as scratch:
                    shutil.copyfile(shard / name, scratch)
        for path in (*state.glob("receipts/[!.]*"), *state.glob("parts/*/*/[!.]*")):
            target = self._state / path.relative_to(state)
            target.parent.mkdir(parents=True, exist_ok=True)
            with self.scratch() as folder:
                shutil.copyfile(path, folder / path.name).replace(target)

    def deliver(self, names: Collection[str]) -> None:
        """Upload, if the folder is in S3, the files that are not there yet."""
        if not self._address:
            return
        stored = storage_path(self._address).list_files()

        def upload(name: str) -> None:
            digest = file_digest(self.folder / name)
            if name not in stored or self._stored_digest(name) != digest:
                storage_path(self.location(ledger.mark(name, digest))).write_text("")
                storage_path(self.location(name)).upload(self.folder / name)

        transfer_all(upload, names, "Uploading")

    def _all_parts(self, name: str) -> Path:
        return self._state / "parts" / json_digest(name)[:24]

    def _receipt(self, key: object) -> Path:
        return self._state / "receipts" / json_digest(key)[:32]

    def _stored_digest(self, name: str) -> str:
        return storage_path(self.location(name)).digest()


def _resolved(location: Location) -> Location:
    return location if is_s3_uri(location) else Path(location).resolve()
