"""Local mirrors of s3:// addresses."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from filelock import FileLock

from uavseg.errors import UserError
from uavseg.progress import track
from uavseg.s3_client import CONNECTIONS, connect
from uavseg.storage import json_digest, staged_file, workspace, write_text

Location = str | Path

SCHEME = "s3://"
PARALLEL_DOWNLOADS = CONNECTIONS
PAGE_SIZE = 1000


def is_address(location: str | Path) -> bool:
    return str(location).startswith(SCHEME)


def local_path(location: str | Path) -> Path:
    """The mirror of an s3:// address, or the path itself."""
    return fetch(str(location)) if is_address(location) else Path(location).expanduser()


def local_output(location: Location) -> Path:
    """A folder to write. As a path, an address would quietly become a local folder named `s3:`."""
    if Path(location).parts[:1] == ("s3:",):
        raise UserError("This output cannot be an s3:// address. Write to a folder, and copy that.")
    return Path(location).expanduser()


def fetch(address: str) -> Path:
    """Bring the mirror of an object, or of all under a prefix, up to date. It has the address's last name."""
    bucket, key = split(address)
    with connect(address) as client:
        home = workspace() / "cache" / "s3" / json_digest([client.meta.endpoint_url, bucket, key])[:24]
        name = _inside(key.rstrip("/").rpartition("/")[2] or bucket, address)
        objects = {name / path: entry for path, entry in _list(client, bucket, key, address).items()}
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            _synchronise(client, bucket, objects, home)
    return home / "files" / name


def split(address: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = address.removeprefix(SCHEME).partition("/")
    if not is_address(address) or not bucket:
        raise UserError(f"'{address}' names no bucket. Write it as s3://BUCKET/PATH.")
    return bucket, key


def versions(address: str) -> dict[str, str]:
    """For the object at `address`, or each one under it, a text that changes with its content."""
    with connect(address) as client:
        return {str(path): _version(entry) for path, entry in _list(client, *split(address), address).items()}


def _version(entry: dict[str, Any]) -> str:
    return f"{entry['ETag']} {entry['Size']}"


def entries(client: Any, bucket: str, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object under `prefix`, with its name there."""
    paginator = client.get_paginator("list_objects_v2")
    for page in paginator.paginate(Bucket=bucket, Prefix=prefix, MaxKeys=PAGE_SIZE):
        for entry in page.get("Contents", []):
            if not entry["Key"].endswith("/"):
                yield entry["Key"].removeprefix(prefix), entry


def _list(client: Any, bucket: str, key: str, address: str) -> dict[Path, dict[str, Any]]:
    """Objects by their path under `key`; the empty path when `key` is itself an object."""
    prefix = key.rstrip("/") + "/" if key else ""
    objects = {_inside(name, address): entry for name, entry in entries(client, bucket, prefix)}
    if not objects and key != prefix:
        first = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
        objects = {Path(): entry for entry in first if entry["Key"] == key}
    if not objects:
        raise UserError(f"There is nothing at {address}. Check the address; letter case matters.")
    # Some tools mark a folder with an empty object of its name.
    folders = {folder for path in objects for folder in path.parents}
    for path in folders & objects.keys():
        if objects.pop(path)["Size"]:
            raise UserError(f"{address} has both an object and a folder named '{path}'. Rename one of them.")
    return objects


def _inside(key: str, address: str) -> Path:
    path = Path(key.lstrip("/"))
    if ".." in path.parts or not path.parts:
        raise UserError(f"The key '{key}' of {address} points outside its folder. Rename or remove it.")
    return path


def _synchronise(client: Any, bucket: str, objects: dict[Path, dict[str, Any]], home: Path) -> None:
    files = home / "files"
    for folder, _, names in os.walk(files, topdown=False):
        for path in (Path(folder, name) for name in names):
            if path.relative_to(files) not in objects:
                path.unlink()
        if not any(Path(folder).iterdir()):
            Path(folder).rmdir()

    needed = sum(entry["Size"] for path, entry in objects.items() if not (files / path).exists())
    if needed > (free := shutil.disk_usage(home).free):
        raise UserError(
            f"Reading s3://{bucket} takes {needed / 1e9:.1f} GB, and {home} has {free / 1e9:.1f} GB "
            "free. Free some, or point UAVSEG_HOME at a larger disk."
        )

    def update(path: Path) -> None:
        entry, target = objects[path], files / path
        # One stamp a file, written after it, lets a killed download resume.
        stamp = home / "stamps" / json_digest(str(path))
        version = _version(entry)
        if target.is_file() and stamp.is_file() and stamp.read_text() == version:
            return
        stamp.unlink(missing_ok=True)
        with staged_file(target) as scratch, scratch.open("wb") as file:
            file.writelines(client.get_object(Bucket=bucket, Key=entry["Key"])["Body"].iter_chunks(2**20))
        write_text(stamp, version)

    with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
        for _ in track(pool.map(update, objects), "Downloading", len(objects)):
            pass
