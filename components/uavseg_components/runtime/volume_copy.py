"""The program that copies files of a mounted volume into the storage: MOUNT TARGET PATH...

Only changed files are written, so that a source's revision stays the same while its files do.
"""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from uavseg.errors import UserError
from uavseg.prediction.output_dir import STATE
from uavseg.storage.atomic import require_utf8
from uavseg.storage.documents import file_digest
from uavseg.storage.paths import S3Path
from uavseg.storage.transfer import transfer_all
from uavseg_components.runtime.step import exit_on_user_error

logger = logging.getLogger("uavseg_components.volume_copy")


def _is_data(path: Path) -> bool:
    """A notebook keeps its logins in hidden folders. STATE marks earlier predictions, which are no inputs."""
    return path.name == STATE or not (path.name.startswith(".") or path.name == "lost+found")


def _walk(path: Path, mount: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the file at `path`, or those below it. Links are followed."""
    if not path.exists() or not (real := path.resolve()).is_relative_to(mount):
        raise UserError(
            f"{path.relative_to(mount)} is not on the volume, or is a link that leaves it. Give a path from "
            "the volume's top folder, and replace such links by their files."
        )
    if path.is_file():
        require_utf8(str(path))
        yield path
    elif path.is_dir() and real not in above:
        for entry in filter(_is_data, path.iterdir()):
            yield from _walk(entry, mount, (*above, real))


def copy_path(mount: Path, path: str, target: S3Path) -> None:
    """Make `path` below `target` equal to that below `mount`, deleting what the volume no longer has."""
    source, copy = mount / path, target / path
    files, stored = list(_walk(source, mount)), {copy / name for name in copy.list_files()}
    if source.is_file():
        # A file's place or attributes can be in others of its name, such as .tfw or .dbf.
        stem = f"{source.stem}."
        beside = [each for each in source.parent.iterdir() if each.name.startswith(stem) and each.is_file()]
        files += [file for each in beside if each != source for file in _walk(each, mount)]
        stored |= {
            copy.parent / name
            for name in copy.parent.list_files()
            if name.startswith(stem) and "/" not in name
        }
    if path and copy.info():
        stored.add(copy)
    wanted = {target / file.relative_to(mount): file for file in files}

    def update(remote: S3Path) -> bool:
        if changed := remote not in stored or remote.digest() != file_digest(wanted[remote]):
            remote.upload(wanted[remote])
        return changed

    transfer_all(S3Path.unlink, stored - wanted.keys(), "Deleting old copies")
    changed = sum(transfer_all(update, wanted, "Copying"))
    logger.info(f"Files in {copy}: {len(wanted)}, of which new or changed: {changed}.")


if __name__ == "__main__":
    with exit_on_user_error():
        folder, uri, *paths = sys.argv[1:]
        try:
            for each in paths:
                copy_path(Path(folder).resolve(), each, S3Path(uri))
        except PermissionError as error:
            raise UserError(f"{error}. Let all users read the files, with `chmod -R a+rX`.") from error
