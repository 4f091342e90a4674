"""Inputs on a volume of the profile, which are written as pvc://VOLUME/PATH.

Kubeflow can mount a volume neither optionally nor read-only, nor on the node where a notebook holds it. So a
pipeline's first step starts a Job that does, and that copies the files into the shared storage. All steps
then read the copy. Kubernetes' client is slow to import, so only a run with such an input does.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from uavseg.errors import UserError
from uavseg.resources import in_pod
from uavseg.settings import split_words
from uavseg.storage.workspace import storage_uri
from uavseg_components.runtime.site import Site

SCHEME = "pvc://"


def copied(text: str) -> str:
    """Return a parameter with each pvc:// URI replaced by that of its copy."""
    return text.replace(SCHEME, f"{storage_uri('volumes')}/") if SCHEME in text else text


def _parse(uri: str) -> tuple[str, str]:
    claim, _, path = uri.removeprefix(SCHEME).rstrip("/").partition("/")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", claim) or (path and {"", ".", ".."} & {*path.split("/")}):
        raise UserError(
            f"Cannot read '{uri}'. Write it as pvc://VOLUME/PATH, with no `.` or `..` in the path."
        )
    return claim, path


def copy_volumes(site: Site, paths: Iterable[str] = (), lines: Iterable[str] = ()) -> None:
    """Bring the copies up to date. `paths` are parameters of one value, and `lines` those of several."""
    words = [word for line in lines if SCHEME in line for word in split_words(line)]
    wanted = defaultdict(list)
    for text in (*paths, *words):
        if SCHEME in text:
            claim, path = _parse(text[text.index(SCHEME) :].strip())
            wanted[claim].append(path)
    for claim, inside in wanted.items():
        if not in_pod():
            raise UserError(
                f"Only a run on a cluster can read {SCHEME}{claim}. Give a folder, or add --host."
            )
        from uavseg_components.runtime.volume_job import run_copy_job

        run_copy_job(site, claim, inside, copied(SCHEME + claim))
