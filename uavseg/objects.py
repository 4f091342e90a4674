"""Single objects at s3:// addresses. Each appears whole or not at all, and carries its SHA-256."""

import hashlib
import io
from pathlib import Path
from typing import Any, BinaryIO

from uavseg import s3, storage
from uavseg.errors import UserError
from uavseg.s3_client import connect
from uavseg.storage import file_digest, staged_file


def _place(address: str) -> dict[str, str]:
    bucket, key = s3.split(address)
    return {"Bucket": bucket, "Key": key}


def _put(address: str, file: BinaryIO) -> None:
    digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    file.seek(0)
    with connect(address) as client:
        client.upload_fileobj(file, **_place(address), ExtraArgs={"Metadata": {"sha256": digest}})


def _digest_in(reply: dict[str, Any]) -> str:
    # Stores differ in the letter case that they give back, and other tools' objects have no digest.
    return {key.lower(): value for key, value in reply["Metadata"].items()}.get("sha256", "")


def stored_digest(address: str) -> str:
    with connect(address) as client:
        return _digest_in(client.head_object(**_place(address)))


def upload(path: Path, address: str) -> None:
    with path.open("rb") as file:
        _put(address, file)


def download(address: str, path: Path, verify: bool = True) -> None:
    with connect(address) as client, staged_file(path) as scratch:
        reply = client.get_object(**_place(address))
        with scratch.open("wb") as file:
            file.writelines(reply["Body"].iter_chunks(2**20))
        expected = _digest_in(reply)
        if verify and expected and expected != file_digest(scratch):
            raise UserError(f"{address} is not what was written there. Delete it and run again.")


def write_text(address: str, text: str) -> None:
    """This, `read_text` and `delete` also take a path."""
    if s3.is_address(address):
        _put(address, io.BytesIO(text.encode()))
    else:
        storage.write_text(Path(address), text)


def read_text(address: str) -> str | None:
    """None if there is no such object."""
    if not s3.is_address(address):
        return Path(address).read_text("utf-8") if Path(address).exists() else None
    with connect(address) as client:
        try:
            return client.get_object(**_place(address))["Body"].read().decode(errors="replace")
        except client.exceptions.NoSuchKey:
            return None


def delete(address: str) -> None:
    if not s3.is_address(address):
        return Path(address).unlink()
    with connect(address) as client:
        client.delete_object(**_place(address))


def sizes(address: str) -> dict[str, int]:
    """The size of every object under a prefix, by its name there."""
    bucket, prefix = s3.split(address.rstrip("/") + "/")
    with connect(address) as client:
        return {name: entry["Size"] for name, entry in s3.entries(client, bucket, prefix)}
