"""The record of which files in an output folder are predictions.

It is a hidden folder with an empty file for each, named after the prediction's path and content.
"""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from uavseg.storage.documents import json_digest

FOLDER = ".uavseg-predict"
MARKS = f"{FOLDER}/written"
SCRATCH = f"{FOLDER}/scratch"


def _name_key(name: str) -> str:
    return json_digest(name)[:24]


def mark(name: str, digest: str) -> str:
    """The path, in the output folder, of the mark that says that `name` was written with this content."""
    return f"{MARKS}/{_name_key(name)}-{digest[:24]}"


def predictions_among(paths: Iterable[PurePosixPath]) -> Callable[[PurePosixPath], bool]:
    """A test for the files of a listing that may take in whole output folders."""
    marked = {(path.parents[2], path.name.partition("-")[0]) for path in paths if path.parent.match(MARKS)}
    roots = {root for root, _ in marked}
    return lambda path: any(
        (root, _name_key(str(path.relative_to(root)))) in marked for root in path.parents if root in roots
    )
