"""Local mirrors of s3:// addresses. The standard AWS variables choose the store and the credentials."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from uavseg.errors import UserError
from uavseg.extras import naming_extras
from uavseg.outages import UnavailableError, may_pass
from uavseg.progress import track
from uavseg.storage import json_digest, staged_file, workspace, write_text

Location = str | Path

SCHEME = "s3://"
PARALLEL_DOWNLOADS = 16
PAGE_SIZE = 1000


def is_address(location: str | Path) -> bool:
    return str(location).startswith(SCHEME)


def local_path(location: str | Path) -> Path:
    """The mirror of an s3:// address, or the path itself."""
    return fetch(str(location)) if is_address(location) else Path(location).expanduser()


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


@lru_cache(maxsize=4)
def _client(process: int, variables: frozenset[tuple[str, str]]) -> Any:
    """Making a client takes longer than most requests. Threads can share one, and forked processes cannot."""
    import boto3
    from botocore.config import Config

    config = Config(
        max_pool_connections=PARALLEL_DOWNLOADS,
        connect_timeout=10,
        retries={"mode": "standard"},
        # Several S3-compatible stores mistake checksum trailers for content.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=config)


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a boto3 client. Its errors inside the block become UserErrors about `address`."""
    with explaining(address):
        try:
            with naming_extras():
                client = _client(
                    os.getpid(), frozenset(item for item in os.environ.items() if "AWS_" in item[0])
                )
        except ValueError as error:
            raise UserError(
                f"Cannot reach {address}. Write AWS_ENDPOINT_URL as https://HOST[:PORT]."
            ) from error
        yield client


@contextmanager
def explaining(place: str) -> Iterator[None]:
    """boto3's errors inside the block become UserErrors about `place`. boto3 need not be installed."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("boto3.", "botocore.")):
            raise
        raise _explained(place, error) from error


def _explained(place: str, error: Exception) -> UserError:
    from boto3.exceptions import S3UploadFailedError
    from botocore import exceptions

    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return UserError(
            f"There are no credentials for {place}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
    if isinstance(cause, exceptions.ClientError):
        passing = may_pass(cause.response["ResponseMetadata"]["HTTPStatusCode"])
    else:
        broken = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
        passing = isinstance(cause, broken)
    return (UnavailableError if passing else UserError)(
        f"Cannot reach {place}: {error}. Check the address, AWS_ENDPOINT_URL and the credentials."
    )


def _list(client: Any, bucket: str, key: str, address: str) -> dict[Path, dict[str, Any]]:
    """Objects by their path under `key`; the empty path when `key` is itself an object."""
    prefix = key.rstrip("/") + "/" if key else ""
    objects = {
        _inside(entry["Key"].removeprefix(prefix), address): entry
        for page in client.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=prefix, MaxKeys=PAGE_SIZE
        )
        for entry in page.get("Contents", [])
        if not entry["Key"].endswith("/")
    }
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
