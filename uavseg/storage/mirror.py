"""Local copies of S3 objects and prefixes, for code that needs real files."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from uavseg.errors import UserError
from uavseg.storage.documents import json_digest
from uavseg.storage.journal import Journal
from uavseg.storage.paths import FileInfo, Location, StoragePath, is_s3_uri, storage_path
from uavseg.storage.transfer import transfer_all
from uavseg.storage.workspace import workspace


def local_path(location: Location) -> Path:
    """Return a local path as it is, or the up-to-date local copy of an S3 object or prefix."""
    if not is_s3_uri(location):
        return Path(location).expanduser()
    source = storage_path(location)
    home = workspace() / "cache" / "s3" / json_digest([os.environ.get("AWS_ENDPOINT_URL"), source.uri])[:24]
    name = _relative_path(source.name, source)
    files = {
        name / _relative_path(key, source) if key else name: (source / key, info)
        for key, info in list_input(source).items()
    }
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        _synchronise(source, files, home)
    return home / "files" / name


def list_input(source: StoragePath) -> dict[str, FileInfo]:
    """Return the files below a folder by relative path, or a single file under "". None is an error."""
    files = source.list_files()
    if not files and (info := source.info()):
        files = {"": info}
    if not files:
        raise UserError(f"There is nothing at {source}. Check the address; letter case matters.")
    # Some tools mark a folder with an empty object of its name.
    folders = {str(folder) for key in files if key for folder in _relative_path(key, source).parents}
    for key in folders & files.keys():
        if files.pop(key).size:
            raise UserError(f"{source} has both an object and a folder named '{key}'. Rename one of them.")
    return files


def _relative_path(key: str, source: StoragePath) -> Path:
    path = Path(key.lstrip("/"))
    if ".." in path.parts or not path.parts:
        raise UserError(f"The key '{key}' of {source} points outside its folder. Rename or remove it.")
    return path


def _synchronise(source: StoragePath, files: dict[Path, tuple[StoragePath, FileInfo]], home: Path) -> None:
    root, journal = home / "files", Journal(home / "journal")
    for folder, _, names in os.walk(root, topdown=False):
        for path in (Path(folder, name) for name in names):
            if path.relative_to(root) not in files:
                path.unlink()
        if not any(Path(folder).iterdir()):
            Path(folder).rmdir()
    needed = sum(info.size for path, (_, info) in files.items() if not (root / path).exists())
    if needed > (free := shutil.disk_usage(home).free):
        raise UserError(
            f"Reading {source} takes {needed / 1e9:.1f} GB, and {home} has {free / 1e9:.1f} GB "
            "free. Free some, or point UAVSEG_HOME at a larger disk."
        )

    def update(path: Path) -> None:
        remote, info = files[path]
        if not (root / path).is_file() or journal.get(str(path)) != info.version:
            # A kill after the download must not leave the old version recorded for the new file.
            journal.put(str(path), None)
            # The files are the user's, who may have changed them with a tool that keeps our checksum.
            remote.download(root / path, verify=False)
            journal.put(str(path), info.version)

    transfer_all(update, files, "Downloading")
    journal.save(only_used=True)
